"""How large a store should a shop rent, from which supplier should it order, and when?

envpg solve examples/inventory.py:problem --out runs/inventory
"""

import numpy as np
from scipy.stats import binom

import envpg

LARGEST = 40
DEMAND = binom.pmf(np.arange(13), 12, 0.35)
HOLDING, SHORTAGE, RENT = 0.1, 5.0, 6.0
FEE, UNIT_PRICE = {"local": 3.0, "wholesale": 14.0}, {"local": 1.6, "wholesale": 1.0}


def tables(design):
    # Tables keep one shape under every design, so a small store forbids the orders that would not fit.
    stock, order, wanted = np.ogrid[: LARGEST + 1, : LARGEST + 1, : len(DEMAND)]
    held, supplier = np.minimum(stock + order, LARGEST), design["supplier"]
    short = np.maximum(wanted - held, 0)
    return envpg.Tables(
        successors=np.maximum(held - wanted, 0),
        probabilities=np.broadcast_to(DEMAND, short.shape),
        costs=FEE[supplier] * (order > 0) + UNIT_PRICE[supplier] * order + HOLDING * held + SHORTAGE * short,
        start=np.arange(LARGEST + 1) == 0,
        valid=((design["storage"] >= stock + order) | (order == 0))[..., 0],
    )


problem = envpg.Problem(
    design={"storage": envpg.Integer(1, LARGEST), "supplier": envpg.Choice(["local", "wholesale"])},
    dynamics=envpg.TabularModel(tables),
    objective=envpg.Discounted(0.995),
    build_cost=lambda design: RENT * design["storage"],
)

if __name__ == "__main__":
    solution = envpg.solve(problem, progress=True)
    print(solution)
    print("order, by stock:", solution.policy(np.arange(solution.design["storage"] + 1)))
