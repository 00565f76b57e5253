"""The DEPS microgrid as a black box, whose best score is 60.90.

python benchmarks/deps_microgrid.py
"""

import numpy as np
from common import parser, side_by_side
from microgrid import problem

import envpg


def run(seed):
    solution = envpg.solve(problem, steps=11_500_000, seed=seed)
    return 120 - solution.cost, f"{solution}, {solution.simulator_steps:,} steps, {solution.seconds:.0f} s"


def main():
    scores = []
    for score, line in side_by_side(run, [(seed,) for seed in parser(__doc__, seeds=3).parse_args().seeds]):
        scores.append(score)
        print(f"score {score:.2f}: {line}", flush=True)
    print(f"median score {np.median(scores):.2f}")


if __name__ == "__main__":
    main()
