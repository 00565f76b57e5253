"""What MuJoCo gets wrong without an error."""

import gymnasium as gym
import mujoco
import numpy as np
import pytest

import envpg
from envpg.gym import set_mujoco

ARM = """
<mujoco><option timestep="0.01" integrator="RK4"/><worldbody>
  <body name="upper"><joint name="shoulder" stiffness="1"/>
    <geom type="capsule" size="0.02" fromto="0 0 0 0.3 0 0"/>
    <body name="lower" pos="0.3 0 0"><joint name="elbow"/>
      <geom type="capsule" size="0.02" fromto="0 0 0 0.2 0 0"/></body>
    <body name="camera" pos="0.1 0 0.05"><geom size="0.02" contype="0" conaffinity="0"/></body>
  </body></worldbody>
  <actuator>{}<motor joint="elbow" gear="0.01"/></actuator>
</mujoco>"""


class Arm(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), float)

    def __init__(self, actuator=""):
        self.model = mujoco.MjModel.from_xml_string(ARM.format(actuator))
        self.data = mujoco.MjData(self.model)
        self.action_space = gym.spaces.Box(-1, 1, (self.model.nu,))

    def reset(self, *, seed=None, options=None):
        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos[0] = 0.1
        return self.data.qpos.copy(), {}

    def step(self, action):
        self.data.ctrl[:] = action
        mujoco.mj_step(self.model, self.data, 5)
        return self.data.qpos.copy(), -float(np.tanh(self.data.qpos[0]) ** 2), False, False, {}


def arm(apply, make=Arm, **design):
    parameters = {name: envpg.Real(*bounds) for name, bounds in (design or {"z": (0.5, 1.5)}).items()}
    return envpg.Problem(parameters, envpg.GymSimulator(make, apply), envpg.FiniteHorizon(20))


def test_physics_that_diverges_is_a_failure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes a log.
    # RK4 is stable up to a frequency of 2.83 / timestep, which only the second spring passes.
    problem = arm(set_mujoco, stiffness=(1, 150))
    assert envpg.evaluate(problem, {"stiffness": 100}, lambda _: 0.0, steps=20_000).cost < 0.2
    with pytest.raises(envpg.SolveError, match=r"diverged \(MuJoCo met a NaN or huge"):
        envpg.solve(arm(set_mujoco, stiffness=(1, 1e5)), steps=20_000)


def edited(*edits):
    def apply(env, design):
        model, z = env.model, design["z"]
        if "moved" in edits:
            model.body("lower").pos[0] = 0.3 * z
        if "mounted" in edits:
            model.body("camera").pos[0] = 0.1 * z
        if "longer" in edits:
            model.geom_size[0, 1] = model.geom_pos[0, 0] = 0.15 * z
        if "heavier" in edits:
            model.body_mass[1], model.body_ipos[1, 0] = 0.4 * z, 0.15 * z
            model.body_inertia[1] = np.array([0.0036 * z**3, 0.0036 * z**3, 8e-5 * z])
        mujoco.mj_setConst(model, mujoco.MjData(model))

    return envpg.check(arm(apply), steps=0)


@pytest.mark.parametrize(
    ("edits", "ok", "words"),
    [
        (
            ["moved"],
            False,
            "moves lower by body_pos, but the geoms, mass and inertia of upper keep the old length",
        ),
        (["moved", "longer"], False, "changes the geoms of upper, but no mass or inertia"),
        (["moved", "longer", "heavier"], True, "once per step"),
        (["mounted"], True, "note: apply moves camera by body_pos"),
    ],
)
def test_a_link_that_is_lengthened_by_halves_is_named(edits, ok, words):
    found = edited(*edits)
    assert (found.ok, words in str(found)) == (ok, True)


def test_an_unnamed_actuator_goes_by_its_joint():
    env = gym.make("Walker2d-v5").unwrapped
    set_mujoco(env, {"gear:leg_left_joint": 0.5})
    assert env.model.actuator_gear[:, 0].tolist() == [100, 100, 100, 100, 50, 100]
    with pytest.raises(envpg.InputError, match="choose from thigh_joint, leg_joint"):
        set_mujoco(env, {"gear:knee": 1.0})


@pytest.mark.skipif(not hasattr(mujoco.MjModel, "nactuator"), reason="this MuJoCo has no such actuator")
def test_an_actuator_with_several_controls():
    env = Arm('<pid name="servo" joint="shoulder" kp="2" kv="0.1"/>')
    assert env.model.nu == 3
    set_mujoco(env, {"gear": np.array([2.0, 3.0]), "gear:elbow": 10.0})
    assert env.model.actuator_gear[:, 0] == pytest.approx([2, 0.3])
