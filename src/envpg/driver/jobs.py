"""From a method's name or settings to that method at work on a problem."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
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
from envpg.driver.methods import Settings, named_settings
from envpg.driver.sampled import checked_for_sampling, evaluation_steps
from envpg.driver.start import Start
from envpg.errors import InputError
from envpg.exact.method import Exact, ExactSearch
from envpg.exact.oracle import Oracle, OracleDescent
from envpg.learn import warm_start
from envpg.learn.method import learning
from envpg.learn.networks import Moments, Network
from envpg.learn.settings import Learn, Setup
from envpg.limits import MIN_STEPS, check_whole
from envpg.runs.policies import to_arrays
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
        identity, start = job.identity, self.start.numbers.tolist()
        stated = self.settings, self.steps, self.seed, start, identity.statement, identity.program
        policy = self.start.policy and to_arrays(self.start.policy)
        return fingerprint(repr((stated, version("envpg"), identity.compiler)), policy, job.method_code())


class Job(NamedTuple):
    local: LocalMethod
    region: Region
    identity: Identity
    # A candidate's answer, given the steps so far and whether to be brief.
    answer: Callable[[Candidate, int, bool], Answer]
    method_code: Callable[[], Any] = tuple  # what else the method runs, such as a model's simulator
    steps_so_far: int = 0


@contextmanager
def job_for(config: Config, begins: bool = True) -> Iterator[Job]:
    """A worker only runs candidates, and `begins` none."""
    job = next(job for kind, job in _JOBS.items() if isinstance(config.settings, kind))
    yield from job(config.settings, config, Region(config.problem), begins)


class Beginning(NamedTuple):
    """A learner's problem after its checks, and what it takes from the start's policy."""

    setup: Setup
    steps_taken: int
    steps_reserved: int  # The same wherever the job is built, so that all make the same plan.
    is_warm: bool = False
    network: tuple[Network, Moments] | None = None

    @staticmethod
    def of(settings: Learn, config: Config, region: Region, begins: bool = True) -> Beginning:
        problem, start = config.problem, config.start
        setup, check = checked_for_sampling(problem)
        check.including(*gradient_faults(problem, setup.sampled, region)).refuse_faults()
        cold = Beginning(setup, check.simulator_steps, check.simulator_steps)
        if start.policy is None or not (width := settings.parts(setup, config.steps).agent.actor_width):
            return cold
        try:
            teacher = start.teacher(problem, setup.sampled)
        except InputError as error:
            warnings.warn(
                f"Only the start's design is used, since its policy does not fit: {error}", stacklevel=8
            )
            return cold
        if network := warm_start.own_network(start.policy, setup.sampled, width):
            return cold._replace(is_warm=True, network=network)
        watched = warm_start.watched_steps(config.steps, problem.objective.known_length)
        network, taken = (
            warm_start.cloned(*teacher, width, watched, config.seed) if teacher and begins else (None, 0)
        )
        return Beginning(setup, cold.steps_taken + taken, cold.steps_taken + watched, True, network)


def _exact_job(settings: Exact, config: Config, region: Region, begins: bool) -> Iterator[Job]:
    problem, search = config.problem, ExactSearch(settings, config.problem)
    answer = partial(searched_answer, problem, region, search)
    yield Job(search, region, Identity(problem, search.known), answer)


def _oracle_job(settings: Oracle, config: Config, region: Region, begins: bool) -> Iterator[Job]:
    problem, oracle = config.problem, OracleDescent(settings, config.problem)
    answer = partial(exact_answer, problem, region, oracle.policy)
    yield Job(oracle, region, Identity(problem, oracle.known), answer)


def _learning_job(settings: Learn, config: Config, region: Region, begins: bool) -> Iterator[Job]:
    problem = config.problem
    setup, taken, reserved, is_warm, network = Beginning.of(settings, config, region, begins)
    kept = 0 if has_exact_answers(problem) else evaluation_steps(problem.objective, config.steps)
    parts, rounds = settings.plan(problem, setup, config.steps - kept - reserved, is_warm)
    with learning(setup.sampled, parts, region, taken) as learner:
        learner.rounds, learner.first_network = rounds, network
        answer = partial(exact_answer, problem, region, learner.policy)
        if kept:
            answer = partial(sampled_answer, problem, learner, kept, config.seed)
        yield Job(
            learner,
            region,
            Identity(problem, setup),
            answer,
            lambda: (parts.signature(), setup.sampled.env),
            taken,
        )


# How each kind of settings is set to work.
_JOBS: dict[type, Callable[..., Iterator[Job]]] = {
    Exact: _exact_job,
    Oracle: _oracle_job,
    Learn: _learning_job,
}
