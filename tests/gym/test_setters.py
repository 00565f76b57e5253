import gymnasium as gym
import numpy as np
import pytest
from problems import central_differences

import envpg
from envpg.gym import set_classic, set_mujoco
from envpg.gym.setters import CLASSIC


def test_cartpole_slope_in_the_poles_mass():
    def next_angular_velocity(mass):
        env = gym.make("CartPole-v1").unwrapped
        env.reset(seed=0)
        set_classic(env, {"masspole": float(mass)})
        env.state = np.array([0, 0, 0.1, 0.5])
        env.step(1)
        return env.state[3]

    # With stale constants it would be -0.188.
    assert central_differences(next_angular_velocity, 0.1) == pytest.approx(0.093, abs=1e-3)


@pytest.mark.parametrize(
    "name", ["CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0"]
)
def test_every_classic_parameter_has_an_effect(name):
    stock = gym.make(name).unwrapped
    values = {key: getattr(stock, key) for key in CLASSIC[type(stock).__name__]}
    design = {key: envpg.Real(value / 5, value) for key, value in values.items()}
    simulator = envpg.GymSimulator(lambda: gym.make(name), set_classic)
    found = envpg.check(envpg.Problem(design, simulator, envpg.FiniteHorizon(50), lambda _: 0.0), steps=0)
    assert str(found) == "ok: the design can be perturbed once per step"


def test_mujoco_scaling_equals_a_model_built_that_way(tmp_path):
    scaled = gym.make("Hopper-v5").unwrapped
    with open(scaled.fullpath) as file:  # noqa: PTH123
        xml = file.read()
    xml = xml.replace('name="thigh_geom"', 'name="thigh_geom" density="1700"')
    xml = xml.replace('gear="200.0"', 'gear="120.0"').replace('damping="1"', 'damping="3"')
    (tmp_path / "built.xml").write_text(xml)
    built = gym.make("Hopper-v5", xml_file=str(tmp_path / "built.xml")).unwrapped

    paths = []
    for env in (scaled, built):
        env.reset(seed=0)
        if env is scaled:
            set_mujoco(env, {"mass": np.full(4, 5.0), "gear": 2.0})
            set_mujoco(env, {"mass:thigh": 1.7, "gear": np.full(3, 0.6), "damping": 3.0})
        paths.append([env.step(np.array([0.3, -0.5, 0.2]))[0] for _ in range(40)])
    np.testing.assert_allclose(*paths, atol=1e-8)


def test_mujoco_stiffness_and_bad_names():
    env = gym.make("HalfCheetah-v5")
    set_mujoco(env, {"stiffness:bthigh": 0.5})
    assert env.unwrapped.model.joint("bthigh").stiffness == 120
    with pytest.raises(envpg.InputError, match="choose from torso, bthigh"):
        set_mujoco(env, {"mass:leg": 1.0})
    with pytest.raises(envpg.InputError, match="one for each body"):
        set_mujoco(env, {"mass": np.ones(2)})
