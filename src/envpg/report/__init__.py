"""Figures and the page of a run, made from its plain data. Nothing here imports JAX."""
