"""The island microgrid by `learn`, scored on the real year in order.

python benchmarks/island_year.py ouessant_2016.csv
"""

import numpy as np
from common import parser, side_by_side
from island import METHOD, problem_from, run_year

import envpg

# Yearly costs on the Ouessant 2016 data, each with its own best sizes. Only for scoring.
RIVALS = {"load following": 1_656_578, "cycle charging": 1_642_175, "perfect foresight": 1_614_000}


def run(path, seed):
    problem = problem_from(path)
    solution = envpg.solve(problem, METHOD, steps=20_000_000, seed=seed)
    _, cost, unserved = run_year(problem, solution)
    sizes = [round(size) for size in solution.design.values()]
    print(
        f"seed {seed}: {cost:,.0f} a year, {unserved:.3%} unserved, sizes {sizes}, {solution.seconds:.0f} s",
        flush=True,
    )
    return cost


def main():
    arguments = parser(__doc__, seeds=3)
    arguments.add_argument("data")
    options = arguments.parse_args()
    median = np.median(list(side_by_side(run, [(options.data, seed) for seed in options.seeds])))
    print(", ".join(f"{100 * (median / cost - 1):+.2f}% on {name}" for name, cost in RIVALS.items()))


if __name__ == "__main__":
    main()
