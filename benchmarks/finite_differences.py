"""One exact value and gradient, against the paper's oracle: soft value iteration and central differences.

python benchmarks/finite_differences.py
"""

import time

import numpy as np

import envpg
from envpg.paper.experiment import RELIABILITIES, paper_site
from envpg.relay import relay_problem

TEMPERATURE = 0.05
STEP, TOLERANCE = 1e-4, 1e-10


def soft_cost(site, relays, values):
    """Soft value iteration on equation (18) over all states, from `values`, with the KL regulariser."""
    count = len(relays)
    targets = np.vstack([relays, site.base])
    squared = ((np.vstack([relays, site.users.positions])[:, None] - targets) ** 2).sum(axis=-1)
    valid = np.arange(count + 1) != np.minimum(np.arange(len(squared)), count)[:, None]
    aimed = np.eye(count + 1)
    logits = np.where(valid[:, None] & (aimed == 0), -site.sharpness * squared[:, None], -np.inf)
    slips = np.exp(logits - logits.max(axis=-1, keepdims=True))
    chances = site.reliability * aimed + (1 - site.reliability) * slips / slips.sum(axis=-1, keepdims=True)
    costs = np.where(valid, (chances * squared[:, None]).sum(axis=-1), np.inf)
    onward = chances[..., :count].reshape(-1, count)
    while True:
        q = costs + (onward @ values[:count]).reshape(costs.shape)
        least = q.min(axis=-1)
        new = least - TEMPERATURE * np.log(np.exp((least[:, None] - q) / TEMPERATURE).sum(axis=-1) / count)
        if abs(new - values).max() < TOLERANCE:
            return new[count:].mean(), new
        values = new


def oracle(site, relays):
    """Each shifted solve starts from the unshifted values, which saves it about a third of its sweeps."""
    cost, values = soft_cost(site, relays, np.zeros(len(relays) + len(site.users.ids)))
    shifts = STEP * np.eye(relays.size).reshape(-1, *relays.shape)
    differences = [
        soft_cost(site, relays + s, values)[0] - soft_cost(site, relays - s, values)[0] for s in shifts
    ]
    return cost, np.reshape(differences, relays.shape) / (2 * STEP)


def timed(function, designs):
    began = time.perf_counter()
    answers = [function(design) for design in designs]
    return answers, (time.perf_counter() - began) / len(designs)


def main():
    designs = np.random.default_rng(0).uniform((3, 3), (7.5, 5.5), (20, 5, 2))
    print("kappa  first call s  call ms  in a solve ms  oracle ms  ratios  largest difference")
    for reliability in RELIABILITIES:
        site = paper_site(reliability)
        problem, centre = relay_problem(site), site.frame.centre

        def ours(relays, problem=problem, centre=centre):
            return envpg.value_and_grad(problem, {"relays": relays - centre}, temperature=TEMPERATURE)

        _, first = timed(ours, designs[:1])
        exact, fast = timed(ours, list(designs) * 20)
        differenced, slow = timed(lambda relays, site=site: oracle(site, relays), designs)
        error = max(abs(a[1]["relays"] - b[1]).max() for a, b in zip(exact, differenced, strict=False))
        # Inside a solve, one evaluation follows another without returning to Python.
        knobs = envpg.Knobs(temperature=0.012, spread=1, design_rate=0.004, network_rate=1)
        steady = envpg.Oracle(envpg.Annealing(knobs, knobs), iterations=20_000)
        solves = [envpg.solve(relay_problem(site, start), steady) for start in designs[:3]]
        inner = np.mean([solution.seconds for solution in solves[1:]]) / steady.iterations
        times = f"{first:13.2f} {fast * 1e3:8.3f} {inner * 1e3:14.3f} {slow * 1e3:10.1f}"
        print(f"{reliability:5} {times} {slow / fast:4.0f} {slow / inner:3.0f}  {error:.1e}")


if __name__ == "__main__":
    main()
