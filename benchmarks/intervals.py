"""How often a solution's 95% interval holds the true cost, when costs are normal, lognormal or rare.

    python benchmarks/intervals.py

No action changes the cost, so its mean is known in closed form at whatever design is returned.
"""

import jax
import jax.numpy as jnp
import numpy as np
from common import parser, side_by_side
from gymnasium.spaces import Box

import envpg

STEPS, HORIZON = 100_000, 20
# The factors of normal noise and of a lognormal, that one's sigma, and a loss with its probability.
KINDS = {
    "normal": (1, 0, 0, 0, 0),
    "lognormal, sigma 1": (0, 1, 1, 0, 0),
    "lognormal, sigma 2": (0, 1, 2, 0, 0),
    "lognormal, sigma 3": (0, 1, 3, 0, 0),
    "200 once in 200 steps": (0, 0, 0, 200, 5e-3),
    "10,000 once in 10,000 steps": (0, 0, 0, 1e4, 1e-4),
    "the same under normal noise": (1, 0, 0, 1e4, 1e-4),
}


class Costs(envpg.Simulator):
    action_space = Box(-1, 1, (1,))

    def __init__(self, numbers):
        self.numbers = np.array(numbers, float)

    def reset(self, design, key):
        return 0.0

    def step(self, state, action, design, key):
        noise, tail, sigma, loss, probability = jnp.asarray(self.numbers)
        normal_key, loss_key = jax.random.split(key)
        normal, is_lost = jax.random.normal(normal_key), jax.random.uniform(loss_key) < probability
        chance = noise * normal + tail * jnp.exp(sigma * normal) + loss * is_lost
        return envpg.Step(state, chance + (design["z"] - 0.3) ** 2)


def counts(name, seeds):
    _, tail, sigma, loss, probability = KINDS[name]
    problem = envpg.Problem({"z": envpg.Real(0, 1)}, Costs(KINDS[name]), envpg.FiniteHorizon(HORIZON))
    rows = []
    for seed in seeds:
        solution = envpg.solve(problem, steps=STEPS, seed=seed)
        per_step = tail * np.exp(sigma**2 / 2) + loss * probability + (solution.design["z"] - 0.3) ** 2
        low, high = solution.cost_interval
        rows.append((solution.cost_interval.trusted, low <= HORIZON * per_step <= high))
    trusted, covers = np.array(rows).T
    return f"{name:28}{trusted.sum():8}{covers[trusted].sum():16}{covers.sum():20}"


if __name__ == "__main__":
    seeds = parser(__doc__, seeds=100).parse_args().seeds
    print(f"{'cost of a step':28}{'trusted':>8}{'of those, hold':>16}{f'of all {len(seeds)}, hold':>20}")
    for line in side_by_side(counts, [(name, seeds) for name in KINDS]):
        print(line, flush=True)
