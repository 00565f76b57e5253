"""Size the panels, battery and generator of an off-grid system while learning to run them.

The model and its constants are the microgrid of DEPS (Bolland et al., JAIR 73, 2022), whose score is
120 minus the cost here.

envpg solve examples/microgrid.py:problem --steps 11500000 --out runs/microgrid
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

import envpg

# fmt: off
SUN = jnp.zeros(24).at[9:18].set(jnp.array([
    .0462232, .0889720, .1221271, .1419923, .1496665, .1433787, .1206296, .0871090, .0464848]))
DEMAND = 30 * jnp.array([
    .3457438, .3233543, .3096720, .2975995, .2858779, .2729394, .2424086, .2268018, .2304250, .2332627,
    .2388474, .2482548, .2554713, .2673951, .2728724, .2721920, .2706911, .2940374, .4206091, .5347938,
    .5502525, .5267475, .4640376, .3928595])
DEMAND_NOISE = jnp.array([
    .0554, .0502, .0433, .0398, .0395, .0378, .0373, .0362, .0404, .0432, .0441, .0474,
    .0424, .0409, .0424, .0472, .0436, .0442, .0816, .0602, .0553, .0577, .0610, .0592])
# fmt: on
ANNUITY, PERIODS_A_YEAR, COST_UNIT = 0.11745962, 73, 5000


class State(NamedTuple):
    # A share of the battery, not kWh: a state must mean the same under every design.
    charge: jax.Array
    hour: jax.Array
    output: jax.Array  # the generator's, an hour ago


class Microgrid(envpg.Simulator):
    """Actions: the generator's share of its rating, and an offset from the discharge that meets demand."""

    action_space = Box(np.float32([0, -2]), np.float32([1, 2]))
    observation_space = Dict(hour=Discrete(24))

    def reset(self, design, key):
        return State(charge=0.5, hour=0, output=0.0)

    def step(self, state, action, design, key):
        share, offset = action
        output, stored = share * design["generator"], state.charge * design["battery"]
        shortfall = DEMAND[state.hour] - output - design["panels"] * SUN[state.hour]
        discharge = jnp.clip(shortfall + offset, stored - design["battery"], stored)
        imbalance = discharge - shortfall - DEMAND_NOISE[state.hour] * jax.random.normal(key)
        cost = 4 * output + 0.5 * jax.nn.relu(output - state.output) ** 2 + 25 * abs(imbalance)
        after = State((stored - discharge) / design["battery"], (state.hour + 1) % 24, output)
        return envpg.Step(after, PERIODS_A_YEAR * cost / COST_UNIT)


def investment(design):
    panels, battery, generator = design["panels"], design["battery"], design["generator"]
    price = 100 * panels + 20 * panels**2 + 200 * battery + 100 * battery**2
    return ANNUITY * (price + 1000 * generator + 10_000 * generator**2) / COST_UNIT


problem = envpg.Problem(
    design={"panels": envpg.Real(20, 200), "battery": envpg.Real(20, 200), "generator": envpg.Real(1.6, 16)},
    dynamics=Microgrid(),
    objective=envpg.FiniteHorizon(120),
    build_cost=investment,
)

if __name__ == "__main__":
    solution = envpg.solve(problem, steps=11_500_000, progress=True)
    print(f"{solution}\nDEPS score: {120 - solution.cost:.2f}")
