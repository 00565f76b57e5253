"""The relay network of the paper's section V, as a Model and a Simulator.

States are the relays, then the base, then the users. Action j aims a message at state j, so it is a
relay or the base. Users cannot aim at the base.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete
from jaxtyping import Array, PRNGKeyArray

from envpg import Design, Model, Simulator, Step, draw


class RelayNetwork(Model):
    users: np.ndarray  # [user, axis]
    shares: np.ndarray  # [user], summing to 1
    base: np.ndarray  # [axis]
    relays: int
    reliability: np.ndarray | None  # None where every hop succeeds, which saves most of the work
    sharpness: np.ndarray
    hop_cost: np.ndarray

    @property
    def states(self) -> int:
        return self.relays + 1 + len(self.users)

    def action_values(self, step_design: Design, future_values: Array) -> Array:
        # Targets come first in these arrays, so that the long axis of senders is the contiguous one.
        targets = self.targets(step_design)
        senders = jnp.concatenate([targets, self.users])
        squared = squared_distances(targets, senders)
        landing = squared + self.hop_cost + future_values[: len(targets), None]
        if self.reliability is None:
            return landing.T
        slipping = slip_means(-self.sharpness * squared, landing, self.valid(step_design).T)
        return (self.reliability * landing + (1 - self.reliability) * slipping).T

    def start(self, design: Design) -> Array:
        return jnp.concatenate([jnp.zeros(self.relays + 1), self.shares])

    def valid(self, design: Design) -> Array:
        return self.may_aim(jnp.arange(self.states)[:, None])

    def terminal(self, design: Design) -> Array:
        return jnp.arange(self.states) == self.relays

    def simulator(self, design: Design) -> Simulator:
        return RelaySimulator(self)

    def interior(self) -> "RelayNetwork":
        return eqx.tree_at(lambda net: (net.users, net.shares), self, (self.users[:0], self.shares[:0]))

    def first_policy(self) -> Array:
        return jnp.where(jnp.arange(self.states) < self.relays, self.relays, 0)

    def targets(self, design: Design) -> Array:
        return jnp.concatenate([design["relays"], self.base[None]])

    def may_aim(self, sender: Array) -> Array:
        target = jnp.arange(self.relays + 1)
        return target != jnp.minimum(sender, self.relays)


class RelaySimulator(eqx.Module, Simulator):
    network: RelayNetwork

    @property
    def action_space(self) -> Discrete:  # type: ignore[override]
        return Discrete(self.network.relays + 1)

    @property
    def observation_space(self) -> Discrete:  # type: ignore[override]
        return Discrete(self.network.states)

    def reset(self, design: Design, key: PRNGKeyArray) -> Array:
        return self.network.relays + 1 + draw(key, self.network.shares)

    def step(self, state: Array, action: Array, design: Design, key: PRNGKeyArray) -> Step:
        network, landed = self.network, action
        targets = network.targets(design)
        squared = squared_distances(targets, self._position(state, targets)[None])[:, 0]
        if network.reliability is not None:
            success_key, slip_key = jax.random.split(key)
            others = network.may_aim(state) & (jnp.arange(len(targets)) != action)
            slips = others.any() & (jax.random.uniform(success_key) >= network.reliability)
            slip = draw(slip_key, jax.nn.softmax(-network.sharpness * squared, where=others))
            landed = jnp.where(slips, slip, action)
        return Step(landed, squared[landed] + network.hop_cost, landed == network.relays)

    def valid_actions(self, observation: Array, design: Design) -> Array:
        return self.network.may_aim(observation)

    def action_features(self, observation: Array, design: Design) -> Array:
        """The paper's inputs: where the sender and the target are, and which they are. No cost is given."""
        targets = self.network.targets(design)
        sender = jnp.broadcast_to(self._position(observation, targets), targets.shape)
        which_target = jnp.eye(len(targets))
        which_sender = jnp.broadcast_to(jax.nn.one_hot(observation, len(targets)), which_target.shape)
        return jnp.concatenate([sender, targets, targets - sender, which_sender, which_target], axis=-1)

    def _position(self, state: Array, targets: Array) -> Array:
        user = jnp.asarray(self.network.users)[jnp.maximum(state - len(targets), 0)]
        return jnp.where(state < len(targets), targets[jnp.minimum(state, len(targets) - 1)], user)


def squared_distances(targets: Array, senders: Array) -> Array:
    """[target, sender]"""
    return (targets[:, :1] - senders[:, 0]) ** 2 + (targets[:, 1:] - senders[:, 1]) ** 2


def slip_means(logits: Array, outcomes: Array, valid: Array) -> Array:
    """For each aim, the mean outcome over the other valid targets under equation (24): [target, sender].

    Taking each aim's own term out of its sender's total keeps the work linear in the targets. The
    nearest target can hold all of that total to within rounding, so its mean is taken afresh.
    """
    nearest = jnp.arange(len(logits))[:, None] == jnp.argmax(jnp.where(valid, logits, -jnp.inf), axis=0)
    weights = jax.nn.softmax(logits, axis=0, where=valid)
    weighted = weights * outcomes
    without_aim = (weighted.sum(axis=0) - weighted) / jnp.where(nearest, 1.0, 1 - weights)

    # With nowhere to slip, the hop succeeds.
    rest = jnp.where(valid.sum(axis=0) > 1, valid & ~nearest, nearest)
    without_nearest = (jax.nn.softmax(logits, axis=0, where=rest) * outcomes).sum(axis=0)
    return jnp.where(nearest, without_nearest, without_aim)
