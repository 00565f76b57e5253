"""The exact cost of any spring chain design under its optimal controller."""

import numpy as np
from scipy.linalg import solve_discrete_are
from spring_chain import DT, EFFORT, FIRST_SPREAD, NOISE, PUSHED, STRETCH, problem

OPTIMUM = 4.81457


def riccati_cost(design):
    discount, one = problem.objective.discount, np.eye(4)
    springs, dampers = (STRETCH.T @ np.diag(design[name]) @ STRETCH for name in ("stiffness", "damping"))
    to_velocity = np.hstack([-DT * springs, one - DT * dampers, DT * PUSHED])
    motion = np.sqrt(discount) * np.vstack([np.eye(4, 10) + DT * to_velocity, to_velocity])
    values = solve_discrete_are(motion[:, :8], motion[:, 8:], DT * np.eye(8), DT * EFFORT * np.eye(2))
    shaking = discount / (1 - discount) * NOISE**2 * np.trace(values[4:, 4:])
    return FIRST_SPREAD**2 * np.trace(values) + shaking + float(problem.build_cost(design))
