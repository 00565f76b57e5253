"""The learner, as a local method for the search."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from envpg.core.compiling import compiled_float32
from envpg.core.constraints import ALLOWED_VIOLATION
from envpg.core.external import SimulatorFault
from envpg.core.intervals import SIZES
from envpg.core.parameters import Floats
from envpg.core.policy import Policy
from envpg.core.sampling import new_key
from envpg.envs.evaluation import num_envs_for, play_episodes
from envpg.envs.host_env import HostEnv
from envpg.envs.players import Player
from envpg.envs.problem import SampledProblem
from envpg.envs.rollout import Episodes
from envpg.learn.algorithm import RECENT, Info, Parts, State, train
from envpg.learn.budget import Effort
from envpg.learn.faults import FAULTS
from envpg.learn.networks import Moments, Network
from envpg.learn.policies import NetworkPolicy
from envpg.search.annealing import Schedule
from envpg.search.halving import Candidate, Round
from envpg.search.lagrangian import merit_penalty
from envpg.search.multipliers import Multipliers
from envpg.search.optimiser import DesignState
from envpg.search.region import Region

# A constraint counts as met when its estimate is this many standard errors inside the bound, and training
# aims further in.
MET_MARGIN, AIMED_MARGIN = 2.5, 3.5
# Before this share of its schedule, a policy's costs say little of those that the last one will meet.
UNSETTLED = 0.3

_init_design = compiled_float32(DesignState.init)


@contextmanager
def learning(
    problem: SampledProblem, parts: Parts, region: Region, steps_so_far: int = 0
) -> Iterator[Learner]:
    with problem.opened(parts.shape.num_envs, steps_so_far) as opened:
        yield Learner(opened, parts, region, steps_so_far)


class Learner:
    def __init__(self, problem: SampledProblem, parts: Parts, region: Region, steps_so_far: int) -> None:
        self.problem, self.parts, self.region = problem.recompiling_for(*parts[:2]), parts, region
        self.rounds: list[Round] = []
        self.first_network: tuple[Network, Moments] | None = None  # of a warm start
        self.steps = steps_so_far  # Only for messages: threads may miss each other's counts.
        # Where states cannot be copied, candidates take turns on one set of environments.
        self.concurrent = problem.env.copyable
        self._running: Any = None  # the episodes that those environments hold
        count = parts.shape.num_envs
        self._no_episodes = Episodes.blank(problem, count, parts.agent.init_memory(problem, count))
        self._new_sampler = parts.gradient.init(problem, parts.shape)

    def start(self, unit: Floats, seed: int) -> State:
        with jax.enable_x64(False):
            agent = self.parts.agent.init(self.problem, np.random.default_rng(seed))
            agent = self.parts.agent.with_network(agent, *self.first_network) if self.first_network else agent
        return self._state(agent, Multipliers.init(self.problem.constraints), unit)

    def move(self, parent: State, unit: Floats) -> State:
        return self._state(parent.agent, parent.multipliers, unit)

    def train(self, state: State, schedule: Schedule, seed: int, alone: bool = True) -> tuple[State, Info]:
        """Unless a candidate is `alone`, a host's episodes begin anew, whoever ran there last."""
        if not (self.problem.env.copyable or (alone and state.episodes is self._running)):
            state = state._replace(episodes=self._no_episodes, sampler=self._new_sampler)
        schedule = jax.tree.map(np.float32, schedule)
        state, info = self.problem.env.run(train, self.problem, self.parts, state, schedule, new_key(seed))
        self._running = state.episodes if alone else None
        self.steps += int(info.iterations) * self.parts.shape.steps
        if info.fault:
            design = self.problem.space.design_at(info.fault_unit)
            raise SimulatorFault(FAULTS[info.fault - 1], design).at_step(self.steps)
        return state, info

    def run(self, state: State, effort: Effort, seed: int) -> Candidate:
        state, info = self.train(state, effort.schedule, seed, effort.alone)
        if not effort.verifies:
            state = state._replace(
                multipliers=state.multipliers._replace(reported=state.multipliers.smoothed)
            )
        if effort.schedule.end > UNSETTLED:
            state = state._replace(step_counts=state.step_counts + info.step_counts)
        unit, recent, scale = self.unit(state), state.recent_gradient, self.problem.space.scale
        build_cost, _ = self.region.build_cost(unit)
        candidate = Candidate(
            state,
            unit=unit,
            cost=float(info.cost) + build_cost,
            gradient_norm=float(state.design.gradient_norm),
            steps=int(info.iterations) * self.parts.shape.steps,
            gradient=recent.mean / scale,
            multipliers=state.multipliers.reported,
            build_cost=build_cost,
            gradient_error=np.sqrt(recent.variance / RECENT) / scale,
        )
        if not effort.evaluation_steps:
            return candidate
        return self._evaluated(candidate, effort, float(info.episode_length), seed)

    def unit(self, state: State) -> Floats:
        """The design that would be returned: the nearest that meets the constraints on it."""
        return self.region.nearest(np.asarray(state.design.unit, float))

    def policy(self, state: State, unit: Floats) -> Policy:
        policy = self.parts.agent.policy(state.agent, self.problem, unit, self._is_constrained(state))
        if isinstance(self.problem.env, HostEnv) and isinstance(policy, NetworkPolicy):
            return replace(policy, known_masks=self.problem.env.known_masks(unit))
        return policy

    def player(self, state: State, unit: Floats) -> Player:
        return self.parts.agent.player(state.agent, self.problem, unit, self._is_constrained(state))

    def _is_constrained(self, state: State) -> bool:
        return bool(state.multipliers.smoothed[: self.problem.constraints.expected].any())

    def _state(self, agent: Any, multipliers: Multipliers, unit: Floats) -> State:
        design = _init_design(self.parts.optimiser, self.region.nearest(unit))
        no_steps = np.zeros((1 + self.problem.constraints.expected, len(SIZES)), np.int32)
        blank = self._no_episodes, self._new_sampler, Moments.unknown(unit.shape), np.zeros((), np.int32)
        return State(agent, design, multipliers, *blank, no_steps)

    def _evaluated(self, candidate: Candidate, effort: Effort, length: float, seed: int) -> Candidate:
        constraints, (state, unit), steps = self.problem.constraints, candidate[:2], effort.evaluation_steps
        num_envs = num_envs_for(self.problem.objective, steps, length)
        sample = play_episodes(
            self.problem, unit, self.player(state, unit), steps, num_envs, seed + 1, self.steps
        )
        self.steps += sample.steps
        candidate = candidate._replace(
            cost=float(sample.means[0]) + candidate.build_cost, steps=candidate.steps + sample.steps
        )
        if not self.region.holds(unit):
            return candidate._replace(penalty=np.inf)
        if not (constraints.expected and np.isfinite(sample.means).all()):
            return candidate
        violation = constraints.expected_violation(sample.means[1:])
        if not effort.verifies:
            return candidate._replace(
                penalty=merit_penalty(state.multipliers.smoothed[: constraints.expected], violation)
            )
        noise = abs(
            constraints.cost_rates(np.array([scatter.standard_error for scatter in sample.scatters[1:]]))
        )
        return candidate._replace(
            state=state._replace(multipliers=state.multipliers.retargeted(violation + AIMED_MARGIN * noise)),
            feasible=bool((violation + MET_MARGIN * noise <= ALLOWED_VIOLATION).all()),
        )
