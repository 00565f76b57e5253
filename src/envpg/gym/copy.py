"""One copy of a user's environment, driven safely. Workers import this, so it imports no JAX."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit

from envpg.core.external import MASK, OBSERVATION, BadStep, check_action_space, mask_parts
from envpg.errors import InputError, suggestion
from envpg.gym.masks import MaskReader
from envpg.gym.mujoco_checks import data_getter, hidden_failure

Apply = Callable[[Any, dict[str, Any]], object]

# What is left of a discounted episode may be dropped once it weighs this little.
NEGLIGIBLE_WEIGHT = 1e-3


class Blueprint(NamedTuple):
    make: Callable[[], gymnasium.Env]
    apply: Apply
    # Whether to apply the design again after a reset, which may have undone it.
    reapply: bool = True
    separate_mask: bool = False  # whether a mask comes beside the observation
    shared_design: bool = False  # whether all copies keep it in one place, so that each step must apply it


class UnexpectedMask(BadStep):
    def __init__(self) -> None:
        super().__init__("gave an action mask, but none in the first probes: give one at every step")


class Copy:
    def __init__(
        self,
        blueprint: Blueprint,
        horizon: int | None = None,
        discount: float = 1.0,
        auxiliary: tuple[str, ...] = (),
    ) -> None:
        self.auxiliary = auxiliary
        self.blueprint, self.horizon, self.discount = blueprint, horizon, discount
        self.env = blueprint.make()
        if not isinstance(self.env, gymnasium.Env):
            raise InputError(f"The factory must return one gymnasium.Env, not {type(self.env).__name__}")
        # The objective says how long an episode is, so a time limit must not look like an ending.
        for layer in layers(self.env):
            if isinstance(layer, TimeLimit):
                layer._max_episode_steps = math.inf  # type: ignore[assignment]
        self.observation_space = self.env.observation_space
        self.own_actions = getattr(self.env, "action_space", None)
        self.action_space = spaces.Discrete(1) if self.own_actions is None else self.own_actions
        check_action_space(self.action_space)
        self.choices = choices_in(self.own_actions)
        # Of the numbers in a row, which begins with any separate mask.
        self.is_mask = _mask_columns(self.joined_space, self.choices)
        self.applied: Mapping[str, Any] | None = None
        self.time = 0
        self.observed: list[float] = []
        self._masks: MaskReader | None = None
        self._physics: Callable[[Any], Any] | None = None

    @property
    def joined_space(self) -> spaces.Space:
        if not self.blueprint.separate_mask:
            return self.observation_space
        return spaces.Dict({MASK: spaces.MultiBinary(self.choices), OBSERVATION: self.observation_space})

    @property
    def mask(self) -> np.ndarray | None:
        return (np.array(self.observed)[self.is_mask] != 0).astype(np.int8) if self.is_mask.any() else None

    def apply(self, design: Mapping[str, Any]) -> None:
        # Copies, since `apply` may change what it is given.
        own = {
            name: value.copy() if isinstance(value, np.ndarray) else value for name, value in design.items()
        }
        self.blueprint.apply(self.env, own)
        self.applied = design

    def actions(self, rows: Any) -> Any:
        """Some actions, each of the type that the environment expects."""
        is_one = isinstance(self.action_space, spaces.Discrete)
        return np.asarray(rows).tolist() if is_one else np.array(rows, self.action_space.dtype)

    def reset(self, design: Mapping[str, Any], seed: int) -> list[float]:
        self.apply(design)
        answer = self.env.reset(seed=seed)
        if not isinstance(answer, (tuple, list)) or len(answer) != 2:
            raise BadStep("must return (observation, info) from reset")
        if not self.observed:  # Some attributes only come into being at the first reset.
            if self.choices and (self.blueprint.separate_mask or not self.is_mask.any()):
                self._masks = MaskReader(layers(self.env), self.choices)
            self._physics = data_getter(self.env.unwrapped)
        self.time = 0
        if self.blueprint.reapply:
            self.applied = None
            if self._masks and self._masks.method:
                self.apply(design)
        return self._observed(*answer)

    def step(self, design: Mapping[str, Any], action: Any) -> list[float]:
        """The cost, whether the episode is over, the auxiliary costs and the observation, in one row.

        Reward becomes cost here alone.
        """
        if design is not self.applied or self.blueprint.shared_design:
            self.apply(design)
        answer = self.env.step(None if self.own_actions is None else action)
        if not isinstance(answer, (tuple, list)) or len(answer) != 5:
            raise BadStep("must return (observation, reward, terminated, truncated, info) from step")
        observation, reward, terminated, truncated, info = answer
        self.time += 1
        if truncated and not terminated and self._has_future():
            raise BadStep(
                f"truncated an episode after {self.time} steps, so the rest of its cost is unknown: use "
                f"FiniteHorizon({self.time}), or leave truncation to gymnasium's TimeLimit, which envpg lifts"
            )
        row = [-_number("a reward", reward), bool(terminated or truncated)]
        for name in self.auxiliary:
            if name not in info:
                raise BadStep(
                    f"returned no {name!r} in its info, which a constraint bounds{suggestion(name, info)}"
                )
            row.append(_number(f"an info[{name!r}]", info[name]))
        return row + self._observed(observation, info, ended=bool(row[1]))

    def _observed(self, observation: Any, info: Any, ended: bool = False) -> list[float]:
        if self._physics and (failure := hidden_failure(self._physics(self.env.unwrapped))):
            raise BadStep(failure)
        self.observed = flattened(observation, self.observation_space)
        mask = self._masks.read(info) if self._masks and not ended else None
        if self.blueprint.separate_mask:
            self.observed = (mask or [1] * self.choices) + self.observed
        elif mask is not None:
            raise UnexpectedMask
        return self.observed

    def _has_future(self) -> bool:
        return self.time != self.horizon and self.discount**self.time > NEGLIGIBLE_WEIGHT


def layers(env: gymnasium.Env) -> Iterator[gymnasium.Env]:
    """The wrappers, outermost first, and then the environment itself."""
    yield env
    if isinstance(env, gymnasium.Wrapper):
        yield from layers(env.env)


def flattened(observation: Any, space: spaces.Space) -> list[float]:
    """An observation's numbers, with a Dict's entries in sorted order as JAX has them."""
    if (shape := space.shape) is None:
        return [number for key, part in _parts(space) for number in flattened(observation[key], part)]
    array = np.asarray(observation)
    if array.shape != shape:
        raise BadStep(f"returned an observation of shape {array.shape}, but its space has {shape}")
    return array.ravel().tolist()


def array_spaces(space: spaces.Space, path: tuple = ()) -> Iterator[tuple[str, spaces.Space]]:
    """The path and the space of each array in an observation, in the order of `flattened`."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in _parts(space):
            yield from array_spaces(part, (*path, str(key)))
    elif isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        yield "/".join(path), space
    else:
        raise InputError(
            f"A policy cannot read observations of type {type(space).__name__}: turn them into a Box, a "
            "Discrete, or a Dict or Tuple of those, as with gymnasium.wrappers.TransformObservation"
        )


def size_of(space: spaces.Space) -> int:
    return math.prod(space.shape or ())


def choices_in(space: spaces.Space | None) -> int:
    """The length of a mask on these actions; 0 if they take none."""
    if isinstance(space, spaces.Discrete):
        return int(space.n)
    return int(space.nvec.sum()) if isinstance(space, spaces.MultiDiscrete) else 0


def _mask_columns(space: spaces.Space, choices: int) -> np.ndarray:
    arrays = dict(array_spaces(space))
    sizes = list(map(size_of, arrays.values()))
    return np.repeat(np.array(mask_parts(list(arrays), sizes, choices), bool), sizes)


def _parts(space: Any) -> Any:
    return sorted(space.items()) if isinstance(space, spaces.Dict) else enumerate(space)


def _number(what: str, value: Any) -> float:
    if isinstance(value, (float, int, np.floating)):
        return float(value)
    if np.size(value) != 1:
        raise BadStep(f"returned {what} of shape {np.shape(value)} in place of one number")
    return float(np.asarray(value).item())
