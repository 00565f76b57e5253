"""Optimise a system's design and its control policy together."""

from typing import TYPE_CHECKING

from envpg.lazy import exports_of

if TYPE_CHECKING:
    from envpg.api import *  # noqa: F403
else:
    __getattr__, __dir__ = exports_of(__name__)
