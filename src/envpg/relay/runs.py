"""Relay runs on disk: one plan, or a plan for each count of relays, in a way that can be resumed."""

import json
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
lazy import shapely

from envpg.errors import InputError
from envpg.parcels import each_result
from envpg.relay.site import Site
from envpg.relay.users import Users
from envpg.runs.folder import (
    CHECKPOINTS,
    JOB,
    RESULT,
    SOLUTION_FILES,
    claimed,
    discard,
    finish,
    is_plan,
    place_for,
    read_job,
    recorded,
    reopened,
    resumable,
    write_csv,
    write_json,
    writing,
)
from envpg.runs.result import DAMAGE, plain, reading, write_result
lazy from envpg.relay.files import write_plan
lazy from envpg.relay.picture import save_curve
lazy from envpg.relay.planner import plan_relays

PLAN_FILES = *SOLUTION_FILES, "relays.csv", "routes.csv", "left_out.csv", "plan.geojson", "plan.png"
CURVE_FILES = RESULT, "report.html", "curve.csv", "curve.png"


def write_plans(
    site: Site,
    out: str | Path,
    *,
    counts: Iterable[int] | None = None,
    method: str = "exact",
    steps: int | None = None,
    seed: int = 0,
    force: bool = False,
    progress: bool = False,
    executor: Executor | None = None,
) -> dict[str, Any]:
    """Plan a site and write a run folder, as `envpg relay` does.

    Args:
        site: The users, bases, link costs and limits.
        out: The folder to write.
        counts: Numbers of new relays, in place of `site.relays`. Each gets a plan, and their costs a curve.
        method: "exact", "learn" or "paper".
        steps: A cap on the simulator steps of each plan.
        seed: The random seed.
        force: Whether to replace a run that is already in `out`.
        progress: Whether to show a progress bar.
        executor: Runs the counts, or else the candidates of the search, in parallel.

    Returns:
        The content of result.json.

    Example:
        >>> site = envpg.relay.Site(envpg.relay.Users.at([[0, 0]]), base=(6, 8), relays=1)
        >>> result = envpg.relay.write_plans(site, "run")
        >>> result["status"], round(result["cost"], 3)
        ('solved', 50.0)
    """
    with open_job(site, Path(out), counts, method, steps, seed, force) as job:
        return carry_on_plans(Path(out), job, progress, executor)


@contextmanager
def open_job(
    site: Site,
    out: Path,
    counts: Iterable[int] | None,
    method: str,
    steps: int | None,
    seed: int,
    force: bool,
    inputs: Iterable[Path] = (),
) -> Iterator[dict[str, Any] | None]:
    """Lock the folder, save the job in it so that the run can be resumed, and yield the job."""
    counts = None if counts is None else sorted(set(map(int, counts)))
    if counts == []:
        raise InputError("counts must hold at least one number of relays")
    for count in {min(counts), max(counts)} if counts else ():
        replace(site, relays=count)  # Raises if the count is invalid.
    nested = [f"{_folder_name(count)}/{name}" for count in counts or () for name in PLAN_FILES]
    names = PLAN_FILES if counts is None else [*CURVE_FILES, *nested]

    def write_job(folder: Path) -> None:
        users = site.users
        np.savez(folder / "users.npz", positions=users.positions, weights=users.weights)
        settings = site.settings | {
            "users": {"ids": users.ids, "geographic": users.geographic, "unit": users.unit},
            "no_fly": None if site.no_fly is None else site.no_fly.wkb_hex,
        }
        job = {"command": "relay", "counts": counts, "method": method, "steps": steps, "seed": seed}
        paths = [str(path.resolve()) for path in inputs]
        write_json(folder / JOB, plain(job | {"site": settings, "inputs": paths}))

    with claimed(out, names, force, write_job, inputs):
        yield read_job(out)


def resume_plans(
    run: str | Path, *, progress: bool = False, executor: Executor | None = None
) -> dict[str, Any]:
    """Continue a relay run that was interrupted or killed. A finished run is only read.

    Args:
        run: The folder of `write_plans` or `envpg relay`. The input files are not needed.
        progress: Whether to show a progress bar.
        executor: As for `write_plans`.

    Returns:
        The content of result.json.

    Example:
        >>> site = envpg.relay.Site(envpg.relay.Users.at([[0, 0]]), base=(6, 8), relays=1)
        >>> _ = envpg.relay.write_plans(site, "run")
        >>> envpg.relay.resume_plans("run")["status"]
        'solved'
    """
    with reopened(Path(run)) as job:
        return carry_on_plans(Path(run), job, progress, executor)


def carry_on_plans(
    run: Path, job: dict[str, Any] | None, progress: bool, executor: Executor | None
) -> dict[str, Any]:
    """`resume_plans`, for a caller that has locked the folder."""
    if job is None:
        with reading(run) as result:
            if is_plan(result):
                return result
    if job is None or job.get("command") != "relay":
        raise InputError(
            f"{run} is a run of a Problem, which must be given again, as in envpg resume RUN FILE.py:NAME"
        )
    try:
        site = _read_site(job["site"], run)
        options = {name: job[name] for name in ("method", "steps", "seed")}
        counts, inputs = job["counts"], list(map(Path, job["inputs"]))
    except DAMAGE as error:
        raise InputError(
            f"{run / CHECKPOINTS} is damaged or of another release ({error!r}): start again with --force"
        ) from None
    if counts is None:
        plan = plan_relays(
            site, **options, progress=progress, executor=executor, checkpoints=run / CHECKPOINTS
        )
        if plan.solution.status != "interrupted":
            _discard_other_plans(run, [])
        result = _save_plan(plan, run, inputs)
    else:
        options["progress"] = progress and executor is None
        result = _plan_curve(site, run, counts, options, executor, inputs)
    if result["status"] != "interrupted":
        finish(run)
    return result


def _plan_curve(
    site: Site,
    run: Path,
    counts: list[int],
    options: dict[str, Any],
    executor: Executor | None,
    inputs: list[Path],
) -> dict[str, Any]:
    def rows() -> list[dict[str, Any]]:
        return [json.loads(path.read_bytes()) for path in map(row_file, counts) if path.exists()]

    def row_file(count: int) -> Path:
        return run / CHECKPOINTS / f"done-{int(count)}.json"

    def call(count: int) -> Any:
        # A worker may be on another machine, so there only a finished plan is kept.
        checkpoints = None if executor else run / CHECKPOINTS / _folder_name(count)
        return partial(plan_relays, replace(site, relays=count), **options, checkpoints=checkpoints)

    for _, plan in each_result(executor, [call(count) for count in counts if not row_file(count).exists()]):
        count = plan.site.relays
        result = _save_plan(plan, run / _folder_name(count), inputs)
        if result["status"] == "interrupted":
            return {"status": "interrupted", "curve": rows()}
        row = {"relays": count, "status": result["status"], "cost": result["cost"]}
        row |= {name: result["plan"][name] for name in ("k_means_cost", "saving", "longest_link", "left_out")}
        if row["left_out"]:  # K-means serves everyone, so the two costs do not compare.
            row["saving"] = None
        write_json(row_file(count), row)
    return _save_curve_run(rows(), run, inputs)


def _save_curve_run(rows: list[dict[str, Any]], run: Path, inputs: list[Path]) -> dict[str, Any]:
    counts = [row["relays"] for row in rows]
    _discard_other_plans(run, counts)
    with writing(run, CURVE_FILES, True, inputs) as draft:
        write_csv(draft / "curve.csv", rows[0], (row.values() for row in rows))
        save_curve(rows, draft / "curve.png")
        status = "solved" if any(row["status"] == "solved" for row in rows) else rows[-1]["status"]
        last = run / _folder_name(counts[-1])
        with reading(last) as largest:
            advice = {name: largest["plan"][name] for name in ("breaches", "doubts", "assumptions")}
        return write_result({"status": status, "curve": rows, **advice}, draft)


def _save_plan(plan: Any, folder: Path, inputs: list[Path]) -> dict[str, Any]:
    with (
        resumable(folder),
        writing(place_for(folder, plan.solution.status), PLAN_FILES, True, inputs) as draft,
    ):
        return write_plan(plan, draft)


def _discard_other_plans(run: Path, counts: list[int]) -> None:
    """Remove the plans of the curve that this run replaces, except those with these counts."""
    for row in recorded(run).get("curve", ()):
        if row["relays"] not in counts:
            discard(run / _folder_name(row["relays"]))


def _folder_name(count: int) -> str:
    return f"relays-{int(count)}"


def _read_site(settings: dict[str, Any], run: Path) -> Site:
    saved, zones = settings["users"], settings["no_fly"]
    with np.load(run / CHECKPOINTS / "users.npz") as arrays:
        positions, weights = arrays["positions"], arrays["weights"]
    users = Users(positions, weights, tuple(saved["ids"]), saved["geographic"], saved["unit"])
    if zones is not None:
        zones = shapely.from_wkb(zones)
    settings.update(users=users, no_fly=zones)
    return Site(**settings)
