"""The files of a relay run."""

from pathlib import Path
from typing import Any

import numpy as np

from envpg.relay.picture import save_picture
from envpg.relay.planner import Plan
from envpg.runs.folder import write_csv
from envpg.runs.solution import write_solution


def write_plan(plan: Plan, folder: Path) -> dict[str, Any]:
    """Write a plan's files into an existing folder, and return result.json's content."""
    site, names = plan.site, plan.target_names
    relays = zip(names, *plan.relays.T.tolist(), strict=False)
    write_csv(folder / "relays.csv", ["id", "x", "y"], relays)
    senders = [*map(as_text, site.users.ids), *names[:-1]]
    targets = [names[target] for target in (*plan.user_targets, *plan.relay_targets)]
    write_csv(folder / "routes.csv", ["from", "to"], zip(senders, targets, strict=True))
    save_picture(plan, folder / "plan.png")
    settings = {name: getattr(site, name) for name in ("relays", "reliability", "sharpness", "hop_cost")}
    details = {"users": len(site.users.ids), "base": np.asarray(site.base).tolist(), **settings}
    return write_solution(plan.solution, folder, site=details)


def as_text(name: str) -> str:
    """A user's name, marked so that a spreadsheet does not run it as a formula."""
    is_number = name[1:].replace(".", "", 1).isdecimal() and name[0] == "-"
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) and not is_number else name
