"""Runs that are killed, and runs that are spread.

python benchmarks/long_runs.py kills       SIGKILL at twenty random moments, against a run left alone
python benchmarks/long_runs.py workers     one Dask worker against two, on a slow simulator
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from common import EXAMPLES

import envpg

KILLS = 20


def content(run):
    result = json.loads((run / "result.json").read_text())
    arrays = {
        (file, name): array
        for file in ("policy", "history")
        for name, array in np.load(run / f"{file}.npz").items()
    }
    return arrays | {name: json.dumps(result[name]) for name in result.keys() - {"seconds"}}


def kills():
    """Every other kill waits for a checkpoint to be in the middle of being written."""
    rng, target = np.random.default_rng(0), f"{EXAMPLES}/spring_chain.py:problem"
    with tempfile.TemporaryDirectory() as scratch:
        whole, run, envpg = Path(scratch, "whole"), Path(scratch, "run"), [sys.executable, "-m", "envpg"]
        solve = [*envpg, "solve", target, "--steps", "12000000", "--out"]
        resume = [*envpg, "resume", run, target]
        subprocess.run([*solve, whole], check=True)
        torn = 0
        for number in range(KILLS):
            for partial in run.glob("checkpoints/.*partial"):
                partial.unlink()
            child = subprocess.Popen(resume if number else [*solve, run])
            time.sleep(rng.uniform(0.5, 3 if number % 2 else 5))
            while number % 2 and child.poll() is None and not any(run.glob("checkpoints/.*partial")):
                time.sleep(0.0005)
            assert child.poll() is None, "the run ended before its last kill"
            child.kill()
            child.wait()
            torn += any(run.glob("checkpoints/.*partial"))
        reached = max(run.glob("checkpoints/state-*")).stem
        subprocess.run(resume, check=True)
        np.testing.assert_equal(content(run), content(whole))
        print(f"{KILLS} kills up to {reached}, {torn} of them in a write: the result is equal bit for bit")


class Slow(gym.Wrapper):
    """Half a millisecond of work in every step."""

    def step(self, action):
        until = time.thread_time() + 5e-4
        while time.thread_time() < until:
            pass
        return super().step(action)


def workers():
    from distributed import Client, LocalCluster

    simulator = envpg.GymSimulator(lambda: Slow(gym.make("Pendulum-v1")), envpg.gym.set_classic)
    problem, solutions = envpg.Problem({"l": envpg.Real(0.5, 1.5)}, simulator, envpg.FiniteHorizon(20)), []
    for count in (1, 2):
        options = {
            "n_workers": count,
            "threads_per_worker": 1,
            "host": "127.0.0.1",
            "dashboard_address": None,
        }
        with LocalCluster(**options) as cluster, Client(cluster) as client:
            for steps in (20_000, 60_000):  # The first compiles.
                solution = envpg.solve(
                    problem, envpg.Learn(starts=2), steps=steps, executor=client.get_executor()
                )
                print(
                    f"{count} workers, {steps:,} steps: {solution.seconds:.1f} s, cost {solution.cost}",
                    flush=True,
                )
            solutions.append(solution)
    assert solutions[0].cost == solutions[1].cost
    print(f"two workers are {solutions[0].seconds / solutions[1].seconds:.2f} times as fast")


if __name__ == "__main__":
    {"kills": kills, "workers": workers}[sys.argv[1]]()
