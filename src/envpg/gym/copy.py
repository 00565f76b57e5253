"""One copy of a user's environment, driven safely. Workers import this, so it imports no JAX."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit

from envpg.core.external import MASK
from envpg.errors import InputError, suggestion

Apply = Callable[[Any, dict[str, Any]], object]

# What is left of a discounted episode may be dropped once it weighs this little.
NEGLIGIBLE_WEIGHT = 1e-3


class Blueprint(NamedTuple):
    make: Callable[[], gymnasium.Env]
    apply: Apply
    # Whether to apply the design again after a reset, which may have undone it.
    reapply: bool = True


class BadStep(Exception):
    """The environment answered, but wrongly. The message completes "the simulator ..."."""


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
        self.action_space = self.env.action_space
        self.applied: Mapping[str, Any] | None = None
        self.time = 0
        self.observation: Any = None

    @property
    def mask(self) -> np.ndarray | None:
        has_mask = isinstance(self.observation, Mapping) and MASK in self.observation
        return np.ravel(self.observation[MASK]).astype(np.int8) if has_mask else None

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
        self.observation = answer[0]
        self.time = 0
        if self.blueprint.reapply:
            self.applied = None
        return flattened(self.observation, self.observation_space)

    def step(self, design: Mapping[str, Any], action: Any) -> list[float]:
        """The cost, whether the episode is over, the auxiliary costs and the observation, in one row.

        Reward becomes cost here alone.
        """
        if design is not self.applied:
            self.apply(design)
        answer = self.env.step(action)
        if not isinstance(answer, (tuple, list)) or len(answer) != 5:
            raise BadStep("must return (observation, reward, terminated, truncated, info) from step")
        self.observation, reward, terminated, truncated, info = answer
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
        return row + flattened(self.observation, self.observation_space)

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
        parts = sorted(space.items()) if isinstance(space, spaces.Dict) else enumerate(space)  # type: ignore[arg-type]
        return [number for key, part in parts for number in flattened(observation[key], part)]
    array = np.asarray(observation)
    if array.shape != shape:
        raise BadStep(f"returned an observation of shape {array.shape}, but its space has {shape}")
    return array.ravel().tolist()


def _number(what: str, value: Any) -> float:
    if isinstance(value, (float, int, np.floating)):
        return float(value)
    if np.size(value) != 1:
        raise BadStep(f"returned {what} of shape {np.shape(value)} in place of one number")
    return float(np.asarray(value).item())
