"""Numbers of a design that change nothing in a simulator, as the policy that is returned runs it."""

import math
from typing import Any

import numpy as np

from envpg.core.parameters import Floats
from envpg.core.policy import Policy
from envpg.errors import SolveError
from envpg.learn.episodes import Lockstep, longest_episode
from envpg.learn.world import World

# Most numbers show an effect within so many steps, and are not tried again.
FIRST_LENGTH = 10
ROUNDS = 3  # of whole episodes after that, if the steps allow
UNCHANGED = 1e-4  # as a share, since a batch's environments do not round alike


def idle_numbers(
    world: World, unit: Floats, suspects: list[int], policy: Policy, width: int, steps: int, seed: int
) -> tuple[list[int], int]:
    """The suspects whose other values gave the very same whole episodes, and how many steps that took."""
    longest, confirmed = longest_episode(world), False
    whole = FIRST_LENGTH if longest == math.inf else int(longest)
    with world.opened(width) as opened:
        played = Lockstep(opened, policy, width)

        def affordable(variants: list) -> int:
            """The length for which these, and the design itself, can still be played."""
            return (steps - played.steps) // (width * math.ceil((1 + len(variants)) / width))

        for number in range(1 + ROUNDS):
            least = whole if number else min(FIRST_LENGTH, whole)
            variants = [(place, other) for place in suspects for other in world.space.variants(unit, place)]
            if affordable(variants) < 2 * least:  # Only the farthest value of each.
                variants.sort(key=lambda variant: abs(variant[1] - unit).sum())
                variants = list(dict(variants).items())
            if not suspects or affordable(variants) < least:
                break
            length = max(least, affordable(variants) // (1 + ROUNDS - number)) if number else least
            designs = np.array([unit, *(other for _, other in variants)])
            try:
                # Each group of environments has all the designs, and its own random numbers.
                outcomes = played.outcomes(designs, max(1, width // len(designs)), length, seed + number)
            except SolveError:  # Some number has an effect, but it cannot be told which.
                return [], played.steps
            # Later on, a state that has come to rest at 0 holds nothing but rounding.
            compared = outcomes[..., : played.cost_columns] if number else outcomes
            same: Any = np.isclose(compared[:, 1:], compared[:, :1], rtol=UNCHANGED, atol=0).all(axis=(0, 2))
            cleared = {place for (place, _), unchanged in zip(variants, same, strict=True) if not unchanged}
            suspects = [place for place in suspects if place not in cleared]
            # NaN ends a round early, and then the rest have not been tried in full.
            confirmed |= number > 0 and not np.isnan(outcomes).any()
    return suspects * confirmed, played.steps
