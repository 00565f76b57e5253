"""The actor and the two-copy critic of Algorithm 1, for discrete actions.

The critic is Q(s, a, ζ̄ + u) = value(s, a) + u · slope(s, a): the step's copy of the design is the
nudge u, and the future's copy is in its targets. The actor's outputs are the f of (21) times the
temperature, so annealing sharpens the policy without any retraining.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from envpg.core.findings import Perturb
from envpg.core.sampling import quantile
from envpg.core.softness import gibbs, log_gibbs, state_values, surprise
from envpg.learn.agent import MEMORY, Learning, Scales, Situation, new_network
from envpg.learn.networks import Moments, Network
from envpg.learn.rollouts import Batch, Shape, merged, rows_of
from envpg.learn.senses import View
from envpg.learn.world import World
from envpg.limits import check_whole
from envpg.search.annealing import Knobs

EXPLORATION = 0.5  # the probability that an exploring lane acts at random
CRITIC_UPDATES, CRITIC_BATCH = 6, 192
ACTOR_UPDATES, ACTOR_BATCH = 3, 64
TARGET_RATE = 0.7
# The critic sees nudges in this unit, so that its slopes are about as large as its values.
NUDGE_UNIT = 0.1


def actor_losses(preferences: Array, action_values: Array, valid: Array, temperature: Array) -> Array:
    """For each state, the loss whose gradient is (16) summed over actions, in temperatures."""
    policy = gibbs(preferences, valid, temperature)
    log_policy = log_gibbs(preferences, valid, temperature)
    return state_values(policy, action_values / temperature + log_policy)


def gibbs_losses(preferences: Array, action_values: Array, valid: Array, temperature: Array) -> Array:
    """For each state, the cross-entropy from the critic's Gibbs policy (17) to the actor (21).

    Equation (16) vanishes once the actor is sure of itself, right or wrong. This pull does not.
    """
    return -state_values(gibbs(action_values, valid, temperature), log_gibbs(preferences, valid, temperature))


@dataclass(frozen=True)
class ActorCritic:
    """Settings of Algorithm 1's policy learner."""

    width: int = 32  # of the two hidden layers

    def __post_init__(self) -> None:
        check_whole("width", self.width, 1)

    def shape(self, world: World, steps: int, mirrored: bool, perturb: Perturb) -> Shape:
        """Smaller batches for a smaller budget, so that there are always enough iterations."""
        lanes = next((lanes for lanes in (192, 96, 48, 24) if steps >= 5_000 * lanes), 12)
        return Shape(lanes, explorers=lanes // 3, length=4, mirrored=mirrored)

    def untrained(self, world: World, rng: np.random.Generator) -> "_Agent":
        per_row = world.senses.actions.outputs // world.input_shape().shape[0]
        actor = new_network(world, self.width, per_row, rng)
        critic = new_network(world, self.width, per_row * (1 + world.space.size), rng)
        return _Agent(
            Learning.begin(actor), Learning.begin(critic), critic, Scales.unknown(world), Moments.unknown()
        )

    def sharpness(self, agent: "_Agent", knobs: Knobs) -> Array:
        """The factor from the actor's outputs to its log probabilities."""
        return agent.scales.values.deviation / agent.temperature(knobs)

    def outlook(self, agent: "_Agent", situation: Situation) -> "ActorCriticOutlook":
        return ActorCriticOutlook(agent, situation)


class _Agent(NamedTuple):
    actor: Learning
    critic: Learning
    target: Network
    scales: Scales
    step_costs: Moments  # of their size, on-policy: the unit of temperature

    @property
    def policy_network(self) -> Network:
        return self.actor.parameters

    def temperature(self, knobs: Knobs) -> Array:
        return knobs.temperature * jnp.where(self.step_costs.mean > 0, self.step_costs.mean, 1.0)

    def preferences(self, actor: Network, features: Array) -> Array:
        """[view, action], in units of cost: the lower, the likelier."""
        outputs = actor(self.scales.inputs.standardise(features))
        return self.scales.values.deviation * outputs.reshape(len(features), -1)

    def action_values(self, critic: Network, features: Array, valid: Array) -> Array:
        """Q without a nudge: [view, action]."""
        values_only = critic.leading(valid.shape[1] // features.shape[1])
        outputs = values_only(self.scales.inputs.standardise(features))
        return self.scales.in_costs(outputs.reshape(valid.shape))

    def predict(self, critic: Network, taken: Array, features: Array, valid: Array) -> tuple[Array, Array]:
        """The value and the slope of Q for the action taken."""
        per_row = valid.shape[1] // features.shape[1]
        outputs = critic(self.scales.inputs.standardise(features[jnp.arange(len(taken)), taken // per_row]))
        outputs = outputs.reshape(len(taken), -1, per_row)
        outputs = (outputs * jax.nn.one_hot(taken % per_row, per_row)[:, None]).sum(axis=-1)
        return self.scales.in_costs(outputs[:, 0]), self.scales.values.deviation / NUDGE_UNIT * outputs[:, 1:]


class ActorCriticOutlook:
    def __init__(self, agent: _Agent, situation: Situation) -> None:
        self.agent = agent
        self.situation = situation
        self.temperature = agent.temperature(situation.knobs)
        self.fitted_lanes = situation.shape.lanes
        world, uses = situation.world, situation.shape.steps
        self.sense = world.lookup(lambda views: world.sense(views, situation.unit), uses)
        self.policy = world.lookup(self._policy, uses)
        self.values = world.lookup(self._values, uses)

    def _policy(self, views: View) -> tuple[Array, Array]:
        features, valid = self.sense(views)
        preferences = self.agent.preferences(self.agent.policy_network, features)
        return gibbs(preferences, valid, self.temperature), valid

    def _values(self, views: View) -> Array:
        policy, valid = self.policy(views)
        action_values = self.agent.action_values(self.agent.target, *self.sense(views))
        return state_values(policy, action_values + self.temperature * surprise(policy, valid))

    def behave(self, views: View, exploring: Array, draws: Array) -> Array:
        policy, valid = self.policy(views)
        probability = EXPLORATION * exploring[:, None]
        mixed = (1 - probability) * policy + probability * valid / valid.sum(axis=-1, keepdims=True)
        return jax.vmap(quantile)(draws[:, 0], mixed)[:, None]

    def predict(self, views: View, actions: Array) -> tuple[Array, Array]:
        return self.agent.predict(self.agent.critic.parameters, actions[:, 0], *self.sense(views))

    def score_term(self, views: View) -> Array:
        """The mean of ∇_ζ ln π · Q^H in (14), summed over actions. ζ reaches π through its inputs."""
        agent, (features, valid) = self.agent, self.sense(views)
        action_values = agent.action_values(agent.critic.parameters, features, valid)

        def loss(unit: Array) -> Array:
            preferences = agent.preferences(agent.policy_network, self.situation.world.sense(views, unit)[0])
            return self.temperature * actor_losses(preferences, action_values, valid, self.temperature).mean()

        return jax.grad(loss)(self.situation.unit)

    def improved(self, batch: Batch, targets: Array, key: PRNGKeyArray) -> _Agent:
        critic_key, actor_key = jax.random.split(key)
        agent = self._rescaled(batch, targets)
        agent = self._fit_critic(agent, batch, targets, critic_key)
        return self._improve_actor(agent, batch, actor_key)

    def _rescaled(self, batch: Batch, targets: Array) -> _Agent:
        """The agent with new scales, and last layers that undo the change in its outputs."""
        old, shape = self.agent, self.situation.shape
        features, valid = self.sense(rows_of(batch.views, np.s_[-1, :: max(1, shape.lanes // 32)]))
        scales, factor, shift = old.scales.including(features, targets)
        shift *= jnp.arange(old.target.biases[-1].size) < valid.shape[1] // features.shape[1]
        return _Agent(
            old.actor._replace(parameters=old.actor.parameters.rescaled(factor, 0.0)),
            old.critic._replace(parameters=old.critic.parameters.rescaled(factor, shift)),
            old.target.rescaled(factor, shift),
            scales,
            old.step_costs.including(abs(batch.outcomes.costs[:, shape.explorers :]).ravel(), MEMORY),
        )

    def _fit_critic(self, agent: _Agent, batch: Batch, targets: Array, key: PRNGKeyArray) -> _Agent:
        views, actions = merged((batch.views, batch.actions[..., 0]))
        nudges, targets = merged((batch.outcomes.nudges, targets))

        def loss(critic: Network, rows: Array) -> Array:
            """Equation (23)."""
            values, slopes = agent.predict(critic, actions[rows], *self.sense(rows_of(views, rows)))
            errors = values + (nudges[rows] * slopes).sum(axis=-1) - targets[rows]
            return ((errors / agent.scales.values.deviation) ** 2).mean()

        minibatches = _minibatches(key, len(actions), CRITIC_UPDATES, CRITIC_BATCH)
        critic = agent.critic.descended(loss, minibatches, self.situation.knobs.network_rate)
        return agent._replace(
            critic=critic, target=optax.incremental_update(critic.parameters, agent.target, TARGET_RATE)
        )

    def _improve_actor(self, agent: _Agent, batch: Batch, key: PRNGKeyArray) -> _Agent:
        views = merged(batch.views)
        shape = self.situation.shape
        temperature = agent.temperature(self.situation.knobs)

        def loss(actor: Network, rows: Array) -> Array:
            features, valid = self.sense(rows_of(views, rows))
            action_values = agent.action_values(agent.critic.parameters, features, valid)
            state = agent.preferences(actor, features), action_values, valid, temperature
            on_policy = rows % shape.lanes >= shape.explorers
            losses = on_policy * actor_losses(*state) + gibbs_losses(*state)
            return losses.mean() * temperature / agent.scales.values.deviation

        minibatches = _minibatches(key, shape.rows, ACTOR_UPDATES, ACTOR_BATCH)
        return agent._replace(
            actor=agent.actor.descended(loss, minibatches, self.situation.knobs.network_rate)
        )


def _minibatches(key: PRNGKeyArray, rows: int, count: int, size: int) -> Array:
    return (jax.random.bits(key, (count, min(size, rows))) % rows).astype(int)
