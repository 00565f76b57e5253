"""The user's controller as an agent. It learns nothing: its parameters move with the design."""

from dataclasses import dataclass
from typing import Any

import equinox as eqx
import numpy as np

from envpg.core.controller import Controller
from envpg.core.policy import Policy
from envpg.envs.controller_policy import ControllerPolicy
from envpg.envs.players import Player
from envpg.envs.problem import SampledProblem
from envpg.envs.rollout import Actor, Decision
from envpg.envs.vector_env import host_only
from envpg.learn.agent import Agent, BatchShape, Context

EPISODES_PER_ENV = 150  # one after another, at least, if the steps allow


@host_only
@dataclass(frozen=True)
class _Source:
    controller: Controller


class ControllerAgent(eqx.Module, Agent):
    _player: Player
    _source: _Source

    def __init__(self, controller: Controller, player: Player) -> None:
        self._player, self._source = player, _Source(controller)

    def batch_shape(
        self, problem: SampledProblem, steps: int, per_episode: bool, antithetic: bool
    ) -> BatchShape:
        """Long episodes get few environments, or each pair would report on a design long since left."""
        usual, restart = (
            super().batch_shape(problem, steps, per_episode, antithetic),
            problem.objective.restart_probability(0, True),
        )
        length = min(problem.objective.horizon or np.inf, 1 / restart if restart else np.inf)
        most = (
            2 ** int(np.log2(max(2, steps / (EPISODES_PER_ENV * length))))
            if length < np.inf
            else usual.num_envs
        )
        return BatchShape(num_envs := min(most, usual.num_envs), usual.steps // num_envs)

    def init(self, problem: SampledProblem, rng: np.random.Generator) -> Any:
        return ()

    def init_memory(self, problem: SampledProblem, num_envs: int) -> Any:
        return self._player.init_memory(num_envs)

    def act(self, state: Any, context: Context, *arguments: Any) -> Decision:  # type: ignore[override]
        return self.actor(state, context)(*arguments)

    def actor(self, state: Any, context: Context) -> Actor:
        return self._player.actor(context.problem)

    def update(self, state: Any, context: Context, batch: Any, key: Any) -> Any:
        return state

    def player(self, *_: Any) -> Player:
        return self._player

    def policy(self, state: Any, problem: SampledProblem, unit: np.ndarray, constrained: bool) -> Policy:
        controller, design = self._source.controller, problem.space.design_at(unit)
        return ControllerPolicy(controller, design, tuple(controller.parameters), problem.encoder.actions)
