"""The learner's loop, to be stepped by hand."""

from contextlib import ExitStack
from typing import Any, Self

from envpg.core.controller import Controller
from envpg.core.policy import Policy
from envpg.core.problem import Problem
from envpg.driver.jobs import learners_setup
from envpg.driver.solve import stated
from envpg.errors import InputError
from envpg.learn.algorithm import State
from envpg.learn.method import learning
from envpg.learn.settings import Learn
from envpg.limits import MIN_STEPS, check_whole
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
    ) -> None:
        self._problem, self._seed, method = stated(problem, controller), seed, method or Learn()
        check_whole("steps", steps, MIN_STEPS)
        check_whole("seed", seed, 0)
        if not isinstance(method, Learn) or method.search or method.starts > 1:
            raise InputError(
                f"CoDesign steps one learner: give it envpg.Learn() without starts or search, got {method!r}"
            )
        setup, self._checking_steps = learners_setup(self._problem, region := Region(self._problem))
        parts = method.parts(setup, steps)
        self.iterations: int = max(1, (steps - self._checking_steps) // parts.shape.steps)
        self._schedule, self._stack = Schedule(method.annealing_for(parts), self.iterations), ExitStack()
        self._learner = self._stack.enter_context(
            learning(setup.sampled, parts, region, self._checking_steps)
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self._stack.close()

    def init(self) -> State:
        """The first state: a pytree of arrays, which holds the agent's state as `agent`."""
        return self._learner.start(self._problem.space.to_unit(self._problem.example), self._seed)

    def step(self, state: State) -> tuple[State, Record]:
        """Collect a batch, improve the policy, estimate the design gradient and step the design.

        Past `iterations`, the hyperparameters keep their last values.

        Returns:
            The next state, and a record of its design and its cost as training sees it.
        """
        learner, count = self._learner, int(state.iteration)
        number = min(count, self.iterations - 1)
        state, info = learner.train(
            state, self._schedule.part(number, number + 1), int(self._seed) << 32 | count
        )
        unit, steps = learner.unit(state), self._checking_steps + (count + 1) * learner.parts.shape.steps
        cost, norm = float(info.cost) + learner.region.build_cost(unit)[0], float(state.design.gradient_norm)
        return state, Record(
            (number + 1) / self.iterations, steps, cost, norm, self._problem.space.design_at(unit)
        )

    def policy(self, state: State) -> Policy:
        """The policy that `solve` would return from this state."""
        return self._learner.policy(state, self._learner.unit(state))
