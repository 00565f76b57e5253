"""`learn` against the per-episode score-function baseline of Schaff et al. (2019), with the same search.

    python benchmarks/score_function.py [--tune]

The baseline draws one design for each episode, in antithetic pairs with equal random numbers, so each
episode is its partner's baseline. Its policy is conditioned on the episode's design, and trained by our
own actor and critic. Both are scored by the exact cost of their own greedy policy.
"""

from dataclasses import dataclass, replace

import equinox as eqx
import jax
import numpy as np
from common import BEST_KNOWN, TUNING_SEED, parser, side_by_side

import envpg
from envpg.paper.experiment import paper_site
from envpg.relay import relay_problem

BUDGETS = 125_000, 250_000, 500_000
RELIABILITIES = 1.0, 0.9
# Factors on our own perturbation and design step.
GRID = (1, 1), (3, 1), (1, 0.5), (1, 2)
TUNED = 1, 0.5


class Conditioned(eqx.Module, envpg.Simulator):
    """A simulator whose policy sees the design of its episode."""

    inner: envpg.Simulator

    @property
    def action_space(self):
        return self.inner.action_space

    def reset(self, design, key):
        return self.inner.reset(design, key)

    def step(self, state, action, design, key):
        return self.inner.step(state, action, design, key)

    def observe(self, state, design):
        return state, design

    def valid_actions(self, observation, design):
        return self.inner.valid_actions(observation[0], design)

    def action_features(self, observation, design):
        return self.inner.action_features(*observation)


@dataclass(frozen=True)
class ScoreFunction(envpg.Learn):
    perturb: str = "episode"
    factors: tuple[float, float] = TUNED

    def plan(self, *arguments):
        def scaled(knobs):
            return knobs._replace(
                spread=knobs.spread * self.factors[0], design_rate=knobs.design_rate * self.factors[1]
            )

        def is_knobs(part):
            return isinstance(part, envpg.Knobs)

        parts, rounds = super().plan(*arguments)
        return parts, jax.tree.map(
            lambda part: scaled(part) if is_knobs(part) else part, rounds, is_leaf=is_knobs
        )


def gap(factors, budget, reliability, seed):
    """Per cent above the best known. No factors means `learn`."""
    problem = relay_problem(paper_site(reliability))
    if factors is None:
        return 100 * (
            envpg.solve(problem, "learn", steps=budget, seed=seed).cost / BEST_KNOWN[reliability] - 1
        )
    sampled = replace(problem, dynamics=Conditioned(problem.dynamics.simulator(None)))
    # A tenth of a simulator's budget goes to the final cost, which the baseline is not charged for.
    solution = envpg.solve(
        sampled, ScoreFunction(factors=factors), steps=budget + min(budget // 9, 240_000), seed=seed
    )
    cost = envpg.evaluate(
        problem, solution.design, lambda state: solution.policy((state, solution.design))
    ).cost
    return 100 * (cost / BEST_KNOWN[reliability] - 1)


def report(rows, seeds):
    cases = [(*row, reliability, seed) for row in rows for reliability in RELIABILITIES for seed in seeds]
    gaps = side_by_side(gap, cases)
    for factors, budget in rows:
        found = np.array([next(gaps) for _ in range(len(RELIABILITIES) * len(seeds))])
        name = f"score function {factors}" if factors else "learn"
        print(
            f"{name}, {budget:,} steps: median {np.median(found):.2f}% of {np.sort(found).round(1)}",
            flush=True,
        )


def main():
    arguments = parser(__doc__, seeds=5)
    arguments.add_argument("--tune", action="store_true")
    arguments.add_argument("--budgets", type=int, nargs="+", default=BUDGETS)
    options = arguments.parse_args()
    if options.tune:
        report([(factors, 500_000) for factors in GRID], range(TUNING_SEED, TUNING_SEED + 2))
    else:
        report([(factors, budget) for budget in options.budgets for factors in (None, TUNED)], options.seeds)


if __name__ == "__main__":
    main()
