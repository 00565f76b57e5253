"""Hopper-v5: co-design against the stock design trained for as many steps.

python benchmarks/gym_hopper.py
"""

from dataclasses import replace

import numpy as np
from common import parser, side_by_side
from hopper import problem

import envpg


def run(stock, seed):
    fixed = {name: envpg.Real(1, 1, kind.shape) for name, kind in problem.design.items()}
    solution = envpg.solve(replace(problem, design=fixed) if stock else problem, steps=1_000_000, seed=seed)
    return solution.cost, f"{solution}, {solution.seconds:.0f} s"


def main():
    cases = [(stock, seed) for seed in parser(__doc__, seeds=3).parse_args().seeds for stock in (False, True)]
    costs = {False: [], True: []}
    for (stock, seed), (cost, line) in zip(cases, side_by_side(run, cases), strict=True):
        costs[stock].append(cost)
        print(f"{'stock' if stock else 'co-design'}, seed {seed}: {line}", flush=True)
    print(f"median total cost: co-design {np.median(costs[False]):.0f}, stock {np.median(costs[True]):.0f}")


if __name__ == "__main__":
    main()
