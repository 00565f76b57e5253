"""Time every feature through each interface, at a usual size and at ten times that, and rank the gaps.

    make bench                          everything
    make bench ONLY='relay|files'       the cases whose names match
    make bench LONG=1                   then the comparisons in docs/performance.md, which take hours

Each measurement has a new process and an empty cache. Cold is the first call or run. Warm is a later call
in that process, or a second run of the command. Peers are timed warm, straight afterwards.
"""

import argparse
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from survey.cases import CASES

BENCHMARKS = Path(__file__).parents[1]
LONG = (
    *("relay_command.py exact", "relay_command.py learn", "relay_layouts.py", "paper_and_oracle.py"),
    *("finite_differences.py", "estimators.py", "score_function.py", "intervals.py"),
    *("springs.py", "deps_microgrid.py", "gym_pendulum.py", "gym_hopper.py"),
    *("mdp_solvers.py solve", "mdp_solvers.py design", "mdp_solvers.py million"),
    *("relay_peers.py layouts", "relay_peers.py crowds", "long_runs.py kills", "long_runs.py workers"),
)
PATIENCE = 1.0  # A call is repeated for this many seconds, and a peer's first call counts if it took longer.
RANKED = 6
# A process that is spawned inherits its parent's peak memory, so a command's is read by a small one between.
MEASURED = (
    "import resource, subprocess, sys; status = subprocess.run(sys.argv[1:], stdout=2).returncode; "
    "print(status, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


class Timing(NamedTuple):
    cold: float
    warm: float
    kibibytes: int
    peer: float | None = None


def seconds(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def best_seconds(call):
    times = [seconds(call)]
    while sum(times) < PATIENCE and len(times) < 1_000:
        times.append(seconds(call))
    return min(times)


def time_calls(ours, peer=None):
    timing = Timing(seconds(ours), best_seconds(ours), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    if peer is None:
        return timing
    first = seconds(peer)  # with its imports and compilation
    return timing._replace(peer=first if first > 15 * PATIENCE else best_seconds(peer))


def time_command(name, line):
    peaks = []

    def run():
        command = sys.executable, "-c", MEASURED, sys.executable, "-m", "envpg", *line.split()
        answer = subprocess.run(command, capture_output=True, text=True, check=True)
        status, peak = map(int, answer.stdout.split())
        assert status == 2 * name.endswith("bad input"), answer.stderr
        peaks.append(peak)

    return Timing(seconds(run), best_seconds(run), max(peaks))


def time_here(name, size):
    work = CASES[name].build(size)
    if isinstance(work, str):
        return time_command(name, work)
    return time_calls(*work) if isinstance(work, tuple) else time_calls(work)


def time_apart(name, size):
    with tempfile.TemporaryDirectory() as scratch:
        paths = os.pathsep.join([str(BENCHMARKS), *filter(None, [os.environ.get("PYTHONPATH")])])
        environment = os.environ | {"PYTHONPATH": paths, "JAX_COMPILATION_CACHE_DIR": f"{scratch}/cache"}
        command = sys.executable, "-m", "survey", "--here", name, str(size)
        return Timing(*json.loads(subprocess.check_output(command, cwd=scratch, env=environment)))


def shown(time):
    unit, factor = ("s", 1) if time >= 0.1 else ("ms", 1e3) if time >= 1e-4 else ("µs", 1e6)
    return f"{time * factor:.{2 + (time * factor >= 10)}g} {unit}"


def row(name, timings):
    def cell(texts):
        return " → ".join(texts)

    _, usual, unit, peer = CASES[name]
    cold, warm, memory, theirs = zip(*timings, strict=True)
    cells = (
        name,
        f"{usual:,} {unit}" if usual else "",
        cell(map(shown, cold)),
        cell(map(shown, warm)),
        cell(f"{size / 1024:,.0f}" for size in memory),
        f"{cell(map(shown, theirs))}, {peer}" if peer else "",
    )
    return f"| {' | '.join(cells)} |"


def print_gaps(found):
    scaled = {name: timings for name, timings in found.items() if len(timings) == 2}
    gaps = {
        "Warm time over the peer's (the aim is 0.5)": {
            name: max(t.warm / t.peer for t in timings) for name, timings in found.items() if timings[0].peer
        },
        "Growth of time at ten times the size": {n: b.warm / a.warm for n, (a, b) in scaled.items()},
        "Growth of memory": {n: b.kibibytes / a.kibibytes for n, (a, b) in scaled.items()},
        "Seconds that the first time adds": {n: t[0].cold - t[0].warm for n, t in found.items()},
        "Warm seconds at the usual size": {n: t[0].warm for n, t in found.items()},
    }
    for title, sizes in gaps.items():
        worst = sorted(sizes, key=sizes.get, reverse=True)[:RANKED]
        print(f"\n{title}:", *(f"{sizes[name]:6.2f}  {name}" for name in worst), sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="")
    parser.add_argument("--long", action="store_true")
    parser.add_argument("--here", nargs=2, metavar=("CASE", "SIZE"), help="one measurement, for a profiler")
    options = parser.parse_args()
    if options.here:
        print(json.dumps(time_here(options.here[0], int(options.here[1]))))
        return
    print("| Case | Usual size | Cold | Warm | Peak MiB | Peer |\n|---|---|---|---|---|---|", flush=True)
    found = {}
    for name in filter(re.compile(options.only).search, CASES):
        usual = CASES[name].usual
        found[name] = [time_apart(name, size) for size in sorted({usual, 10 * usual})]
        print(row(name, found[name]), flush=True)
    print_gaps(found)
    for line in LONG if options.long else ():
        print(f"\n{line}", flush=True)
        subprocess.run([sys.executable, *line.split()], cwd=BENCHMARKS, check=True)


main()
