"""Policies as named arrays."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from jaxtyping import Array

from envpg.core.controller import NO_DECISIONS, Controller
from envpg.core.external import MASK
from envpg.core.policy import Policy, RandomTablePolicy, TablePolicy
from envpg.core.problem import Problem
from envpg.core.space import Design
from envpg.envs.actions import Actions, BoxActions, DiscreteActions
from envpg.envs.controller_policy import ControllerPolicy
from envpg.envs.encoder import Leaf, ObservationEncoder
from envpg.envs.problem import SampledProblem
from envpg.errors import InputError
from envpg.learn.networks import Moments, Network
from envpg.learn.policies import NetworkPolicy


class WaitingPolicy(Policy):
    """A loaded policy whose inputs come from its simulator's code, which a run does not hold."""

    arrays: dict[str, np.ndarray]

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
    if isinstance(policy, ControllerPolicy):
        form = {"parameters": policy.parameters, "decides": policy.controller is not NO_DECISIONS}
        form |= _actions_form(policy.actions) if policy.actions else {}
        return {"controller": np.array(json.dumps(form)), **(to_arrays(policy.table) if policy.table else {})}
    if not isinstance(policy, NetworkPolicy):
        raise InputError(f"A policy of type {type(policy).__name__} cannot be saved")
    encoder = policy.encoder
    form = {
        "leaves": [asdict(leaf) for leaf in encoder.leaves],
        **_actions_form(encoder.actions),
        "horizon": encoder.horizon,
        "hooks": encoder.hooks is not None,
        "randomised": policy.randomised,
        "separate_mask": encoder.separate_mask,
    }
    layers = {
        f"{kind}/{i}": array
        for kind, arrays in policy.actor._asdict().items()
        for i, array in enumerate(arrays)
    }
    inputs = {f"inputs/{name}": array for name, array in policy.inputs._asdict().items()}
    masks = {} if policy.known_masks is None else {"known_masks": policy.known_masks}
    return {"form": np.array(json.dumps(form)), **layers, **inputs, **masks}


def from_arrays(
    arrays: Mapping[str, Any], design: Design, problem: Problem | None, controller: Controller | None
) -> Policy:
    if "controller" in arrays:
        form = json.loads(str(arrays["controller"]), object_hook=_with_tuples)
        if controller and set(controller.parameters) != set(form["parameters"]):
            raise InputError(f"This run's controller had the parameters {list(form['parameters'])}")
        rest = {name: arrays[name] for name in arrays if name != "controller"}
        table: Any = from_arrays(rest, design, None, None) if rest else None
        code = controller if form["decides"] else NO_DECISIONS
        return ControllerPolicy(code, design, form["parameters"], None if rest else _actions(form), table)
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
    encoder = ObservationEncoder(
        tuple(Leaf(**{"mask": is_choice and leaf["path"] == MASK} | leaf) for leaf in form["leaves"]),
        _actions(form),
        form["horizon"],
        None,
        form.get("separate_mask", False),
    )
    if form["hooks"] and problem:
        own = SampledProblem.of(problem.sampled()).encoder
        if own.hooks is None or not own.fits(encoder):
            raise InputError(
                "This policy was learned for a problem with other observations, actions or masks"
            )
        encoder = replace(encoder, hooks=own.hooks)
    actor = Network(*(tuple(arrays[f"{kind}/{i}"] for i in range(3)) for kind in Network._fields))
    inputs = Moments(*(arrays[f"inputs/{name}"] for name in Moments._fields))
    seen = problem.space.decode(problem.checked(design)) if form["hooks"] and problem else {}
    return NetworkPolicy(
        actor, inputs, encoder, seen, form.get("randomised", False), arrays.get("known_masks")
    )


def _actions_form(actions: Actions) -> dict[str, Any]:
    return {"choices" if isinstance(actions, DiscreteActions) else "ranges": asdict(actions)}


def _actions(form: dict[str, Any]) -> Actions:
    return DiscreteActions(**form["choices"]) if "choices" in form else BoxActions(**form["ranges"])


def _with_tuples(entries: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in entries.items()}
