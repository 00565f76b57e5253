"""Problems and files for the survey. Only the machine had a say in any default."""

import json
from pathlib import Path

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box
from scipy import sparse

import envpg

DISCOUNT = 0.97
OBJECTIVES = {
    "discounted": envpg.Discounted(DISCOUNT),
    "until terminal": envpg.UntilTerminal(),
    "finite horizon": envpg.FiniteHorizon(40),
    "average": envpg.AverageCost(),
}
BUDGET = {"budget": envpg.Constraint(lambda design: design["quality"].sum(), at_most=0.9)}


class Machine:
    """A machine wears, and may be run hard or gently, mended or replaced. Quality slows three kinds of wear.

    `xp` is NumPy for the peers, and jax.numpy for envpg.
    """

    def __init__(self, states):
        rng, self.wear = np.random.default_rng(states), np.linspace(0, 1, states)
        shocks = rng.exponential([0, 0.02, 0.05, 0.15], (states, 4, 4)) * [[1], [0.4], [1], [1]]
        after = self.wear[:, None] * [1, 1, 0.5, 0]
        self.successors = ((after[..., None] + shocks) * states).clip(0, states - 1).astype(np.int32)
        self.successors[:, 3, 0] = 0
        self.output = self.wear[:, None] ** 2 * [4, 4, 1, 0] + [0.1, 0.5, 1.5, 4]

    def arrays(self, quality, crews, xp):
        odds = xp.append(1.0, xp.exp(-2 * quality))
        chances = xp.broadcast_to(odds / odds.sum(), self.successors.shape)
        return chances, self.output * xp.array([1, 1, 1 / crews, 1])

    def problem(self, objective="discounted", crews=False, constraints=()):
        states = len(self.wear)

        def tables(design):
            return envpg.Tables(
                self.successors,
                *self.arrays(design["quality"], design.get("crews", 1), jnp),
                terminal=(np.arange(states) % 25 == 0) & (objective == "until terminal"),
                auxiliary_costs={"stops": np.tile([0.0, 0, 1, 1], (states, 1))},
            )

        design = {"quality": envpg.Real(0, 2, 3)} | ({"crews": envpg.Integer(1, 12)} if crews else {})
        scale = {"average": 0.03, "until terminal": 0.3}.get(objective, 1)
        return envpg.Problem(
            design,
            envpg.TabularModel(tables),
            OBJECTIVES[objective],
            lambda design: scale * price(design),
            dict(constraints),
        )

    def peer(self, quality):
        from quantecon.markov import DiscreteDP

        (states, actions, outcomes), (chances, costs) = self.successors.shape, self.arrays(quality, 1, np)
        rows = np.arange(0, self.successors.size + 1, outcomes)
        matrix = sparse.csr_matrix((chances.ravel(), self.successors.ravel(), rows), (costs.size, states))
        return DiscreteDP(-costs.ravel(), matrix, DISCOUNT, *np.indices((states, actions)).reshape(2, -1))


def price(design):
    return (design["quality"] ** 2).sum() + design.get("crews", 0)


def warmed(cold, heat, quality, weather, xp):
    """Rooms in a ring lose heat, less so with good walls. Returns their chill, and the cost."""
    leak = 0.3 / (1 + quality.sum())
    after = 0.8 * cold + 0.1 * xp.roll(cold, 1) + leak * (2 + weather) - 0.5 * heat
    return after, (cold @ cold + 0.5 * heat @ heat) / len(cold)


class House(envpg.Simulator):
    def __init__(self, rooms, ends):
        self.action_space, self.ends = Box(0.0, 1.0, (rooms,)), ends

    def reset(self, design, key):
        return jax.random.normal(key, self.action_space.shape)

    def step(self, state, action, design, key):
        weather, luck = jax.random.normal(key, (2,))
        heat = action * design.get("crews", 2) / 2
        after, cost = warmed(state, heat, design["quality"], weather, jnp)
        return envpg.Step(after, cost, (luck > 1.8) & self.ends, {"fuel": heat.mean()})


class HouseEnv(gym.Env):
    action_space, observation_space = Box(0.0, 1.0, (3,)), Box(-np.inf, np.inf, (3,), np.float64)
    quality = np.ones(3)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.cold = self.np_random.normal(size=3)
        return self.cold, {}

    def step(self, action):
        self.cold, cost = warmed(self.cold, action, self.quality, self.np_random.normal(), np)
        return self.cold, -cost, False, False, {}


def house(objective="discounted", rooms=3, crews=False, constraints=(), in_jax=True):
    def apply(env, design):
        env.quality = design["quality"]

    dynamics = House(rooms, objective == "until terminal") if in_jax else envpg.GymSimulator(HouseEnv, apply)
    design = {"quality": envpg.Real(0, 2, 3)} | ({"crews": envpg.Integer(1, 4)} if crews else {})
    scale = 0.02 if objective == "average" else 0.5
    return envpg.Problem(
        design, dynamics, OBJECTIVES[objective], lambda design: scale * price(design), dict(constraints)
    )


def villages(count):
    """Rows of latitude, longitude and population, around nine towns some 20 km apart."""
    rng = np.random.default_rng(count)
    places = rng.choice(rng.uniform(0, 0.5, (9, 2)), count) + rng.uniform(-0.04, 0.04, (count, 2))
    return np.column_stack([places + np.array([46, 8]), rng.integers(1, 500, count)])


def users_file(count, suffix="csv"):
    path, rows = Path(f"users.{suffix}"), villages(count)
    if suffix == "csv":
        np.savetxt(path, rows, "%.6f,%.6f,%d", header="lat,lon,weight", comments="")
        return path
    features = [
        {"type": "Feature", "geometry": {"type": "Point", "coordinates": [x, y]}, "properties": {"weight": w}}
        for y, x, w in rows.round(6).tolist()
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path
