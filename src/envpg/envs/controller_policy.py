"""A user's controller at the parameters that a solve found."""

from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np

from envpg.core.controller import Controller
from envpg.core.policy import Key, Policy, Table, as_action
from envpg.core.space import Design
from envpg.envs.actions import Actions, blank_action
from envpg.errors import InputError


class ControllerPolicy(Policy):
    controller: Controller | None  # None if it was loaded without its code
    design: Design
    parameters: tuple[str, ...]  # the names in the design that are the controller's
    actions: Actions | None = None  # of a simulator
    table: Table | None = None  # on a model, what the rule comes to

    def __call__(
        self, observation: Any, *, time: int | None = None, key: Key | None = None, mask: Any = None
    ) -> Any:
        if self.table is not None:
            return self.table(observation, time=time, key=key)
        controller = self.with_code()
        if controller.memory is not None:
            raise InputError(
                "This controller has memory: call act = policy.episode(), and then act(observation)"
            )
        if time is None and "time" in controller.keywords:
            raise InputError(
                "This controller needs the step's number: give it time=, or use policy.episode()"
            )
        if time == 0 or "_running" not in vars(
            self
        ):  # A copy, since a call may change the user's own object.
            vars(self)["_running"] = controller.copier()()
        return self._decide(vars(self)["_running"], observation, None, time, mask)[0]

    def episode(self, key: Key | None = None) -> Callable[..., Any]:
        if self.table is not None:
            return self.table.episode(key)
        controller, times = self.with_code().copier()(), count()
        memory = controller.memory

        def act(observation: Any, mask: Any = None) -> Any:
            nonlocal memory
            action, memory = self._decide(controller, observation, memory, next(times), mask)
            return action

        return act

    def act(self, observation: Any, time: Any, draws: Any = None) -> Any:
        return self.with_code().act(observation, self.design, None, time=time)[0]

    def with_code(self) -> Controller:
        if self.controller is None:
            raise InputError("A run holds no code: to act, open it with load(folder, controller=controller)")
        return self.controller

    def _decide(
        self, controller: Controller, observation: Any, memory: Any, time: Any, mask: Any
    ) -> tuple[Any, Any]:
        assert self.actions is not None
        observation = np.asarray(observation) if isinstance(observation, list) else observation
        action, memory = controller.act(observation, self.design, memory, time=time, mask=mask)
        blank = blank_action(self.actions)
        action = self.actions.saturate(np.asarray(action, blank.dtype).reshape(blank.shape))
        return as_action(action.astype(blank.dtype)), memory
