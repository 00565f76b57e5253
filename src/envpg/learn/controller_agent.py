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
from envpg.learn.agent import Agent, Context


@host_only
@dataclass(frozen=True)
class _Source:
    controller: Controller


class ControllerAgent(eqx.Module, Agent):
    _player: Player
    _source: _Source

    def __init__(self, controller: Controller, player: Player) -> None:
        self._player, self._source = player, _Source(controller)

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
