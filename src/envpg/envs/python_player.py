"""A controller or a policy in plain Python, beside a simulator on the host."""

import copy
from contextlib import suppress
from typing import Any

import jax
import numpy as np
from gymnasium.spaces import Box

from envpg.core.controller import Controller
from envpg.core.external import MASK, OBSERVATION
from envpg.core.python_state import called_for_draws, copier, global_generators_kept, plain_values, variables
from envpg.envs.actions import blank_action
from envpg.envs.encoder import Observation, nested
from envpg.envs.host_env import HostEnv
from envpg.envs.problem import SampledProblem
from envpg.envs.rollout import Actor, Assignment, Decision
from envpg.envs.vector_env import host_only
from envpg.errors import InputError, users_line

# Memory is looked for on so many observations. Unbounded ones take sizes between these powers of ten.
TRIED, POWERS = 60, (-2, 4)
PROBED = 12  # observations, on which a controller is probed


@host_only
class PythonPlayer:
    """Its memory is the live objects of each environment, which end with the process as a simulator's do."""

    def __init__(self, controller: Controller, env: HostEnv, name: str, is_controller: bool) -> None:
        """A user's own controller saturates, and is copied for each episode. `name` is for messages."""
        self.controller, self.env, self.name, self.saturates = controller, env, name, is_controller
        self.new_episode = controller.copier() if is_controller else lambda: controller
        self.spaces = jax.tree.leaves(nested(env.traits.observation))
        self.blank, self.signature = blank_action(env.encoder.actions), b""

    def init_memory(self, num_envs: int) -> Any:
        return ()

    def actor(self, problem: SampledProblem) -> Actor:
        episodes, encoder = problem.env.actor_memory, self.env.encoder  # type: ignore[attr-defined]

        def decide(memory: Any, observations: Observation, assigned: Assignment, draws: Any) -> Decision:
            values = jax.tree.leaves(observations.value)
            rows = list(
                zip(*map(self._as_given, encoder.leaves, self.spaces, values, strict=True), strict=True)
            )
            actions = np.zeros((len(draws), *self.blank.shape), self.blank.dtype)
            for number, time in enumerate(observations.time.tolist()):
                if assigned.active is not None and not assigned.active[number]:
                    continue
                if time == 0:
                    controller = self.new_episode()
                    episodes[number] = (
                        controller,
                        problem.space.design_at(assigned.units[number]),
                        controller.memory,
                    )
                controller, design, kept = episodes[number]
                actions[number], kept = self._act(controller, rows[number], design, kept, time)
                episodes[number] = controller, design, kept
            actions = encoder.actions.saturate(actions).astype(actions.dtype) if self.saturates else actions
            return Decision(actions, allowed=encoder.actions.allows(actions, encoder.observed_mask(values)))

        return decide

    def has_memory(self, function: Any) -> bool:
        """Whether earlier calls change the actions of the function behind this player, as a PID's do.

        Copies are tried, so that the user's own is left as it was.
        """
        rows, rng = self._sampled_rows(), np.random.default_rng(0)

        def played(order: np.ndarray) -> tuple[dict[int, str], bool]:
            trial, actions, changes = new_copy(), {}, False
            controller, before = (
                Controller.of_policy(trial, self.env.encoder.horizon),
                plain_values(variables(trial), depth=2),
            )
            for number in order:
                with suppress(InputError):  # No episode may give this observation.
                    actions[number] = repr(
                        self._act(controller, copy.deepcopy(rows[number]), {}, None, 0)[0].tolist()
                    )
                changes = changes or plain_values(variables(trial), depth=2) != before
            return actions, changes

        with global_generators_kept(), suppress(Exception):  # It may not be copyable.
            new_copy = copier(function, share_generators=False)
            actions, changes = played(np.arange(TRIED))
            return changes and any(actions != played(rng.permutation(TRIED))[0] for _ in range(3))
        return False

    def probe(self, design: dict[str, Any]) -> None:
        """Note what the controller does on some observations, since its code cannot be compared.

        It must do the same again: state that no copy takes with it would mix up episodes side by side.
        """
        rows, new_copy = self._sampled_rows()[:PROBED], self.controller.copier(share_generators=False)

        def played(controller: Controller) -> bytes:
            actions = []
            with suppress(InputError):  # No episode may give such an observation.
                for row in copy.deepcopy(rows):
                    actions.append(self._act(controller, row, design, controller.memory, 0)[0].tobytes())
            return b"".join(actions)

        actions, is_random = called_for_draws(lambda: played(self.new_episode()), [self.controller.rule])
        self.signature = b"" if is_random else actions
        one, other = new_copy(), new_copy()
        with global_generators_kept():
            first = played(one)
        if first != played(other):
            raise InputError(
                "The rule gives other actions in equal episodes: keep its state in attributes of self or in "
                "Controller(rule, memory=...), and not in a global or in its class"
            )

    def _act(self, controller: Controller, row: Any, design: Any, memory: Any, time: int) -> tuple[Any, Any]:
        observation, mask = self.env.structure.unflatten(row), None
        if self.env.encoder.separate_mask:
            observation, mask = observation[OBSERVATION], observation[MASK].astype(np.int8)
        try:
            action, memory = controller.act(observation, design, memory, time=time, mask=mask)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"{self.name} raised {error!r}{users_line(error)}") from error
        with suppress(TypeError, ValueError):
            numbers = np.asarray(action, float).reshape(self.blank.shape)
            if (~np.isnan(numbers) if self.blank.dtype.kind == "f" else numbers == numbers.astype(int)).all():
                return numbers.astype(self.blank.dtype), memory
        kind = "real" if self.blank.dtype.kind == "f" else "whole"
        raise InputError(
            f"{self.name} must return {kind} numbers of shape {self.blank.shape}, got {action!r}"
        )

    @staticmethod
    def _as_given(leaf: Any, space: Any, values: np.ndarray) -> Any:
        """One array of each observation, as the environment gave it."""
        exact = values + leaf.centre
        declared = exact.astype(space.dtype)
        # An environment may give more digits than its space declares.
        column = exact if leaf.centres and (declared != exact).any() else declared
        return column if leaf.shape else column.tolist()

    def _sampled_rows(self) -> list[list[Any]]:
        spaces, rng = copy.deepcopy(self.spaces), np.random.default_rng(0)

        def sample(space: Any) -> Any:
            space.seed(int(rng.integers(2**31)))
            if not isinstance(space, Box) or space.is_bounded():
                return space.sample()
            return (space.sample() * 10 ** rng.uniform(*POWERS)).clip(space.low, space.high)

        return [list(map(sample, spaces)) for _ in range(TRIED)]
