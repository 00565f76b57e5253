"""Observations that float32 cannot hold, and environments or policies that keep more than they show."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import envpg


def problem(make, horizon=5, apply=lambda env, design: setattr(env, "z", design["z"]), **more):
    simulator = envpg.GymSimulator(make, apply)
    return envpg.Problem({"z": envpg.Real(0, 1)}, simulator, envpg.FiniteHorizon(horizon), **more)


class Gauge(gym.Env):
    """It costs 1 to be wrong about which side of its middle the reading is on."""

    observation_space, action_space, z = spaces.Box(-np.inf, np.inf, (2,), float), spaces.Discrete(2), 0.5

    def __init__(self, middle, spread):
        self.middle, self.spread = middle, spread

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.read(), {}

    def step(self, action):
        cost = (action != self.side) + (self.z - 0.4) ** 2
        return self.read(), -cost, False, False, {}

    def read(self):
        self.side = self.np_random.integers(2)
        offset = (2 * self.side - 1) * self.np_random.uniform(0.3, 1) * self.spread
        return np.array([self.np_random.normal(), self.middle + offset])


@pytest.mark.parametrize(("middle", "spread"), [(-6.4e12, 500), (50, 1e-6)])
def test_small_changes_in_a_large_observation_are_seen(middle, spread, tmp_path):
    gauge = problem(lambda: Gauge(middle, spread))
    envpg.solve(gauge, steps=40_000, out=tmp_path)
    solution = envpg.load(tmp_path)
    assert solution.cost < 0.05  # A blind policy pays 2.5.
    assert [solution.policy([0, middle + side * spread / 2], time=0) for side in (-1, 1)] == [0, 1]
    own = envpg.evaluate(gauge, {"z": 0.4}, lambda seen: seen[1] > middle, steps=20_000)
    # This one's probes find another centre.
    wider = envpg.evaluate(
        problem(lambda: Gauge(middle + spread / 10, spread)), {"z": 0.4}, solution, steps=20_000
    )
    assert (own.cost, wider.cost) == (pytest.approx(0, abs=1e-9), pytest.approx(0, abs=0.05))


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        (spaces.Dict(note=spaces.Text(5)), spaces.Discrete(2), "cannot read observations of type Text"),
        (
            spaces.Sequence(spaces.Discrete(2)),
            spaces.Discrete(2),
            "cannot read observations of type Sequence",
        ),
        (spaces.Discrete(2), spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1)]), "action_space must be"),
    ],
)
def test_a_space_that_cannot_be_used_is_named(observations, actions, message):
    odd = type("Odd", (gym.Env,), {"observation_space": observations, "action_space": actions, "z": 0})
    with pytest.raises(envpg.InputError, match=message):
        envpg.solve(problem(odd))


class Plain(gym.Env):
    observation_space, action_space, z = spaces.Box(0, 1, (1,)), spaces.Discrete(2), 0.5

    def reset(self, *, seed=None, options=None):
        self.time, self.built = 0, self.z
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        return np.float32([0]), -self.cost(action), False, False, {}

    def cost(self, action):
        return self.z * self.time * action


def test_a_late_effect_of_the_design_at_reset_is_found():
    class Late(Plain):
        def cost(self, action):
            return self.z + self.built * (self.time == 300)

    assert "only at reset" in str(envpg.check(problem(Late, horizon=300), steps=0))


def test_copies_that_share_their_design_get_the_right_gradient():
    settings = {}

    class Shared(Plain):
        def cost(self, action):
            return settings["z"] ** 2

    shared = problem(Shared, apply=lambda env, design: settings.update(design))
    low, high = envpg.value_and_grad(shared, {"z": 0.3}, steps=100_000).gradient_interval["z"]
    assert 2.7 < low < 3 < high < 3.3


def test_copies_that_share_their_state_are_refused_but_may_share_a_generator():
    class Shared(Plain):
        level = np.zeros(1)

        def reset(self, **options):
            self.level[:] = 0
            return super().reset()

        def cost(self, action):
            self.level += self.z
            return self.level[0]

    class Global(Plain):
        def reset(self, *, seed=None, options=None):
            np.random.seed(seed % 2**32)  # noqa: NPY002
            return super().reset()

        def cost(self, action):
            return self.z * np.random.random()  # noqa: NPY002

    assert "share state" in str(envpg.check(problem(Shared), steps=0).faults[0])
    assert envpg.check(problem(Global), steps=0).ok


class Timer:
    """It acts on every fourth call."""

    calls = 0

    def __call__(self, observation):
        self.calls += 1
        return self.calls % 4 == 0


@pytest.mark.parametrize(
    "policy", [Timer(), lambda seen, t, last=3: t == last, lambda seen, *, time: time == 3]
)
def test_a_policy_that_counts_or_is_told_the_time(policy):
    assert envpg.evaluate(problem(Plain, horizon=4), {"z": 1}, policy, steps=20_000).cost == 4


class Room(Plain):
    """It warms by a degree a step when heated, and else cools by one, from a start of its own."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))

    def reset(self, *, seed=None, options=None):
        self.heat = 5.0 + seed % 40
        return np.float32([self.heat]), {}

    def step(self, action):
        self.heat += 2 * action - 1
        return np.float32([self.heat]), -self.z * action, False, False, {}


def test_hysteresis_is_memory_and_a_log_is_not():
    class Thermostat:
        on = False

        def __call__(self, seen):
            self.on = bool(seen[0] < 4 or (self.on and seen[0] < 50))
            return self.on

    def logging(seen):
        log.append(seen.dtype)
        return seen[0] < 20

    log, simulator = [], problem(Room).dynamics
    with pytest.raises(envpg.InputError, match="has memory"):
        envpg.evaluate(
            envpg.Problem({"z": envpg.Real(0, 1)}, simulator, envpg.AverageCost()), {"z": 1}, Thermostat()
        )
    found = envpg.evaluate(
        envpg.Problem({"z": envpg.Real(0, 1)}, simulator, envpg.AverageCost()),
        {"z": 1},
        logging,
        steps=20_000,
    )
    assert (found.cost, set(log)) == (pytest.approx(0.5, abs=1e-3), {np.dtype("f4")})


@pytest.mark.parametrize("held_in", ["closure", "keyword default"])
def test_a_function_with_keyword_only_defaults_may_have_memory(held_in):
    state = {"on": False}

    def with_setting(seen, *, low=4):
        state["on"] = bool(seen[0] < low or (state["on"] and seen[0] < 50))
        return state["on"]

    def with_state(seen, *, state=state):
        state["on"] = bool(seen[0] < 4 or (state["on"] and seen[0] < 50))
        return state["on"]

    endless = envpg.Problem({"z": envpg.Real(0, 1)}, problem(Room).dynamics, envpg.AverageCost())
    with pytest.raises(envpg.InputError, match="has memory"):
        envpg.evaluate(endless, {"z": 1}, with_setting if held_in == "closure" else with_state, steps=20_000)
