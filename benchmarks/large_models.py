"""Large models with ten design parameters each. `xp` is NumPy for the peers, and jax.numpy for envpg."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy import sparse

import envpg

PARAMETERS = 10


class Large(NamedTuple):
    name: str
    discount: float
    successors: np.ndarray
    arrays: object  # (z, xp) -> probabilities and costs, which at z = 0 are those of the plain model
    start: np.ndarray

    @property
    def price(self):
        """A build cost in proportion to the cost, so that the best design lies inside the box."""
        return 0.02 / (1 - self.discount)

    def problem(self):
        def tables(design):
            return envpg.Tables(self.successors, *self.arrays(design["z"], jnp), self.start)

        design = {"z": envpg.Real(-1, 1, PARAMETERS)}
        objective = envpg.Discounted(self.discount)
        return envpg.Problem(design, envpg.TabularModel(tables), objective, self.build_cost)

    def build_cost(self, design):
        return self.price * (design["z"] ** 2).sum()

    def plain(self):
        """The tables at z = 0, as arrays in memory."""
        return envpg.Tables(
            self.successors, *map(np.ascontiguousarray, self.arrays(np.zeros(PARAMETERS), np)), self.start
        )

    def pairs(self, probabilities, costs):
        """QuantEcon's arguments, in its sparse form."""
        states, actions, outcomes = self.successors.shape
        rows = np.arange(0, self.successors.size + 1, outcomes, dtype=np.int32)
        matrix = sparse.csr_matrix(
            (np.ravel(probabilities), self.successors.ravel(), rows), (states * actions, states)
        )
        return (
            -np.ravel(costs),
            matrix,
            self.discount,
            *np.indices((states, actions), np.int32).reshape(2, -1),
        )


def random_model(states=100_000, seed=0):
    """Five actions and ten outcomes. Each parameter tilts an outcome, and the cost in some states."""
    rng, shape = np.random.default_rng(seed), (states, 5, 10)
    chances, costs = rng.dirichlet(np.ones(10), shape[:2]), rng.random(shape[:2])
    groups = np.arange(states) % PARAMETERS

    def arrays(z, xp):
        tilted = chances * xp.exp(z)
        return tilted / tilted.sum(axis=-1, keepdims=True), costs * xp.exp(-z)[groups, None]

    start = np.full(states, 1 / states)
    return Large("random", 0.99, rng.integers(states, size=shape, dtype=np.int32), arrays, start)


def two_queues(room=300):
    """Jobs are routed to two queues. Each server has a rate for five bands of its queue's length."""
    first, second = np.indices((room, room)).reshape(2, -1)

    def state(i, j):
        return i.clip(0, room - 1) * room + j.clip(0, room - 1)

    served = state(first - 1, second), state(first, second - 1)
    arrived = state(first + 1, second), state(first, second + 1)
    successors = np.array([[arrival, *served] for arrival in arrived], np.int32).transpose(2, 0, 1).copy()
    bands = 5 * first // room, 5 + 5 * second // room

    def arrays(z, xp):
        rates = xp.stack(
            [0.47 + 0 * z[bands[0]], 0.33 * xp.exp(z / 4)[bands[0]], 0.2 * xp.exp(z / 4)[bands[1]]], axis=-1
        )
        chances = xp.broadcast_to((rates / rates.sum(axis=-1, keepdims=True))[:, None], successors.shape)
        return chances, np.tile((first + 2 * second) / room, (2, 1)).T

    return Large("two queues", 0.999, successors, arrays, np.full(room**2, room**-2.0))


def reservoir(levels=1_050, hours=96):
    """A store that is filled at an hourly price and drained by demand: a periodic chain.

    Each parameter changes the demand in a tenth of the period.
    """
    hour, level = np.indices((hours, levels)).reshape(2, -1)
    bought, wanted = np.arange(4)[:, None] * 12, np.arange(6) * 7
    left = level[:, None, None] + bought - wanted
    successors = ((hour[:, None, None] + 1) % hours * levels + left.clip(0, levels - 1)).astype(np.int32)
    price = (1 + 0.6 * np.sin(2 * np.pi * hour / hours))[:, None] * bought.T / 20 + level[:, None] / 5_000
    short, period = np.maximum(-left, 0) / 4, hour * PARAMETERS // hours

    def arrays(z, xp):
        tilted = xp.exp(z[:, None] * np.arange(6) / 20)
        chances = (tilted / tilted.sum(axis=-1, keepdims=True))[period, None]
        return xp.broadcast_to(chances, successors.shape), price + (chances * short).sum(axis=-1)

    return Large("reservoir", 0.998, successors, arrays, np.full(len(hour), 1 / len(hour)))


MODELS = {"random": random_model, "queues": two_queues, "reservoir": reservoir}
