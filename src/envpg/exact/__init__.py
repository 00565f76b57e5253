"""Exact values and design gradients for known models, in float64."""
