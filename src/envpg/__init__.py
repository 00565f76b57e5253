"""Optimise a system's design and its control policy together."""

import lazy_loader

# The public names are in __init__.pyi. Each is imported on first use, so that the commands start without JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
