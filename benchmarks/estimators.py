"""Cosine to the exact gradient against simulator steps, for every estimator, on the paper's network.

    python benchmarks/estimators.py

One agent is trained at a fixed design and then frozen. The reference is the exact gradient for its
greedy policy. Each figure is the mean over independent estimates from so many steps.
"""

import numpy as np
from common import side_by_side

import envpg
from envpg.driver.sampled import sound_world
from envpg.learn.budget import descent
from envpg.learn.estimators import ESTIMATORS
from envpg.learn.gradient import trained
from envpg.learn.method import Learner
from envpg.paper.experiment import paper_site
from envpg.relay import relay_problem
from envpg.search.annealing import Annealing, Stretch

RELAYS = np.array([[7.0, 3.0], [6.2, 4.0], [4.4, 4.2], [3.0, 2.0], [4.8, 5.6]])  # No slip is near a tie.
TRAINING_STEPS, SPREAD = 1_000_000, 0.01
STEPS = 1_536, 6_144, 24_576, 98_304
ALL_STEPS = 16 * STEPS[-1]


def cosines(estimator, mirrored, perturb):
    site = paper_site(0.9)
    problem, design = relay_problem(site), {"relays": site.frame.to_plane(RELAYS)}
    (world, _), unit = sound_world(problem), problem.space.to_unit(problem.checked(design))
    usual = envpg.Learn().recipe(world, "step", 25_000_000)
    teacher = Learner(world, usual, [], 0, None)
    state, _ = trained(teacher, unit, TRAINING_STEPS, seed=0)
    actions = teacher.policy_of(state, unit).actions
    exact = envpg.gradient_terms(problem, design, lambda _: np.eye(6)[actions]).total["relays"].ravel()

    recipe = usual._replace(
        estimator=estimator, perturb=perturb, shape=usual.shape._replace(mirrored=mirrored)
    )
    learner = Learner(world, recipe, [], 0, None)
    knobs = descent(usual).last._replace(spread=SPREAD, network_rate=1e-12)
    state, gradients = learner.move(state, unit), []
    stretch = Stretch(Annealing(knobs, knobs, warm_up=2.0), STEPS[0] // recipe.shape.steps)
    for seed in range(-5, ALL_STEPS // STEPS[0]):
        state, report = learner.train(state, stretch, seed + 10)
        gradients += [report.gradients] if seed >= 0 else []
    sums = [np.reshape(gradients, (-1, steps // STEPS[0], exact.size)).sum(axis=1) for steps in STEPS]
    return [np.mean(found @ exact / np.linalg.norm(found, axis=1)) / np.linalg.norm(exact) for found in sums]


def main():
    cases = [(name, False, "step") for name in ESTIMATORS]
    cases += [(name, True, "step") for name in ("residual", "baseline", "compatible")]
    cases += [("residual", False, "episode")]
    print(f"{'steps':28}" + "".join(f"{steps:9,}" for steps in STEPS))
    for (name, mirrored, perturb), row in zip(cases, side_by_side(cosines, cases), strict=True):
        label = "per episode, mirrored" if perturb == "episode" else name + ", mirrored" * mirrored
        print(f"{label:28}" + "".join(f"{cosine:9.3f}" for cosine in row), flush=True)


if __name__ == "__main__":
    main()
