"""Policies as named arrays."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from jaxtyping import Array

from envpg.core.external import MASK
from envpg.core.policy import Key, Policy, RandomTablePolicy, TablePolicy
from envpg.core.problem import Problem
from envpg.core.space import Design
from envpg.errors import InputError
from envpg.learn.actions import Choices, Ranges
from envpg.learn.networks import Moments, Network
from envpg.learn.policies import NetworkPolicy
from envpg.learn.senses import Leaf, Senses
from envpg.learn.world import World


class WaitingPolicy(Policy):
    """A loaded policy whose inputs come from its simulator's code, which a run does not hold."""

    arrays: dict[str, np.ndarray]

    def __call__(self, observation: Any, *, time: int | None = None, key: Key | None = None) -> Any:
        return self.act(observation, None)

    def act(self, observation: Any, time: Array | None, draws: Any = None) -> Array:
        raise InputError(
            "This policy needs its simulator's mask or features: open it with load(folder, problem)"
        )


def to_arrays(policy: Policy) -> dict[str, Any]:
    if isinstance(policy, TablePolicy):
        return {"timed_actions" if policy.timed else "actions": policy.actions}
    if isinstance(policy, RandomTablePolicy):
        return {"chances": policy.probabilities}
    if isinstance(policy, WaitingPolicy):
        return policy.arrays
    if not isinstance(policy, NetworkPolicy):
        raise InputError(f"A policy of type {type(policy).__name__} cannot be saved")
    senses = policy.senses
    form = {
        "leaves": [asdict(leaf) for leaf in senses.leaves],
        "choices" if isinstance(senses.actions, Choices) else "ranges": asdict(senses.actions),
        "horizon": senses.horizon,
        "hooks": senses.hooks is not None,
        "randomised": policy.randomised,
        "separate_mask": senses.separate_mask,
    }
    layers = {
        f"{kind}/{i}": array
        for kind, arrays in policy.actor._asdict().items()
        for i, array in enumerate(arrays)
    }
    inputs = {f"inputs/{name}": array for name, array in policy.inputs._asdict().items()}
    masks = {} if policy.known_masks is None else {"known_masks": policy.known_masks}
    return {"form": np.array(json.dumps(form)), **layers, **inputs, **masks}


def from_arrays(arrays: Mapping[str, Any], design: Design, problem: Problem | None) -> Policy:
    if "actions" in arrays:
        return TablePolicy(arrays["actions"])
    if "timed_actions" in arrays:
        return TablePolicy(arrays["timed_actions"], timed=True)
    if "chances" in arrays:
        return RandomTablePolicy(arrays["chances"])
    form = json.loads(str(arrays["form"]), object_hook=_with_tuples)
    if form["hooks"] and problem is None:
        return WaitingPolicy(dict(arrays))
    # Before format 3, a mask was known by its path alone.
    is_choice = "choices" in form
    senses = Senses(
        tuple(Leaf(**{"mask": is_choice and leaf["path"] == MASK} | leaf) for leaf in form["leaves"]),
        Choices(**form["choices"]) if is_choice else Ranges(**form["ranges"]),
        form["horizon"],
        None,
        form.get("separate_mask", False),
    )
    if form["hooks"] and problem:
        own = World.of(problem.sampled()).senses
        if own.hooks is None or not own.fits(senses):
            raise InputError(
                "This policy was learned for a problem with other observations, actions or masks"
            )
        senses = replace(senses, hooks=own.hooks)
    actor = Network(*(tuple(arrays[f"{kind}/{i}"] for i in range(3)) for kind in Network._fields))
    inputs = Moments(*(arrays[f"inputs/{name}"] for name in Moments._fields))
    seen = problem.space.decode(problem.checked(design)) if form["hooks"] and problem else {}
    return NetworkPolicy(
        actor, inputs, senses, seen, form.get("randomised", False), arrays.get("known_masks")
    )


def _with_tuples(entries: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in entries.items()}
