"""An actor's first weights from an earlier policy: its own, or by behaviour cloning."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envpg.core.compiling import compiled_float32
from envpg.core.parameters import Floats
from envpg.core.sampling import new_key
from envpg.envs.actions import BoxActions, Distribution
from envpg.envs.evaluation import WIDTHS, play
from envpg.envs.players import Player
from envpg.envs.problem import SampledProblem
from envpg.envs.rollout import Actor, Decision, Transition, flat, rows_of
from envpg.learn.networks import Moments, Network, TrainState, outputs_per_row, random_minibatches
from envpg.learn.policies import NetworkPolicy

# The earlier policy is watched for this share of a run's steps, no more than so many, and at least one
# episode.
WATCHED_SHARE, MOST_WATCHED = 0.03, 50_000
NOISE = 1.0  # on its raw actions: the half-width in the noisiest environment
# The input statistics count as so many batches, since the network acts as it should only while they stay.
SETTLED_BATCHES = 10_000
# Adam takes so many steps at each rate, on so many rows each.
UPDATES, RATES, BATCH = 400, (1e-2, 3e-3, 5e-4), 256


def watched_steps(steps: int, episode: int) -> int:
    return max(min(int(WATCHED_SHARE * steps), MOST_WATCHED), episode)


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
    num_envs = next((count for count in WIDTHS[1:] if steps >= count * problem.objective.known_length), 1)
    with problem.opened(num_envs) as opened:
        units = np.tile(unit, (num_envs, 1))
        chunks = [
            chunk
            for chunk, _ in play(
                opened, _Noisy(player), units, np.arange(num_envs), steps // num_envs, seed, _shown
            )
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
    examples = rows_of((observations, actions), np.arange(steps) % len(actions))  # in one shape, to compile
    return _fitted(problem, network, unit, *examples, new_key(seed)), used


class _Noisy(NamedTuple):
    """It adds noise to actions in a Box, so that it also shows how to recover (DART; Laskey et al., 2017)."""

    player: Player

    def init_memory(self, num_envs: int) -> Any:
        return self.player.init_memory(num_envs)

    def actor(self, problem: SampledProblem) -> Actor:
        actor, space = self.player.actor(problem), problem.encoder.actions

        def decide(memory: Any, observations: Any, assigned: Any, draws: Any) -> Decision:
            decision = actor(memory, observations, assigned, draws)
            actions = meant = decision.actions
            if isinstance(space, BoxActions):
                widths = NOISE * (np.arange(len(draws))[:, None] + 0.5) / len(draws)
                actions = space.decode(space.encode(meant) + widths * (2 * draws - 1)).astype(np.float32)
            return decision._replace(actions=actions, extras=meant)

        return decide


def _shown(step: Transition) -> tuple:
    return step.observations, step.extras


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
    return state.parameters, moments._replace(batches=jnp.float32(SETTLED_BATCHES))
