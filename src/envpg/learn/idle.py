"""Numbers of a design that change nothing in a simulator, as the policy that is returned runs it."""

from itertools import count
from typing import Any

import numpy as np

from envpg.core.parameters import Floats
from envpg.core.policy import Policy
from envpg.errors import SolveError
from envpg.learn.episodes import Lockstep, longest_episode
from envpg.learn.world import World

# Most numbers show an effect within so many steps, and are not tried again.
FIRST_LENGTH = 10
ROUNDS = 3  # of whole episodes, if the steps allow
UNCHANGED = 1e-4  # as a share, since a batch's environments do not round alike


def idle_numbers(
    world: World, unit: Floats, suspects: list[int], policy: Policy, width: int, steps: int, seed: int
) -> tuple[list[int], int]:
    """The suspects whose other values gave the very same whole episodes, and how many steps that took."""
    longest, confirmed = longest_episode(world), False
    with world.opened(width) as opened:
        lanes = Lockstep(opened, policy, width)
        for number in count():
            changed = [(place, other) for place in suspects for other in world.space.variants(unit, place)]
            designs = np.array([unit, *(other for _, other in changed)])
            # Each group of lanes has all the designs, and its own random numbers.
            groups = max(1, width // len(designs))
            affordable = (steps - lanes.steps) // (width * -(-len(designs) // width))
            length = affordable // max(1, ROUNDS + 1 - number) if number else FIRST_LENGTH
            length = max(length, int(longest)) if number and longest < np.inf else length
            if not suspects or number > ROUNDS or not FIRST_LENGTH <= length <= affordable:
                break
            try:
                outcomes = lanes.outcomes(designs, groups, length, seed + number)
            except SolveError:  # Some number has an effect, but it cannot be told which.
                return [], lanes.steps
            # Later on, a state that has come to rest at 0 holds nothing but rounding.
            compared = outcomes[..., : lanes.cost_columns] if number else outcomes
            same: Any = np.isclose(compared[:, 1:], compared[:, :1], rtol=UNCHANGED, atol=0).all(axis=(0, 2))
            cleared = {place for (place, _), unchanged in zip(changed, same, strict=True) if not unchanged}
            suspects = [place for place in suspects if place not in cleared]
            # NaN ends a round early, and then the rest have not been tried in full.
            confirmed |= number > 0 and not np.isnan(outcomes).any()
    return suspects * confirmed, lanes.steps
