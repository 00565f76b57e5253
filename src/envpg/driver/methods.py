"""The methods by name, and their settings as JSON."""

from dataclasses import is_dataclass, replace
from typing import Any

from envpg.core.controller import Controller
from envpg.core.problem import Problem
from envpg.driver.evaluate import has_exact_answers
from envpg.errors import InputError
from envpg.exact.method import Exact
from envpg.exact.oracle import Oracle
from envpg.learn.actor_critic import ActorCritic
from envpg.learn.ppo import PPO
from envpg.learn.settings import PAPER, Learn
from envpg.runs.result import plain
from envpg.search.annealing import Annealing, Knobs

Settings = Exact | Learn | Oracle
METHODS: dict[str, Settings] = {"exact": Exact(), "learn": Learn(), "paper": PAPER, "oracle": Oracle()}
_KINDS = {kind.__name__: kind for kind in (Exact, Learn, Oracle, PPO, ActorCritic, Annealing, Knobs)}


def named_settings(problem: Problem, method: str | Settings | None) -> tuple[str, Settings]:
    if isinstance(method, Settings):
        kind = next(name for name, usual in METHODS.items() if isinstance(method, type(usual)))
        return "paper" if isinstance(method, Learn) and replace(method, starts=1) == PAPER else kind, method
    if method is None:
        method = "exact" if has_exact_answers(problem) else "learn"
    if not isinstance(method, str) or method not in METHODS:
        raise InputError(
            f"method must be one of {list(METHODS)}, or settings such as Learn(PPO()), got {method!r}"
            + ": give it as controller=" * isinstance(method, Controller)
        )
    return method, METHODS[method]


def as_json(settings: Any) -> Any:
    if type(settings) not in _KINDS.values():
        if not isinstance(value := plain(settings), str | int | float | None):
            raise InputError(
                f"A run folder holds no code, so it cannot resume with your own {type(settings).__name__}: "
                "give checkpoints= in place of out=, and the same call carries on"
            )
        return value
    fields = vars(settings) if is_dataclass(settings) else settings._asdict()
    return {"kind": type(settings).__name__, **{name: as_json(value) for name, value in fields.items()}}


def from_json(entry: Any) -> Any:
    """Only envpg's own settings can be named, so a run cannot have anything else called."""
    if not isinstance(entry, dict):
        return entry
    return _KINDS[entry["kind"]](
        **{name: from_json(value) for name, value in entry.items() if name != "kind"}
    )
