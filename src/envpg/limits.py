"""Checks of counts, which the command line makes before it imports JAX."""

from numbers import Integral

from envpg.errors import InputError

MIN_STEPS = 20_000


def is_whole(value: object, least: int) -> bool:
    return isinstance(value, Integral) and int(value) >= least


def check_whole(name: str, value: object, least: int) -> None:
    if not is_whole(value, least):
        raise InputError(f"{name} must be an integer of at least {least:,}, got {value!r}")
