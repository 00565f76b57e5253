import os
import signal

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import envpg


def counter_problem(fault=None, workers=0, steps=None, objective=None):
    """Each step costs 1 + (z - 0.3)² + the action, and the time limit is 3."""

    class Counter(gym.Env):
        observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)
        z, count = 0.0, 0

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return np.float32([0]), {}

        def step(self, action):
            self.count += 1
            if steps is not None:
                steps.append(self.z)
            observation, reward = np.float32([0]), -1 - (self.z - 0.3) ** 2 - action
            if fault and self.count > 500:
                observation, reward = fault(observation, reward)
            return observation, reward, False, False, {}

    def apply(env, design):
        env.unwrapped.z = design["z"]

    simulator = envpg.GymSimulator(lambda: gym.wrappers.TimeLimit(Counter(), 3), apply, workers=workers)
    return envpg.Problem({"z": envpg.Real(0, 1)}, simulator, objective or envpg.Discounted(0.9))


def test_a_time_limit_is_no_ending_and_every_step_is_counted():
    steps = []
    solution = envpg.solve(counter_problem(steps=steps), steps=50_000)
    assert solution.cost == pytest.approx(10, rel=0.01)
    assert solution.design["z"] == pytest.approx(0.3, abs=0.05)
    assert len(steps) == solution.simulator_steps <= 50_000
    assert 0 <= min(steps) <= max(steps) <= 1


def test_workers_give_the_same_answer():
    here, there = (envpg.solve(counter_problem(workers=workers), steps=20_000) for workers in (0, 2))
    assert (here.design, here.cost) == (there.design, there.cost)


@pytest.mark.parametrize(
    ("fault", "workers", "message"),
    [
        (lambda seen, reward: 1 / 0, 0, "raised ZeroDivisionError"),
        (lambda seen, reward: 1 / 0, 1, "raised ZeroDivisionError"),
        (lambda seen, reward: (seen, np.nan), 0, "NaN"),
        (lambda seen, reward: (seen + np.inf, reward), 0, "NaN or infinity"),
        (lambda seen, reward: (np.zeros(2), reward), 0, r"observation of shape \(2,\)"),
        (lambda seen, reward: (seen, np.zeros(2)), 0, r"reward of shape \(2,\)"),
        (lambda seen, reward: os._exit(1), 1, "lost its worker"),
    ],
)
def test_a_failure_names_the_step_and_the_design_and_keeps_progress(fault, workers, message):
    with pytest.raises(
        envpg.SolveError, match=rf"By step [\d,]+, at z=0\.\d+, the simulator .*{message}"
    ) as failure:
        envpg.solve(counter_problem(fault, workers), steps=50_000)
    partial = failure.value.solution
    assert (partial.status, partial.cost) == ("failed", np.inf)
    assert partial.simulator_steps > 5_000
    assert partial.policy([0.0]) == 0


def test_an_episode_that_never_ends_is_an_error():
    with pytest.raises(envpg.SolveError, match=r"at z=.*do not end"):
        envpg.solve(counter_problem(objective=envpg.UntilTerminal()), steps=20_000)


class Kiosk(gym.Env):
    """Each of two choices should equal the order, which the mask sometimes forbids for the first."""

    action_space = spaces.MultiDiscrete([3, 3], start=[1, 1])
    observation_space = spaces.Dict(order=spaces.Discrete(3, start=1), action_mask=spaces.MultiBinary(6))
    z = 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.order, self.mask = self.np_random.integers(1, 4), np.ones(6, np.int8)
        self.mask[0] = self.np_random.integers(2)
        return {"order": self.order, "action_mask": self.mask}, {}

    def step(self, action):
        assert self.mask[action[0] - 1]
        cost = abs(action - self.order).sum() + 5 * (self.z - 0.7) ** 2
        return {"order": self.order, "action_mask": self.mask}, -cost, True, False, {}


def test_dict_observations_masks_and_multidiscrete_actions(tmp_path):
    simulator = envpg.GymSimulator(Kiosk, lambda env, design: setattr(env, "z", design["z"]))
    solution = envpg.solve(
        envpg.Problem({"z": envpg.Real(0, 1)}, simulator, envpg.UntilTerminal()), steps=40_000
    )
    assert solution.design["z"] == pytest.approx(0.7, abs=0.05)
    solution.save(tmp_path)
    policy = envpg.load(tmp_path).policy
    assert policy({"order": 3, "action_mask": np.ones(6)}).tolist() == [3, 3]
    assert policy({"order": 1, "action_mask": [0, 1, 1, 1, 1, 1]}).tolist() == [2, 1]
    with pytest.raises(envpg.InputError, match=r"action_mask of shape \(6,\) .*, order of shape"):
        policy({"order": 1})


def test_a_policy_that_ignores_its_observation_is_measured_from_a_reset():
    pendulum = envpg.GymSimulator(lambda: gym.make("Pendulum-v1"), envpg.gym.set_classic)
    problem = envpg.Problem({"l": envpg.Real(0.5, 1.5)}, pendulum, envpg.FiniteHorizon(1))
    cost, (low, high), *_ = envpg.evaluate(problem, {"l": 1}, lambda observation: 0.0, steps=20_000)
    assert abs(cost - (np.pi**2 / 3 + 0.1 / 3)) < high - low < 0.1


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="this system has no timer signal")
def test_a_signal_that_raises_at_any_moment_stops_the_work_cleanly():
    def ring(*_):
        raise KeyboardInterrupt

    def evaluate(steps):
        return envpg.evaluate(problem, {"z": 0.3}, policy, steps=steps)

    problem, former = counter_problem(), signal.signal(signal.SIGALRM, ring)
    policy = envpg.solve(problem, steps=20_000).policy
    evaluate(30_000)
    for delay in np.linspace(0.1, 0.2, 20):
        signal.setitimer(signal.ITIMER_REAL, delay)
        with pytest.raises(KeyboardInterrupt):
            evaluate(10**9)
    assert signal.signal(signal.SIGALRM, former) is ring
    assert evaluate(30_000).cost == pytest.approx(10, rel=0.01)
