"""An actor's first weights from an earlier policy: its own, or by behaviour cloning."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from envpg.core.compiling import compiled_float32
from envpg.core.parameters import Floats
from envpg.core.sampling import new_key
from envpg.envs.actions import Distribution
from envpg.envs.evaluation import WIDTHS, play
from envpg.envs.players import Player
from envpg.envs.problem import SampledProblem
from envpg.envs.rollout import Transition, flat, rows_of
from envpg.learn.networks import MEMORY, Moments, Network, TrainState, outputs_per_row, random_minibatches
from envpg.learn.policies import NetworkPolicy

# The earlier policy is watched for this share of a run's steps, and no more than so many.
WATCHED_SHARE, MOST_WATCHED = 0.03, 50_000
# Adam takes so many steps at each rate, on so many rows each.
UPDATES, RATES, BATCH = 400, (1e-2, 3e-3, 5e-4), 256


def watched_steps(steps: int) -> int:
    return min(int(WATCHED_SHARE * steps), MOST_WATCHED)


def own_network(policy: Any, problem: SampledProblem, width: int) -> tuple[Network, Moments] | None:
    """A policy's network with its input statistics, if it can go on learning on this problem."""
    if not (isinstance(policy, NetworkPolicy) and policy.encoder.leaves == problem.encoder.leaves):
        return None
    like = Network.random(problem, width, outputs_per_row(problem), np.random.default_rng(0))
    fits = policy.encoder.fits(problem.encoder) and jax.tree.map(np.shape, like) == jax.tree.map(
        np.shape, policy.actor
    )
    return (policy.actor, policy.inputs) if fits else None


def cloned(
    problem: SampledProblem, player: Player, unit: Floats, width: int, steps: int, seed: int
) -> tuple[tuple[Network, Moments] | None, int]:
    """A network that acts as the player does, with its input statistics; and the steps that it took."""
    _, num_envs, _ = WIDTHS
    with problem.opened(num_envs) as opened:
        units = np.tile(unit, (num_envs, 1))
        chunks = [
            chunk
            for chunk, _ in play(opened, player, units, np.arange(num_envs), steps // num_envs, seed, _shown)
        ]
    used = sum(problem.env.steps_taken(chunk.active) for chunk in chunks)
    usable = [
        rows_of(chunk.kept, chunk.active & chunk.allowed & np.isfinite(chunk.costs).all(-1))
        for chunk in chunks
    ]
    observations, actions = jax.tree.map(lambda *rows: np.concatenate(rows), *usable)
    if not len(actions):
        return None, used
    network = Network.random(problem, width, outputs_per_row(problem), np.random.default_rng(seed))
    examples = rows_of(
        (observations, actions), np.arange(steps) % len(actions)
    )  # One shape is compiled once.
    return _fitted(problem, network, unit, *examples, new_key(seed)), used


def _shown(step: Transition) -> tuple:
    return step.observations, step.actions


@compiled_float32
def _fitted(
    problem: SampledProblem, network: Network, unit: Any, observations: Any, actions: Any, key: Any
) -> tuple:
    space, (features, valid) = problem.encoder.actions, problem.encode(observations, unit)
    moments = Moments.unknown(features.shape[-1:]).including(flat(features).astype(float))
    inputs, raw = moments.standardise(features), space.encode(actions)

    def loss(network: Network, rows: Any) -> Any:
        outputs = network(inputs[rows]).reshape(valid[rows].shape)
        return -space.log_prob(Distribution(outputs, valid[rows], jnp.zeros(1)), raw[rows]).mean()

    def stage(state: TrainState, given: tuple) -> tuple[TrainState, None]:
        return state.fit(loss, random_minibatches(given[0], len(raw), UPDATES, BATCH), given[1]), None

    state, _ = jax.lax.scan(
        stage, TrainState.init(network), (jax.random.split(key, len(RATES)), jnp.array(RATES))
    )
    return state.parameters, moments._replace(batches=jnp.float32(MEMORY))
