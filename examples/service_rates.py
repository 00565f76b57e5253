"""How fast should two servers be, when each arriving job is routed to one of their queues?

Faster servers cost money all the time, and at most one job in a thousand may find no room.

envpg solve examples/service_rates.py:problem --out runs/servers
"""

import jax.numpy as jnp
import numpy as np

import envpg

ROOM, ARRIVALS, FASTEST = 12, 1.0, 2.0
HOLDING, SPEED_PRICES = np.array([0.2, 0.1]), np.array([1.0, 1.2])
# Continuous time is cut into steps at this rate, in each of which at most one thing happens.
CLOCK = ARRIVALS + 2 * FASTEST

JOBS = np.indices((ROOM + 1, ROOM + 1)).reshape(2, -1).T  # [state, queue]


def state_of(jobs):
    return jobs.clip(0, ROOM) @ (ROOM + 1, 1)


def tables(design):
    one = np.eye(2, dtype=int)
    # For each queue that a job may be sent to: it arrives, a server finishes one, or nothing happens.
    changes = np.array([[arrival, -one[0], -one[1], 0 * arrival] for arrival in one])
    successors = state_of(JOBS[:, None, None] + changes)
    rates = jnp.array([ARRIVALS, *design["rates"], 2 * FASTEST - design["rates"].sum()])
    return envpg.Tables(
        successors=successors,
        probabilities=jnp.broadcast_to(rates / CLOCK, successors.shape),
        costs=np.tile(JOBS @ HOLDING, (2, 1)).T,
        auxiliary_costs={"lost": JOBS == ROOM},  # Arrivals see the queues as they usually are.
    )


problem = envpg.Problem(
    design={"rates": envpg.Real(0.05, FASTEST, shape=2)},
    dynamics=envpg.TabularModel(tables),
    objective=envpg.AverageCost(),
    build_cost=lambda design: SPEED_PRICES @ design["rates"] ** 2,
    constraints={"loss": envpg.Constraint("lost", at_most=0.001)},
)

if __name__ == "__main__":
    print(envpg.solve(problem, progress=True))
