"""Ready-made `apply` functions, which also refresh the constants that an environment derives."""

import copy
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import gymnasium
import numpy as np

from envpg.core.findings import Finding
from envpg.errors import InputError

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
    arrays: tuple[str, ...]


MUJOCO = {
    # Scaling the inertia too keeps a body's shape, and changes its density.
    "mass": _Quantity("body", ("body_mass", "body_inertia")),
    "gear": _Quantity("actuator", ("actuator_gear",)),
    "damping": _Quantity("joint", ("dof_damping",)),
    "stiffness": _Quantity("joint", ("jnt_stiffness",)),
}


def set_classic(env: gymnasium.Env, design: Mapping[str, Any]) -> None:
    """Apply a design whose names are attributes of a classic control environment."""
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

    A value is one factor for all, or one for each body (without the world), actuator or joint.
    A name such as "mass:torso" scales one element.
    """
    inner: Any = env.unwrapped
    if not is_mujoco(inner):
        raise InputError(f"set_mujoco needs a MuJoCo environment, got {type(inner).__name__}")
    if inner not in _STOCKS or _STOCKS[inner].model is not inner.model:
        _STOCKS[inner] = _Stock(inner.model)
    _STOCKS[inner].scale(design)


class _Stock:
    def __init__(self, model: Any) -> None:
        import mujoco

        self.model, self.set_constants = model, mujoco.mj_setConst
        # mj_setConst overwrites the positions in the data that it is given.
        self.scratch = mujoco.MjData(model)
        self.arrays = {name: getattr(model, name).copy() for kind in MUJOCO.values() for name in kind.arrays}
        counts = {"body": range(1, model.nbody), "actuator": range(model.nu), "joint": range(model.njnt)}
        self.names = {owner: [getattr(model, owner)(i).name for i in rows] for owner, rows in counts.items()}

    def scale(self, design: Mapping[str, Any]) -> None:
        for quantity, factors in self._factors(design).items():
            if quantity == "mass":
                factors = np.append(1.0, factors)
            elif quantity == "damping":
                factors = factors[self.model.dof_jntid]
            for name in MUJOCO[quantity].arrays:
                getattr(self.model, name)[:] = (self.arrays[name].T * factors).T
        self.set_constants(self.model, self.scratch)

    def _factors(self, design: Mapping[str, Any]) -> dict[str, np.ndarray]:
        factors: dict[str, np.ndarray] = {}
        for name, value in design.items():
            quantity, _, element = name.partition(":")
            _require(quantity, MUJOCO, "a quantity that set_mujoco scales")
            owner = MUJOCO[quantity].owner
            names = self.names[owner]
            if element:
                _require(element, names, f"a {owner} of this model")
            if np.shape(value) not in ((), (1 if element else len(names),)):
                raise InputError(f"{name!r} must be one factor or, for all, one for each {owner}: {names}")
            chosen = slice(names.index(element), names.index(element) + 1) if element else slice(None)
            factors.setdefault(quantity, np.ones(len(names)))[chosen] *= value
        return factors


_STOCKS: WeakKeyDictionary[gymnasium.Env, _Stock] = WeakKeyDictionary()


def is_mujoco(env: Any) -> bool:
    return type(getattr(env, "model", None)).__name__ == "MjModel"


def stale_constants(env: Any, stock: Any) -> Iterator[Finding]:
    """Faults in an environment that has been given a design, seen beside one that has not."""
    stale = [name for name, value in _derived(env).items() if not math.isclose(getattr(env, name), value)]
    if stale:
        yield Finding(
            "fault",
            f"apply leaves {' and '.join(stale)} stale",
            "Use envpg.gym.set_classic, or recompute them",
        )
    if is_mujoco(env):
        import mujoco

        model, fresh = env.model, copy.copy(env.model)
        same_inertias = (model.body_inertia == stock.model.body_inertia).all()
        if same_inertias and (model.body_mass != stock.model.body_mass).any():
            yield Finding(
                "fault", "apply changes masses but not inertias", "Use envpg.gym.set_mujoco, or scale both"
            )
        mujoco.mj_setConst(fresh, mujoco.MjData(fresh))
        if not all(
            np.allclose(getattr(model, name), getattr(fresh, name))
            for name in ("body_subtreemass", "dof_invweight0")
        ):
            fix = "Use envpg.gym.set_mujoco, or call mujoco.mj_setConst on a scratch MjData"
            yield Finding("fault", "apply leaves MuJoCo's derived constants stale", fix)


def _classic_kind(env: Any) -> str | None:
    stock = (kind.__name__ for kind in type(env).__mro__ if kind.__module__.startswith("gymnasium."))
    return next((name for name in stock if name in CLASSIC), None)


def _derived(env: Any) -> dict[str, float]:
    if _classic_kind(env) != "CartPoleEnv":
        return {}
    return {"total_mass": env.masspole + env.masscart, "polemass_length": env.masspole * env.length}


def _require(name: str, known: Iterable[str], what: str) -> None:
    if name not in known:
        raise InputError(f"{name!r} is not {what}: choose from {', '.join(known)}")
