"""What a user states: parameters, dynamics, objective. No solver lives here."""
