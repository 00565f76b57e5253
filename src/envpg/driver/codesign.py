"""The learner's loop, to be stepped by hand."""

from contextlib import ExitStack
from typing import Any, Self

from envpg.core.controller import Controller
from envpg.core.policy import Policy
from envpg.core.problem import Problem
from envpg.driver.jobs import Beginning, Config
from envpg.driver.solve import stated
from envpg.driver.start import Given, Start
from envpg.errors import InputError
from envpg.learn.algorithm import State
from envpg.learn.method import learning
from envpg.learn.settings import Learn
from envpg.runs.history import Record
from envpg.search.annealing import Schedule
from envpg.search.region import Region


class CoDesign:
    """One learner from one start, with `init` and `step`.

    `solve` adds the search, checkpoints and the final cost: here a discrete parameter stays at its start.
    Use it in a `with` block, which closes any environments.

    Args:
        problem: The problem. A model is only sampled.
        method: The learner's settings.
        steps: The budget, which sets the size of a batch and the number of `iterations` in the annealing.
        seed: Equal seeds give equal iterations.
        controller: Your own rule, in place of a learned policy.
        start: A solution, a run or some values, as for `solve`.

    Example:
        >>> class Aim(envpg.Simulator):
        ...     def reset(self, design, key):
        ...         return 0.0
        ...     def step(self, state, design, key):
        ...         return envpg.Step(state, (design["z"] - 2) ** 2, terminated=True)
        >>> problem = envpg.Problem({"z": envpg.Real(0, 10)}, Aim(), envpg.UntilTerminal())
        >>> with envpg.CoDesign(problem, steps=50_000) as algorithm:
        ...     state = algorithm.init()
        ...     for _ in range(algorithm.iterations):
        ...         state, record = algorithm.step(state)
        >>> round(record.design["z"], 1)
        2.0
    """

    def __init__(
        self,
        problem: Problem,
        method: Learn | None = None,
        *,
        steps: int = 1_000_000,
        seed: int = 0,
        controller: Controller | None = None,
        start: Given = None,
    ) -> None:
        problem, method = stated(problem, controller), method or Learn()
        if not isinstance(method, Learn) or method.search or method.starts > 1:
            raise InputError(
                f"CoDesign steps one learner: give it Learn without starts or search, got {method!r}"
            )
        self._config = Config.of(problem, method, steps, seed, Start.of(problem, start))
        setup, self._first_steps, _, is_warm, network = Beginning.of(
            method, self._config, region := Region(problem)
        )
        parts, self._stack = method.parts(setup, steps), ExitStack()
        self.iterations: int = max(1, (steps - self._first_steps) // parts.shape.steps)
        self._schedule = Schedule(method.annealing_for(parts, is_warm), self.iterations)
        self._learner = self._stack.enter_context(learning(setup.sampled, parts, region, self._first_steps))
        self._learner.first_network = network

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self._stack.close()

    def init(self) -> State:
        """The first state: a pytree of arrays, which holds the agent's state as `agent`."""
        problem = self._config.problem
        return self._learner.start(
            problem.space.to_unit(self._config.start.filled(problem)), self._config.seed
        )

    def step(self, state: State) -> tuple[State, Record]:
        """Collect a batch, improve the policy, estimate the design gradient and step the design.

        Args:
            state: From `init` or `step`. Past `iterations`, the hyperparameters keep their last values.
                A host's environments cannot go back, so any but the latest state begins new episodes.

        Returns:
            The next state, and a record of its design and its cost as training sees it.
        """
        if not isinstance(state, State):
            raise InputError("step takes a state: write `state, record = algorithm.step(state)`")
        learner, count = self._learner, int(state.iteration)
        done = min(count + 1, self.iterations)
        state, info = learner.train(
            state, self._schedule.part(done - 1, done), self._config.seed << 32 | count
        )
        unit, steps = learner.unit(state), self._first_steps + (count + 1) * learner.parts.shape.steps
        cost, norm = float(info.cost) + learner.region.build_cost(unit)[0], float(state.design.gradient_norm)
        return state, Record(done / self.iterations, steps, cost, norm, learner.problem.space.design_at(unit))

    def policy(self, state: State) -> Policy:
        """The policy that `solve` would return from this state."""
        return self._learner.policy(state, self._learner.unit(state))
