"""The one driver, and what it returns."""
