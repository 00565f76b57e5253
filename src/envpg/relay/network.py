"""The relay network of the paper's section V, as a Model and a Simulator.

States are the new relays, the fixed ones, the bases and then the users. Action j aims a message at
state j, so it is a relay or a base.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete
from jaxtyping import Array, PRNGKeyArray

from envpg import Design, Model, Simulator, Step, draw
from envpg.relay.radio import Radio, power, squared_distances


class RangeLimits(NamedTuple):
    """Range limits, which apply to intended hops and not to slips (failed hops that land elsewhere).

    An action mask would make the cost discontinuous in the design. So the search pays `penalty` times the
    relative violation, and only the final routing, at a fixed design, is `strict` and masks actions.
    """

    ranges: Any  # of access and of backhaul or, if strict, of each state
    penalty: Any
    max_user_cost: Any  # the most that a user pays, where users may be left out; else infinite
    strict: bool = False


class RelayNetwork(Model):
    users: np.ndarray  # [user, axis]
    shares: np.ndarray  # [user], summing to 1
    anchors: np.ndarray  # [target, axis]: the fixed relays, then the bases
    relays: int  # new and fixed
    bases: int
    direct: bool
    radio: Radio
    metres: np.ndarray  # per unit of length
    reliability: np.ndarray | None  # None where every hop succeeds, which saves most of the work
    sharpness: np.ndarray
    limits: RangeLimits | None

    @property
    def states(self) -> int:
        return self.relays + self.bases + len(self.users)

    def action_values(self, step_design: Design, future_values: Array) -> Array:
        # Targets come first in these arrays, so that the long axis of senders is the contiguous one.
        targets, states = self.targets(step_design), jnp.arange(self.states)
        senders = jnp.concatenate([targets, self.users])
        squared = squared_distances(targets, senders)
        values = self.hop_costs(targets, senders, states) + future_values[: len(targets), None]
        if self.reliability is not None:
            slipping = slip_means(-self.sharpness * squared, values, self.may_aim(states[:, None]).T)
            values = self.reliability * values + (1 - self.reliability) * slipping
        if self.limits is not None and not self.limits.strict:
            values += self.penalties(squared, states)
            values = jnp.where(states < len(targets), values, jnp.minimum(values, self.limits.max_user_cost))
        return values.T

    def start(self, design: Design) -> Array:
        return jnp.concatenate([jnp.zeros(self.relays + self.bases), self.shares])

    def valid(self, design: Design) -> Array:
        states = jnp.arange(self.states)
        allowed = self.may_aim(states[:, None])
        if self.limits is None or not self.limits.strict:
            return allowed
        targets = self.targets(design)
        squared = squared_distances(targets, jnp.concatenate([targets, self.users]))
        return allowed & ((squared <= self._ranges(states) ** 2) | self.terminal(design)).T

    def terminal(self, design: Design) -> Array:
        return self.is_base(jnp.arange(self.states))

    def simulator(self, design: Design) -> Simulator:
        return RelaySimulator(self)

    def interior(self) -> RelayNetwork:
        return eqx.tree_at(lambda net: (net.users, net.shares), self, (self.users[:0], self.shares[:0]))

    def code(self, design: Design) -> str:
        return ""

    def first_policy(self) -> Array | None:
        if self.limits is not None and self.limits.strict:
            return None
        return jnp.where(jnp.arange(self.states) < self.relays, self.relays, 0)

    def targets(self, design: Design) -> Array:
        placed = design.get("relays", jnp.zeros((0, 2)))
        if self.radio.terrain is not None:
            placed = jnp.column_stack([placed, design.get("altitudes", jnp.zeros(0)) / self.metres])
        return jnp.concatenate([placed, self.anchors])

    def is_base(self, state: Array) -> Array:
        return (self.relays <= state) & (state < self.relays + self.bases)

    def may_aim(self, sender: Array) -> Array:
        target = jnp.arange(self.relays + self.bases)
        return (target != sender) & ((target < self.relays) | (sender < self.relays) | self.direct)

    def hop_costs(self, targets: Array, senders: Array, states: Array) -> Array:
        return self.radio.costs(
            targets, senders, jnp.arange(len(targets)) < self.relays, states < self.relays
        )

    def penalties(self, squared: Array, states: Array) -> Array:
        assert self.limits is not None
        return self.limits.penalty * (power(squared, 0.5) / self._ranges(states) - 1).clip(0)

    def _ranges(self, states: Array) -> Array:
        assert self.limits is not None
        ranges = jnp.asarray(self.limits.ranges)
        return ranges[states] if self.limits.strict else jnp.where(states < self.relays, ranges[1], ranges[0])


class RelaySimulator(eqx.Module, Simulator):
    network: RelayNetwork

    @property
    def action_space(self) -> Discrete:  # type: ignore[override]
        return Discrete(self.network.relays + self.network.bases)

    @property
    def observation_space(self) -> Discrete:  # type: ignore[override]
        return Discrete(self.network.states)

    def reset(self, design: Design, key: PRNGKeyArray) -> Array:
        return self.network.relays + self.network.bases + draw(key, self.network.shares)

    def step(self, state: Array, action: Array, design: Design, key: PRNGKeyArray) -> Step:
        network, landed = self.network, action
        targets = network.targets(design)
        sender = self._position(state, targets)[None]
        squared = squared_distances(targets, sender)[:, 0]
        if network.reliability is not None:
            success_key, slip_key = jax.random.split(key)
            others = network.may_aim(state) & (jnp.arange(len(targets)) != action)
            slips = others.any() & (jax.random.uniform(success_key) >= network.reliability)
            slip = draw(slip_key, jax.nn.softmax(-network.sharpness * squared, where=others))
            landed = jnp.where(slips, slip, action)
        cost = network.hop_costs(targets, sender, state[None])[landed, 0]
        if network.limits is not None:
            cost += network.penalties(squared[action], state)
        return Step(landed, cost, network.is_base(landed))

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


def slip_means(logits: Array, outcomes: Array, valid: Array) -> Array:
    """For each aim, the mean outcome over the other valid targets under equation (24): [target, sender].

    Taking each aim's own term out of its sender's total keeps the work linear in the targets. The
    nearest target can hold nearly all of that total, so its mean is recomputed to avoid cancellation.
    """
    nearest = jnp.arange(len(logits))[:, None] == jnp.argmax(jnp.where(valid, logits, -jnp.inf), axis=0)
    weights = jax.nn.softmax(logits, axis=0, where=valid)
    weighted = weights * outcomes
    without_aim = (weighted.sum(axis=0) - weighted) / jnp.where(nearest, 1.0, 1 - weights)

    # With nowhere to slip, the hop succeeds.
    rest = jnp.where(valid.sum(axis=0) > 1, valid & ~nearest, nearest)
    without_nearest = (jax.nn.softmax(logits, axis=0, where=rest) * outcomes).sum(axis=0)
    return jnp.where(nearest, without_nearest, without_aim)
