"""The gears and masses of MuJoCo's Hopper, where strong motors and light parts cost money.

It needs the `mujoco` extra.

envpg solve examples/hopper.py:problem --steps 1000000 --out runs/hopper
"""

import gymnasium as gym

import envpg
from envpg.gym import set_mujoco

problem = envpg.Problem(
    # Factors on the stock values.
    design={"gear": envpg.Real(0.5, 2, shape=3, start=1), "mass": envpg.Real(0.5, 2, shape=4, start=1)},
    dynamics=envpg.GymSimulator(lambda: gym.make("Hopper-v5"), set_mujoco),
    objective=envpg.FiniteHorizon(1000),
    build_cost=lambda design: 100 * design["gear"].sum() + 100 * (1 / design["mass"]).sum(),
)

if __name__ == "__main__":
    print(envpg.solve(problem, steps=1_000_000, progress=True))
