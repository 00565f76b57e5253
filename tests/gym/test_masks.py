"""Every usual place for an action mask."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import envpg

STALLS = 3


class Market(gym.Env):
    """Action a costs a. In state s the first s are sold out, so the least legal cost is 1 on average."""

    observation_space, action_space, z = spaces.Discrete(STALLS), spaces.Discrete(STALLS), 0.5

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.opened()

    def step(self, action):
        assert self.allowed()[action], "a forbidden action"
        observation, info = self.opened()
        return observation, -action - (self.z - 0.4) ** 2, False, False, info

    def opened(self):
        self.state = int(self.np_random.integers(STALLS))
        return self.shown()

    def shown(self):
        return self.state, {}

    def allowed(self):
        return (np.arange(STALLS) >= self.state).astype(np.int8)


class InInfo(Market):
    def shown(self):
        return self.state, {"action_mask": self.allowed()}


class InInfoIfNeeded(Market):
    def shown(self):
        return self.state, {"action_masks": self.allowed().astype(bool).tolist()} if self.state else {}


class InAttribute(Market):
    def shown(self):
        self.action_mask = self.allowed()
        return self.state, {}


class Masker(gym.Wrapper):
    def action_masks(self):
        return self.unwrapped.allowed() > 0


class Nested(Market):
    observation_space = spaces.Dict(me=spaces.Dict(action_masks=spaces.MultiBinary(STALLS)))

    def shown(self):
        return {"me": {"action_masks": self.allowed()}}, {}


class AsTianshou(Market):
    observation_space = spaces.Dict(obs=spaces.Discrete(STALLS), mask=spaces.MultiBinary(STALLS))

    def shown(self):
        return {"obs": self.state, "mask": self.allowed()}, {}


class Blind(Market):
    """The mask does not follow from the observation."""

    def shown(self):
        return 0, {"action_mask": self.allowed()}


def market(make):
    simulator = envpg.GymSimulator(make, lambda env, design: setattr(env.unwrapped, "z", design["z"]))
    return envpg.Problem({"z": envpg.Real(0, 1)}, simulator, envpg.FiniteHorizon(5))


def masked():
    return gym.wrappers.RecordEpisodeStatistics(Masker(Market()))


@pytest.mark.parametrize("make", [InInfo, InInfoIfNeeded, InAttribute, masked, Nested, AsTianshou])
def test_a_mask_is_obeyed_wherever_it_is(make, tmp_path):
    envpg.solve(market(make), steps=40_000, out=tmp_path)
    solution, env = envpg.load(tmp_path), make().unwrapped
    assert solution.cost == pytest.approx(5, abs=0.25)
    for env.state in range(STALLS):
        assert solution.policy(env.shown()[0], time=0) == env.state


def test_a_mask_that_the_observation_does_not_tell_must_be_given():
    problem = market(Blind)
    solution = envpg.solve(problem, steps=40_000)
    assert [solution.policy(0, time=0, mask=np.arange(STALLS) >= state) for state in range(STALLS)] == [
        0,
        1,
        2,
    ]
    with pytest.raises(envpg.InputError, match=r'mask=info\["action_mask"\]'):
        solution.policy(0, time=0)
    own = envpg.evaluate(problem, {"z": 0.4}, lambda observation, mask: mask.argmax(), steps=20_000)
    assert own.cost == pytest.approx(5, abs=0.1)
    with pytest.raises(envpg.InputError, match="masked"):
        envpg.evaluate(problem, {"z": 0.4}, lambda observation: 0, steps=20_000)


def test_a_table_or_a_function_of_the_state_is_played_beside_a_mask():
    problem = envpg.Problem({"z": envpg.Real(0, 1)}, market(InInfo).dynamics, envpg.Discounted(0.5))
    for policy in ([0, 1, 2], lambda state: [0, 1, 2][state]):
        assert envpg.evaluate(problem, {"z": 0.4}, policy, steps=20_000).cost == pytest.approx(2, abs=0.06)


class Pair(Market):
    action_space = spaces.MultiDiscrete([STALLS, 2])

    def step(self, action):
        assert action[1] == 1, "a forbidden action"
        return super().step(action[0])

    def shown(self):
        return self.state, {"action_mask": (self.allowed(), np.int8([0, 1]))}


def test_a_mask_for_each_part_of_an_action():
    policy = envpg.solve(market(Pair), steps=40_000).policy
    assert policy(1, time=0, mask=(np.int8([0, 1, 1]), np.int8([0, 1]))).tolist() == [1, 1]


def test_a_list_of_valid_actions_is_not_taken_for_a_mask():
    class Listed(Market):
        def shown(self):
            return self.state, {"action_mask": np.flatnonzero(self.allowed())}

    assert "in place of 3 entries that are 0 or 1" in str(envpg.check(market(Listed), steps=0).faults[0])
