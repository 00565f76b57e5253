"""Cosine to the exact gradient against simulator steps, for every estimator, on the paper's network.

    python benchmarks/estimators.py

One agent is trained at a fixed design and then frozen. The reference is the exact gradient for its
greedy policy. Each figure is the mean over independent estimates from so many steps.
"""

import numpy as np
from common import side_by_side

import envpg
from envpg.driver.sampled import checked_for_sampling
from envpg.learn.estimators import ESTIMATORS
from envpg.learn.fixed_design import frozen, trained
from envpg.learn.method import Learner
from envpg.paper.experiment import paper_site
from envpg.relay import relay_problem
from envpg.search.annealing import Schedule
from envpg.search.region import Region

RELAYS = np.array([[7.0, 3.0], [6.2, 4.0], [4.4, 4.2], [3.0, 2.0], [4.8, 5.6]])  # No slip is near a tie.
TRAINING_STEPS, STD = 1_000_000, 0.01
STEPS = 1_536, 6_144, 24_576, 98_304
ALL_STEPS = 16 * STEPS[-1]


def cosines(estimator, antithetic, perturb):
    site = paper_site(0.9)
    problem, design = relay_problem(site), {"relays": site.frame.to_plane(RELAYS)}
    (setup, _), unit = checked_for_sampling(problem), problem.space.to_unit(problem.checked(design))

    def learner_with(**settings):
        return Learner(setup.sampled, envpg.Learn(**settings).parts(setup, 25_000_000), Region(problem), 0)

    state = trained(learner_with(), unit, TRAINING_STEPS, seed=0)
    actions = learner_with().policy(state, unit).actions
    exact = envpg.gradient_terms(problem, design, lambda _: np.eye(6)[actions]).total["relays"].ravel()

    learner = learner_with(estimator=estimator, mirrored=antithetic, perturb=perturb)
    state, gradients = learner.move(state, unit), []
    schedule = Schedule(frozen(learner, STD), STEPS[0] // learner.parts.shape.steps)
    for seed in range(-5, ALL_STEPS // STEPS[0]):
        state, info = learner.train(state, schedule, seed + 10)
        gradients += [info.weighted_gradient] if seed >= 0 else []
    sums = [np.reshape(gradients, (-1, steps // STEPS[0], exact.size)).sum(axis=1) for steps in STEPS]
    return [np.mean(found @ exact / np.linalg.norm(found, axis=1)) / np.linalg.norm(exact) for found in sums]


def main():
    cases = [(name, False, "step") for name in ESTIMATORS]
    cases += [(name, True, "step") for name in ("residual", "baseline", "compatible")]
    cases += [("residual", False, "episode")]
    print(f"{'steps':28}" + "".join(f"{steps:9,}" for steps in STEPS))
    for (name, antithetic, perturb), row in zip(cases, side_by_side(cosines, cases), strict=True):
        label = "per episode, antithetic" if perturb == "episode" else name + ", antithetic" * antithetic
        print(f"{label:28}" + "".join(f"{cosine:9.3f}" for cosine in row), flush=True)


if __name__ == "__main__":
    main()
