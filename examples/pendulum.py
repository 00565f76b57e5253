"""The length of Gymnasium's pendulum: a short one is easy to swing up, but is made to cost more.

envpg solve examples/pendulum.py:problem --steps 500000 --out runs/pendulum
"""

import gymnasium as gym

import envpg


def apply(env, design):
    env.unwrapped.l = design["length"]


problem = envpg.Problem(
    design={"length": envpg.Real(0.5, 1.5)},
    dynamics=envpg.GymSimulator(lambda: gym.make("Pendulum-v1"), apply),
    objective=envpg.FiniteHorizon(200),
    build_cost=lambda design: 25 / design["length"] ** 2,
)

if __name__ == "__main__":
    print(envpg.check(problem))
    print(envpg.solve(problem, steps=500_000, progress=True))
