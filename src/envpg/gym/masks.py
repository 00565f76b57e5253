"""The places in which environments say which actions are valid, other than the observation."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from envpg.core.external import MASK_NAMES, BadStep, flat_mask

# sb3-contrib asks for the first, and its manual shows the last.
METHODS = "action_masks", "action_mask", "get_action_mask", "valid_action_mask"


class MaskReader:
    def __init__(self, layers: Iterable[Any], size: int) -> None:
        """`layers` are the wrappers and the environment, outermost first, after a reset."""
        members = [
            (layer, name, getattr(layer, name))
            for layer in layers
            for name in METHODS
            if inspect.getattr_static(layer, name, None) is not None
        ]
        self.size = size
        self.method = next((member for *_, member in members if _takes_nothing(member)), None)
        attributes = (partial(getattr, *place) for *place, member in members if _fits(member, size))
        self.attribute: Callable[[], Any] | None = next(attributes, None)

    def read(self, info: Any) -> list[float] | None:
        """The mask, if there is one. A method is asked first, since a wrapper may offer it over `info`."""
        if self.method is not None:
            return self._checked(self.method())
        for name in MASK_NAMES if isinstance(info, Mapping) else ():
            if info.get(name) is not None:
                return self._checked(info[name])
        return self._checked(self.attribute()) if self.attribute else None

    def _checked(self, mask: Any) -> list[float]:
        flat = flat_mask(mask).tolist()
        if len(flat) != self.size or not {0, 1}.issuperset(flat):
            raise BadStep(f"gave the action mask {mask!r}, in place of {self.size} entries that are 0 or 1")
        return flat


def _fits(member: Any, size: int) -> bool:
    return isinstance(member, np.ndarray | list | tuple) and flat_mask(member).size == size


def _takes_nothing(member: Any) -> bool:
    """Taxi's `action_mask` takes a state, and its answer is in `info` anyway."""
    try:
        inspect.signature(member).bind()
    except TypeError, ValueError:
        return False
    return True
