"""The actor and the two-copy critic of Algorithm 1, for discrete actions.

The critic is Q(s, a, ζ̄ + u) = value(s, a) + u · slope(s, a): the step's copy of the design is the
perturbation u, and the future's copy is in its targets. The actor's outputs are the f of (21) times the
temperature, so annealing sharpens the policy without any retraining.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from envpg.core.policy import Policy
from envpg.core.sampling import quantile
from envpg.core.softness import gibbs, log_gibbs, state_values, surprise
from envpg.envs.encoder import Observation
from envpg.envs.problem import SampledProblem
from envpg.envs.rollout import Assignment, Decision, Transition, flat, rows_of
from envpg.learn.agent import Agent, BatchShape, Context, gradient_steps
from envpg.learn.networks import (
    MEMORY,
    Moments,
    Network,
    Normaliser,
    TrainState,
    outputs_per_row,
    random_minibatches,
)
from envpg.learn.policies import returned_policy
from envpg.limits import check_whole

# A third of the environments explore, ε-greedily.
EXPLORING_PART, EPSILON = 3, 0.5
# The most environments that each get this many of the budget's steps, so that there are enough iterations.
NUM_ENVS, STEPS_PER_ENV, LENGTH = (192, 96, 48, 24, 12), 5_000, 4
CRITIC_UPDATES, CRITIC_BATCH = 6, 192
ACTOR_UPDATES, ACTOR_BATCH = 3, 64
NORMALISER_BATCH = 32
TARGET_RATE = 0.7
# The critic sees perturbations in this unit, so that its slopes are about as large as its values.
PERTURBATION_UNIT = 0.1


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


class _State(NamedTuple):
    actor: TrainState
    critic: TrainState
    target: Network
    normaliser: Normaliser
    step_costs: Moments  # of their size, on-policy: the unit of temperature
    logit_scale: Any  # from the actor's outputs to its negative logits, at the last temperature
    # Tables by observation, which `prepare` may fill for one iteration.
    inputs: Any = None
    policy: Any = None
    values: Any = None

    def encode(self, context: Context, observations: Observation) -> tuple[Array, Array]:
        return _looked_up(self.inputs, observations) if self.inputs else context.encode(observations)

    def temperature(self, context: Context) -> Array:
        return context.hyper.temperature * jnp.where(self.step_costs.mean > 0, self.step_costs.mean, 1.0)

    def preferences(self, actor: Network, features: Array) -> Array:
        """[observation, action], in units of cost: the lower, the likelier."""
        outputs = actor(self.normaliser.inputs.standardise(features))
        return self.normaliser.values.deviation * outputs.reshape(len(features), -1)

    def q_values(self, critic: Network, features: Array, valid: Array) -> Array:
        """Without a perturbation: [observation, action]."""
        values_only = critic.leading(valid.shape[1] // features.shape[1])
        return self.normaliser.in_costs(
            values_only(self.normaliser.inputs.standardise(features)).reshape(valid.shape)
        )

    def q_and_slope(
        self, critic: Network, taken: Array, features: Array, valid: Array
    ) -> tuple[Array, Array]:
        """For the action taken."""
        per_row, normaliser = valid.shape[1] // features.shape[1], self.normaliser
        outputs = critic(normaliser.inputs.standardise(features[jnp.arange(len(taken)), taken // per_row]))
        outputs = outputs.reshape(len(taken), -1, per_row)
        outputs = (outputs * jax.nn.one_hot(taken % per_row, per_row)[:, None]).sum(axis=-1)
        return normaliser.in_costs(outputs[:, 0]), normaliser.values.deviation / PERTURBATION_UNIT * outputs[
            :, 1:
        ]

    def probabilities(self, context: Context, observations: Observation) -> tuple[Array, Array]:
        """With the valid actions."""
        if self.policy:
            return _looked_up(self.policy, observations)
        features, valid = self.encode(context, observations)
        return gibbs(
            self.preferences(self.actor.parameters, features), valid, self.temperature(context)
        ), valid


@dataclass(frozen=True)
class ActorCritic(Agent):
    """Settings of Algorithm 1's policy learner, for short episodes of `Discrete` actions.

    Args:
        width: Of the two hidden layers.

    Example:
        >>> method = envpg.Learn(envpg.ActorCritic(width=64))
    """

    width: int = 32

    def __post_init__(self) -> None:
        check_whole("width", self.width, 1)

    def batch_shape(
        self, problem: SampledProblem, steps: int, per_episode: bool, antithetic: bool
    ) -> BatchShape:
        num_envs = next((count for count in NUM_ENVS if steps >= STEPS_PER_ENV * count), NUM_ENVS[-1])
        return BatchShape(num_envs, LENGTH, num_envs // EXPLORING_PART, antithetic)

    def init(self, problem: SampledProblem, rng: np.random.Generator) -> _State:
        actor = Network.random(problem, self.width, outputs_per_row(problem), rng)
        critic = Network.random(problem, self.width, outputs_per_row(problem) * (1 + problem.space.size), rng)
        statistics = Normaliser.init(problem), Moments.unknown(), np.ones((), np.float32)
        return _State(TrainState.init(actor), TrainState.init(critic), critic, *statistics)

    @property
    def actor_width(self) -> int:
        return self.width

    def with_network(self, state: _State, network: Network, inputs: Moments) -> _State:
        return state._replace(
            actor=TrainState.init(network), normaliser=state.normaliser._replace(inputs=inputs)
        )

    def prepare(self, state: _State, context: Context) -> _State:
        """Tables, where there are fewer observations than steps in a batch."""
        count = context.problem.encoder.count
        if count is None or count > context.shape.steps:
            return state
        every = Observation(jnp.arange(count, dtype=jnp.int32), None)
        state = state._replace(inputs=context.encode(every))
        state = state._replace(policy=state.probabilities(context, every))
        return state._replace(values=self.values(state, context, every))

    def act(
        self,
        state: _State,
        context: Context,
        memory: Any,
        observations: Observation,
        assigned: Assignment,
        draws: Array,
    ) -> Decision:
        (policy, valid), epsilon = (
            state.probabilities(context, observations),
            EPSILON * context.shape.exploring[:, None],
        )
        mixed = (1 - epsilon) * policy + epsilon * valid / valid.sum(axis=-1, keepdims=True)
        raw = jax.vmap(quantile)(draws[:, 0], mixed)
        return Decision(context.problem.encoder.actions.decode(raw[:, None]), extras=raw)

    def values(self, state: _State, context: Context, observations: Observation) -> Array:
        if state.values is not None:
            return _looked_up(state.values, observations)
        policy, valid = state.probabilities(context, observations)
        q_values = state.q_values(state.target, *state.encode(context, observations))
        return state_values(policy, q_values + state.temperature(context) * surprise(policy, valid))

    def action_values(self, state: _State, context: Context, steps: Transition) -> tuple[Array, Array]:
        return state.q_and_slope(
            state.critic.parameters, steps.extras, *state.encode(context, steps.observations)
        )

    def score_term(self, state: _State, context: Context, observations: Observation) -> Array:
        """The mean of ∇_ζ ln π · Q^H in (14), summed over actions. ζ reaches π through its inputs."""
        (features, valid), temperature = state.encode(context, observations), state.temperature(context)
        q_values = state.q_values(state.critic.parameters, features, valid)

        def loss(unit: Array) -> Array:
            preferences = state.preferences(
                state.actor.parameters, context.problem.encode(observations, unit)[0]
            )
            return temperature * actor_losses(preferences, q_values, valid, temperature).mean()

        return jax.grad(loss)(context.unit)

    def update(self, state: _State, context: Context, batch: Transition, key: PRNGKeyArray) -> _State:
        critic_key, actor_key = jax.random.split(key)
        targets = self.td_targets(state, context, batch)
        targets -= self.gain(state, context, batch, targets)
        state = _renormalised(state, context, batch, targets)
        state = _fit_critic(state, context, flat(batch), targets.ravel(), critic_key)
        state = _fit_actor(state, context, flat(batch.observations), actor_key)
        logit_scale = state.normaliser.values.deviation / state.temperature(context)
        return state._replace(logit_scale=logit_scale, inputs=None, policy=None, values=None)

    def policy(self, state: _State, problem: SampledProblem, unit: np.ndarray, constrained: bool) -> Policy:
        actor = (
            state.actor.parameters.rescaled(state.logit_scale, 0) if constrained else state.actor.parameters
        )
        return returned_policy(problem, actor, state.normaliser.inputs, unit, constrained)


def _renormalised(state: _State, context: Context, batch: Transition, targets: Array) -> _State:
    """With new statistics, and last layers that undo the change in its outputs."""
    some = np.s_[-1, :: max(1, context.shape.num_envs // NORMALISER_BATCH)]
    normaliser, factor, shift = state.normaliser.including(
        state.encode(context, rows_of(batch.observations, some))[0], targets
    )
    shift *= jnp.arange(state.target.biases[-1].size) < outputs_per_row(
        context.problem
    )  # Slopes have no level.
    return state._replace(
        actor=state.actor.rescaled(factor, 0.0),
        critic=state.critic.rescaled(factor, shift),
        target=state.target.rescaled(factor, shift),
        normaliser=normaliser,
        step_costs=state.step_costs.including(abs(gradient_steps(context, batch.costs)).ravel(), MEMORY),
    )


def _fit_critic(
    state: _State, context: Context, steps: Transition, targets: Array, key: PRNGKeyArray
) -> _State:
    perturbations = steps.assigned.perturbations

    def loss(critic: Network, rows: Array) -> Array:
        """Equation (23)."""
        values, slopes = state.q_and_slope(
            critic, steps.extras[rows], *state.encode(context, rows_of(steps.observations, rows))
        )
        errors = values + (perturbations[rows] * slopes).sum(axis=-1) - targets[rows]
        return ((errors / state.normaliser.values.deviation) ** 2).mean()

    minibatches = random_minibatches(key, len(targets), CRITIC_UPDATES, CRITIC_BATCH)
    critic = state.critic.fit(loss, minibatches, context.hyper.network_rate)
    return state._replace(
        critic=critic, target=optax.incremental_update(critic.parameters, state.target, TARGET_RATE)
    )


def _fit_actor(state: _State, context: Context, observations: Observation, key: PRNGKeyArray) -> _State:
    shape, temperature = context.shape, state.temperature(context)

    def loss(actor: Network, rows: Array) -> Array:
        features, valid = state.encode(context, rows_of(observations, rows))
        q_values = state.q_values(state.critic.parameters, features, valid)
        arguments = state.preferences(actor, features), q_values, valid, temperature
        is_on_policy = rows % shape.num_envs >= shape.num_exploring
        losses = is_on_policy * actor_losses(*arguments) + gibbs_losses(*arguments)
        return losses.mean() * temperature / state.normaliser.values.deviation

    minibatches = random_minibatches(key, len(observations.time), ACTOR_UPDATES, ACTOR_BATCH)
    return state._replace(actor=state.actor.fit(loss, minibatches, context.hyper.network_rate))


def _looked_up(table: Any, observations: Observation) -> Any:
    return rows_of(table, jax.tree.leaves(observations.value)[0])
