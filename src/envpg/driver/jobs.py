"""From a method's name or settings to that method at work on a problem."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import is_dataclass, replace
from functools import partial
from importlib.metadata import version
from typing import Any, NamedTuple

from envpg.core.external import ExternalSimulator
from envpg.core.problem import Problem
from envpg.core.snapshot import fingerprint
from envpg.driver.answers import Answer, exact_answer, sampled_answer, searched_answer
from envpg.driver.evaluate import has_exact_answers
from envpg.driver.identity import Identity
from envpg.driver.jumps import gradient_faults
from envpg.driver.sampled import evaluation_steps, sound_world
from envpg.errors import InputError
from envpg.exact.method import Exact, ExactSearch
from envpg.exact.oracle import Oracle, OracleDescent
from envpg.learn.actor_critic import ActorCritic
from envpg.learn.method import learning
from envpg.learn.ppo import PPO
from envpg.learn.settings import PAPER, Learn
from envpg.limits import MIN_STEPS, check_whole
from envpg.runs.result import plain
from envpg.search.annealing import Annealing, Knobs
from envpg.search.halving import Candidate, LocalMethod
from envpg.search.region import Region

Settings = Exact | Learn | Oracle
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
        check_problem(problem)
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

    def digest(self, job: "Job") -> str:
        """Of all that a checkpoint depends on."""
        identity = job.identity
        stated = as_json(self.settings), self.steps, self.seed, identity.statement, identity.program
        return fingerprint(repr((stated, version("envpg"), identity.compiler)), job.method_code)


class Job(NamedTuple):
    local: LocalMethod
    region: Region
    identity: Identity
    # A candidate's answer, given the steps so far and whether to be brief.
    answer: Callable[[Candidate, int, bool], Answer]
    method_code: Any = None  # what else of the problem the method runs, such as a model's simulator
    steps_so_far: int = 0


def check_problem(problem: Any) -> None:
    if not isinstance(problem, Problem):
        raise InputError(
            f"solve needs an envpg.Problem, got {type(problem).__name__}: for several, use sweep"
        )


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
        answer = partial(searched_answer, problem, region, search)
        yield Job(search, region, Identity(problem, search.known), answer)
    elif isinstance(settings, Oracle):
        oracle = OracleDescent(settings, problem)
        answer = partial(exact_answer, problem, region, oracle.policy)
        yield Job(oracle, region, Identity(problem, oracle.known), answer)
    else:
        assert steps is not None
        world, check = sound_world(problem)
        check.including(*gradient_faults(problem, world, region)).refuse_faults()
        kept = 0 if has_exact_answers(problem) else evaluation_steps(world, steps)
        recipe, rounds = settings.plan(problem, world, check.perturb, steps - kept - check.simulator_steps)
        with learning(world, recipe, rounds, check.simulator_steps, region) as learner:
            if kept:
                answer = partial(sampled_answer, problem, region, world, learner.policy, kept, seed)
            else:
                answer = partial(exact_answer, problem, region, learner.policy)
            code = repr(recipe), None if kept else world
            yield Job(learner, region, Identity(problem, world), answer, code, check.simulator_steps)
