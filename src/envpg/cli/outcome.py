"""What a command prints of a run, and the status that it exits with."""

import json
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from envpg.runs.folder import place_for

INTERRUPTED = 130


def tell(
    result: dict[str, Any], out: Path, as_json: bool, summary: str | None = None, target: str = ""
) -> int:
    """Print result.json's content and return the exit status. A relay run needs no `summary`."""
    status, advice = result["status"], result.get("plan", result)
    for warning in advice.get("doubts", ()):
        print(f"envpg: warning: {warning}", file=sys.stderr)
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        print(summary or "\n".join(_curve_lines(result) if "curve" in result else _plan_lines(result)))
        if "files" in result:
            print(f"Wrote {place_for(out, status)}: see report.html")
    if status == "interrupted":
        print(f"envpg: stopped early. To carry on: envpg resume {out} {target}".rstrip(), file=sys.stderr)
        return INTERRUPTED
    if status != "solved" and (breaches := advice.get("breaches")):
        remedy = "Or add relays" + ", or accept --partial coverage" * ("access_range" in breaches)
        print(
            f"envpg: no plan was found within the limits. {'. '.join(breaches.values())}. {remedy}",
            file=sys.stderr,
        )
    return 0 if status == "solved" else 1


def _plan_lines(result: dict[str, Any]) -> Iterator[str]:
    site, plan = result["site"], result["plan"]
    steps = f" and {result['simulator_steps']:,} simulator steps" if result["simulator_steps"] else ""
    if result["cost"] is None:
        verdict = "Some messages never reach a base (raise --steps, or use --method exact). Planned"
    else:
        verdict = f"Cost {result['cost']:.6g} per message"
        if site["air_to_ground"] and result["cost"] > 0:
            verdict += f" ({10 * math.log10(result['cost']):.1f} dB)"
        verdict = verdict if result["status"] == "solved" else f"NOT A PLAN ({result['status']}). {verdict}"
    yield f"{verdict}, by {result['method']} in {result['seconds']:.1f} s{steps}"
    longest = f"Longest link {plan['longest_link']:.4g} {plan['unit']}".rstrip()
    if plan["left_out"]:
        yield (
            f"{longest}. {plan['left_out']:,} of {site['users']:,} users, "
            f"{1 - plan['served_share']:.1%} by weight, are in left_out.csv"
        )
    elif plan["saving"] is not None:
        than = "cheaper than k-means" if plan["saving"] > -1e-9 else "dearer than k-means without limits"
        yield f"{longest}. {abs(plan['saving']):.1%} {than}"
    yield from plan.get("assumptions", ())
    altitude = "  altitude m" if site["air_to_ground"] else ""
    axes = "".join(f"{axis:>14}" for axis in site["axes"])
    yield f"{'':9}{axes}{altitude}{'users':>9}{'load':>6}  sends to"
    for relay in plan["relays"]:
        place = "".join(f"{relay[axis]:z14.{plan['decimals']}f}" for axis in site["axes"])
        place += f"{relay['altitude']:12.1f}" if altitude else ""
        yield (
            f"{relay['id']:9}{place}{relay['users']:9,}{relay['load']:6.0%}  "
            f"{relay['to']}{' (fixed)' * relay['fixed']}"
        )


def _curve_lines(result: dict[str, Any]) -> Iterator[str]:
    yield f"{'relays':>6}{'cost':>14}{'saving':>9}{'longest link':>14}  status"
    for row in result["curve"]:
        solved = row["status"] == "solved"
        cost = f"{row['cost']:.6g}" if solved else ""
        saving = f"{row['saving']:z.1%}" if solved and not row["left_out"] else ""
        left_out = f", {row['left_out']:,} left out" if row["left_out"] else ""
        yield f"{row['relays']:6}{cost:>14}{saving:>9}{row['longest_link']:14.4g}  {row['status']}{left_out}"
    yield from result.get("assumptions", ())
