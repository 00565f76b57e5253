"""From a method's name or settings to that method at work on a problem."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial, singledispatch
from importlib.metadata import version
from typing import Any, NamedTuple

from envpg.core.external import ExternalSimulator
from envpg.core.problem import Problem
from envpg.core.snapshot import fingerprint
from envpg.driver.answers import Answer, exact_answer, sampled_answer, searched_answer
from envpg.driver.evaluate import has_exact_answers
from envpg.driver.identity import Identity
from envpg.driver.jumps import gradient_faults
from envpg.driver.methods import Settings, named_settings
from envpg.driver.sampled import checked_for_sampling, evaluation_steps
from envpg.driver.start import Start
from envpg.errors import InputError
from envpg.exact.method import Exact, ExactSearch
from envpg.exact.oracle import Oracle, OracleDescent
from envpg.learn import warm_start
from envpg.learn.method import learning
from envpg.learn.settings import Learn, Setup
from envpg.limits import MIN_STEPS, check_whole
from envpg.search.halving import Candidate, LocalMethod
from envpg.search.region import Region


class Config(NamedTuple):
    """All that decides a solve's result."""

    problem: Problem
    name: str
    settings: Settings
    steps: Any  # None for a method that takes none
    seed: int
    start: Start

    @staticmethod
    def of(
        problem: Problem, method: str | Settings | None, steps: int | None, seed: int, start: Start
    ) -> Config:
        check_whole("seed", seed, 0)
        name, settings = named_settings(problem, method)
        if isinstance(settings, Learn):
            steps = settings.default_steps(problem) if steps is None else steps
            check_whole("steps", steps, MIN_STEPS)
            if isinstance(problem.dynamics, ExternalSimulator):  # Once, and not again on each worker.
                problem = replace(
                    problem, dynamics=problem.dynamics.inspected(problem.plant_design, problem.objective)[0]
                )
        return Config(problem, name, settings, steps, int(seed), start)

    def digest(self, job: Job) -> str:
        """Of all that a checkpoint depends on."""
        identity, start = job.identity, (self.start.numbers.tolist(), self.start.policy is None)
        stated = self.settings, self.steps, self.seed, start, identity.statement, identity.program
        return fingerprint(repr((stated, version("envpg"), identity.compiler)), job.method_code)


class Job(NamedTuple):
    local: LocalMethod
    region: Region
    identity: Identity
    # A candidate's answer, given the steps so far and whether to be brief.
    answer: Callable[[Candidate, int, bool], Answer]
    method_code: Any = None  # what else of the problem the method runs, such as a model's simulator
    steps_so_far: int = 0


def job_for(config: Config, begins: bool = True) -> AbstractContextManager[Job]:
    """A worker only runs candidates, and `begins` none."""
    return contextmanager(_job)(config.settings, config, Region(config.problem), begins)


def learners_setup(problem: Problem, region: Region) -> tuple[Setup, int]:
    """With the steps that its checks took."""
    setup, check = checked_for_sampling(problem)
    check.including(*gradient_faults(problem, setup.sampled, region)).refuse_faults()
    return setup, check.simulator_steps


@singledispatch
def _job(settings: Any, config: Config, region: Region, begins: bool) -> Iterator[Job]:
    """Each kind of settings registers how its method is set to work."""
    raise NotImplementedError


@_job.register
def _exact_job(settings: Exact, config: Config, region: Region, begins: bool) -> Iterator[Job]:
    problem, search = config.problem, ExactSearch(settings, config.problem)
    yield Job(
        search, region, Identity(problem, search.known), partial(searched_answer, problem, region, search)
    )


@_job.register
def _oracle_job(settings: Oracle, config: Config, region: Region, begins: bool) -> Iterator[Job]:
    problem, oracle = config.problem, OracleDescent(settings, config.problem)
    yield Job(
        oracle, region, Identity(problem, oracle.known), partial(exact_answer, problem, region, oracle.policy)
    )


@_job.register
def _learning_job(settings: Learn, config: Config, region: Region, begins: bool) -> Iterator[Job]:
    problem, start, seed = config.problem, config.start, config.seed
    setup, used = learners_setup(problem, region)
    kept = 0 if has_exact_answers(problem) else evaluation_steps(problem.objective, config.steps)
    steps, network, is_warm = config.steps - kept - used, None, False
    if start.policy is not None and (width := settings.parts(setup, steps).agent.actor_width):
        try:
            teacher, is_warm = start.teacher(problem, setup.sampled), True
        except InputError as error:
            warnings.warn(
                f"Only the start's design is used, since its policy does not fit: {error}", stacklevel=6
            )
    if is_warm and not (network := warm_start.own_network(start.policy, setup.sampled, width)):
        steps -= (watched := warm_start.watched_steps(config.steps))
        if teacher and begins:
            network, taken = warm_start.cloned(*teacher, width, watched, seed)
            used += taken
    parts, rounds = settings.plan(problem, setup, steps, is_warm)
    with learning(setup.sampled, parts, region, used) as learner:
        learner.rounds, learner.first_network = rounds, network
        answer = (
            partial(sampled_answer, problem, learner, kept, seed)
            if kept
            else partial(exact_answer, problem, region, learner.policy)
        )
        code = repr(parts.shape), None if kept else setup.sampled.env
        yield Job(learner, region, Identity(problem, setup), answer, code, used)
