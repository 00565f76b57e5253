"""Panels and a battery sized under a hand-written rule, with its night-time fill level as a parameter.

    python benchmarks/solar_rule.py TRIALS [--seeds 1 2 3]

TRIALS is the folder with the `solar_battery` trial, whose best cost is that of the same rule tuned by
Nelder-Mead on the year in order. A seed is also the trial's variant.
"""

import sys
from importlib import import_module

import jax.numpy as jnp
from common import parser

import envpg

STEPS = 3_000_000


def rule(observation, design):
    """Store any surplus, serve the peak, and fill at night. The action is a share of the battery."""
    _, _, tariff, load, sun, level = observation
    surplus = (design["panels"] * sun - load) / design["battery"]
    filling = (tariff < 0.15) * jnp.maximum(design["fill"] - level, 0) / 0.95
    return jnp.where((surplus > 0) | (tariff > 0.21), surplus, filling)


def main():
    arguments = parser(__doc__, seeds=3)
    arguments.add_argument("trials")
    options = arguments.parse_args()
    sys.path.insert(0, options.trials)
    run, controller = import_module("run"), envpg.Controller(rule, {"fill": envpg.Real(0, 1)})
    for seed in options.seeds:
        trial = run.posed(import_module("operations").solar_battery, seed)
        solution = envpg.solve(trial.problem(), controller=controller, steps=STEPS, seed=seed)
        gap = 100 * (run.judged(trial.problem(), solution.design, solution) / trial.best - 1)
        print(f"variant {seed}: {gap:+.2f}% in {solution.simulator_steps:,} steps, {solution.seconds:.0f} s")


if __name__ == "__main__":
    main()
