"""Limits that the command line checks before it imports JAX."""

MIN_STEPS = 20_000
