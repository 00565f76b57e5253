"""Size an island's solar panels, battery and generator from a year of hourly data, and learn to run them.

At most 1% of the energy may go unserved. The policy sees the hour, the charge, and the present and past
load and sunshine: nothing of the future, and not the day of the year.

python examples/island.py YEAR.csv --out dispatch.csv

YEAR.csv has a row for each hour, with the columns Load (kW) and Ppv1k (W for each kW of panels).
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete

import envpg
from envpg.sheets import read_columns

HOURS = 8_760
EFFICIENCY, FUEL, RUNNING = 0.95, 0.24, 0.02  # each way; per kWh; per kW of rating and hour
UNSERVED = 0.01
# The policy cannot see the weather to come, so a critic of what it sees would misjudge single steps.
METHOD = envpg.Learn(perturb="episode")


def yearly(price, life, upkeep):
    return price * 0.05 / (1 - 1.05**-life) + upkeep


PRICES = {"panels": yearly(1200, 25, 20), "battery": yearly(350, 15, 10), "generator": yearly(400, 25, 0)}


def price(design):
    return sum(PRICES[name] * design[name] for name in PRICES)


class Hour(NamedTuple):
    """Powers in kW, with load = solar + generator + discharge - charge - curtailed + unserved."""

    load: float
    solar: float
    generator: float
    discharge: float
    charge: float
    curtailed: float
    unserved: float
    level: float  # of the battery afterwards, as a share
    cost: float


def dispatch(load, sun, level, action, design, xp=jnp):
    """The generator is off (0), covers the load as far as it can (1), or also fills the battery (2).

    Under 3 it makes up only what the battery cannot. The battery takes or gives the rest.
    """
    size, solar = design["battery"], design["panels"] * sun
    most_out, most_in = level * size * EFFICIENCY, xp.minimum(size, (1 - level) * size / EFFICIENCY)
    need = load - solar
    generator = xp.array([0, need, need + most_in, need - most_out])[action].clip(0, design["generator"])
    left = need - generator
    discharge, charge = left.clip(0, most_out), (-left).clip(0, most_in)
    level = (level + (EFFICIENCY * charge - discharge / EFFICIENCY) / size).clip(0, 1)
    cost = FUEL * generator + RUNNING * design["generator"] * (generator > 0)
    curtailed, unserved = (-left - charge).clip(0), (left - discharge).clip(0)
    return Hour(load, solar, generator, discharge, charge, curtailed, unserved, level, cost)


class Island(envpg.Simulator):
    """The year, over and over. Costs are by the year, so their average is the yearly cost.

    In the long run the generator makes the load less the solar yield, plus what is wasted, less what goes
    unserved. The first part is the same for every policy, so it is priced with the design, and a step
    pays only for the rest. That leaves the learner far less noise.
    """

    action_space = Discrete(4)

    def __init__(self, load, sun):
        self.load, self.sun = load, sun
        angle = 2 * np.pi * np.arange(len(load)) / 24
        past_day = [np.mean([np.roll(series, lag) for lag in range(1, 25)], axis=0) for series in (load, sun)]
        self.seen = np.column_stack([np.cos(angle), np.sin(angle), load, sun, *past_day])

    def reset(self, design, key):
        return jax.random.randint(key, (), 0, len(self.load)), 0.0

    def observe(self, state, design):
        time, level = state
        return jnp.append(jnp.asarray(self.seen)[time], level)

    def step(self, state, action, design, key):
        time, level = state
        hour = dispatch(jnp.asarray(self.load)[time], jnp.asarray(self.sun)[time], level, action, design)
        lost = (1 - EFFICIENCY) * hour.charge + (1 / EFFICIENCY - 1) * hour.discharge
        cost = hour.cost + FUEL * (hour.curtailed + lost - hour.unserved - hour.generator)
        state = (time + 1) % len(self.load), hour.level
        return envpg.Step(state, HOURS * cost, auxiliary_costs={"unserved": hour.unserved / self.load.mean()})


def problem_from(path):
    load, sun = read_columns(path, "Load", "Ppv1k")
    peak = load.max()
    return envpg.Problem(
        design={
            "panels": envpg.Real(0, 3 * peak),
            "battery": envpg.Real(0.02 * peak, 3 * peak),
            "generator": envpg.Real(0, peak, start=peak),
        },
        dynamics=Island(load, sun / 1000),
        objective=envpg.AverageCost(),
        build_cost=lambda design: (
            price(design) + HOURS * FUEL * (load.mean() - design["panels"] * sun.mean() / 1000)
        ),
        constraints={"unserved": envpg.Constraint("unserved", at_most=UNSERVED)},
    )


def run_year(problem, solution):
    """The hours in order, from an empty battery, with the yearly cost and the share unserved."""
    island, rng, level, hours = problem.dynamics, np.random.default_rng(0), np.float64(0), []
    for load, sun, seen in zip(island.load, island.sun, island.seen, strict=True):
        action = solution.policy(np.append(seen, level), key=rng)
        hours.append(dispatch(load, sun, level, action, solution.design, np))
        level = hours[-1].level
    year = Hour(*np.array(hours).T)
    return year, price(solution.design) + HOURS * year.cost.mean(), year.unserved.sum() / year.load.sum()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default="dispatch.csv")
    parser.add_argument("--steps", type=int, default=20_000_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.out.exists():
        parser.error(f"{options.out} exists: choose another with --out")
    problem = problem_from(options.data)
    solution = envpg.solve(problem, METHOD, steps=options.steps, seed=options.seed, progress=True)
    year, cost, unserved = run_year(problem, solution)
    np.savetxt(options.out, np.transpose(year), "%.9g", ",", header=",".join(Hour._fields), comments="")
    print(f"{solution}\nOn the year itself: {cost:,.0f} a year, {unserved:.3%} unserved. Wrote {options.out}")


if __name__ == "__main__":
    main()
