"""Public names that are imported on first use, so that the command line starts without JAX."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any


def exports_of(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A `__getattr__` and a `__dir__` that serve the names in the package's `api` module."""

    def names() -> list[str]:
        return list(import_module(f"{package}.api").__all__)

    @cache
    def lookup(name: str) -> Any:
        if name == "__all__":
            return names()
        if not name.startswith("_"):
            if find_spec(f"{package}.{name}"):
                return import_module(f"{package}.{name}")
            if name in names():
                return getattr(import_module(f"{package}.api"), name)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return lookup, names
