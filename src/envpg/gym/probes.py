"""Short experiments that find how an environment would give a wrong design gradient without any error.

Copies of an environment are not to be trusted, so each experiment builds a new one and replays one
seed and one list of actions. Experiments differ only in when they apply which design.
"""

import copy
import difflib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces, wrappers

from envpg.core.external import NOT_FINITE
from envpg.core.findings import PER_EPISODE, Check, Finding, idle_findings
from envpg.core.objectives import Objective
from envpg.core.parameters import Real
from envpg.errors import InputError, SolveError
from envpg.gym.copy import BadStep, Blueprint, Copy, layers
from envpg.gym.pools import fault_from
from envpg.gym.setters import is_mujoco, stale_constants

Design = dict[str, np.ndarray]

PROBE_STEPS = 20
# An array with more numbers than this is probed whole, and not number by number.
MOST_PROBED = 16
# The least that the learner perturbs a design by, as a share of its range.
SMALLEST_NUDGE = 0.01
UNSAFE_WRAPPERS = {
    wrappers.Autoreset: "follows each ending with a false step",
    wrappers.NormalizeObservation: "keeps statistics that are not saved with the policy",
    wrappers.NormalizeReward: "rescales the cost as the run goes",
}


class Inspection:
    def __init__(self, blueprint: Blueprint, parameters: Mapping[str, Real], objective: Objective) -> None:
        self.blueprint, self.parameters, self.objective = blueprint, parameters, objective
        self.steps = 0
        # Two designs well inside the box. Round shares might be the very values that hide a fault.
        self.first, self.second = self._across(0.27), self._across(0.81)

    def run(self) -> Check:
        faults = list(self._misuse())
        if faults:
            return Check(tuple(faults), simulator_steps=self.steps)
        baseline = self._replay([self.second])
        if not _same(baseline, self._replay([self.second])):
            fix = "Draw all random numbers from self.np_random, and call super().reset(seed=seed)"
            return Check(
                (Finding("fault", "Equal seeds and actions give different episodes", fix),),
                "step",
                self.steps,
            )
        reasons = list(self._reasons_to_wait(baseline))
        findings = [
            *self._compounding(baseline),
            *(Finding("note", reason, PER_EPISODE) for reason in reasons),
        ]
        findings += self._effects()
        return Check(tuple(findings), "episode" if reasons else "step", self.steps)

    def _misuse(self) -> Iterator[Finding]:
        with self._opened(self.first) as one, self._opened(self.first) as other:
            if one.env.unwrapped is other.env.unwrapped:
                yield Finding(
                    "fault", "The factory returns the same environment twice", "Build a new one in it"
                )
            for wrapper, harm in UNSAFE_WRAPPERS.items():
                if any(isinstance(layer, wrapper) for layer in layers(one.env)):
                    yield Finding(
                        "fault", f"{wrapper.__name__} {harm}", "Remove it: envpg does that work itself"
                    )
            # Some attributes only come into being at the first reset.
            other.env.reset(seed=0)
            known = [set(dir(layer)) for layer in layers(other.env)]
            one.apply(self.first)
            for layer, names in zip(layers(one.env), known, strict=True):
                yield from (
                    _new_attribute(layer, name, known[-1]) for name in sorted(set(dir(layer)) - names)
                )
            yield from stale_constants(one.env.unwrapped, other.env.unwrapped)

    def _compounding(self, baseline: np.ndarray) -> Iterator[Finding]:
        if not _same(baseline, self._replay([self.second, self.first, self.second])):
            what = "Applying a design depends on what was applied before, as with `mass *= factor`"
            yield Finding("fault", what, "Set each value from the design and a stock value alone")

    def _reasons_to_wait(self, baseline: np.ndarray) -> Iterator[str]:
        """Why a design cannot change in mid-episode."""
        if self._disturbs(baseline):
            self.blueprint = self.blueprint._replace(reapply=False)
            yield "apply disturbs a running episode"
            return
        late = self._replay([self.first], during=self.second)
        if not _same(baseline[0], late[0]):
            yield "The first observation depends on the design"
        elif not _same(baseline, late):
            yield "Some of the design takes effect only at reset"
        elif self._leaks():
            yield "The observation depends on the design"

    def _disturbs(self, baseline: np.ndarray) -> bool:
        if not _same(baseline, self._replay([self.second], each_step=True)):
            return True
        if len(baseline) > 2:
            return False
        # An episode of one step shows nothing, and may be that short because apply wrecked it.
        once = Inspection(self.blueprint._replace(reapply=False), self.parameters, self.objective)
        second, first = once._replay([self.second]), once._replay([self.first])
        self.steps += once.steps
        return not _same(baseline, second) and not _same(first, second)

    def _leaks(self) -> bool:
        with self._opened(self.second) as one:
            env = one.env.unwrapped
            # Forces and inertias in a MuJoCo observation were computed under the last step's design.
            entries = getattr(env, "observation_structure", {}) if is_mujoco(env) else {}
            if any(size for name, size in entries.items() if "qpos" not in name and "qvel" not in name):
                return True
            observe = getattr(env, "_get_obs", None) or getattr(env, "_get_ob", None)
            one.reset(self.second, seed=0)
            self._play(one, self.second)
            try:
                before = copy.deepcopy(observe()) if observe else None
            except TypeError:  # It takes arguments of its own.
                return False
            one.apply(self.first)
            return observe is not None and repr(before) != repr(observe())

    def _effects(self) -> list[Finding]:
        """Which numbers change nothing across the box, or nothing that survives rounding."""
        references = [(self._replay([design]), design) for design in (self.first, self.second)]
        idle: list[str] = []
        faint: list[str] = []
        free = 0
        for name, kind in self.parameters.items():
            indices: Sequence[Any] = list(np.ndindex(kind.shape)) if kind.low.size <= MOST_PROBED else [()]
            for index in (index for index in indices if np.any(kind.low[index] < kind.high[index])):
                free, label = free + 1, f"{name}{list(index) or ''}"

                def matters(share: float, reference: tuple, name: str = name, index: Any = index) -> bool:
                    rows, design = reference
                    changed = np.array(design[name])
                    changed[index] = self._across(share)[name][index]
                    return not _same(rows, self._replay([design | {name: changed}]), tolerance=0)

                if not matters(0.27 + SMALLEST_NUDGE, references[0]):
                    wide = matters(1.0, references[0]) or matters(0.0, references[1])
                    (faint if wide else idle).append(label)
        findings = idle_findings(idle, free)
        if faint:
            what = f"A change of {SMALLEST_NUDGE:.0%} of the range in {', '.join(faint)} showed no effect"
            findings.append(
                Finding("note", what, "If rounding hides it, widen the bounds or rescale the observation")
            )
        return findings

    def _replay(
        self, before: list[Design], during: Design | None = None, each_step: bool = False
    ) -> np.ndarray:
        """Apply designs, reset, and play under the last or `during`. A row for the reset and each step."""
        with self._opened(during or before[-1]) as one:
            for design in before[:-1]:
                one.apply(design)
            first = one.reset(before[-1], seed=0)
            return np.array([[0, 0, *first], *self._play(one, during or before[-1], each_step)], np.float32)

    def _play(self, one: Copy, design: Design, each_step: bool = False) -> list[list[float]]:
        actions, rows = copy.deepcopy(one.action_space), []
        actions.seed(0)
        for _ in range(min(PROBE_STEPS, self.objective.horizon or PROBE_STEPS)):
            if each_step:
                one.apply(design)
            self.steps += 1
            cost, terminated, observation = one.step(design, _gentle(actions, one.mask))
            rows.append([cost, terminated, *observation])
            if not np.isfinite(rows[-1]).all():
                raise BadStep(NOT_FINITE)
            if terminated:
                break
        return rows

    @contextmanager
    def _opened(self, design: Design) -> Iterator[Copy]:
        one = Copy(self.blueprint, self.objective.horizon, self.objective.discount)
        with closing(one.env):
            try:
                yield one
            except (InputError, SolveError):
                raise
            except Exception as error:
                raise fault_from(error, design).at_step(self.steps) from error

    def _across(self, share: float) -> Design:
        return {
            name: np.asarray(kind.low + share * (kind.high - kind.low))
            for name, kind in self.parameters.items()
        }


def _gentle(space: spaces.Space, mask: np.ndarray | None) -> Any:
    """A random action that the environment allows."""
    if isinstance(space, spaces.MultiDiscrete) and mask is not None:
        return space.sample(tuple(np.split(mask, np.cumsum(space.nvec)[:-1])))
    if isinstance(space, spaces.Box) and abs(np.array([space.low, space.high])).max() > 1e30:
        return space.np_random.normal(size=space.shape).clip(space.low, space.high)
    return space.sample(mask)


def _new_attribute(layer: Any, name: str, inner_names: set[str]) -> Finding:
    what = f"apply creates the attribute {name!r} on {type(layer).__name__}, which nothing reads"
    if name in inner_names:
        return Finding("fault", what, f"Set env.unwrapped.{name}")
    public = [other for other in inner_names if not other.startswith("_")]
    nearest = difflib.get_close_matches(name, public, n=1, cutoff=0.4)
    return Finding(
        "fault",
        what,
        f"Did you mean env.unwrapped.{nearest[0]}? Else define it in __init__"
        if nearest
        else "Check its name",
    )


def _same(rows: np.ndarray, others: np.ndarray, tolerance: float = 1e-6) -> bool:
    return rows.shape == others.shape and np.allclose(rows, others, rtol=tolerance, atol=0)
