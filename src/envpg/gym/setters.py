"""Ready-made `apply` functions, which also refresh the constants that an environment derives."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import gymnasium
import numpy as np
lazy import mujoco

from envpg.core.findings import Finding
from envpg.errors import InputError
from envpg.gym.mujoco_checks import is_mujoco

# What each environment's `step` really reads. Acrobot's LINK_LENGTH_2 is only drawn.
CLASSIC = {
    "CartPoleEnv": ("gravity", "masscart", "masspole", "length", "force_mag"),
    "PendulumEnv": ("g", "m", "l", "max_speed"),
    "AcrobotEnv": (
        "LINK_LENGTH_1",
        "LINK_MASS_1",
        "LINK_MASS_2",
        "LINK_COM_POS_1",
        "LINK_COM_POS_2",
        "LINK_MOI",
    ),
    "MountainCarEnv": ("force", "gravity"),
    "Continuous_MountainCarEnv": ("power",),
}


class _Quantity(NamedTuple):
    owner: str  # the kind of MuJoCo element that has it
    arrays: tuple[str, ...]  # Older versions of MuJoCo lack the polynomial ones.


MUJOCO = {
    # Scaling the inertia too keeps a body's shape, and changes its density.
    "mass": _Quantity("body", ("body_mass", "body_inertia")),
    "gear": _Quantity("actuator", ("actuator_gear",)),
    "damping": _Quantity("joint", ("dof_damping", "dof_dampingpoly")),
    "stiffness": _Quantity("joint", ("jnt_stiffness", "jnt_stiffnesspoly")),
}


def set_classic(env: gymnasium.Env, design: Mapping[str, Any]) -> None:
    """Apply a design whose names are attributes of a classic control environment.

    Args:
        env: CartPole, Pendulum, Acrobot or MountainCar. Its derived constants are refreshed too.
        design: The values by name.

    Example:
        >>> import gymnasium as gym
        >>> env = gym.make("CartPole-v1")
        >>> envpg.gym.set_classic(env, {"masscart": 2.0, "masspole": 0.5})
        >>> env.unwrapped.total_mass
        2.5
    """
    inner: Any = env.unwrapped
    kind = _classic_kind(inner)
    if kind is None:
        raise InputError(f"set_classic knows {', '.join(CLASSIC)}, but not {type(inner).__name__}")
    for name, value in design.items():
        _require(name, CLASSIC[kind], f"a parameter of {kind}")
        setattr(inner, name, value)
    for name, value in _derived(inner).items():
        setattr(inner, name, value)


def set_mujoco(env: gymnasium.Env, design: Mapping[str, Any]) -> None:
    """Scale a MuJoCo model's stock values. Names are "mass", "gear", "damping" and "stiffness".

    Args:
        env: A MuJoCo environment.
        design: Each value is one factor for all, or one for each body (without the world), actuator or joint.
            A name such as "mass:torso" scales one element. An unnamed actuator goes by the name of its joint.

    Example:
        >>> import gymnasium as gym
        >>> env = gym.make("Hopper-v5")
        >>> envpg.gym.set_mujoco(env, {"gear": [0.5, 1.0, 1.0], "mass:torso": 1.2})
        >>> env.unwrapped.model.actuator_gear[:, 0].tolist()
        [100.0, 200.0, 200.0]
    """
    inner: Any = env.unwrapped
    if not is_mujoco(inner):
        raise InputError(f"set_mujoco needs a MuJoCo environment, got {type(inner).__name__}")
    if inner not in _STOCKS or _STOCKS[inner].model is not inner.model:
        _STOCKS[inner] = _Stock(inner.model)
    _STOCKS[inner].scale(design)


class _Stock:
    def __init__(self, model: Any) -> None:
        self.model, self.set_constants = model, mujoco.mj_setConst
        # mj_setConst overwrites the positions in the data that it is given.
        self.scratch = mujoco.MjData(model)
        names = (name for kind in MUJOCO.values() for name in kind.arrays if hasattr(model, name))
        self.arrays = {name: getattr(model, name).copy() for name in names}
        # `nu` counts controls, of which an actuator may have several, as it may of rows of gears.
        actuators = np.arange(len(model.actuator_trntype))
        self.names = {
            "body": [model.body(number).name for number in range(1, model.nbody)],
            "joint": [model.joint(number).name for number in range(model.njnt)],
            "actuator": [_actuator_name(model, number) for number in actuators.tolist()],
        }
        # For each row of a quantity's arrays, the element that it belongs to. The world has no mass to scale.
        self.owners = {
            "mass": np.arange(-1, model.nbody - 1),
            "gear": np.repeat(actuators, getattr(model, "actuator_outnum", 1)),
            "damping": model.dof_jntid,
            "stiffness": np.arange(model.njnt),
        }

    def scale(self, design: Mapping[str, Any]) -> None:
        for quantity, factors in self._factors(design).items():
            by_row = np.append(factors, 1.0)[self.owners[quantity]]
            for name in self.arrays.keys() & MUJOCO[quantity].arrays:
                getattr(self.model, name)[:] = (self.arrays[name].T * by_row).T
        self.set_constants(self.model, self.scratch)

    def _factors(self, design: Mapping[str, Any]) -> dict[str, np.ndarray]:
        factors: dict[str, np.ndarray] = {}
        for name, value in design.items():
            quantity, _, element = name.partition(":")
            _require(quantity, MUJOCO, "a quantity that set_mujoco scales")
            owner = MUJOCO[quantity].owner
            names = self.names[owner]
            if element:
                _require(element, dict.fromkeys(filter(None, names)), f"the name of any {owner} here")
            if np.shape(value) not in ((), (1 if element else len(names),)):
                raise InputError(f"{name!r} must be one factor or, for all, one for each {owner}: {names}")
            chosen: Any = [element == other for other in names] if element else slice(None)
            factors.setdefault(quantity, np.ones(len(names)))[chosen] *= value
        return factors


def _actuator_name(model: Any, number: int) -> str:
    """An unnamed actuator goes by the name of what it drives."""
    transmissions, kinds = mujoco.mjtTrn, mujoco.mjtObj
    driven = {
        transmissions.mjTRN_JOINT: kinds.mjOBJ_JOINT,
        transmissions.mjTRN_JOINTINPARENT: kinds.mjOBJ_JOINT,
        transmissions.mjTRN_TENDON: kinds.mjOBJ_TENDON,
        transmissions.mjTRN_SITE: kinds.mjOBJ_SITE,
        transmissions.mjTRN_BODY: kinds.mjOBJ_BODY,
    }.get(transmissions(model.actuator_trntype[number]))
    own = mujoco.mj_id2name(model, kinds.mjOBJ_ACTUATOR, number)
    return own or (driven and mujoco.mj_id2name(model, driven, model.actuator_trnid[number, 0])) or ""


_STOCKS: WeakKeyDictionary[gymnasium.Env, _Stock] = WeakKeyDictionary()


def stale_constants(env: Any) -> Iterator[Finding]:
    """Faults in a classic control environment that has been given a design."""
    stale = [name for name, value in _derived(env).items() if not math.isclose(getattr(env, name), value)]
    if stale:
        fix = "Use envpg.gym.set_classic, or recompute them"
        yield Finding("fault", f"apply leaves {' and '.join(stale)} stale", fix)


def _classic_kind(env: Any) -> str | None:
    stock = (kind.__name__ for kind in type(env).__mro__ if kind.__module__.startswith("gymnasium."))
    return next((name for name in stock if name in CLASSIC), None)


def _derived(env: Any) -> dict[str, float]:
    if _classic_kind(env) != "CartPoleEnv":
        return {}
    return {"total_mass": env.masspole + env.masscart, "polemass_length": env.masspole * env.length}


def _require(name: str, known: Iterable[str], what: str) -> None:
    if name not in known:
        raise InputError(
            f"{name!r} is not {what}: choose from {', '.join(known) or 'none, as none is named'}"
        )
