"""Short experiments that find how an environment would give a wrong design gradient without any error."""

import difflib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import copy
from typing import Any

import numpy as np
from gymnasium import wrappers

from envpg.core.external import Traits
from envpg.core.findings import PER_EPISODE, Check, Finding, idle_findings
from envpg.core.layout import Layout, entries, joined
from envpg.core.objectives import Objective
from envpg.core.parameters import Real
from envpg.gym.copy import Blueprint, UnexpectedMask, layers
from envpg.gym.mujoco_checks import is_mujoco, partial_edits
from envpg.gym.replay import LONG, SHORT, Replayer, same
from envpg.gym.setters import stale_constants

RESETS = 40
SHARED_STEPS = 5  # steps, in which copies that share state will have disturbed each other
# An array with more numbers than this is probed whole, and not number by number.
MOST_PROBED = 16
# The least that the learner perturbs a design by, as a share of its range.
SMALLEST_CHANGE = 0.01
RARE = "If it acts only where random actions never lead, give GymSimulator rare_effects=True"
UNSAFE_WRAPPERS = {
    wrappers.Autoreset: "follows each ending with a false step",
    wrappers.NormalizeObservation: "keeps statistics that are not saved with the policy",
    wrappers.NormalizeReward: "rescales the cost as the run goes",
}


class Inspection:
    def __init__(self, blueprint: Blueprint, parameters: Mapping[str, Real], objective: Objective) -> None:
        self.replay = Replayer(blueprint, objective, LONG)
        self.parameters = parameters
        # Far apart, and off the box's diagonal, along which a ratio of parameters would not change.
        rng = np.random.default_rng(0)
        self.numbers = [
            {name: _between(kind, rng.uniform(*shares, kind.shape)) for name, kind in parameters.items()}
            for shares in ((0.1, 0.35), (0.65, 0.9))
        ]
        # A discrete parameter is held through an episode, so only the others need be safe to change in one.
        held = {name: self.numbers[0][name] for name, kind in parameters.items() if kind.discrete}
        self.first = self._design(self.numbers[0])
        self.second = self._design(self.numbers[1] | held)
        self.far = self._design(self.numbers[1])

    def _design(self, numbers: Mapping[str, np.ndarray]) -> dict[str, Any]:
        return Layout.of(self.parameters).design(joined(numbers.values()))

    def run(self, rare_effects: bool) -> Check:
        try:
            return self._run(rare_effects)
        except UnexpectedMask:
            self.replay.blueprint = self.replay.blueprint._replace(separate_mask=True)
            self.replay.length, self.replay.centres = LONG, 0.0
            return self._run(rare_effects)

    @property
    def traits(self) -> Traits:
        """After `run`."""
        replay = self.replay
        centres = replay.centres if np.any(replay.centres) else None
        signature = " ".join(f"{total:.5g}" for total in replay.totals)
        return Traits(
            *self._spaces,
            replay.blueprint.separate_mask,
            centres,
            replay.random,
            not replay.uses_globals,
            signature,
        )

    def _run(self, rare_effects: bool) -> Check:
        findings, reason = list(self._misuse()), None
        if Check(tuple(findings)).ok:
            findings += self._unrepeatable()
        if Check(tuple(findings)).ok:
            reason = self._reason_to_wait()
            idle, faint, free = self._weak_parameters()
            if rare_effects and len(idle) == free:
                reason, idle = "No probe showed how the design acts", []
            findings += [
                *([Finding("note", reason, PER_EPISODE)] if reason else []),
                *idle_findings(idle, free, RARE),
            ]
            if faint:
                what = (
                    f"A change of {SMALLEST_CHANGE:.0%} of the range in {', '.join(faint)} showed no effect"
                )
                fix = "That is usual for a probability. If rounding hides it, widen the bounds or rescale"
                findings.append(Finding("note", what, fix))
        return Check(tuple(findings), "episode" if reason else "step", self.replay.steps)

    def _misuse(self) -> Iterator[Finding]:
        with self.replay.opened(self.first) as one, self.replay.opened(self.first) as other:
            self._spaces = one.joined_space, one.own_actions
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
            with suppress(Exception):  # It may need a design first. Any other fault shows in the replays.
                other.env.reset(seed=0)
            known = [set(dir(layer)) for layer in layers(other.env)]
            inner: Any = one.env.unwrapped
            model = inner.model if is_mujoco(inner) else None
            stock = copy(model)
            one.apply(self.first)
            for layer, names in zip(layers(one.env), known, strict=True):
                yield from (
                    _new_attribute(layer, name, known[-1]) for name in sorted(set(dir(layer)) - names)
                )
            yield from stale_constants(inner)
            if model is not None:  # A model that has been built anew is its own stock.
                yield from partial_edits(inner.model, stock if inner.model is model else inner.model)

    def _unrepeatable(self) -> Iterator[Finding]:
        # One long episode meets a truncation now, not in mid-run. The rest are short if the design shows.
        rows = self.replay.exact_episode(self.second)
        starts = [self.replay.starts(design, RESETS) for design in (self.first, self.second)]
        # An episode's last observation is never acted on, and may be a placeholder.
        self.replay.find_centres(np.vstack([*starts, rows[rows[:, 1] == 0, 2:]]), self._spaces[0])
        self._starts_differ = not same(*(observed - self.replay.centres for observed in starts))
        self.baseline = self.whole_baseline = self.replay.rounded(rows)
        self.replay.length = SHORT
        if same(self.replay.episode(self.first), self.baseline[: SHORT + 1]) and self._any_free:
            self.replay.length = LONG
        self.baseline = self.baseline[: self.replay.length + 1]
        if not same(self.baseline, self.replay.episode(self.second)):
            fix = "Draw all random numbers from self.np_random, and call super().reset(seed=seed)"
            yield Finding("fault", "Equal seeds and actions give different episodes", fix)
        elif not same(self.baseline, self.replay.episode(self.second, self.far, self.first, self.second)):
            what = "Applying a design depends on what was applied before, as with `mass *= factor`"
            yield Finding("fault", what, "Set each value from the design and a stock value alone")
        elif self._shares_state():
            fix = "Keep all that changes in attributes of self that __init__ or reset creates"
            yield Finding(
                "fault", "Copies of the environment share state, such as a global or a class's array", fix
            )

    def _shares_state(self) -> bool:
        """If they share only the design, it is from now on applied before every step."""
        usual, length = self.replay.blueprint, self.replay.length
        self.replay.length = SHARED_STEPS
        try:
            for shared_design in (False, True):
                self.replay.blueprint = usual._replace(shared_design=shared_design)
                if same(
                    self.baseline[: SHARED_STEPS + 1], self.replay.beside_another(self.second, self.first)
                ):
                    return False
            return True
        finally:
            self.replay.length = length

    @property
    def _any_free(self) -> bool:
        return any((kind.low < kind.high).any() and not kind.discrete for kind in self.parameters.values())

    def _reason_to_wait(self) -> str | None:
        """Why the design cannot change in mid-episode, if it cannot."""
        if self._disturbs():
            return "apply disturbs a running episode"
        if self._starts_differ:
            return "The first observation depends on the design"
        if self._acts_at_reset():
            return "Some of the design takes effect only at reset"
        return "The observation depends on the design" if self._leaks() or self._blips() else None

    def _acts_at_reset(self) -> bool:
        """Over a long episode, since the effect may be a late one."""
        length, self.replay.length = self.replay.length, LONG
        rows = self.replay.episode(self.first, during=lambda time: None if time else self.second)
        self.replay.length = length
        return not same(self.whole_baseline, rows)

    def _ever_differ(self, length: int) -> bool:
        """A probability may change nothing in one short episode, so several are tried."""
        episode, seeds = self.replay.episode, range(min(RESETS, 1 + LONG // length))
        return not all(
            same(episode(self.first, seed=n), episode(self.far, seed=n), tolerance=0) for n in seeds
        )

    def _disturbs(self) -> bool:
        """Whether `apply` is only safe before a reset. If so, it is from now on only called there."""
        each_step = self.replay.episode(self.second, during=lambda _: self.second)
        usual = self.replay.blueprint
        self.replay.blueprint = usual._replace(reapply=False)
        if not same(self.baseline, each_step):
            return True
        if len(self.baseline) <= 2:  # One step shows nothing, and `apply` may be why there is only one.
            once = self.replay.episode(self.second)
            if not same(self.baseline, once) and not same(self.replay.episode(self.first), once):
                return True
        self.replay.blueprint = usual
        return False

    def _leaks(self) -> bool:
        """Whether the environment's own observer, if it has the usual name, reads the design."""
        with self.replay.opened(self.second) as one:
            env = one.env.unwrapped
            # Forces and inertias in a MuJoCo observation were computed under the last step's design.
            entries = getattr(env, "observation_structure", {}) if is_mujoco(env) else {}
            if any(size for name, size in entries.items() if "qpos" not in name and "qvel" not in name):
                return True
            observe = getattr(env, "_get_obs", None) or getattr(env, "_get_ob", lambda: None)
            one.reset(self.second, seed=0)
            self.replay.play(one, self.second)
            try:
                before = repr(observe())
            except TypeError:  # It takes arguments of its own.
                return False
            one.apply(self.first)
            return before != repr(observe())

    def _blips(self) -> bool:
        """Whether one step under another design shows in an observed number, but leaves no trace in it."""
        at = (len(self.baseline) - 1) // 2
        if at + 2 >= len(self.baseline):
            return False
        rows = self.replay.episode(self.second, during={at: self.first, at + 1: self.second}.get)
        if len(rows) != len(self.baseline):
            return False
        differs = (rows != self.baseline)[at + 1 :, 2:]
        return bool((differs[0] & ~differs[1:].any(axis=0)).any())

    def _weak_parameters(self) -> tuple[list[str], list[str], int]:
        """The numbers that change nothing, those whose small changes are lost, and how many were tried."""
        parts = {
            label: (name, index)
            for name, kind in self.parameters.items()
            for label, index in entries(name, kind.shape if kind.low.size <= MOST_PROBED else ())
            if np.any(kind.low[index] < kind.high[index])
        }
        reference = self.replay.episode(self.first)
        if self.replay.length == LONG:  # Too dear to try one by one.
            inert = not (self._starts_differ or self._ever_differ(len(reference)))
            return list(parts) if inert else [], [], len(parts)

        def matters(name: str, index: Any, share: float) -> bool:
            kind, changed = self.parameters[name], np.array(self.numbers[0][name])
            changed[index] = np.clip(changed + share * (kind.high - kind.low), kind.low, kind.high)[index]
            return not same(
                reference, self.replay.episode(self._design(self.numbers[0] | {name: changed})), tolerance=0
            )

        weak = [label for label, part in parts.items() if not matters(*part, SMALLEST_CHANGE)]
        faint = [label for label in weak if matters(*parts[label], 1) or matters(*parts[label], -1)]
        idle = [label for label in weak if label not in faint]
        # Either two designs gave different episodes, or a discrete number may act where no probe went.
        return (
            idle,
            [label for label in faint if not self.parameters[parts[label][0]].discrete],
            len(parts) + 1,
        )


def _between(kind: Real, shares: Any) -> np.ndarray:
    numbers = np.asarray(kind.low + shares * (kind.high - kind.low))
    return np.asarray(numbers.round()) if kind.discrete else numbers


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
