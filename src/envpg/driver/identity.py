"""Telling whether a checkpoint or a finished run belongs to a problem."""

from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import jax
import numpy as np

from envpg.core.problem import Problem
from envpg.core.snapshot import fingerprint, has_callback
from envpg.driver.bounds import NEAR_FOR_LEARNER
from envpg.driver.evaluate import evaluate, has_exact_answers
from envpg.driver.sampled import checked_for_sampling, evaluation_steps
from envpg.envs.host_env import HostEnv
from envpg.errors import InputError, SolveError
from envpg.exact.known import KnownProblem
from envpg.learn.settings import Setup
from envpg.limits import MIN_STEPS
from envpg.runs.fingerprint import Fingerprint, statement_of
from envpg.runs.solution import Solution, opened

# Raise this whenever `Identity.program` comes to differ for a problem that has not changed.
SCHEME = 2
SAME_COST = 1e-6  # Costs that are closer than this share differ only by rounding.


class Identity:
    def __init__(self, problem: Problem, prepared: KnownProblem | Setup | None = None) -> None:
        """`prepared` saves tracing the problem again."""
        self.host: HostEnv | None = None
        if has_exact_answers(problem):
            with jax.enable_x64(True):
                known = prepared if isinstance(prepared, KnownProblem) else KnownProblem.of(problem)
            parts: tuple = known.model, known.code, known.build_cost, known.constraints
            self.is_opaque = False
        else:
            sampled, _, controller = (
                prepared if isinstance(prepared, Setup) else checked_for_sampling(problem)[0]
            )
            self.host = sampled.env if isinstance(sampled.env, HostEnv) else None
            encoder, probed = sampled.encoder, self.host and self.host.traits.signature
            stated = (
                repr((encoder.leaves, encoder.actions, probed)),
                controller and getattr(controller.player(), "signature", None),
            )
            parts = sampled.env, encoder.hooks, controller, stated, sampled.build_cost, sampled.constraints
            self.is_opaque = bool(self.host and problem.controller)
        self.statement, self.program = statement_of(problem), fingerprint(parts, problem.example)
        self.compiler = f"{SCHEME}, JAX {version('jax')}"
        self.is_opaque |= has_callback(parts)  # whether it runs Python that neither digests nor replays cover

    @property
    def is_conclusive(self) -> bool:
        """Whether equal digests mean equal problems."""
        return self.host is None and not self.is_opaque

    def fingerprint(self) -> Fingerprint:
        return Fingerprint(self.statement, self.program, self.compiler, self.episodes())

    def episodes(self) -> dict[str, np.ndarray]:
        return self.host.transcript.arrays() if self.host and self.host.traits.replayable else {}

    def replays(self, episodes: dict[str, np.ndarray]) -> tuple[bool, int]:
        """Whether the simulator gives these episodes again, and the steps that it took to tell."""
        if (host := self.host) is None or not episodes:
            return True, 0
        return host.transcript.replays(episodes, lambda: host.simulator.pool(1, host.task))


def finished_solution(run: Path, problem: Problem) -> Solution:
    """A finished run, if it is a solution of this problem."""
    saved = opened(run, None, None).fingerprint
    if saved and saved.statement != statement_of(problem):
        difference: str | None = "the parameters, the objective or the constraints differ"
    else:
        difference = _difference(solution := opened(run, problem, problem.controller), problem)
    if difference:
        raise InputError(
            f"{run} was solved for another problem: {difference}. Solve this one into another folder, or "
            "with --force (force=True in Python). envpg.load opens the run as it is"
        )
    return solution


def _difference(solution: Solution, problem: Problem) -> str | None:
    saved, identity = solution.fingerprint, Identity(problem)
    if saved and saved.compiler == identity.compiler:
        if saved.program != identity.program:
            return "the dynamics, the build cost, the controller or a constraint's function differ"
        if not identity.replays(saved.episodes)[0]:
            return "the simulator no longer gives the same episodes"
        if not identity.is_opaque:
            return None
    return _other_cost(solution, problem)


def _other_cost(solution: Solution, problem: Problem) -> str | None:
    """Where programs cannot be compared, what the run says of its design and policy must still be true."""
    if solution.constraints.keys() - problem.constraints.keys():
        return "the constraints differ"
    space = problem.space
    for label, side in solution.on_bounds.items():
        with suppress(ValueError):  # A design that does not fit is named below.
            place, unit = space.labels().index(label), space.to_unit(problem.checked(solution.design))
            if (unit[place] if side == "low" else space.extent[place] - unit[place]) > NEAR_FOR_LEARNER:
                return f"the bound that held {label} back is another"
    steps = MIN_STEPS
    if not has_exact_answers(problem):
        steps += evaluation_steps(problem.objective, max(solution.simulator_steps, MIN_STEPS))
    try:
        found = evaluate(problem, solution.design, solution, steps=steps, seed=solution.seed)
    except (InputError, SolveError) as error:
        return f"its answer does not fit this one ({error})"
    widths = np.ptp(found.cost_interval) + np.ptp(solution.cost_interval)
    if abs(found.cost - solution.cost) > widths + SAME_COST * abs(solution.cost):
        return f"its answer cost {solution.cost:.6g} there, but costs {found.cost:.6g} here"
    for name in found.constraints.keys() - solution.constraints.keys():
        return f"the constraint {name!r} is new"
    for name, old in solution.constraints.items():
        if (old.at_most, old.at_least) != (found.constraints[name].at_most, found.constraints[name].at_least):
            return f"the bound of {name!r} differs"
    return None
