"""The ways in which real environments give a wrong design gradient without any error."""

import gymnasium as gym
import mujoco
import numpy as np
import pytest

import envpg
from envpg.gym import set_classic, set_mujoco


def problem(make, apply, horizon=50, **design):
    make = (lambda name=make: gym.make(name)) if isinstance(make, str) else make
    design = {name: envpg.Real(*bounds) for name, bounds in (design or {"z": (0.5, 1.5)}).items()}
    return envpg.Problem(design, envpg.GymSimulator(make, apply), envpg.FiniteHorizon(horizon))


def setter(name, inner=True):
    return lambda env, design: setattr(env.unwrapped if inner else env, name, design["z"])


def compound(env, design):
    env.unwrapped.l *= design["z"]


def mass_alone(env, design):
    env.unwrapped.model.body_mass[1] = 3 * design["z"]


def mass_and_inertia(env, design):
    mass_alone(env, design)
    env.unwrapped.model.body_inertia[1] = np.array([0.07, 0.07, 0.004]) * design["z"]


def constants_on_live_data(env, design):
    mass_and_inertia(env, design)
    mujoco.mj_setConst(env.unwrapped.model, env.unwrapped.data)


class Rod(gym.Env):
    """The state decays by a rate that `mode` ties to the design in one of several ways."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, mode=None):
        self.mode, self.z = mode, 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.built, self.count = self.z if self.mode == "start" else 1.0, self.z, 0
        if self.mode == "forgets":
            self.z = 1.0
        return self._get_obs(), {}

    def step(self, action):
        self.count += 1
        self.x *= 0.5 * (self.built if self.mode == "at reset" else self.z)
        self.x += np.random.default_rng().normal() if self.mode == "unseeded" else 0
        self.x = round(self.x, 1) if self.mode == "coarse" else self.x
        return self._get_obs(), -self.x, False, self.mode == "truncates" and self.count == 7, {}

    def _get_obs(self):
        return np.float32([self.x + (self.count * self.z if self.mode == "leaks" else 0)])


SHARED = gym.make("Pendulum-v1")
FAULTS = {
    "stale constants": (problem("CartPole-v1", setter("masspole")), "total_mass and polemass_length stale"),
    "unused parameter": (problem("Acrobot-v1", setter("LINK_LENGTH_2")), "The design changes nothing"),
    "set on a wrapper": (problem("Pendulum-v1", setter("l", inner=False)), "Set env.unwrapped.l"),
    "misspelt": (problem("CartPole-v1", setter("lenght")), "Did you mean env.unwrapped.length"),
    "compounding": (problem("Pendulum-v1", compound), "depends on what was applied before"),
    "mass alone": (problem("Hopper-v5", mass_alone), "masses but not inertias"),
    "no mj_setConst": (problem("Hopper-v5", mass_and_inertia), "mj_setConst on a scratch MjData"),
    "one shared copy": (problem(lambda: SHARED, setter("l")), "the same environment twice"),
    "vector": (problem(lambda: gym.make_vec("CartPole-v1", 2), setter("length")), "one gymnasium.Env"),
    "auto-reset": (problem(lambda: gym.wrappers.Autoreset(Rod()), setter("z")), "false step"),
    "normaliser": (problem(lambda: gym.wrappers.NormalizeObservation(Rod()), setter("z")), "not saved"),
    "unseeded": (problem(lambda: Rod("unseeded"), setter("z")), "self.np_random"),
    "own truncation": (problem(lambda: Rod("truncates"), setter("z")), r"FiniteHorizon\(7\)"),
    "unknown to set_classic": (problem("Acrobot-v1", set_classic, LINK_LENGTH_2=(1, 2)), "choose from"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named_and_refused(name):
    faulty, message = FAULTS[name]
    found = envpg.check(faulty)
    assert not found.ok
    with pytest.raises((envpg.InputError, envpg.SolveError), match=message) as refusal:
        envpg.solve(faulty)
    assert found.faults[0].what in str(refusal.value)


@pytest.mark.parametrize(
    ("case", "perturb", "note"),
    [
        (problem(lambda: Rod("at reset"), setter("z")), "episode", "takes effect only at reset"),
        (problem(lambda: Rod("start"), setter("z")), "episode", "first observation depends"),
        (problem(lambda: Rod("leaks"), setter("z")), "episode", "The observation depends"),
        (problem("Humanoid-v5", set_mujoco, **{"mass:torso": (0.5, 2)}), "episode", "observation depends"),
        (problem("Humanoid-v5", set_mujoco, gear=(0.5, 2)), "episode", "observation depends"),
        (problem("Hopper-v5", constants_on_live_data), "episode", "disturbs a running episode"),
        (problem(lambda: Rod("forgets"), setter("z")), "step", "Nothing but the simulator prices"),
        (problem("Hopper-v5", set_mujoco, mass=(0.5, 2, 4), gear=(0.5, 2, 3)), "step", "prices"),
        (
            problem("Pendulum-v1", set_classic, l=(0.5, 2), max_speed=(50, 60)),
            "step",
            "No effect of max_speed",
        ),
        (problem(lambda: Rod("coarse"), setter("z"), horizon=1), "step", "rounding"),
    ],
)
def test_a_safe_mode_is_found(case, perturb, note):
    found = envpg.check(case, steps=0)
    assert (found.ok, found.perturb) == (True, perturb)
    assert note in str(found)


@pytest.mark.parametrize(("mode", "slope"), [("at reset", 1.0), ("start", 1.75), ("forgets", 1.0)])
def test_the_gradient_is_right_however_the_design_acts(mode, slope):
    # Two steps cost x0 (z/2 + z²/4), where x0 is 1 or, for "start", z.
    answer = envpg.value_and_grad(
        problem(lambda: Rod(mode), setter("z"), horizon=2), {"z": 1.0}, steps=40_000
    )
    assert answer[1]["z"] == pytest.approx(slope, rel=0.05)


class Hidden(Rod):
    """The design acts through a state that the observation hides, so no critic can price it."""

    def _get_obs(self):
        return np.float32([0])

    def step(self, action):
        reward = -self.x
        return super().step(action)[0], reward, False, False, {}


class Scattered(Rod):
    """From one start, the time would tell the state, and a critic could not learn what the state is worth."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(0.2, 2)
        return self._get_obs(), {}


@pytest.mark.parametrize(("make", "verdict"), [(Scattered, "agree"), (Hidden, "disagree")])
def test_the_full_check_compares_steps_with_episodes(make, verdict):
    found = envpg.check(problem(make, setter("z"), horizon=5), steps=60_000)
    assert f"gradient {verdict} (z: " in str(found)
    assert found.ok == (verdict == "agree")
    assert found.simulator_steps <= 60_000


class Lottery(Rod):
    """T6: the start is the cheap state with probability z."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = float(self.np_random.random() >= self.z)
        return self._get_obs(), {}

    def step(self, action):
        return self._get_obs(), -self.x - self.z**2, False, False, {}


class Gauge(Rod):
    """A tank that starts empty and is observed as a share of its size, with no `_get_obs` to ask."""

    _get_obs = None

    def reset(self, *, seed=None, options=None):
        self.level = 0.0
        return np.float32([0]), {}

    def step(self, action):
        self.level += 0.01
        return np.float32([self.level / self.z]), -self.level, False, False, {}


class Late(Rod):
    def step(self, action):
        self.count += 1
        return np.float32([0]), -self.z * (self.count == 40), False, False, {}


@pytest.mark.parametrize(("make", "perturb"), [(Lottery, "episode"), (Gauge, "episode"), (Late, "step")])
def test_effects_that_one_short_episode_would_miss(make, perturb):
    found = envpg.check(problem(make, setter("z"), z=(0.1, 0.6)), steps=0)
    assert (found.ok, found.perturb) == (True, perturb)


def test_a_design_with_rare_effects_can_be_vouched_for():
    idle = problem(Late, setter("z"), horizon=30)
    assert "rare_effects=True" in str(envpg.check(idle).faults[0])
    vouched = envpg.GymSimulator(Late, setter("z"), rare_effects=True)
    assert envpg.check(envpg.Problem(idle.design, vouched, idle.objective)).perturb == "episode"
