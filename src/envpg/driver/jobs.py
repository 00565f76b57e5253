"""From a method's name or settings to that method at work on a problem."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import is_dataclass, replace
from functools import partial
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np

from envpg.core.external import ExternalSimulator, SimulatorFault
from envpg.core.policy import Policy
from envpg.core.problem import Problem
from envpg.core.snapshot import fingerprint
from envpg.driver.evaluate import exact_cost, has_exact_answers
from envpg.driver.sampled import Measure, brief_steps, evaluation_steps, sampled_cost, sound_world
from envpg.errors import InputError
from envpg.exact.method import Exact, ExactSearch
from envpg.exact.oracle import Oracle, OracleDescent
from envpg.learn.actor_critic import ActorCritic
from envpg.learn.method import learning
from envpg.learn.ppo import PPO
from envpg.learn.settings import PAPER, Learn
from envpg.learn.world import World
from envpg.limits import MIN_STEPS, check_whole
from envpg.runs.result import plain
from envpg.search.annealing import Annealing, Knobs
from envpg.search.race import LocalMethod, Runner
from envpg.search.region import Region

Settings = Exact | Learn | Oracle
PolicyOf = Callable[[Runner], Policy]
METHODS: dict[str, Settings] = {"exact": Exact(), "learn": Learn(), "paper": PAPER, "oracle": Oracle()}
_KINDS = {kind.__name__: kind for kind in (Exact, Learn, Oracle, PPO, ActorCritic, Annealing, Knobs)}


class Brief(NamedTuple):
    """All that decides a solve's result."""

    problem: Problem
    name: str
    settings: Settings
    steps: int | None
    seed: int

    @staticmethod
    def of(problem: Problem, method: str | Settings | None, steps: int | None, seed: int) -> "Brief":
        if not isinstance(problem, Problem):
            raise InputError(
                f"solve needs an envpg.Problem, got {type(problem).__name__}: for several, use sweep"
            )
        check_whole("seed", seed, 0)
        name, settings = named_settings(problem, method)
        if isinstance(settings, Learn):
            steps = settings.default_steps(problem) if steps is None else steps
            check_whole("steps", steps, MIN_STEPS)
            if isinstance(problem.dynamics, ExternalSimulator):  # Once, and not again on each worker.
                problem = replace(
                    problem, dynamics=problem.dynamics.inspected(problem.design, problem.objective)[0]
                )
        return Brief(problem, name, settings, steps, int(seed))

    def fingerprint(self, job: "Job") -> str:
        stated = (
            as_json(self.settings),
            self.steps,
            self.seed,
            self.problem.objective,
            self.problem.space.layout,
        )
        return fingerprint(repr((stated, version("envpg"), version("jax"))), job.compiled)


class Job(NamedTuple):
    local: LocalMethod
    region: Region
    compiled: Any  # the problem as compiled code gets it
    # A runner's policy and its final cost, given the steps so far and whether to be brief.
    answer: Callable[[Runner, int, bool], tuple[Policy, Measure]]
    steps_so_far: int = 0


def named_settings(problem: Problem, method: str | Settings | None) -> tuple[str, Settings]:
    if isinstance(method, Settings):
        kind = next(name for name, usual in METHODS.items() if isinstance(method, type(usual)))
        return "paper" if isinstance(method, Learn) and replace(method, starts=1) == PAPER else kind, method
    if method is None:
        method = "exact" if has_exact_answers(problem) else "learn"
    if not isinstance(method, str) or method not in METHODS:
        raise InputError(
            f"method must be one of {list(METHODS)}, or settings such as Learn(PPO()), got {method!r}"
        )
    return method, METHODS[method]


def as_json(settings: Any) -> Any:
    if type(settings) not in _KINDS.values():
        return plain(settings)
    fields = vars(settings) if is_dataclass(settings) else settings._asdict()
    return {"kind": type(settings).__name__, **{name: as_json(value) for name, value in fields.items()}}


def from_json(entry: Any) -> Any:
    """Only envpg's own settings can be named, so a run cannot have anything else called."""
    if not isinstance(entry, dict):
        return entry
    return _KINDS[entry["kind"]](
        **{name: from_json(value) for name, value in entry.items() if name != "kind"}
    )


@contextmanager
def job_for(brief: Brief) -> Iterator[Job]:
    problem, _, settings, steps, seed = brief
    region = Region(problem)
    if isinstance(settings, Exact):
        search = ExactSearch(settings, problem)
        yield Job(search, region, search.known, partial(_searched_answer, problem, search))
    elif isinstance(settings, Oracle):
        oracle = OracleDescent(settings, problem)
        yield Job(oracle, region, oracle.known, partial(_exact_answer, problem, oracle.policy))
    else:
        assert steps is not None
        world, check = sound_world(problem)
        kept = 0 if has_exact_answers(problem) else evaluation_steps(world, steps)
        recipe, heats = settings.plan(problem, world, check.perturb, steps - kept - check.simulator_steps)
        with learning(world, recipe, heats, check.simulator_steps, region) as learner:
            sampled = partial(_sampled_answer, world, learner.policy, kept, seed)
            answer = sampled if kept else partial(_exact_answer, problem, learner.policy)
            yield Job(learner, region, (world, repr(recipe)), answer, check.simulator_steps)


def _searched_answer(
    problem: Problem, search: ExactSearch, runner: Runner, *_: Any
) -> tuple[Policy, Measure]:
    policy, assessment = search.answer(runner)
    if problem.expected_constraints and not runner.feasible:  # Beside such prices the cost loses its digits.
        return policy, exact_cost(problem, problem.space.numbers(runner.unit), policy)
    return policy, Measure.of(assessment)


def _exact_answer(problem: Problem, policy_of: PolicyOf, runner: Runner, *_: Any) -> tuple[Policy, Measure]:
    policy = policy_of(runner)
    return policy, exact_cost(problem, problem.space.numbers(runner.unit), policy, runner.prices)


def _sampled_answer(
    world: World, policy_of: PolicyOf, steps: int, seed: int, runner: Runner, steps_so_far: int, brief: bool
) -> tuple[Policy, Measure]:
    policy = policy_of(runner)
    steps = brief_steps(world, steps) if brief else steps
    measure = sampled_cost(world, runner.unit, policy, steps, seed, steps_so_far)
    if measure.means[0] == np.inf and not brief:
        what = "still has episodes that do not end: raise steps, or use Discounted or FiniteHorizon"
        raise SimulatorFault(what, world.space.design_at(runner.unit)).at_step(steps_so_far + measure.steps)
    return policy, measure
