"""The driver: one loop for every method."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from numbers import Integral

import numpy as np

from envpg.core.model import Model
from envpg.core.problem import Problem
from envpg.core.space import as_numpy
from envpg.driver.evaluate import evaluate
from envpg.driver.progress import progress_bar
from envpg.driver.solution import History, Record, Solution
from envpg.errors import InputError
from envpg.exact.method import Exact, ExactSearch
from envpg.exact.oracle import Oracle, OracleDescent
from envpg.learn.method import PAPER, Learn, Learner
from envpg.limits import MIN_STEPS
from envpg.search.race import LocalMethod, Race, Standings

Settings = Exact | Learn | Oracle
METHODS: dict[str, Settings] = {"exact": Exact(), "learn": Learn(), "paper": PAPER, "oracle": Oracle()}

# Without a model, this share of the steps is kept for the final cost.
EVALUATION_SHARE = 0.1


def solve(
    problem: Problem,
    method: str | Settings | None = None,
    *,
    steps: int | None = None,
    seed: int = 0,
    progress: bool = False,
    callback: Callable[[Record], object] | None = None,
) -> Solution:
    """Find the best design and its policy.

    `method` is "exact", "learn", "paper", "oracle" or an object of settings; by default exact where
    there is a model. `steps` caps all simulator steps. `callback` gets each record of the history as it is made.
    """
    began = time.perf_counter()
    settings = _settings(problem, method)
    name = "paper" if settings == PAPER else type(settings).__name__.lower()
    _check_whole("seed", seed, 0)
    local, evaluation_steps = _local_method(problem, settings, steps)

    standings, records = Standings(), []
    # Compiled code releases the interpreter, and small programs fill cores better side by side.
    with ThreadPoolExecutor(os.cpu_count()) as threads, progress_bar(name, progress) as show:
        race = Race(local, problem.design, problem.space, seed, threads.map)
        while standings.heats_run < len(local.heats):
            standings = race.run_heat(standings)
            best = standings.leaders[0]
            design = as_numpy(problem.space.from_unit(best.unit))
            done = standings.heats_run / len(local.heats)
            records.append(Record(done, standings.steps, best.cost, best.gradient_norm, design))
            show(records[-1])
            if callback is not None:
                callback(records[-1])

    policy = local.policy(best)
    cost, interval, final_steps = evaluate(problem, design, policy, steps=evaluation_steps, seed=seed)
    return Solution(
        design=dict(design),
        policy=policy,
        cost=cost,
        cost_interval=interval,
        status="solved" if np.isfinite(cost) else "no finite cost",
        method=name,
        seed=int(seed),
        simulator_steps=standings.steps + final_steps,
        seconds=time.perf_counter() - began,
        history=History.of(records),
    )


def _settings(problem: Problem, method: str | Settings | None) -> Settings:
    if method is None:
        method = "exact" if isinstance(problem.dynamics, Model) else "learn"
    if isinstance(method, Settings):
        return method
    if method not in METHODS:
        raise InputError(f"method must be one of {list(METHODS)}, or an object of settings, got {method!r}")
    return METHODS[method]


def _local_method(problem: Problem, settings: Settings, steps: int | None) -> tuple[LocalMethod, int]:
    """The method at work on this problem, and the steps that it leaves for the final cost."""
    if isinstance(settings, Exact):
        return ExactSearch(settings, problem), 0
    if isinstance(settings, Oracle):
        return OracleDescent(settings, problem), 0
    steps = settings.default_steps(problem) if steps is None else steps
    _check_whole("steps", steps, MIN_STEPS)
    if isinstance(problem.dynamics, Model):
        example = problem.example_design()
        sampled = replace(problem, dynamics=problem.dynamics.prepared(example).simulator(example))
        return Learner(settings, sampled, steps), 0
    kept = int(EVALUATION_SHARE * steps)
    return Learner(settings, problem, steps - kept), kept


def _check_whole(name: str, value: object, least: int) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be an integer of at least {least:,}, got {value!r}")
