"""A newcomer's problems, one for each kind of dynamics, solved with default settings."""

from dataclasses import replace

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from scipy.optimize import brentq, minimize_scalar

import envpg

# A known model: job search, in dollars and months.

WAGES = np.linspace(2000, 6000, 21)
BENEFIT, BETA, EFFORT_PRICE = 1200.0, 0.99, 150_000.0
NO_OFFER, EMPLOYED = len(WAGES), len(WAGES) + 1


def job_tables(design):
    """McCall's job search, where an offer comes each month with chance `effort`.

    States 0 to 20 hold an offer, all equally likely. Reject it (action 0) and draw the benefit b,
    or accept it (1) and earn w / (1 - beta). The reservation wage R solves
    R = b + beta * effort / (1 - beta) * E max(w - R, 0), and having no offer is worth R / (1 - beta).
    The best effort minimises EFFORT_PRICE * effort^2 - R / (1 - beta).
    """
    effort, n = design["effort"], len(WAGES) + 2
    search = jnp.concatenate([jnp.full(len(WAGES), effort / len(WAGES)), jnp.array([1 - effort, 0])])
    accept = jnp.zeros(n).at[EMPLOYED].set(1)
    return envpg.Tables(
        successors=jnp.tile(jnp.arange(n), (n, 2, 1)),
        probabilities=jnp.tile(jnp.stack([search, accept]), (n, 1, 1)),
        costs=-np.column_stack([np.full(n, BENEFIT), np.r_[WAGES / (1 - BETA), 0, 0]]),
        start=np.arange(n) == NO_OFFER,
        terminal=np.arange(n) == EMPLOYED,
        valid=np.column_stack([np.ones(n, bool), np.arange(n) < NO_OFFER]),
    )


job = envpg.Problem(
    design={"effort": envpg.Real(0, 1)},
    dynamics=envpg.TabularModel(job_tables),
    objective=envpg.Discounted(BETA),
    build_cost=lambda design: EFFORT_PRICE * design["effort"] ** 2,
)


def test_the_job_search():
    def reservation(effort):
        gain = BETA * effort / (1 - BETA)
        return brentq(lambda r: BENEFIT + gain * np.maximum(WAGES - r, 0).mean() - r, 0, WAGES[-1])

    best = minimize_scalar(
        lambda e: EFFORT_PRICE * e**2 - reservation(e) / (1 - BETA), bounds=(0, 1), options={"xatol": 1e-10}
    )
    solution = envpg.solve(job)
    assert (solution.design["effort"], solution.cost) == pytest.approx((best.x, best.fun), rel=1e-6)
    np.testing.assert_array_equal(solution.policy(np.arange(len(WAGES))), reservation(best.x) <= WAGES)


# A JAX simulator: a fishery, in tonnes, dollars and years.

FISH_PRICE, UPKEEP = 2000.0, 1 / 12


class Fishery(envpg.Simulator):
    """Reed's fishery, with a designed habitat K. The action is the share of the stock to catch.

    What escapes, s, grows to z * 4s / (1 + 3s / K), with z uniform on [0.7, 1.3]. The mean surplus
    is greatest at s = K / 3, where it is K / 3. The stock then never falls below 0.7 * 2K / 3 > K / 3,
    so it is best to catch all above K / 3. The yearly cost K^2 / 12 - 2000 K / 3 is least at K = 4000.
    """

    action_space = Box(0.0, 1.0, (1,))

    def reset(self, design, key):
        return jnp.array([3000.0])

    def step(self, state, action, design, key):
        catch = action * state
        left = state - catch
        weather = jax.random.uniform(key, minval=0.7, maxval=1.3)
        stock = weather * 4 * left / (1 + 3 * left / design["habitat"])
        return envpg.Step(stock, cost=-FISH_PRICE * catch[0], terminated=False)


fishery = envpg.Problem(
    design={"habitat": envpg.Real(1000, 20_000)},
    dynamics=Fishery(),
    objective=envpg.AverageCost(),
    build_cost=lambda design: UPKEEP * design["habitat"] ** 2,
)


def test_the_fishery():
    # The learned habitat is about 4% low, give or take 3%, which costs 0.2%. So the middle run is judged.
    _, solution, _ = sorted(envpg.sweep(fishery, seeds=range(3)), key=lambda each: each.design["habitat"])
    assert solution.design["habitat"] == pytest.approx(4000, rel=0.05)
    assert solution.cost == pytest.approx(-4e6 / 3, rel=0.015)
    left = [stock * (1 - solution.policy([stock])[0]) for stock in (2000, 2700, 3400)]
    assert left == pytest.approx([4000 / 3] * 3, rel=0.1)
    assert "cost -1,3" in str(solution)


# A Gymnasium environment: selling seats, in euros and days.

SEATS, DAYS, ADVERT_PRICE = 5, 30, 3000.0
FARES = np.array([100.0, 150.0, 200.0, 250.0, 300.0])
BUYS = 1 - FARES / 350


class Seats(gym.Env):
    """Sell 5 seats in 30 days. Each day a customer comes with chance `reach`, and may pay the fare.

    With n seats left, V[t, n] = V[t+1, n] + reach * max over fares f of
    buys(f) * (f + V[t+1, n-1] - V[t+1, n]), and V = 0 with no seats or no days.
    The best reach minimises ADVERT_PRICE * reach^2 - V[0, 5].
    """

    def __init__(self):
        self.observation_space = Discrete(SEATS + 1)
        self.action_space = Discrete(len(FARES))
        self.reach = 0.5

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = SEATS
        return self.left, {}

    def step(self, action):
        sold = self.np_random.random() < self.reach * BUYS[action]
        self.left -= sold
        return self.left, FARES[action] * sold, self.left == 0, False, {}


def set_reach(env, design):
    env.unwrapped.reach = design["reach"]


seats = envpg.Problem(
    design={"reach": envpg.Real(0.05, 1)},
    dynamics=envpg.GymSimulator(Seats, set_reach),
    objective=envpg.FiniteHorizon(DAYS),
    build_cost=lambda design: ADVERT_PRICE * design["reach"] ** 2,
)


def seats_exact(reach, policy=None):
    """The exact cost and fares [day, seats left - 1], of `policy(seats, time=day)` or of the best one."""
    value, fares = np.zeros(SEATS + 1), np.zeros((DAYS, SEATS), int)
    for day in reversed(range(DAYS)):
        gains = reach * BUYS * (FARES - np.diff(value)[:, None])
        fares[day] = [policy(n + 1, time=day) for n in range(SEATS)] if policy else gains.argmax(1)
        value[1:] += gains[np.arange(SEATS), fares[day]]
    return ADVERT_PRICE * reach**2 - value[-1], fares


def test_the_seats():
    best = minimize_scalar(lambda reach: seats_exact(reach)[0], bounds=(0.05, 1))
    solution = envpg.solve(seats)
    assert solution.design["reach"] == pytest.approx(best.x, rel=0.06)
    assert seats_exact(solution.design["reach"], solution.policy)[0] == pytest.approx(best.fun, rel=0.025)
    for impossible in (6, -1, 2.5):
        with pytest.raises(envpg.InputError, match="whole numbers from 0 to 5"):
            solution.policy(impossible, time=0)


def test_an_environments_policy_may_be_any_python():
    (cost, fares), rng, design = seats_exact(0.3), np.random.default_rng(0), {"reach": 0.3}
    by_table = envpg.evaluate(seats, design, lambda left, time: fares[time, left - 1], steps=50_000)
    assert by_table.cost == pytest.approx(cost, abs=np.ptp(by_table.cost_interval))
    # On one day, a fare drawn afresh earns the mean of them all.
    one_day = replace(seats, objective=envpg.FiniteHorizon(1), build_cost=None)
    at_random = envpg.evaluate(one_day, {"reach": 1}, lambda left: rng.choice([0, 4]), steps=30_000)
    assert at_random.cost == pytest.approx(-(FARES * BUYS)[[0, 4]].mean(), rel=0.04)
    with pytest.raises(envpg.InputError, match=r"The policy raised IndexError.*line"):
        envpg.evaluate(seats, design, lambda left: FARES[left], steps=50_000)


# Mistakes on the way.


def filled_in_place(design):
    np.zeros(3)[0] = design["effort"]


def changed(**fields):
    return replace(job, dynamics=envpg.TabularModel(lambda design: job_tables(design).replace(**fields)))


class OldSeats(Seats):
    def step(self, action):
        return super().step(action)[:4]


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        (replace(job, dynamics=envpg.TabularModel(filled_in_place)), r"line \d+ .*x.at\[i\].set\(y\)"),
        (replace(job, build_cost=lambda design: design["efort"]), "did you mean 'effort'"),
        (changed(start=21), "a probability for each state"),
        (changed(probabilities=np.full((23, 2, 23), 0.1)), "they sum to 2.3"),
        (replace(seats, dynamics=envpg.GymSimulator(OldSeats, set_reach)), "terminated, truncated, info"),
    ],
)
def test_a_mistake_is_explained_and_does_not_block_the_next_try(problem, message, tmp_path):
    with pytest.raises((envpg.InputError, envpg.SolveError), match=message):
        envpg.solve(problem, out=tmp_path / "run")
    assert envpg.solve(job, out=tmp_path / "run").status == "solved"
