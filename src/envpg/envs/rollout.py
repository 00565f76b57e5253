"""The rollout loop, for training and evaluation alike.

It runs compiled for a simulator in JAX, and on NumPy arrays for one on the host. So what it calls at every
step uses `library_of(array)` in place of either library.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from envpg.core.space import library_of
from envpg.envs.encoder import Observation
from envpg.envs.problem import SampledProblem


class Episodes(NamedTuple):
    """The running episode of each environment."""

    states: Any
    times: Any  # 0 where a reset is due
    memory: Any  # the actor's, which must begin afresh at time 0

    @staticmethod
    def blank(problem: SampledProblem, num_envs: int, memory: Any) -> Episodes:
        return Episodes(problem.env.blank_states(num_envs), np.zeros(num_envs, np.int32), memory)


class Assignment(NamedTuple):
    """What each environment is to run in one step. Designs are in the unit cube."""

    nominal: Any  # the design under which it is reset and observed
    units: Any  # the design under which it steps
    seeds: Any
    perturbations: Any = None  # of `units`, about their mean
    active: Any = None  # which environments step; None for all


class Decision(NamedTuple):
    """What an actor chose for each environment."""

    actions: Any  # as the simulator takes them
    memory: Any = ()
    extras: Any = ()  # whatever else it wants recorded
    allowed: Any = None  # which actions are valid, unless all surely are


class Transition(NamedTuple):
    """One step of every environment. Stacked by [time, environment], it is a batch."""

    assigned: Assignment
    states: Any
    observations: Observation
    actions: Any
    extras: Any
    allowed: Any
    costs: Any
    auxiliary_costs: Any  # [..., cost]
    terminated: Any
    next_observations: Observation  # before any reset
    done: Any = None  # Gymnasium's terminated or truncated
    info: Any = None  # from the sampler


# (memory, observations, assignment, uniform draws) -> decision
Actor = Callable[[Any, Observation, Assignment, Any], Decision]


class Sampler(Protocol):
    """Chooses the designs and seeds of steps, and where episodes are cut. It keeps a state of its own."""

    def assign(self, state: Any, times: Any, draws: Any) -> tuple[Any, Assignment]: ...

    def conclude(self, state: Any, transition: Transition, draws: Any) -> tuple[Any, Any, Any]:
        """Its new state, and the transition's `done` and `info`."""


def rollout(
    problem: SampledProblem,
    actor: Actor,
    sampler: Sampler,
    carry: tuple[Episodes, Any],
    draws: Any,
    until: Callable[[tuple[Episodes, Any]], Any] | None = None,
    record: Callable[[Transition], Any] = lambda transition: transition,
) -> tuple[tuple[Episodes, Any], Any]:
    """Step every environment once for each row of `draws`. `carry` is the episodes and the sampler's state.

    Random numbers are drawn ahead, by [time, environment], since XLA would copy a generator in a loop into
    every use of its numbers. Those in `draws.actions` go to the actor.
    """
    env = problem.env

    def advance(carry: tuple[Episodes, Any], draws: Any) -> tuple[tuple[Episodes, Any], Any]:
        (states, times, memory), state = carry
        state, assigned = sampler.assign(state, times, draws)
        nominal, units, seeds, _, active = assigned

        states = env.reset(_both(times == 0, active), states, nominal, seeds)
        observations = Observation(env.observe(states, nominal), times)
        actions, memory, extras, allowed = actor(memory, observations, assigned, draws.actions)
        step = problem.step(_both(active, allowed), states, times, actions, units, seeds)
        transition = Transition(
            assigned=assigned,
            states=states,
            observations=observations,
            actions=actions,
            extras=extras,
            allowed=allowed,
            costs=step.cost,
            auxiliary_costs=step.auxiliary_costs,
            terminated=step.terminated,
            # The future belongs to the nominal design, so a perturbation must not show in what is observed.
            next_observations=Observation(env.observe(step.state, nominal), times + 1),
        )

        state, done, info = sampler.conclude(state, transition, draws)
        times = (times + 1) * _both(~done, active)  # At 0, the next step resets the environment.
        return (Episodes(step.state, times, memory), state), record(transition._replace(done=done, info=info))

    return env.scan(advance, carry, draws, until)


def all_costs(transition: Transition) -> Any:
    """[..., cost]: the cost, and then the auxiliary ones."""
    costs = transition.costs
    return library_of(costs).concatenate([costs[..., None], transition.auxiliary_costs], axis=-1)


def flat(tree: Any) -> Any:
    """Every array with its axes of time and environment made one."""
    return jax.tree.map(lambda array: array.reshape(array.shape[0] * array.shape[1], *array.shape[2:]), tree)


def rows_of(tree: Any, rows: Any) -> Any:
    return jax.tree.map(lambda array: array[rows], tree)


def _both(mask: Any, other: Any) -> Any:
    return other if mask is None else mask if other is None else mask & other
