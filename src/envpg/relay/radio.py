"""What a hop costs. Places are rows of x, y and, under the air-to-ground model, height."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from envpg.relay.air import LIGHT_SPEED, TERRAINS, Terrain
from envpg.relay.site import Site


class Radio(NamedTuple):
    exponent: float
    backhaul_weight: Any
    hop_cost: Any
    terrain: Terrain | None
    free_space: Any  # the loss over one unit of length

    @staticmethod
    def of(site: Site) -> Radio:
        terrain = Terrain(*map(np.array, TERRAINS[site.air_to_ground])) if site.air_to_ground else None
        free_space = (4 * np.pi * site.frequency * 1e9 * site.metres / LIGHT_SPEED) ** 2
        weight = np.array(site.backhaul_weight, float)
        hop_cost = np.array(site.hop_cost, float)
        return Radio(float(site.exponent), weight, hop_cost, terrain, np.array(free_space))

    def costs(self, targets: Array, senders: Array, to_relay: Any, from_relay: Any) -> Array:
        """[target, sender]. A path loss is a linear ratio, as a sum of decibels would mostly count hops."""
        squared = squared_distances(targets, senders)
        if self.terrain is None:
            link = squared if self.exponent == 2 else power(squared, self.exponent / 2)
        else:
            a, b, clear, blocked = self.terrain
            rise = abs(targets[:, 2:] - senders[:, 2])
            flat = power(squared_distances(targets[:, :2], senders[:, :2]), 0.5)
            elevation = jnp.degrees(jnp.arctan2(rise, jnp.where(squared > 0, flat, 1.0)))
            decibels = blocked + (clear - blocked) / (1 + a * jnp.exp(-b * (elevation - a)))
            in_the_air = to_relay[:, None] & from_relay
            link = self.free_space * squared * jnp.exp(jnp.where(in_the_air, 0.0, np.log(10) / 10 * decibels))
        return jnp.where(from_relay, self.backhaul_weight, 1.0) * link + self.hop_cost


def squared_distances(targets: Array, senders: Array) -> Any:
    """[target, sender]"""
    return sum((targets[:, axis, None] - senders[:, axis]) ** 2 for axis in range(targets.shape[1]))


def power(squared: Array, exponent: float) -> Array:
    """A power whose gradient at 0 is 0 and not NaN, as when a relay is on top of a user."""
    safe = jnp.where(squared > 0, squared, 1.0)
    return jnp.where(squared > 0, jnp.sqrt(safe) if exponent == 0.5 else safe**exponent, 0.0)
