"""What the survey times. A case takes a size, and returns a call and its peer's, or a command line."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from alternating import restarts
from scipy.optimize import linprog, minimize
from scipy.sparse import csr_array

import envpg
from envpg import relay
from survey.subjects import (
    BUDGET,
    DISCOUNT,
    OBJECTIVES,
    HouseEnv,
    Machine,
    house,
    price,
    users_file,
    villages,
)

QUALITY = np.array([0.3, 0.5, 0.7])
DESIGN = {"quality": QUALITY}
ACCURACY = 1e-8
THERMOSTAT = envpg.Controller(lambda cold, design: design["gain"] * cold, {"gain": envpg.Real(0, 2)})


class Case(NamedTuple):
    build: Callable
    usual: int  # 0 where there is nothing to scale
    unit: str
    peer: str = ""


CASES: dict[str, Case] = {}


def case(name, *details):
    def register(build):
        CASES[name] = Case(build, *details)

    return register


def solving(problem, method=None, **options):
    def call():
        solution = envpg.solve(problem, method, **options)
        assert solution.status == "solved", solution
        return solution

    return call


def peer_values(machine, quality, start=None):
    return machine.peer(quality).solve("mpi", start, ACCURACY).v


def peer_gradient(machine, quality):
    values, shifts = peer_values(machine, quality), 1e-3 * np.eye(3)
    sides = [[peer_values(machine, quality + s, values).mean() for s in side] for side in (-shifts, shifts)]
    return price({"quality": quality}) - values.mean(), 2 * quality + np.subtract(*sides) / 2e-3


def peer_ppo(steps):
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(1)
    lanes = make_vec_env(HouseEnv, 16)
    return PPO("MlpPolicy", lanes, n_steps=64, batch_size=128, n_epochs=6, device="cpu").learn(steps)


# Models.
for name in OBJECTIVES:
    case(f"model: solve, {name}", 500, "states")(lambda size, name=name: solving(Machine(size).problem(name)))
case("model: solve, small", 25, "states")(lambda size: solving(Machine(size).problem()))
case("model: solve, budget", 500, "states")(lambda size: solving(Machine(size).problem(constraints=BUDGET)))
case("model: solve, integer", 500, "states")(lambda size: solving(Machine(size).problem(crews=True)))
case("model: learn", 100, "states")(lambda size: solving(Machine(size).problem(), "learn", steps=100_000))


def sweeping(held):
    def build(size):
        problem, rng = Machine(50).problem(), np.random.default_rng(0)

        def priced(rate):
            return replace(
                problem, build_cost=eqx.Partial(lambda rate, design: rate * price(design), held(rate))
            )

        return lambda: envpg.sweep(map(priced, rng.uniform(0.5, 2, size)))

    return build


case("model: sweep, prices in arrays", 2, "problems")(sweeping(np.array))
case("model: sweep, plain prices", 2, "problems")(sweeping(float))


@case("model: local design", 2_000, "states", "QuantEcon, L-BFGS-B")
def _(size):
    machine = Machine(size)
    peer = partial(minimize, partial(peer_gradient, machine), np.ones(3), jac=True, bounds=[(0, 2)] * 3)
    return solving(machine.problem(), envpg.Exact(starts=1, moves=0)), peer


@case("model: many parameters", 200, "parameters")
def _(size):
    machine, prices = Machine(50), np.geomspace(0.3, 3, size)

    def tables(design):
        return envpg.Tables(machine.successors, *machine.arrays(design["x"].mean() * np.ones(3), 1, jnp))

    def build_cost(design):
        return (prices * design["x"] ** 2).mean()

    design, objective = {"x": envpg.Real(0, 2, size)}, OBJECTIVES["discounted"]
    problem = envpg.Problem(design, envpg.TabularModel(tables), objective, build_cost)
    return solving(problem, envpg.Exact(starts=2, moves=0))


@case("model: optimal_policy", 2_000, "states", "QuantEcon")
def _(size):
    machine = Machine(size)
    ours = partial(envpg.optimal_policy, machine.problem(), DESIGN, tolerance=ACCURACY / 30)
    return ours, partial(peer_values, machine, QUALITY)


@case("model: value_and_grad", 2_000, "states", "QuantEcon, differences")
def _(size):
    machine = Machine(size)
    return partial(envpg.value_and_grad, machine.problem(), DESIGN), partial(peer_gradient, machine, QUALITY)


@case("model: evaluate", 500, "states", "QuantEcon")
def _(size):
    machine = Machine(size)
    actions = 3 * (machine.wear > 0.5)
    ours = partial(envpg.evaluate, machine.problem(), DESIGN, actions)
    return ours, lambda: machine.peer(QUALITY).evaluate_policy(actions)


@case("model: bounded policy", 200, "states", "HiGHS")
def _(size):
    machine = Machine(size)
    problem = machine.problem(constraints={"stops": envpg.Constraint("stops", at_most=0.8)})

    def peer():
        dp = machine.peer(QUALITY)
        own = csr_array((np.ones(4 * size), (dp.s_indices, np.arange(4 * size))))
        return linprog(-dp.R, [dp.a_indices > 1], [0.8], own - DISCOUNT * dp.Q.T, np.full(size, 1 / size))

    return partial(envpg.optimal_policy, problem, DESIGN), peer


@case("model: policy call", 2_000, "states")
def _(size):
    return partial(envpg.optimal_policy(Machine(size).problem(), DESIGN).greedy, 7)


# Simulators.
for name in OBJECTIVES:
    case(f"jax: solve, {name}", 30_000, "steps")(lambda size, name=name: solving(house(name), steps=size))
case("jax: solve, rooms", 3, "rooms")(lambda size: solving(house(rooms=size), steps=100_000))
case("jax: solve, integer", 100_000, "steps")(lambda size: solving(house(crews=True), steps=size))
case("jax: check", 30_000, "steps")(lambda size: partial(envpg.check, house(), steps=size))
case("jax: value_and_grad", 30_000, "steps")(
    lambda size: partial(envpg.value_and_grad, house(), DESIGN, steps=size)
)


@case("jax: solve, bounds", 50_000, "steps")
def _(size):
    return solving(house(constraints=BUDGET | {"fuel": envpg.Constraint("fuel", at_most=14)}), steps=size)


for name, in_jax in (("jax", True), ("gymnasium", False)):
    case(f"{name}: controller", 20_000, "steps")(
        lambda size, in_jax=in_jax: solving(house(in_jax=in_jax), steps=size, controller=THERMOSTAT)
    )
    case(f"{name}: evaluate", 20_000, "steps")(
        lambda size, in_jax=in_jax: partial(
            envpg.evaluate, house(in_jax=in_jax), DESIGN, lambda cold: cold.clip(0, 1), steps=size
        )
    )


@case("gymnasium: solve", 20_000, "steps", "Stable-Baselines3")
def _(size):
    return solving(house(in_jax=False), steps=size), partial(peer_ppo, size)


@case("gymnasium: policy call", 0, "", "Stable-Baselines3")
def _(size):
    policy, cold, peers = solving(house(in_jax=False), steps=20_000)().policy, np.ones(3), []

    def peer():
        peers[:] = peers or [peer_ppo(0)]
        return peers[0].predict(cold, deterministic=True)

    return partial(policy, cold), peer


# Relays and files.
@case("relay: plan", 300, "users", "100 restarts")
def _(size):
    rows = villages(size)
    site = relay.Site(relay.Users.at(100 * rows[:, :2], rows[:, 2]), (4610, 810), 9)
    network = site.users.positions, rows[:, 2] / rows[:, 2].sum(), site.bases[0], site.relays
    return partial(relay.plan_relays, site), lambda: restarts(*network, np.random.default_rng(0))


@case("relay: learn", 300, "users")
def _(size):
    site = relay.Site(relay.read_users(users_file(size)), (46.1, 8.1), 4)
    return partial(relay.plan_relays, site, "learn", steps=1_000_000)


@case("files: read CSV", 100_000, "users", "pandas")
def _(size):
    import pandas

    return partial(relay.read_users, path := users_file(size)), partial(pandas.read_csv, path)


@case("files: read GeoJSON", 10_000, "users", "json")
def _(size):
    path = users_file(size, "geojson")
    return partial(relay.read_users, path), lambda: json.loads(path.read_text())


def local_solution(size):
    return solving(Machine(size).problem(), envpg.Exact(starts=1, moves=0))()


@case("files: save, with report", 5_000, "states")
def _(size):
    return partial(local_solution(size).save, "run", force=True)


@case("files: load", 5_000, "states")
def _(size):
    local_solution(size).save("run")
    return partial(envpg.load, "run")


# Commands.
def target(expression):
    Path("it.py").write_text(f"from survey.subjects import *\nproblem = {expression}\n")
    return "it.py:problem"


def solve_line(expression, options=""):
    return f"solve {target(expression)} --out run --force {options}"


def planning(size, options):
    return f"relay {users_file(size)} --base 46.1,8.1 --out run --force {options}"


case("command: --help", 0, "")(lambda _: "--help")
case("command: bad input", 10_000, "users")(lambda size: planning(size, "--relays 0"))
case("command: relay", 10_000, "users")(lambda size: planning(size, "--relays 10"))
case("command: relay, ranges", 300, "users")(
    lambda size: planning(size, "--relays 8 --access-range 12 --backhaul-range 25 --min-separation 2")
)
case("command: solve a model", 500, "states")(lambda size: solve_line(f"Machine({size}).problem()"))
case("command: solve JAX", 20_000, "steps")(lambda size: solve_line("house()", f"--steps {size}"))
case("command: solve Gymnasium", 20_000, "steps")(
    lambda size: solve_line("house(in_jax=False)", f"--steps {size}")
)
case("command: check --quick", 0, "")(lambda _: f"check {target('house(in_jax=False)')} --quick")


@case("command: report", 0, "")
def _(size):
    local_solution(25).save("run")
    return "report run"
