"""Pendulum-v1: co-design against the optimum, and PPO against Stable-Baselines3's in speed and return.

    python benchmarks/gym_pendulum.py        needs stable-baselines3

Policies are scored on one grid of 1,600 starts by the pendulum's equations in NumPy, which takes the
luck of the start out of every comparison.
"""

import time
from dataclasses import replace

import jax
import numpy as np
from common import parser, side_by_side
from pendulum import problem

import envpg

OPTIMUM = 148.5  # by dynamic programming, at length 0.73
LANES, LENGTH, MINIBATCH, EPOCHS = 16, 200, 400, 4
MATCHED = envpg.PPO(
    epochs=EPOCHS, minibatches=LANES * LENGTH // MINIBATCH, lanes=LANES, length=LENGTH, greedy_share=0
)
SPEED_STEPS, RETURN_STEPS = 1_000_000, 200_000


def control_cost(act, length):
    middles = (np.arange(40) + 0.5) / 20 - 1
    angle, speed = (grid.ravel() for grid in np.meshgrid(np.pi * middles, middles))
    total = 0.0
    for step in range(200):
        torque = np.ravel(act(np.float32([np.cos(angle), np.sin(angle), speed]).T, step)).clip(-2, 2)
        total += np.mean(((angle + np.pi) % (2 * np.pi) - np.pi) ** 2 + 0.1 * speed**2 + 0.001 * torque**2)
        speed = (speed + 0.05 * (15 / length * np.sin(angle) + 3 / length**2 * torque)).clip(-8, 8)
        angle = angle + 0.05 * speed
    return total


def our_cost(solution):
    return control_cost(jax.jit(jax.vmap(solution.policy.act, (0, None))), solution.design["length"])


def co_design(seed):
    solution = envpg.solve(problem, steps=1_000_000, seed=seed)
    return our_cost(solution) + problem.build_cost(solution.design), solution.design["length"], solution.cost


def peer(steps, seed, threads=1, **settings):
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(threads)
    began = time.perf_counter()
    matched = {"n_steps": LENGTH, "batch_size": MINIBATCH, "n_epochs": EPOCHS} | settings
    model = PPO("MlpPolicy", make_vec_env("Pendulum-v1", LANES, seed), seed=seed, device="cpu", **matched)
    model.learn(steps)
    return model, model.num_timesteps / (time.perf_counter() - began)


def fixed_design(who, seed):
    """The control cost at the stock length."""
    if "envpg" in who:
        stock = replace(problem, design={"length": envpg.Real(1, 1)})
        method = envpg.Learn(MATCHED) if who == "matched envpg" else None
        return our_cost(envpg.solve(stock, method, steps=RETURN_STEPS, seed=seed))
    # The discount, step size and exploration that suit this task, with small minibatches.
    tuned = {
        "gamma": 0.9,
        "learning_rate": 1e-3,
        "use_sde": True,
        "sde_sample_freq": 4,
        "n_epochs": 10,
        "batch_size": 128,
    }
    model, _ = peer(RETURN_STEPS, seed, **(tuned if who == "tuned SB3" else {}))
    return control_cost(lambda observations, _: model.predict(observations, deterministic=True)[0], 1.0)


def speeds():
    """Training steps over the time until the last of them, with checks and compilation."""
    began, marks = time.perf_counter(), []

    def mark(record):
        marks.append(record.simulator_steps / (time.perf_counter() - began))

    envpg.solve(problem, envpg.Learn(MATCHED), steps=SPEED_STEPS, callback=mark)
    theirs = max(peer(SPEED_STEPS // 8, 0, threads)[1] for threads in (1, 2))
    print(f"steps a second: envpg {marks[-1]:,.0f}, SB3 {theirs:,.0f}, ratio {marks[-1] / theirs:.2f}")


def main():
    arguments = parser(__doc__, seeds=3)
    arguments.add_argument("--only", choices=["co-design", "return", "speed"])
    options = arguments.parse_args()
    if options.only in (None, "speed"):
        speeds()
    if options.only in (None, "co-design"):
        found = np.array(list(side_by_side(co_design, [(seed,) for seed in options.seeds])))
        print(f"co-design: total cost, length, reported cost\n{found.round(3)}")
        print(f"median {100 * (np.median(found[:, 0]) / OPTIMUM - 1):.1f}% above the optimum", flush=True)
    if options.only in (None, "return"):
        cases = [
            (who, seed)
            for who in ("envpg", "matched envpg", "matched SB3", "tuned SB3")
            for seed in options.seeds
        ]
        for (who, seed), cost in zip(cases, side_by_side(fixed_design, cases), strict=True):
            print(f"{who}, seed {seed}: cost {cost:.1f} after {RETURN_STEPS:,} steps", flush=True)


if __name__ == "__main__":
    main()
