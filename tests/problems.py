"""Small problems whose answers can be derived on paper."""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete
from scipy import sparse

import envpg
from envpg.relay import Site, Users, relay_problem


def tabular(tables, objective, low=0.0, high=1.0, **options):
    return envpg.Problem({"z": envpg.Real(low, high)}, envpg.TabularModel(tables), objective, **options)


def leaving(price, objective):
    """T3: pay 1 + price z² a step, and end with probability z."""

    def tables(design):
        z = design["z"]
        return envpg.Tables(
            successors=jnp.array([[[0, 1]], [[1, 1]]]),
            probabilities=jnp.array([[[1 - z, z]], [[1.0, 0.0]]]),
            costs=jnp.array([[1 + price * z**2], [0.0]]),
            start=jnp.array([1.0, 0.0]),
            terminal=jnp.array([False, True]),
        )

    return tabular(tables, objective, low=0.05)


def lottery():
    """T6: stay for ever in a state costing z² with probability z, else in one costing 1 + z²."""

    def tables(design):
        z = design["z"]
        costs = jnp.array([[z**2], [1 + z**2]])
        return envpg.Tables(jnp.array([[[0]], [[1]]]), jnp.ones((2, 1, 1)), costs, jnp.array([z, 1 - z]))

    return tabular(tables, envpg.Discounted(0.5))


def two_steps():
    """T7: pay (z - 1)², then (z + 1)² at half weight. Equal weights would give z = 0."""

    def tables(design):
        z = design["z"]
        return envpg.Tables(
            successors=jnp.array([[[1]], [[2]], [[2]]]),
            probabilities=jnp.ones((3, 1, 1)),
            costs=jnp.array([[(z - 1) ** 2], [(z + 1) ** 2], [0.0]]),
            start=jnp.array([1.0, 0.0, 0.0]),
            terminal=jnp.array([False, False, True]),
        )

    return tabular(tables, envpg.Discounted(0.5), low=-1.0)


def priced_leaving():
    """Pay 1 a step, end with probability z, and pay 16 z once: J = 1/z + 16 z."""
    plain = leaving(0, envpg.UntilTerminal())
    return envpg.Problem(plain.design, plain.dynamics, plain.objective, lambda design: 16 * design["z"])


def one_choice(offset):
    """T8: one step, costing offset or offset + 1."""

    def tables(design):
        costs = jnp.array([[offset, offset + 1.0], [0.0, 0.0]])
        terminal = jnp.array([False, True])
        return envpg.Tables(jnp.ones((2, 2, 1), int), jnp.ones((2, 2, 1)), costs, ~terminal * 1.0, terminal)

    return tabular(tables, envpg.UntilTerminal())


def random_model(seed, objective, states=7, actions=3, outcomes=4, parameters=3):
    """Everything depends on the design: transitions, costs, the start and the build cost."""
    rng = np.random.default_rng(seed)
    shape = states, actions, outcomes
    successors = rng.integers(states, size=shape)
    successors[:, :, 0] = states - 1
    logits, roots, first = (rng.normal(size=(*size, parameters + 1)) for size in (shape, shape, (states,)))
    valid = (rng.random(shape[:2]) < 0.7) | (np.arange(actions) == rng.integers(actions, size=(states, 1)))
    terminal = (np.arange(states) == states - 1) & isinstance(objective, envpg.UntilTerminal)

    def tables(design):
        z = jnp.append(design["z"], 1.0)
        probabilities, start = jax.nn.softmax(logits @ z), jax.nn.softmax(first @ z)
        return envpg.Tables(successors, probabilities, (roots @ z) ** 2, start, terminal, valid)

    design = {"z": envpg.Real(-1, 1, shape=parameters)}
    return envpg.Problem(design, envpg.TabularModel(tables), objective, lambda d: jnp.sin(d["z"]).sum())


def relays_at(site, positions):
    """A site's problem, and the design that puts its relays at these positions."""
    return relay_problem(site), {"relays": site.frame.to_plane(positions)}


def line(length, relays, **radio):
    """T1: one user at 0 and the base at `length`."""
    return Site(Users.at([[0, 0]]), (length, 0), relays, **radio)


def triangle():
    """T2: three weighted users and one relay."""
    return Site(Users.at([[0, 0], [4, 0], [0, 4]], [2, 1, 1]), (7, 5), 1)


class Depots(envpg.Simulator):
    """A call comes from near one of three towns on a road, and the policy picks which depot answers.

    With three depots the best design has one in each town, and costs the variance around a town.
    """

    action_space = Discrete(3)
    towns = jnp.array([1.0, 2.5, 9.0])
    variance = 0.2**2 / 3

    def reset(self, design, key):
        town_key, offset_key = jax.random.split(key)
        return jax.random.choice(town_key, self.towns) + jax.random.uniform(
            offset_key, minval=-0.2, maxval=0.2
        )

    def step(self, state, action, design, key):
        return envpg.Step(state, (design["depots"][action, 0] - state) ** 2, True)

    def action_features(self, observation, design):
        return design["depots"] - observation


def central_differences(function, point, step=1e-6):
    point = np.asarray(point, float)
    shifts = step * np.eye(point.size).reshape(-1, *point.shape)
    slopes = [(function(point + shift) - function(point - shift)) / (2 * step) for shift in shifts]
    return np.reshape(slopes, point.shape)


class Cart(envpg.Simulator):
    action_space = Box(-3.0, 3.0, (1,))

    def reset(self, design, key):
        return jnp.ones(1)

    def step(self, state, action, design, key):
        return envpg.Step(state + design["gain"] * action, 1.1 * state @ state + 1.8 * action @ action)


def cart():
    """T5: the best gain is 1, with action -x/2 and cost 80/31."""
    design = {"gain": envpg.Real(0.2, 3.0)}
    return envpg.Problem(design, Cart(), envpg.Discounted(0.9), lambda d: 18 / 31 * d["gain"] ** 2)


def repair():
    """T3b: fail with chance 0.1, repair with chance z; pay 1 while down and 0.4 z always."""

    def tables(design):
        z = design["z"]
        return envpg.Tables(
            successors=jnp.array([[[0, 1]], [[0, 1]]]),
            probabilities=jnp.array([[[0.9, 0.1]], [[z, 1 - z]]]),
            costs=jnp.array([[0.0], [1.0]]) + 0.4 * z,
            start=jnp.array([1.0, 0.0]),
            auxiliary_costs={"down": jnp.array([[0.0], [1.0]])},
        )

    return tabular(tables, envpg.AverageCost(), low=0.02)


def single_queue(buffer=60):
    """T4: M/M/1 with arrival rate 1, 4 for each customer present and 1 for each unit of service rate z."""
    present = np.arange(buffer + 1)
    successors = np.stack([np.minimum(present + 1, buffer), np.maximum(present - 1, 0), present], axis=-1)

    def tables(design):
        rates = jnp.array([1, design["z"], 6 - design["z"]])  # uniformised at 7
        probabilities = jnp.broadcast_to(rates / 7, successors.shape)
        return envpg.Tables(successors[:, None], probabilities[:, None], 4.0 * present[:, None], present == 0)

    return tabular(tables, envpg.AverageCost(), low=1.2, high=6, build_cost=lambda design: design["z"])


def fixed(tables, objective, **options):
    """A plain MDP, with nothing to design."""
    return envpg.Problem({}, envpg.TabularModel(lambda design: tables), objective, **options)


def random_tables(seed, states, actions=3, outcomes=4):
    rng = np.random.default_rng(seed)
    shape = states, actions, outcomes
    extra = {name: rng.random(shape[:2]) for name in ("wear", "noise")}
    probabilities = rng.dirichlet(np.ones(outcomes), shape[:2])
    return envpg.Tables(
        rng.integers(states, size=shape), probabilities, rng.random(shape[:2]), auxiliary_costs=extra
    )


def pair_matrix(tables):
    """The transitions as a sparse matrix with a row for each state and action."""
    states, actions, outcomes = tables.successors.shape
    places = np.arange(states * actions).repeat(outcomes), tables.successors.ravel()
    return sparse.csr_array((tables.probabilities.ravel(), places), shape=(states * actions, states))


class Clock(gym.Env):
    """Say whether a timestamp is before or after noon. A third answer is free, when the mask allows it."""

    observation_space, action_space = Box(0, np.inf, (1,), float), Discrete(3)
    NOON, z, unused = 1.8e9, 0.5, 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.late, free = self.np_random.integers(2, size=2)
        return np.array([self.NOON + 40 * self.late - 20]), {"action_mask": [1, 1, free]}

    def step(self, action):
        cost = (0 if action == 2 else 1 + (action != self.late)) + (self.z - 0.4) ** 2
        return np.zeros(1), -cost, True, False, {}


def clock():
    """The problem of tests/runs/format-3. The least cost is 1/2."""
    simulator = envpg.GymSimulator(Clock, lambda env, design: vars(env).update(design))
    return envpg.Problem(
        {"z": envpg.Real(0, 1), "unused": envpg.Real(0, 1)}, simulator, envpg.FiniteHorizon(1)
    )
