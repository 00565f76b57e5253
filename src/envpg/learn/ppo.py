"""PPO (Schulman et al., 2017), for long episodes and any kind of action.

Neither network sees the perturbation, so the design gradient is perturbation times TD error.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from envpg.core.policy import Policy
from envpg.core.space import library_of
from envpg.envs.actions import DiscreteActions, Distribution, action_dim
from envpg.envs.encoder import Observation
from envpg.envs.problem import SampledProblem
from envpg.envs.rollout import Actor, Assignment, Decision, Transition, flat, rows_of
from envpg.errors import InputError
from envpg.learn.agent import Agent, BatchShape, Context
from envpg.learn.networks import Moments, Network, Normaliser, TrainState, outputs_per_row
from envpg.learn.policies import returned_policy
from envpg.limits import check_whole

CLIP = 0.2
GAE_LAMBDA = 0.8
LARGEST_LOG_RATIO = 2.0  # so that one unlikely action cannot overflow the loss
# PPO's shares of the annealed hyperparameters. It takes many more steps on each batch than Algorithm 1.
ACTOR_RATE, CRITIC_RATE, ENTROPY_WEIGHT = 0.15, 0.3, 0.5
# The learned standard deviation of raw actions would collapse before the best way to act had been found. So
# it is held at 1 down to the first temperature, and forced below 1 from the second on.
FIRST_STD, FULL_STD_TEMPERATURE, FALLING_STD_TEMPERATURE = 0.5, 0.07, 0.05
# A factor on the actor's learning rate is adapted until an update has this KL divergence per unit of rate.
TARGET_KL = 2.0
RATE_ADAPTATION, RATE_CHANGES, RATE_FACTORS = 0.25, (0.5, 1.2), (0.01, 2.0)  # its exponent, and its limits
# A saturated softmax cannot recover from a bad update, as a Gaussian can. So for discrete actions that target
# shrinks unless fresh batches confirm the last updates by this many standard errors.
CONFIRMED, LEAST_TRUST, TRUST_RATE = 1.0, 0.1, 0.1
NOISY = 0.25  # It shrinks fully only where the critic misses this share of the returns' standard deviation.
# One batch can ruin a policy, so the returned actor is a Polyak average at this rate.
AVERAGING = 0.08
# The share of environments that act greedily. Whole episodes say less than steps, and need more.
GREEDY_SHARE, GREEDY_SHARE_PER_EPISODE = 0.25, 0.5


def advantages(td_errors: Array, done: Array, decay: Any) -> Array:
    """Generalised advantage estimates from TD errors [time, environment]. They are costs: lower is better."""

    def back(later: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        error, done = now
        total = error + jnp.where(done, 0.0, decay * later)
        return total, total

    return jax.lax.scan(back, jnp.zeros_like(td_errors[0]), (td_errors, done), reverse=True)[1]


def clipped_loss(ratios: Array, advantages: Array) -> Array:
    return jnp.maximum(ratios * advantages, ratios.clip(1 - CLIP, 1 + CLIP) * advantages).mean()


def updated_trust(trust: Array, gains: Array, noise: Array) -> Array:
    """`gains` are what each step says that the last updates gained, and `noise` what the critic misses.

    Where that is small, nothing is confirmed only because nothing has been found, and larger steps find it.
    """
    standard_errors = gains.sum() / (jnp.linalg.norm(gains) + 1e-20)
    trust *= jnp.exp(TRUST_RATE * (standard_errors - CONFIRMED).clip(-2, 2))
    return trust.clip(jnp.maximum(LEAST_TRUST, 1 - noise / NOISY), 1)


class _Actor(NamedTuple):
    network: Network
    log_std: Any

    def __call__(self, inputs: Array, valid: Array) -> Distribution:
        return Distribution(self.network(inputs).reshape(valid.shape), valid, self.log_std)

    def annealed(self, temperature: Array) -> _Actor:
        least, most = (temperature / FULL_STD_TEMPERATURE) ** 2, temperature / FALLING_STD_TEMPERATURE
        return self._replace(log_std=self.log_std.clip(jnp.log(least).clip(max=0), jnp.log(most).clip(max=0)))


class _State(NamedTuple):
    actor: TrainState
    critic: TrainState
    normaliser: Normaliser
    rate_factor: Any  # on the actor's learning rate
    trust: Any  # a factor on the target KL divergence
    average: Network  # of the actor's


@dataclass(frozen=True)
class PPO(Agent):
    """Settings of PPO. None follows the problem and the budget.

    Args:
        width: Of the two hidden layers.
        epochs: Passes over each batch.
        minibatches: In each pass.
        lanes: The number of environments.
        length: The steps that each takes for one batch.
        greedy_share: The share of environments that act without noise and give the design gradient, so that
            the design suits the policy that is returned.

    Example:
        >>> method = envpg.Learn(envpg.PPO(width=128, lanes=16, length=200))
    """

    width: int = 64
    epochs: int = 6
    minibatches: int = 8
    lanes: int | None = None
    length: int | None = None
    greedy_share: float | None = None

    def __post_init__(self) -> None:
        for name in ("width", "epochs", "minibatches", "lanes", "length"):
            if getattr(self, name) is not None:
                check_whole(name, getattr(self, name), 1)
        if not 0 <= (self.greedy_share or 0) <= 0.5:
            raise InputError(f"greedy_share must lie between 0 and 0.5, got {self.greedy_share}")

    def batch_shape(
        self, problem: SampledProblem, steps: int, per_episode: bool, antithetic: bool
    ) -> BatchShape:
        usual = super().batch_shape(problem, steps, per_episode, antithetic)
        num_envs, share = self.lanes or usual.num_envs, self.greedy_share
        if share is None:
            is_needed = problem.space.smooth.any() or problem.constraints.expected > 0
            may_circle = isinstance(problem.encoder.actions, DiscreteActions)  # for ever, if it is greedy
            share = (is_needed and not may_circle) * (
                GREEDY_SHARE_PER_EPISODE if per_episode else GREEDY_SHARE
            )
        greedy = 2 * round(share * num_envs / 2)
        length = self.length or max(1, usual.num_envs * usual.length // num_envs)
        # Without antithetic steps the perturbation is wide, and would disturb what the policy learns.
        return BatchShape(num_envs, length, num_envs - greedy if greedy else 0, antithetic, antithetic)

    def init(self, problem: SampledProblem, rng: np.random.Generator) -> _State:
        network = Network.random(problem, self.width, outputs_per_row(problem), rng)
        actor = _Actor(network, np.full(action_dim(problem.encoder.actions), np.log(FIRST_STD), np.float32))
        critic, one = Network.random(problem, self.width, 1, rng), np.ones((), np.float32)
        return _State(
            TrainState.init(actor), TrainState.init(critic), Normaliser.init(problem), one, one, network
        )

    @property
    def actor_width(self) -> int:
        return self.width

    def with_network(self, state: _State, network: Network, inputs: Moments) -> _State:
        actor = TrainState.init(state.actor.parameters._replace(network=network))
        return state._replace(
            actor=actor, average=network, normaliser=state.normaliser._replace(inputs=inputs)
        )

    def act(
        self,
        state: _State,
        context: Context,
        memory: Any,
        observations: Observation,
        assigned: Assignment,
        draws: Array,
    ) -> Decision:
        actions = context.problem.encoder.actions
        distribution = state.actor.parameters(*_inputs(state.normaliser, context, observations))
        raw = actions.sample(distribution, draws)
        if context.shape.num_exploring:
            raw = library_of(raw).where(
                context.shape.exploring[:, None], raw, actions.best(*distribution[:2])
            )
        return Decision(actions.decode(raw), extras=raw)

    def actor(self, state: _State, context: Context) -> Actor:
        """A Gaussian policy also acts in NumPy, which on the host takes less time than a call of JAX."""
        if isinstance(context.problem.encoder.actions, DiscreteActions):
            return super().actor(state, context)
        return partial(self.act, state, context)

    def values(self, state: _State, context: Context, observations: Observation) -> Array:
        inputs, _ = _inputs(state.normaliser, context, observations)
        return state.normaliser.in_costs(_standard_values(state.critic.parameters, inputs))

    def training_steps(self, context: Context, batch: Any) -> Any:
        """Greedy actions were not sampled from the policy."""
        return rows_of(batch, np.s_[:, : context.shape.num_exploring or None])

    def update(self, state: _State, context: Context, batch: Transition, key: PRNGKeyArray) -> _State:
        actor, critic, normaliser, rate_factor, trust, average = state
        actions, hyper = context.problem.encoder.actions, context.hyper
        batch = self.training_steps(context, batch)
        observations, raw = flat((batch.observations, batch.extras))
        returns, advantage = self._returns_and_advantages(state, context, batch)
        old_inputs, valid = _inputs(normaliser, context, observations)
        old_log_probs = actions.log_prob(actor.parameters(old_inputs, valid), raw)

        normaliser, factor, shift = normaliser.including(context.encode(observations)[0], returns)
        inputs, scale = _inputs(normaliser, context, observations)[0], normaliser.values.deviation
        returns, noise = (returns - normaliser.values.mean) / scale, advantage.std() / scale
        advantage = (advantage - advantage.mean()) / jnp.maximum(advantage.std(), 1e-6 * scale)
        if isinstance(actions, DiscreteActions):
            earlier = actions.log_prob(actor.parameters._replace(network=average)(old_inputs, valid), raw)
            trust = updated_trust(trust, advantage * (earlier - old_log_probs), noise)

        def actor_loss(actor: _Actor, rows: Array) -> Array:
            distribution = actor(inputs[rows], valid[rows])
            log_ratios = actions.log_prob(distribution, raw[rows]) - old_log_probs[rows]
            penalty = actions.penalty(distribution, ENTROPY_WEIGHT * hyper.temperature)
            return clipped_loss(jnp.exp(log_ratios.clip(max=LARGEST_LOG_RATIO)), advantage[rows]) + penalty

        def critic_loss(critic: Network, rows: Array) -> Array:
            return ((_standard_values(critic, inputs[rows]) - returns[rows]) ** 2).mean()

        minibatches = self._minibatches(key, len(raw))
        critic = critic.rescaled(factor, shift).fit(
            critic_loss, minibatches, CRITIC_RATE * hyper.network_rate
        )
        actor = actor.fit(actor_loss, minibatches, rate_factor * ACTOR_RATE * hyper.network_rate)

        kl = ((actions.log_prob(actor.parameters(inputs, valid), raw) - old_log_probs) ** 2).mean() / 2
        rate_factor *= ((trust * TARGET_KL * hyper.network_rate / (kl + 1e-20)) ** RATE_ADAPTATION).clip(
            *RATE_CHANGES
        )
        actor = actor._replace(parameters=actor.parameters.annealed(hyper.temperature))
        average = optax.incremental_update(actor.parameters.network, average, AVERAGING)
        return _State(actor, critic, normaliser, rate_factor.clip(*RATE_FACTORS), trust, average)

    def policy(self, state: _State, problem: SampledProblem, unit: np.ndarray, constrained: bool) -> Policy:
        return returned_policy(problem, state.average, state.normaliser.inputs, unit, constrained)

    def _returns_and_advantages(
        self, state: _State, context: Context, batch: Transition
    ) -> tuple[Array, Array]:
        objective, values = context.problem.objective, self.values(state, context, flat(batch.observations))
        errors = self.td_targets(state, context, batch) - values.reshape(batch.costs.shape)
        found = advantages(
            errors - objective.gain(errors), batch.done, GAE_LAMBDA * objective.discount
        ).ravel()
        return values + found, found

    def _minibatches(self, key: PRNGKeyArray, rows: int) -> Array:
        """Each epoch's rows, shuffled once and then dealt from a random offset: sorting is slow in XLA."""
        count = min(self.minibatches, rows)
        order = np.random.default_rng(0).permuted(np.tile(np.arange(rows), (self.epochs, 1)), axis=1)
        order = order[:, : rows // count * count].reshape(-1, rows // count)
        return ((jax.random.bits(key) % rows).astype(int) + order) % rows


def _inputs(normaliser: Normaliser, context: Context, observations: Observation) -> tuple[Array, Array]:
    features, valid = context.encode(observations)
    return normaliser.inputs.standardise(features), valid


def _standard_values(critic: Network, inputs: Array) -> Array:
    return critic(inputs).mean(axis=(1, 2))  # Over the rows, where there is one for each action.
