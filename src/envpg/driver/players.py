"""A user's policy or controller as a player on a simulator."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from envpg.core.controller import NO_DECISIONS, Controller
from envpg.core.external import OBSERVATION
from envpg.core.policy import Policy, Table
from envpg.core.problem import Problem
from envpg.envs.encoder import ObservationEncoder
from envpg.envs.host_env import HostEnv
from envpg.envs.players import JaxPlayer, Player, PolicyPlayer
from envpg.envs.problem import SampledProblem
from envpg.envs.python_player import PythonPlayer
from envpg.errors import InputError
from envpg.learn.policies import NetworkPolicy


def controller_player(
    controller: Controller, problem: Problem, sampled: SampledProblem, own: bool = True
) -> Player:
    """It is the user's `own` Controller, or else stands for a policy function."""
    name = "The rule" if own else "The policy"
    if isinstance(sampled.env, HostEnv):
        player = PythonPlayer(controller, sampled.env, name, own and controller is not NO_DECISIONS)
        if player.saturates:
            player.probe(problem.space.layout.design(problem.example))
        return player
    with jax.enable_x64(False):
        return JaxPlayer.of(controller, sampled, problem.example_design(), name, saturates=own)


def policy_player(policy: Any, problem: Problem, sampled: SampledProblem) -> tuple[Player, int | None]:
    """With the number of episodes that it can play side by side, if that is limited."""
    if isinstance(policy, Policy):
        return PolicyPlayer(_fitted(policy, sampled.encoder)), None
    player = controller_player(
        Controller.of_policy(policy, problem.objective.horizon), problem, sampled, own=False
    )
    if not (isinstance(player, PythonPlayer) and player.has_memory(policy)):
        return player, None
    if problem.objective.evaluation_shape(1)[1] > 1:
        raise InputError(
            f"The policy has memory, but {type(problem.objective).__name__} plays several runs at once: "
            "give it as an envpg.Controller, which is copied for each"
        )
    return player, 1


def _fitted(policy: Policy, encoder: ObservationEncoder) -> Policy:
    """A policy may have been learned without this simulator's separate mask, or about other centres."""
    learned = policy.encoder if isinstance(policy, NetworkPolicy) else None
    drops_mask = encoder.separate_mask and not (learned and learned.separate_mask)
    encoder = encoder.without_separate_mask() if drops_mask else encoder
    _check_fit(policy, encoder)
    own_centres = [leaf.centre for leaf in learned.leaves] if learned else [0.0] * len(encoder.leaves)
    shifts = [leaf.centre - own for leaf, own in zip(encoder.leaves, own_centres, strict=True)]
    if not (drops_mask or any(map(np.any, shifts))):
        return policy
    return _Translated(policy, drops_mask, [shift if np.any(shift) else 0 for shift in shifts])


def _check_fit(policy: Policy, encoder: ObservationEncoder) -> None:
    if isinstance(policy, Table):
        rows, shape = (encoder.horizon,) * policy.timed + encoder.leaves[0].sizes, policy.table.shape
        if len(encoder.leaves) > 1 or rows != shape[: 1 + policy.timed]:
            raise InputError(
                f"A table of shape {shape} needs a Discrete observation_space with a row for each"
            )
    if isinstance(policy, NetworkPolicy) and not policy.encoder.fits(encoder):
        raise InputError("This policy was learned for other observations, actions or another horizon")


class _Translated(Policy):
    policy: Policy
    drops_mask: bool
    shifts: list[Any]

    def act(self, observation: Any, time: Array | None, draws: Any = None) -> Array:
        values, structure = jax.tree.flatten(observation[OBSERVATION] if self.drops_mask else observation)
        return self.policy.act(
            jax.tree.unflatten(structure, map(jnp.add, values, self.shifts, strict=True)), time, draws
        )
