"""Algorithm 1 against the oracle from the same start with the same annealing, run by run.

python benchmarks/paper_and_oracle.py
"""

import numpy as np
from common import parser, side_by_side

from envpg.paper.experiment import RELIABILITIES, run


def both(reliability, seed):
    return run("paper", reliability, seed).cost, run("oracle", reliability, seed).cost


def main():
    seeds = parser(__doc__, seeds=5).parse_args().seeds
    cases, gaps = [(reliability, seed) for reliability in RELIABILITIES for seed in seeds], []
    for (reliability, seed), (paper, oracle) in zip(cases, side_by_side(both, cases), strict=True):
        gaps.append(100 * (paper / oracle - 1))
        print(
            f"kappa {reliability} seed {seed}: paper {paper:.3f}, oracle {oracle:.3f}, {gaps[-1]:+.2f}%",
            flush=True,
        )
    print(f"mean {np.mean(gaps):+.2f}%, ignoring sign {np.abs(gaps).mean():.2f}%")


if __name__ == "__main__":
    main()
