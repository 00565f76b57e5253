"""Policies and controllers as actors for the rollout loop."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from envpg.core.controller import Controller
from envpg.core.policy import Policy
from envpg.core.snapshot import Snapshot, pure
from envpg.core.space import Design
from envpg.envs.actions import blank_action
from envpg.envs.encoder import Observation, ObservationEncoder
from envpg.envs.jax_env import select
from envpg.envs.problem import SampledProblem
from envpg.envs.rollout import Actor, Assignment, Decision
from envpg.errors import InputError


class Player(Protocol):
    """Something that acts and does not learn. Its decisions say which actions are allowed."""

    def init_memory(self, num_envs: int) -> Any: ...

    def actor(self, problem: SampledProblem) -> Actor: ...


class PolicyPlayer(NamedTuple):
    policy: Policy

    def init_memory(self, num_envs: int) -> Any:
        return ()

    def actor(self, problem: SampledProblem) -> Actor:
        return problem.env.partial(PolicyPlayer._decide, self, problem)

    def _decide(
        self,
        problem: SampledProblem,
        memory: Any,
        observations: Observation,
        assigned: Assignment,
        draws: Any,
    ) -> Decision:
        actions = jax.vmap(self.policy.act)(*observations, draws)
        return Decision(actions, allowed=_allowed(problem, actions, observations, assigned))


class JaxPlayer(NamedTuple):
    """A controller on a simulator in JAX."""

    rule: Snapshot
    first_memory: Any
    saturates: bool  # whether actions are clipped to their Box, as an actuator would

    @staticmethod
    def of(
        controller: Controller, problem: SampledProblem, design: Design, name: str, saturates: bool
    ) -> JaxPlayer:
        """`name` is for messages."""
        blank = blank_action(problem.encoder.actions)

        def rule(encoder: ObservationEncoder, observation: Observation, design: Design, memory: Any) -> Any:
            mask = encoder.one(observation, design)[1] if "mask" in controller.keywords else None
            with controller.stateless():
                given, memory = controller.act(
                    observation.value, design, memory, time=observation.time, mask=mask
                )
            if given is None or (given := jnp.asarray(given)).size != blank.size:
                raise InputError(f"{name} must return an action of shape {blank.shape}, got {given}")
            action = given.astype(blank.dtype)
            if blank.dtype.kind == "i":  # A fraction becomes a choice that no space has.
                action = jnp.where(action == given, action, np.iinfo(np.int32).min // 2)
            return action.reshape(blank.shape), jax.tree.map(jnp.asarray, memory)

        function, memory = (
            jax.tree_util.Partial(rule, problem.encoder),
            jax.tree.map(np.asarray, controller.memory),
        )
        if memory is not None:  # It may begin as a plain 0, and come back as an array.
            later = Snapshot(function, problem.observation, design, memory).results[1]
            try:
                memory = jax.tree.map(lambda x, like: np.full(like.shape, x, like.dtype), memory, later)
            except ValueError:
                raise InputError(
                    f"The rule returns a memory of {later}, which {controller.memory!r} does not fit"
                ) from None
        return JaxPlayer(pure(name, function, problem.observation, design, memory), memory, saturates)

    def init_memory(self, num_envs: int) -> Any:
        return jax.tree.map(lambda first: first[None].repeat(num_envs, axis=0), self.first_memory)

    def actor(self, problem: SampledProblem) -> Actor:
        def decide(memory: Any, observations: Observation, assigned: Assignment, draws: Any) -> Decision:
            memory = select(observations.time == 0, self.init_memory(len(draws)), memory)
            actions, memory = jax.vmap(self.rule)(
                observations, problem.space.from_unit(assigned.units), memory
            )
            actions = problem.encoder.actions.saturate(actions) if self.saturates else actions
            return Decision(actions, memory, allowed=_allowed(problem, actions, observations, assigned))

        return decide


def _allowed(problem: SampledProblem, actions: Any, observations: Observation, assigned: Assignment) -> Any:
    valid = jax.vmap(problem.encoder.one)(observations, problem.space.from_unit(assigned.nominal))[1]
    return problem.encoder.actions.allows(actions, valid)
