"""`envpg relay` on the paper's network, timed as a user runs it.

    python benchmarks/relay_command.py exact
    python benchmarks/relay_command.py learn

The first run with and without slips compiles into an empty cache. `--scorer` names a script that
recomputes a run's cost from its files, given USERS RUN --base --reliability.
"""

import json
import os
import subprocess
import sys
import tempfile
import time

import numpy as np
from common import BEST_KNOWN, EXAMPLES, parser


def printed(*command, **environment):
    command = [sys.executable, *map(str, command)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, check=True).stdout


def main():
    arguments = parser(__doc__, seeds=5)
    arguments.add_argument("method")
    arguments.add_argument("--scorer")
    options, users, all_gaps = arguments.parse_args(), EXAMPLES / "users271.csv", []
    with tempfile.TemporaryDirectory() as scratch:
        for reliability, best in BEST_KNOWN.items():
            costs, seconds, steps = [], [], []
            for seed in options.seeds:
                run, site = f"{scratch}/{reliability}-{seed}", ["--base", "4,7", "--reliability", reliability]
                rest = "--relays", 5, "--method", options.method, "--seed", seed, "--out", run, "--json"
                began = time.perf_counter()
                answer = printed(
                    "-m", "envpg", "relay", users, *site, *rest, JAX_COMPILATION_CACHE_DIR=f"{scratch}/cache"
                )
                seconds.append(time.perf_counter() - began)
                result = json.loads(answer)
                costs.append(
                    float(printed(options.scorer, users, run, *site)) if options.scorer else result["cost"]
                )
                np.testing.assert_allclose(costs[-1], result["cost"], rtol=1e-8)
                steps.append(result["simulator_steps"])
            gaps = 100 * (np.array(costs) / best - 1)
            all_gaps += list(gaps)
            print(
                f"kappa {reliability}: median {np.median(costs):.4f}, % above best known {gaps.round(3)}, "
                f"seconds {np.round(seconds, 1)}, most steps {max(steps):,}",
                flush=True,
            )
    print(f"mean {np.mean(all_gaps):.3f}% and worst {max(all_gaps):.3f}% above best known")


if __name__ == "__main__":
    main()
