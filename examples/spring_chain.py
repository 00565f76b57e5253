"""Four masses on springs and dampers, shaken by noise and steadied by two forces: a simulator in JAX.

envpg solve examples/spring_chain.py:problem --steps 500000 --out runs/springs
"""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box

import envpg

DT, NOISE, FIRST_SPREAD, EFFORT = 0.1, 0.1, 0.5, 0.3
# Link i joins mass i to the one before it, and the first link to a wall.
STRETCH = np.eye(4) - np.eye(4, k=-1)
PUSHED = np.eye(4)[:, [0, 2]]


class SpringChain(envpg.Simulator):
    """The state is four positions and then four velocities."""

    action_space = Box(-np.inf, np.inf, (2,))

    def reset(self, design, key):
        return FIRST_SPREAD * jax.random.normal(key, (8,))

    def step(self, state, action, design, key):
        positions, velocities = state[:4], state[4:]
        tensions = design["stiffness"] * (STRETCH @ positions) + design["damping"] * (STRETCH @ velocities)
        velocities = velocities + DT * (PUSHED @ action - STRETCH.T @ tensions)
        shaken = velocities + NOISE * jax.random.normal(key, (4,))
        cost = DT * (state @ state + EFFORT * action @ action)
        return envpg.Step(jnp.concatenate([positions + DT * velocities, shaken]), cost)


problem = envpg.Problem(
    design={"stiffness": envpg.Real(0.2, 8.0, shape=4), "damping": envpg.Real(0.0, 4.0, shape=4)},
    dynamics=SpringChain(),
    objective=envpg.Discounted(0.98),
    build_cost=lambda design: 0.15 * design["stiffness"].sum() + 0.5 * design["damping"].sum(),
)

if __name__ == "__main__":
    print(envpg.solve(problem, steps=500_000, progress=True))
