"""From an observation to a network's inputs."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array

from envpg.core.external import OBSERVATION, mask_parts
from envpg.core.snapshot import Snapshot
from envpg.core.space import Design, library_of
from envpg.envs.actions import Actions, DiscreteActions
from envpg.errors import InputError


class Observation(NamedTuple):
    """What a policy knows."""

    value: Any
    time: Any  # the step's number in its episode, which a network sees only under a finite horizon


@dataclass(frozen=True)
class Leaf:
    """One array of an observation: numbers, or categories if it has `sizes`."""

    path: str
    shape: tuple[int, ...]
    dtype: str
    sizes: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()
    mask: bool = False  # whether it is all or part of the action mask
    centres: tuple[float, ...] = ()  # subtracted in float64, before it is rounded

    def __str__(self) -> str:
        last = np.add(self.starts, self.sizes) - 1
        values = (
            f"whole numbers from {np.squeeze(self.starts)} to {last.squeeze()}" if self.sizes else "finite"
        )
        return f"{self.path or 'an array'} of shape {self.shape} ({values})"

    def checked(self, value: Any) -> np.ndarray:
        numbers = np.asarray(value, float).reshape(self.shape)
        is_whole = not self.sizes or (numbers == numbers.round()).all()
        if not (is_whole and self.holds(numbers[None]).all()):
            raise ValueError(value)
        return (numbers - self.centre).astype(self.dtype)

    @property
    def centre(self) -> Any:
        return np.reshape(self.centres, self.shape) if self.centres else 0.0

    def holds(self, values: Any) -> Any:
        """For each of a batch of values: whether it is finite and, for categories, one of them."""
        rows = values.reshape(len(values), -1)
        if not self.sizes:
            return library_of(rows).isfinite(rows).all(axis=-1)
        return ((rows >= np.array(self.starts)) & (rows < np.add(self.starts, self.sizes))).all(axis=-1)

    def encode(self, values: Any) -> Any:
        """A batch as rows of features, in which categories are one-hot."""
        rows = values.reshape(len(values), -1)
        if self.sizes:
            options = [start + np.arange(size) for start, size in zip(self.starts, self.sizes, strict=True)]
            rows = rows[:, np.arange(len(options)).repeat(self.sizes)] == np.concatenate(options)
        return rows.astype(np.float32)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)  # An Equinox module takes longer to bind a method than these take to run.
class ObservationEncoder:
    leaves: tuple[Leaf, ...]
    actions: Actions
    horizon: int | None
    hooks: Snapshot | None = None  # a simulator's own action features and mask
    separate_mask: bool = False  # whether a mask has been joined to the simulator's own observation

    @property
    def count(self) -> int | None:
        """How many observations there are, where they are just the integers from 0."""
        leaf, *others = self.leaves
        is_index = leaf.starts == (0,) and leaf.shape == () and not (others or leaf.path)
        return leaf.sizes[0] if is_index and self.horizon is None else None

    def __call__(self, observations: Observation, design: Design) -> tuple[Any, Any]:
        """For a batch: network inputs, in one row or a row for each action, and the valid actions."""
        values = jax.tree.leaves(observations.value)
        xp, features, valid = library_of(*values), None, self.observed_mask(values)
        if self.hooks:
            features, allowed = jax.vmap(self.hooks, (0, None))(observations.value, design)
            valid = valid if allowed is None else valid & allowed
        if features is None and self.count:
            return values[0].reshape(-1, 1, 1), valid
        if features is None:
            features = xp.concatenate(list(map(Leaf.encode, self.leaves, values, strict=True)), axis=1)[
                :, None
            ]
        if self.horizon is not None:
            times = (observations.time / self.horizon).astype(np.float32).reshape(-1, 1, 1)
            features = xp.concatenate([features, times.repeat(features.shape[1], axis=1)], axis=-1)
        return features, valid

    def one(self, observation: Observation, design: Design) -> tuple[Array, Array]:
        """The same for a single observation."""
        features, valid = self(jax.tree.map(lambda x: jnp.asarray(x)[None], observation), design)
        return features[0], valid[0]

    def observed_mask(self, values: list[Any]) -> Any:
        """The valid actions that a batch of observations itself shows: all, unless it holds a mask."""
        xp, count = library_of(*values), len(values[0])
        masks = [x.reshape(count, -1) != 0 for leaf, x in zip(self.leaves, values, strict=True) if leaf.mask]
        return xp.concatenate(masks, axis=1) if masks else xp.ones((count, self.actions.outputs), bool)

    def without_separate_mask(self) -> ObservationEncoder:
        """Of the simulator's own observation."""
        if not self.separate_mask:
            return self
        own = (
            replace(leaf, path=leaf.path.removeprefix(OBSERVATION).lstrip("/")) for leaf in self.leaves[1:]
        )
        return replace(self, leaves=tuple(own), separate_mask=False)

    def fits(self, other: ObservationEncoder) -> bool:
        def form(encoder: ObservationEncoder) -> tuple:
            return [(leaf.shape, leaf.sizes) for leaf in encoder.leaves], encoder.actions, encoder.horizon

        return form(self) == form(other)

    def checked(self, observation: Any) -> Any:
        """A user's observation as the simulator would give it, if it has the right form."""
        paths = {leaf.path for leaf in self.leaves}  # A list at one of these is an array, not a branch.
        found = jax.tree.leaves_with_path(
            observation, lambda path, _: _name(path) in paths, is_leaf_takes_path=True
        )
        try:
            if [_name(path) for path, _ in found] == [leaf.path for leaf in self.leaves]:
                return [leaf.checked(value) for leaf, (_, value) in zip(self.leaves, found, strict=True)]
        except TypeError, ValueError:
            pass
        raise InputError(f"An observation holds {', '.join(map(str, self.leaves))}, but got {observation!r}")


def leaves_of(observation: Any, space: spaces.Space | None, actions: Actions) -> tuple[Leaf, ...]:
    """Describe an example observation. Its space, if there is one, says which arrays are categories."""
    kinds = {_name(path): kind for path, kind in jax.tree.leaves_with_path(nested(space))}
    leaves = []
    for path, value in jax.tree.leaves_with_path(observation):
        kind, categories = kinds.get(_name(path)), []
        if isinstance(kind, spaces.Discrete | spaces.MultiDiscrete):
            if value.shape != kind.shape or not jnp.issubdtype(value.dtype, jnp.integer):
                raise InputError(
                    f"An observation in {kind} must be integers of shape {kind.shape}, got {value}"
                )
            sizes = kind.n if isinstance(kind, spaces.Discrete) else kind.nvec
            categories = [tuple(np.ravel(array).tolist()) for array in (sizes, kind.start)]
        leaves.append(Leaf(_name(path), value.shape, str(value.dtype), *categories))  # type: ignore[arg-type]
    counts = [math.prod(leaf.shape) for leaf in leaves]
    if not sum(counts):
        raise InputError(
            "An observation must hold at least one number: return 0.0 if there is nothing to see"
        )
    masks = mask_parts(
        [leaf.path for leaf in leaves], counts, actions.outputs * isinstance(actions, DiscreteActions)
    )
    return tuple(replace(leaf, mask=mask) for leaf, mask in zip(leaves, masks, strict=True))


def nested(space: spaces.Space | None) -> Any:
    """A space as a pytree of simple spaces."""
    if isinstance(space, spaces.Dict):
        return {name: nested(part) for name, part in space.spaces.items()}
    return tuple(map(nested, space.spaces)) if isinstance(space, spaces.Tuple) else space


def _name(path: tuple) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")
