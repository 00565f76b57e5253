"""Numbers of a design that change nothing in a simulator, as the policy that is returned runs it."""

import math
from typing import Any

import jax
import numpy as np

from envpg.core.compiling import is_key
from envpg.core.parameters import Floats
from envpg.envs.evaluation import play
from envpg.envs.players import Player
from envpg.envs.problem import SampledProblem
from envpg.errors import SolveError

# Most numbers show an effect within so many steps, and are not tried again.
FIRST_LENGTH = 10
ROUNDS = 3  # of whole episodes after that, if the steps allow
UNCHANGED = 1e-4  # as a share, since a batch's environments do not round alike


def idle_numbers(
    problem: SampledProblem,
    unit: Floats,
    suspects: list[int],
    player: Player,
    num_envs: int,
    steps: int,
    seed: int,
) -> tuple[list[int], int]:
    """The suspects whose other values gave the very same whole episodes, and how many steps that took."""
    whole, confirmed, used = problem.objective.known_length or FIRST_LENGTH, False, 0

    def affordable(variants: list) -> int:
        """The length for which these, and the design itself, can still be played."""
        return (steps - used) // (num_envs * math.ceil((1 + len(variants)) / num_envs))

    with problem.opened(num_envs) as opened:
        for number in range(1 + ROUNDS):
            least = whole if number else min(FIRST_LENGTH, whole)
            variants = [(place, other) for place in suspects for other in problem.space.variants(unit, place)]
            if affordable(variants) < 2 * least:  # Only the farthest value of each.
                variants.sort(key=lambda variant: abs(variant[1] - unit).sum())
                variants = list(dict(variants).items())
            if not suspects or affordable(variants) < least:
                break
            length = max(least, affordable(variants) // (1 + ROUNDS - number)) if number else least
            designs = np.array([unit, *(other for _, other in variants)])
            try:
                # Later on, a state that has come to rest at 0 holds nothing but rounding.
                outcomes, taken = _outcomes(
                    opened, player, designs, num_envs, length, seed + number, not number
                )
            except SolveError as error:  # Some number has an effect, but it cannot be told which.
                return [], error.step
            used += taken
            same: Any = np.isclose(outcomes[:, 1:], outcomes[:, :1], rtol=UNCHANGED, atol=0).all(axis=(0, 2))
            cleared = {place for (place, _), unchanged in zip(variants, same, strict=True) if not unchanged}
            suspects = [place for place in suspects if place not in cleared]
            confirmed |= number > 0
    return suspects * confirmed, used


def _outcomes(
    opened: SampledProblem,
    player: Player,
    units: Floats,
    num_envs: int,
    length: int,
    seed: int,
    with_states: bool,
) -> tuple[Floats, int]:
    """[stream, design, number]: the costs, episodes and perhaps last state; and the steps taken."""
    streams, rows = np.divmod(np.arange(max(1, num_envs // len(units)) * len(units)), len(units))
    found, used = [], 0
    for begin in range(0, len(rows), num_envs):
        chosen = np.arange(begin, begin + num_envs).clip(max=len(rows) - 1)
        totals, last = np.zeros((num_envs, 2 + opened.constraints.expected)), []
        for chunk, states in play(opened, player, units[rows[chosen]], streams[chosen], length, seed):
            values = np.where(chunk.allowed[..., None], np.dstack([chunk.costs, chunk.done]), np.nan)
            totals += values.sum(axis=0, where=chunk.active[..., None], dtype=float)
            last = [
                np.reshape(x, (num_envs, -1))
                for x in jax.tree.leaves(states)
                if with_states and not is_key(x)
            ]
            used += opened.env.steps_taken(chunk.active)
        found.append(np.column_stack([totals, *last]))
    return np.concatenate(found)[: len(rows)].reshape(streams[-1] + 1, len(units), -1), used
