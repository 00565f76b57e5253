"""Moving the design: local steps, and the global search that every method shares."""
