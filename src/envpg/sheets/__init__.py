"""Tables as spreadsheets save them and people type them. Nothing here imports JAX."""

from envpg.sheets.rows import read_columns

__all__ = ["read_columns"]
