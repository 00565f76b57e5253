"""The relay planner against published optima and two baselines, and on many users.

python benchmarks/relay_peers.py optima --data FOLDER      with p654.csv and ruspini.csv
python benchmarks/relay_peers.py layouts                   needs scikit-learn
python benchmarks/relay_peers.py crowds
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from alternating import restarts, routed
from layouts import layout

from envpg.relay import Site, plan_relays, read_users

# Sums over the points: the multi-source Weber problem on TSPLIB's p654, and k-means on Ruspini's set.
PUBLISHED = {
    ("p654.csv", 1): {3: 551062.8811, 5: 209068.7935, 8: 147050.7904},
    ("ruspini.csv", 2): {4: 12881.0512, 5: 10126.7198, 6: 8575.4069},
}
RELAYS = 3, 4, 5, 6, 8, 10, 12, 15, 18, 20
USERS = 200, 3000, 400, 150, 1000, 300, 5000, 600, 250, 2000


def optima(options):
    for (name, exponent), best in PUBLISHED.items():
        users = read_users(options.data / name)
        for relays, total in best.items():
            site = Site(users, users.positions.mean(axis=0), relays, exponent=exponent, backhaul_weight=0)
            plan = plan_relays(site, seed=options.seed)
            gap = 100 * (plan.cost * len(users.ids) / total - 1)
            print(f"{name}, {relays} relays: {gap:+.5f}% in {plan.solution.seconds:.1f} s", flush=True)


def layouts(options):
    from sklearn.cluster import KMeans

    rows = []
    for seed, (relays, users) in enumerate(zip(RELAYS, USERS, strict=True), start=options.seed + 10):
        site = layout(seed, relays, 1.0, users)
        network = site.users.positions, site.users.weights / site.users.weights.sum(), site.bases[0]
        first = plan_relays(site).solution.seconds
        plan = plan_relays(site)
        began = time.perf_counter()
        alternated = restarts(*network, relays, np.random.default_rng(seed))
        seconds = time.perf_counter() - began
        centres = (
            KMeans(relays, n_init=10, random_state=0)
            .fit(network[0], sample_weight=network[1])
            .cluster_centers_
        )
        ours, *theirs = (routed(*network, places)[0] for places in (plan.relays, centres, alternated))
        rows.append([*(100 * (1 - ours / np.array(theirs))), plan.solution.seconds / seconds])
        print(
            f"{users} users, {relays} relays: saves {rows[-1][0]:.1f}% on k-means and "
            f"{rows[-1][1]:z.4f}% on restarts; "
            f"{plan.solution.seconds:.1f} s ({first:.1f} s when compiling) against {seconds:.2f} s",
            flush=True,
        )
    print(f"means: {np.mean(rows, axis=0).round(2)}; least savings: {np.min(rows, axis=0)[:2].round(4)}")


def crowds(options):
    """The whole command, files and report included: first compiling, and then from the cache."""
    with tempfile.TemporaryDirectory() as scratch:
        for users in (10_000, 100_000):
            site = layout(options.seed, 20, 1.0, users)
            table = np.column_stack([site.users.positions, site.users.weights])
            np.savetxt(f"{scratch}/users.csv", table, "%.6f", ",", header="x,y,weight", comments="")
            command = f"-m envpg relay {scratch}/users.csv --base 6,6 --relays 20 --out {scratch}/run --force"
            for _ in range(2):
                began = time.perf_counter()
                environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{scratch}/{users}"}
                child = subprocess.Popen(
                    [sys.executable, *command.split()], env=environment, stdout=subprocess.DEVNULL
                )
                peak = os.wait4(child.pid, 0)[2].ru_maxrss / 2**20
                status = json.loads(Path(scratch, "run", "result.json").read_text())["status"]
                print(
                    f"{users:,} users: {status} in {time.perf_counter() - began:.1f} s and {peak:.2f} GiB",
                    flush=True,
                )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["optima", "layouts", "crowds"])
    parser.add_argument("--data", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    {"optima": optima, "layouts": layouts, "crowds": crowds}[options.what](options)


if __name__ == "__main__":
    main()
