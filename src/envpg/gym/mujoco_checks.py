"""What goes wrong in MuJoCo without an error: a model that is edited by halves, and physics that diverges."""

import copy
import sys
from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any

import numpy as np
lazy import mujoco

from envpg.core.findings import Finding
from envpg.core.python_state import attributes

_DIVERGED = (
    "diverged (MuJoCo met a NaN or huge {}, and reset itself): shorten its timestep, or narrow the bounds"
)
_FULL = "dropped {} for lack of memory: raise `memory` in the model's <size>"
# By the name of MuJoCo's warning. Each completes "the simulator ...".
WARNINGS = {
    "mjWARN_BADQPOS": _DIVERGED.format("position"),
    "mjWARN_BADQVEL": _DIVERGED.format("velocity"),
    "mjWARN_BADQACC": _DIVERGED.format("acceleration"),
    "mjWARN_BADCTRL": "gave MuJoCo a NaN or huge control, which it took for 0: guard it",
    "mjWARN_CONTACTFULL": _FULL.format("contacts"),
    "mjWARN_CNSTRFULL": _FULL.format("constraints"),
}
# What mj_setConst derives, and a step reads.
DERIVED = "body_subtreemass", "dof_invweight0", "body_sameframe", "geom_sameframe", "geom_rbound"


def is_mujoco(env: Any) -> bool:
    return type(getattr(env, "model", None)).__name__ == "MjModel"


def data_getter(env: Any) -> Callable[[Any], Any] | None:
    """For the MjData that an environment or one of its parts holds, which `apply` may replace."""
    if "mujoco" not in sys.modules:
        return None
    own = vars(env)
    parts = {f"{name}.{inner}": value for name in own for inner, value in attributes(own[name]).items()}
    paths = [path for path, value in (own | parts).items() if type(value).__name__ == "MjData"]
    # Any others are likely to be scratch space, in which the environment may try what it likes.
    return attrgetter("data" if "data" in paths else paths[0]) if paths else None


def hidden_failure(data: Any) -> str | None:
    """MuJoCo only counts these, and goes on from the model's first pose. A reset clears the counts."""
    counts = data.warning.number
    if not any(counts.tolist()):
        return None
    return next((what for name, what in WARNINGS.items() if counts[getattr(mujoco.mjtWarning, name)]), None)


def partial_edits(model: Any, stock: Any) -> Iterator[Finding]:
    """What `apply` left as it was in `stock`, though MuJoCo's compiler would have changed it."""
    yield from _stale_bodies(model, stock)
    fresh = copy.copy(model)
    mujoco.mj_setConst(fresh, mujoco.MjData(fresh))
    if not all(np.allclose(getattr(model, name), getattr(fresh, name)) for name in DERIVED):
        fix = "Use envpg.gym.set_mujoco, or call mujoco.mj_setConst on a scratch MjData"
        yield Finding("fault", "apply leaves MuJoCo's derived constants stale", fix)


def _stale_bodies(model: Any, stock: Any) -> Iterator[Finding]:
    def changed(*names: str) -> Any:
        differences = [getattr(model, name) != getattr(stock, name) for name in names]
        return np.column_stack(differences).any(axis=1)

    def bodies(where: np.ndarray) -> str:
        return ", ".join(model.body(number).name or f"body {number}" for number in np.flatnonzero(where))

    numbers = np.arange(model.nbody)
    reshaped = np.isin(numbers, model.geom_bodyid[changed("geom_size", "geom_pos")])
    moving = model.body_weldid > 0  # The mass of anything else plays no part.
    rebuild = "mj_setConst does not change those: set them too, or build the model again from its XML"
    if (where := changed("body_mass") & ~changed("body_inertia") & stock.body_inertia.any(axis=1)).any():
        what = f"apply changes masses but not inertias ({bodies(where)})"
        yield Finding("fault", what, "Use envpg.gym.set_mujoco, or scale both")
    if (where := reshaped & moving & (stock.body_mass > 0) & ~changed("body_inertia", "body_ipos")).any():
        yield Finding("fault", f"apply changes the geoms of {bodies(where)}, but no mass or inertia", rebuild)
    for child in np.flatnonzero(changed("body_pos")).tolist():
        if (parent := model.body_parentid[child]) and not reshaped[parent]:
            what = (
                f"apply moves {bodies(numbers == child)} by body_pos, but the geoms, mass and inertia of "
                f"{bodies(numbers == parent)} keep the old length"
            )
            if _ends_a_link(stock, child):
                yield Finding("fault", what, rebuild)
            else:
                yield Finding("note", what, "That is no fault if only its mounting point is meant to move")


def _ends_a_link(model: Any, child: int) -> bool:
    """Whether a body is attached at the end of one of its parent's capsules or cylinders."""
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    attached = data.xanchor[model.body_jntadr[child]] if model.body_jntnum[child] else data.xpos[child]
    is_rod = np.isin(model.geom_type, [mujoco.mjtGeom.mjGEOM_CAPSULE, mujoco.mjtGeom.mjGEOM_CYLINDER])
    rods = is_rod & (model.geom_bodyid == model.body_parentid[child])
    radii, half_lengths, _ = model.geom_size[rods].T
    halves = data.geom_xmat[rods][:, 2::3] * half_lengths[:, None]
    gaps = np.linalg.norm(data.geom_xpos[rods] + np.array([halves, -halves]) - attached, axis=-1)
    return bool((gaps <= 2 * radii).any())
