"""Finding out, before a long run, whether a problem would give a wrong design gradient."""

from collections.abc import Iterator
from dataclasses import replace

import jax
import numpy as np

from envpg.core.constraints import selected
from envpg.core.findings import Check, Finding
from envpg.core.problem import Problem
from envpg.driver.evaluate import has_exact_answers, value_and_grad
from envpg.driver.jumps import gradient_faults
from envpg.driver.sampled import inspected_for_sampling
from envpg.errors import InputError, SolveError
from envpg.exact.known import KnownProblem
from envpg.learn.fixed_design import SampledGradient, sample_gradient, trained
from envpg.learn.method import learning
from envpg.learn.per_episode import PerEpisode
from envpg.learn.settings import Learn, Setup
from envpg.limits import MIN_STEPS, check_whole
from envpg.search.region import Region

STD = 0.05  # of the perturbation
# A critic trained this briefly is rough, so a gap counts only past this share of the gradient itself,
# and past the second share of the largest entry.
TOLERATED_GAP, NEGLIGIBLE_SHARE = 0.5, 0.05
SHOWN = 8


def check(problem: Problem, *, steps: int = 300_000, seed: int = 0) -> Check:
    """Every fault that can be found, each with its fix.

    After short probes it trains a policy briefly, holds it fixed, and compares the per-step design gradient
    with differences of whole-episode costs under equal seeds.

    Args:
        problem: The problem.
        steps: The most simulator steps to take. 0 runs only the short probes, as `solve` does.
        seed: Of the comparison.

    Returns:
        A `Check`, with `ok`, `findings`, `faults` and `perturb`. Print it.

    Example:
        >>> import gymnasium as gym
        >>> def misspelt(env, design):
        ...     env.unwrapped.length = design["l"]
        >>> pendulum = envpg.GymSimulator(lambda: gym.make("Pendulum-v1"), misspelt)
        >>> problem = envpg.Problem({"l": envpg.Real(0.5, 1.5)}, pendulum, envpg.FiniteHorizon(200))
        >>> envpg.check(problem, steps=0).ok
        False
    """
    if steps:
        check_whole("steps", steps, MIN_STEPS)
    found = Check()
    try:
        if has_exact_answers(problem):
            value_and_grad(replace(problem, constraints={}), problem.space.layout.design(problem.example))
            with jax.enable_x64(True):
                known = KnownProblem.of(problem)
                selected(
                    known.constraints.auxiliary,
                    jax.eval_shape(known.model.auxiliary_costs, problem.example_design()),
                )
            return found
        (setup, found), region = inspected_for_sampling(problem), Region(problem)
        found = found.including(*gradient_faults(problem, setup.sampled, region))
        if problem.build_cost is None:
            fix = "If the best design then sits on a bound, give the Problem a build_cost"
            found = found.including(Finding("note", "Nothing but the simulator prices the design", fix))
        if steps and found.ok and found.perturb == "step" and problem.space.smooth.any():
            unit = problem.space.to_unit(problem.example)
            by_step, by_episode, used = _both_gradients(
                setup, region, unit, steps - found.simulator_steps, seed
            )
            found = found.including(*_compared(region, unit, by_step, by_episode))
            return replace(found, simulator_steps=found.simulator_steps + used)
    except (InputError, SolveError) as error:
        return found.including(Finding("fault", str(error), ""))
    return found


def _both_gradients(
    setup: Setup, region: Region, unit: np.ndarray, steps: int, seed: int
) -> tuple[SampledGradient, SampledGradient, int]:
    """Half of the steps train one policy, and a quarter estimate each gradient."""
    parts = Learn().parts(setup, steps // 2)
    with learning(setup.sampled, parts, region) as learner:
        state = trained(learner, unit, steps // 2, seed)
        by_step = sample_gradient(learner, state, STD, steps // 4, seed)
    parts = parts._replace(gradient=PerEpisode(), shape=parts.shape._replace(antithetic=False))
    with learning(setup.sampled, parts, region, learner.steps) as learner:
        return by_step, sample_gradient(learner, state, STD, steps // 4, seed), learner.steps


def _compared(
    region: Region, unit: np.ndarray, by_step: SampledGradient, by_episode: SampledGradient
) -> Iterator[Finding]:
    if np.isnan(by_episode.mean).any():
        yield Finding(
            "note", "Too few episodes ended to compare gradients", "Raise steps, and see that episodes end"
        )
        return
    means = np.array([by_step.mean, by_episode.mean])
    margins = np.array([found.margin for found in (by_step, by_episode)])
    unexplained = abs(means[0] - means[1]) - margins.sum(axis=0)
    # The build cost's term is the same in both, and would only hide or inflate a gap.
    sizes = abs(means - region.build_cost(unit)[1] * region.space.scale).max(axis=0)
    disagree = unexplained > np.maximum(TOLERATED_GAP * sizes, NEGLIGIBLE_SHARE * sizes.max())
    shown = [
        [f"{mean:.3g} ± {margin:.2g}" for mean, margin in zip(*row, strict=True)]
        for row in np.stack([means, margins], axis=1) / region.space.scale
    ]
    labels = region.space.labels()
    worst = np.argsort(-unexplained, kind="stable")[:SHOWN]
    figures = "; ".join(f"{labels[i]}: {shown[0][i]} per step, {shown[1][i]} per episode" for i in worst)
    if disagree.any():
        cause = "The observation may hide part of the state, or show the design"
        fix = f'{cause}: solve with envpg.Learn(perturb="episode")'
        yield Finding("fault", f"The two estimates of the gradient disagree ({figures})", fix)
    elif (margins.sum(axis=0) > sizes).all():
        what = f"The two estimates of the gradient are too noisy to compare ({figures})"
        yield Finding("note", what, "Raise steps, or check from a `start` where the gradient is larger")
    elif (unexplained > 0).any():
        what = (
            f"The two estimates of the gradient differ, but no more than brief training explains ({figures})"
        )
        yield Finding("note", what, "That is no fault")
    else:
        yield Finding("note", f"The two estimates of the gradient agree ({figures})", "")
