"""The actor and the two-copy critic of Algorithm 1, for discrete actions."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from envpg.core.sampling import quantile
from envpg.core.softness import gibbs, log_gibbs, state_values, surprise
from envpg.learn.networks import Moments, Network
from envpg.learn.rollouts import Batch, Behaviour, Shape, merged
from envpg.learn.world import World
from envpg.search.annealing import Knobs

import os
_T = lambda n, d: type(d)(os.environ.get(n, d))
EXPLORATION = _T("EPS", 0.5)  # the chance that an exploring lane acts at random
CRITIC_UPDATES, CRITIC_BATCH = _T("CU", 4), _T("CB", 256)
ACTOR_UPDATES, ACTOR_BATCH = _T("AU", 2), _T("AB", 96)
TARGET_RATE = _T("TR", 0.7)
# Equation (16) vanishes once the actor is sure of itself, right or wrong. This pull does not.
GIBBS_PULL = _T("GP", 1.0)
# The critic sees nudges in this unit, so that its slopes are about as large as its values.
NUDGE_UNIT = _T("NU", 0.1)
# How many batches the scales of costs and values remember.
MEMORY = 20

_ADAM = optax.flatten(optax.scale_by_adam(b1=_T("B1", 0.8), b2=0.99))


def td_target(costs: Array, terminated: Array, next_values: Array, discount: Array) -> Array:
    """Equation (22), masked at true endings and without the step's own entropy term."""
    return costs + discount * jnp.where(terminated, 0.0, next_values)


def actor_losses(preferences: Array, action_values: Array, valid: Array, temperature: Array) -> Array:
    """For each state, the loss whose gradient is (16) summed over actions, in temperatures."""
    policy, log_policy = gibbs(preferences, valid, temperature), log_gibbs(preferences, valid, temperature)
    return state_values(policy, action_values / temperature + log_policy)


def gibbs_losses(preferences: Array, action_values: Array, valid: Array, temperature: Array) -> Array:
    """For each state, the cross-entropy from the critic's Gibbs policy (17) to the actor (21)."""
    return -state_values(gibbs(action_values, valid, temperature), log_gibbs(preferences, valid, temperature))


class ActorCritic(eqx.Module):
    """Networks work on standardised inputs and values.

    The critic is Q(s, a, ζ̄ + u) = value(s, a) + u · slope(s, a): the step's copy of the design is the
    nudge u, and the future's copy is in its targets. The actor's outputs are the f of (21) times the
    temperature, so annealing sharpens the policy without any retraining.
    """

    actor: Network
    critic: Network
    target: Network
    actor_moments: Any
    critic_moments: Any
    inputs: Moments
    values: Moments
    step_costs: Moments  # of their size, on-policy: the unit of temperature

    @staticmethod
    def untrained(world: World, width: int, rng: np.random.Generator) -> "ActorCritic":
        features, _ = world.senses.encode.results
        rows, columns = features.shape
        one_hot = bool(jnp.issubdtype(features.dtype, jnp.integer))
        inputs = world.senses.observations if one_hot else columns
        outputs = world.senses.actions // rows
        actor = Network.random(inputs, width, outputs, one_hot, rng)
        critic = Network.random(inputs, width, outputs * (1 + world.space.size), one_hot, rng)
        moments = [zeros(jax.eval_shape(_ADAM.init, network)) for network in (actor, critic)]
        unknown = Moments.unknown
        return ActorCritic(actor, critic, critic, *moments, unknown((columns,)), unknown(), unknown())

    def temperature(self, knobs: Knobs) -> Array:
        return knobs.temperature * jnp.where(self.step_costs.mean > 0, self.step_costs.mean, 1.0)

    def preferences(self, features: Array, actor: Network | None = None) -> Array:
        """[observation, action], in units of cost: the lower, the likelier."""
        outputs = (actor or self.actor)(self.inputs.standardise(features))
        return self.values.deviation * outputs.reshape(len(features), -1)

    def action_values(self, critic: Network, features: Array, actions: int) -> Array:
        """Q without a nudge: [observation, action]."""
        outputs = critic.leading(actions // features.shape[1])(self.inputs.standardise(features))
        return self.values.mean + self.values.deviation * outputs.reshape(len(features), -1)

    def predict(self, critic: Network, features: Array, taken: Array, actions: int) -> tuple[Array, Array]:
        """The value and the slope of Q for the action taken."""
        per_row = actions // features.shape[1]
        steps = jnp.arange(len(taken))
        outputs = critic(self.inputs.standardise(features[steps, taken // per_row]))
        outputs = self.values.deviation * outputs.reshape(len(taken), -1, per_row)
        outputs = (outputs * jax.nn.one_hot(taken % per_row, per_row)[:, None]).sum(axis=-1)
        return self.values.mean + outputs[:, 0], outputs[:, 1:] / NUDGE_UNIT


def zeros(shapes: Any) -> Any:
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)


class Outlook:
    """An agent at one design and temperature: all that one iteration asks of it."""

    def __init__(self, agent: ActorCritic, world: World, unit: Array, knobs: Knobs, shape: Shape) -> None:
        self.agent, self.world, self.unit, self.knobs, self.shape = agent, world, unit, knobs, shape
        self.temperature = agent.temperature(knobs)
        self.sense = world.lookup(lambda observations: world.sense(observations, unit), shape.steps)
        self.policy = world.lookup(self._policy, shape.steps)
        self.values = world.lookup(self._values, shape.steps)

    def _policy(self, observations: Any) -> tuple[Array, Array]:
        features, valid = self.sense(observations)
        return gibbs(self.agent.preferences(features), valid, self.temperature), valid

    def _values(self, observations: Any) -> Array:
        policy, valid = self.policy(observations)
        action_values = self.agent.action_values(self.agent.target, self.sense(observations)[0], valid.shape[1])
        return state_values(policy, action_values + self.temperature * surprise(policy, valid))

    def behave(self, observations: Any, exploring: Array, draws: Array) -> Array:
        policy, valid = self.policy(observations)
        chance = EXPLORATION * exploring[:, None]
        mixed = (1 - chance) * policy + chance * valid / valid.sum(axis=-1, keepdims=True)
        return jax.vmap(quantile)(draws, mixed)

    def predict(self, observations: Any, actions: Array) -> tuple[Array, Array]:
        features, valid = self.sense(observations)
        return self.agent.predict(self.agent.critic, features, actions, valid.shape[1])

    def score_term(self, observations: Any) -> Array:
        """The mean of ∇_ζ ln π · Q^H in (14), summed over actions. The design reaches π through its inputs."""
        features, valid = self.sense(observations)
        action_values = self.agent.action_values(self.agent.critic, features, valid.shape[1])

        def loss(unit: Array) -> Array:
            preferences = self.agent.preferences(self.world.sense(observations, unit)[0])
            return self.temperature * actor_losses(preferences, action_values, valid, self.temperature).mean()

        return jax.grad(loss)(self.unit)

    def improved(self, batch: Batch, targets: Array, key: PRNGKeyArray) -> ActorCritic:
        critic_key, actor_key = jax.random.split(key)
        agent = self._rescaled(batch, targets)
        agent = self._fit_critic(agent, batch, targets, critic_key)
        return self._improve_actor(agent, batch, actor_key)

    def _rescaled(self, batch: Batch, targets: Array) -> ActorCritic:
        """The agent with new statistics, and last layers that undo the change in its outputs."""
        old = self.agent
        features, _ = self.sense(jax.tree.map(lambda array: array[-1, :: max(1, self.shape.lanes // 32)], batch.observations))
        values = old.values.including(targets.ravel(), MEMORY)
        factor = old.values.deviation / values.deviation
        per_row = self.world.senses.actions // features.shape[1]
        is_value = jnp.arange(old.critic.biases[-1].size) < per_row
        shift = is_value * (old.values.mean - values.mean) / values.deviation
        return replace(
            old,
            actor=old.actor.rescaled(factor, 0.0),
            critic=old.critic.rescaled(factor, shift),
            target=old.target.rescaled(factor, shift),
            inputs=old.inputs.including(merged(features).astype(float)),
            values=values,
            step_costs=old.step_costs.including(abs(batch.costs[0, :, self.shape.explorers :]).ravel(), MEMORY),
        )

    def _fit_critic(self, agent: ActorCritic, batch: Batch, targets: Array, key: PRNGKeyArray) -> ActorCritic:
        observations, actions = merged((batch.observations, batch.actions))
        nudges, targets = merged((batch.nudges, targets), 1)

        def loss(critic: Network, rows: Array) -> Array:
            """Equation (23)."""
            features, valid = self.sense(jax.tree.map(lambda array: array[rows], observations))
            values, slopes = agent.predict(critic, features, actions[rows], valid.shape[1])
            errors = values + (nudges[:, rows] * slopes).sum(axis=-1) - targets[:, rows]
            return ((errors / agent.values.deviation) ** 2).mean()

        minibatches = _minibatches(key, len(actions), CRITIC_UPDATES, CRITIC_BATCH)
        critic, moments = _descend(loss, agent.critic, agent.critic_moments, minibatches, self.knobs)
        target = optax.incremental_update(critic, agent.target, TARGET_RATE)
        return replace(agent, critic=critic, critic_moments=moments, target=target)

    def _improve_actor(self, agent: ActorCritic, batch: Batch, key: PRNGKeyArray) -> ActorCritic:
        observations = merged(batch.observations)
        temperature = agent.temperature(self.knobs)

        def loss(actor: Network, rows: Array) -> Array:
            features, valid = self.sense(jax.tree.map(lambda array: array[rows], observations))
            action_values = agent.action_values(agent.critic, features, valid.shape[1])
            state = agent.preferences(features, actor), action_values, valid, temperature
            on_policy = rows % self.shape.lanes >= self.shape.explorers
            losses = _T("PG", 1.0) * on_policy * actor_losses(*state) + GIBBS_PULL * gibbs_losses(*state)
            return losses.mean() * temperature / agent.values.deviation

        minibatches = _minibatches(key, self.shape.rows, ACTOR_UPDATES, ACTOR_BATCH)
        actor, moments = _descend(loss, agent.actor, agent.actor_moments, minibatches, self.knobs)
        return replace(agent, actor=actor, actor_moments=moments)


def _minibatches(key: PRNGKeyArray, rows: int, count: int, size: int) -> Array:
    return (jax.random.bits(key, (count, min(size, rows))) % rows).astype(int)


def _descend(
    loss: Callable[[Network, Array], Array], network: Network, moments: Any, minibatches: Array, knobs: Knobs
) -> tuple[Network, Any]:
    def update(state: tuple[Network, Any], rows: Array) -> tuple[tuple[Network, Any], None]:
        network, moments = state
        direction, moments = _ADAM.update(jax.grad(loss)(network, rows), moments)
        return (optax.tree.add_scale(network, -knobs.network_rate, direction), moments), None

    return jax.lax.scan(update, (network, moments), minibatches)[0]
