"""PPO (Schulman et al., 2017), for long episodes and any kind of action.

Neither network sees the perturbation, so the design gradient is perturbation times TD error.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from envpg.core.findings import Perturb
from envpg.errors import InputError
from envpg.learn.actions import Choices, Distribution, parts
from envpg.learn.agent import Learning, Scales, Situation, new_network
from envpg.learn.networks import Network
from envpg.learn.rollouts import Batch, Shape, merged, rows_of
from envpg.learn.senses import View
from envpg.learn.world import World
from envpg.limits import check_whole
from envpg.search.annealing import Knobs

CLIP = 0.2
TRACE_DECAY = 0.8
FIRST_SPREAD = 0.5  # of raw actions
# PPO's shares of the annealed knobs. It takes many more steps on each batch than Algorithm 1.
ACTOR_RATE, CRITIC_RATE, ENTROPY_WEIGHT = 0.15, 0.3, 0.5
# The actor's step is adapted until a batch moves the policy by this KL divergence per unit of rate.
MOVEMENT = 2.0
# Choices move so far only while fresh batches confirm their course by this many standard errors, or noise
# would settle them for good. Numbers can come back, and slowing them leaves their spread too wide.
CONFIRMED, LEAST_TRUST, TRUST_RATE, NOISY = 1.0, 0.1, 0.1, 0.25
ITERATIONS = 350
# One batch can tip a policy over, so the actor is averaged at this rate.
AVERAGING = 0.08


def spread_limits(temperature: Array) -> tuple[Array, Array]:
    """Where the learned spread is kept: at first it must cover the whole range, and at last be small.

    Left alone it collapses before the best way to act has been found.
    """
    return jnp.minimum(1.0, (temperature / 0.07) ** 2), jnp.minimum(1.0, 20 * temperature)


def advantages(errors: Array, ended: Array, decay: Array) -> Array:
    """Generalised advantage estimates from TD errors [time, lane]. They are in costs: lower is better."""

    def back(later: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        error, ended = now
        total = error + jnp.where(ended, 0.0, decay * later)
        return total, total

    return jax.lax.scan(back, jnp.zeros_like(errors[0]), (errors, ended), reverse=True)[1]


def trusted(trust: Array, gains: Array, noise: Array) -> Array:
    """The new trust, given what each step says that the latest changes to the policy have gained.

    `noise` is the share of the returns' spread that the critic misses. Where that is small, nothing is
    confirmed only because nothing has been found yet, and a bold policy finds it sooner.
    """
    standard_errors = gains.sum() / (jnp.linalg.norm(gains) + 1e-20)
    trust *= jnp.exp(TRUST_RATE * (standard_errors - CONFIRMED).clip(-2, 2))
    return trust.clip(jnp.maximum(LEAST_TRUST, 1 - noise / NOISY), 1)


def clipped_loss(ratios: Array, advantages: Array) -> Array:
    return jnp.maximum(ratios * advantages, ratios.clip(1 - CLIP, 1 + CLIP) * advantages).mean()


@dataclass(frozen=True)
class PPO:
    """Settings of PPO. A batch is `lanes` episodes by `length` steps; None follows the budget."""

    width: int = 64  # of the two hidden layers
    epochs: int = 6
    minibatches: int = 8
    lanes: int | None = None
    length: int | None = None
    # The share of lanes that act without noise, so that the design suits the policy that is returned.
    greedy_share: float | None = None

    def __post_init__(self) -> None:
        for name in ("width", "epochs", "minibatches", "lanes", "length"):
            if getattr(self, name) is not None:
                check_whole(name, getattr(self, name), 1)
        if not 0 <= (self.greedy_share or 0) <= 0.5:
            raise InputError(f"greedy_share must lie between 0 and 0.5, got {self.greedy_share}")

    def shape(self, world: World, steps: int, mirrored: bool, perturb: Perturb) -> Shape:
        """A few hundred iterations whatever the budget, since the design moves once in each.

        Prices that follow the design need more.
        """
        power = int(np.clip(np.log2(steps / (ITERATIONS * (4 if world.constraints.expected else 1))), 7, 13))
        lanes = self.lanes or 2 ** ((power + 1) // 2)
        share = self.greedy_share
        if share is None:
            # Greedy choices may circle for ever, and whole episodes say less than steps.
            has_purpose = world.space.smooth.any() or world.constraints.expected > 0
            useful = has_purpose and not isinstance(world.senses.actions, Choices)
            share = useful * (0.25 if perturb == "step" else 0.5)
        greedy = 2 * round(share * lanes / 2)
        length = self.length or max(1, 2**power // lanes)
        return Shape(lanes, lanes - greedy if greedy else 0, length, mirrored, steady=not mirrored)

    def untrained(self, world: World, rng: np.random.Generator) -> "_Agent":
        per_row = world.senses.actions.outputs // world.input_shape().shape[0]
        actor = _Actor(
            new_network(world, self.width, per_row, rng),
            np.full(parts(world.senses.actions), np.log(FIRST_SPREAD), np.float32),
        )
        return _Agent(
            Learning.begin(actor),
            Learning.begin(new_network(world, self.width, 1, rng)),
            Scales.unknown(world),
            np.ones((), np.float32),
            np.ones((), np.float32),
            actor.network,
        )

    def sharpness(self, agent: "_Agent", knobs: Knobs) -> Any:
        """The factor from the actor's outputs to its log probabilities."""
        return np.ones((), np.float32)

    def outlook(self, agent: "_Agent", situation: Situation) -> "_Outlook":
        return _Outlook(self, agent, situation)


class _Actor(NamedTuple):
    network: Network
    log_spread: Any

    def __call__(self, inputs: Array, valid: Array) -> Distribution:
        return Distribution(self.network(inputs).reshape(valid.shape), valid, self.log_spread)

    def within(self, least: Array, most: Array) -> "_Actor":
        return self._replace(log_spread=self.log_spread.clip(jnp.log(least), jnp.log(most)))


class _Agent(NamedTuple):
    actor: Learning
    critic: Learning
    scales: Scales
    pace: Any  # a factor on the actor's step
    trust: Any  # a factor on how far that may move the policy
    policy_network: Network  # the running average of the actor's, which is what is returned


def _standard_values(critic: Network, inputs: Array) -> Array:
    return critic(inputs).mean(axis=(1, 2))  # Over the rows, where there is one for each action.


class _Outlook:
    def __init__(self, settings: PPO, agent: _Agent, situation: Situation) -> None:
        self.settings, self.agent, self.situation = settings, agent, situation
        self.actions = situation.world.senses.actions
        self.fitted_lanes = situation.shape.explorers or situation.shape.lanes

    def _inputs(self, views: View, scales: Scales) -> tuple[Array, Array]:
        features, valid = self.situation.world.sense(views, self.situation.unit)
        return scales.inputs.standardise(features), valid

    def behave(self, views: View, exploring: Array, draws: Array) -> Array:
        distribution = self.agent.actor.parameters(*self._inputs(views, self.agent.scales))
        sampled = self.actions.sample(distribution, draws)
        if not self.situation.shape.explorers:
            return sampled
        return jnp.where(
            exploring[:, None], sampled, self.actions.best(distribution.outputs, distribution.valid)
        )

    def values(self, views: View) -> Array:
        inputs, _ = self._inputs(views, self.agent.scales)
        return self.agent.scales.in_costs(_standard_values(self.agent.critic.parameters, inputs))

    def predict(self, views: View, actions: Array) -> tuple[Array, Array]:
        return self.values(views), jnp.zeros((len(actions), self.situation.unit.size))

    def improved(self, batch: Batch, targets: Array, key: PRNGKeyArray) -> _Agent:
        actor, critic, old_scales, pace, trust, average = self.agent
        world, unit, knobs, shape = self.situation
        noisy = np.s_[:, : self.fitted_lanes]
        views, actions = merged(rows_of((batch.views, batch.actions), noisy))
        values = self.values(views)
        errors = targets[noisy] - values.reshape(shape.length, -1)
        violation = advantages(errors, batch.ended[noisy], TRACE_DECAY * world.discount).ravel()
        old_log_probabilities = self.actions.log_chance(
            actor.parameters(*self._inputs(views, old_scales)), actions
        )

        scales, factor, shift = old_scales.including(world.sense(views, unit)[0], values + violation)
        inputs, valid = self._inputs(views, scales)
        returns = (values + violation - scales.values.mean) / scales.values.deviation
        noise = violation.std() / scales.values.deviation
        violation = (violation - violation.mean()) / jnp.maximum(
            violation.std(), 1e-6 * scales.values.deviation
        )

        if isinstance(self.actions, Choices):
            earlier = actor.parameters._replace(network=average)(*self._inputs(views, old_scales))
            gains = violation * (self.actions.log_chance(earlier, actions) - old_log_probabilities)
            trust = trusted(trust, gains, noise)

        def actor_loss(actor: _Actor, rows: Array) -> Array:
            distribution = actor(inputs[rows], valid[rows])
            log_ratios = self.actions.log_chance(distribution, actions[rows]) - old_log_probabilities[rows]
            penalty = self.actions.penalty(distribution, ENTROPY_WEIGHT * knobs.temperature)
            return clipped_loss(jnp.exp(log_ratios.clip(max=2.0)), violation[rows]) + penalty

        def critic_loss(critic: Network, rows: Array) -> Array:
            return ((_standard_values(critic, inputs[rows]) - returns[rows]) ** 2).mean()

        minibatches = self._minibatches(key, len(actions))
        critic = critic._replace(parameters=critic.parameters.rescaled(factor, shift))
        critic = critic.descended(critic_loss, minibatches, CRITIC_RATE * knobs.network_rate)
        actor = actor.descended(actor_loss, minibatches, pace * ACTOR_RATE * knobs.network_rate)

        log_probabilities = self.actions.log_chance(actor.parameters(inputs, valid), actions)
        moved = ((log_probabilities - old_log_probabilities) ** 2).mean() / 2
        pace *= ((trust * MOVEMENT * knobs.network_rate / (moved + 1e-20)) ** 0.25).clip(0.5, 1.2)
        actor = actor._replace(parameters=actor.parameters.within(*spread_limits(knobs.temperature)))
        average = optax.incremental_update(actor.parameters.network, average, AVERAGING)
        return _Agent(actor, critic, scales, pace.clip(0.01, 2.0), trust, average)

    def _minibatches(self, key: PRNGKeyArray, rows: int) -> Array:
        """Each epoch's rows, shuffled once and then dealt from a random offset: sorting is slow in XLA."""
        count = min(self.settings.minibatches, rows)
        order = np.random.default_rng(0).permuted(np.tile(np.arange(rows), (self.settings.epochs, 1)), axis=1)
        order = order[:, : rows // count * count].reshape(-1, rows // count)
        return (order + (jax.random.bits(key) % rows).astype(int)) % rows
