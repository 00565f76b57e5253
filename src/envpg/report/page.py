"""report.html: one file with no script and no link, in which every name from a user is escaped."""

import base64
import io
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np

from envpg.core.layout import entries
from envpg.core.parameters import shown
from envpg.report.figures import MAX_PARAMETERS, panels
from envpg.runs.history import History

MAX_ROWS = 60


class Picture(NamedTuple):
    title: str
    source: str

    @staticmethod
    def of(title: str, data: bytes, kind: str) -> Picture:
        return Picture(title, f"data:image/{kind};base64,{base64.b64encode(data).decode()}")


def run_page(result: dict[str, Any], history: History, plan: Path | None = None) -> str:
    """From result.json's content. `plan` is the map of a relay run."""
    rows, charts = list(_design_rows(result)), []
    for panel in panels(history, result["cost"]):
        panel.alone().savefig(drawing := io.BytesIO(), format="svg", metadata={"Date": None})
        charts.append(Picture.of(panel.title, drawing.getvalue(), "svg+xml"))
    return _template("run.html").render(
        result=result,
        rows=rows[:MAX_ROWS],
        more_rows=max(0, len(rows) - MAX_ROWS),
        constraints=list(_constraint_rows(result)),
        charts=charts,
        more_charts=max(0, len(history.design) - MAX_PARAMETERS),
        map=_png("Map of the users, the relays and their routes", plan),
    )


def curve_page(rows: list[dict[str, Any]], curve: Path) -> str:
    return _template("curve.html").render(rows=rows, curve=_png("Cost against the number of relays", curve))


def _png(title: str, path: Path | None) -> Picture | None:
    if path and path.is_file() and not path.is_symlink():
        return Picture.of(title, path.read_bytes(), "png")
    return None


def _design_rows(result: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for name, value in result["design"].items():
        values = np.array(value, object)
        gradients = np.array(result.get("gradient", {}).get(name), object)
        for label, index in entries(name, values.shape):
            gradient = gradients[index] if gradients.shape == values.shape else None
            bound = result["on_bounds"].get(label)
            yield {"name": label, "value": values[index], "gradient": gradient, "bound": bound}


def _constraint_rows(result: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for name, entry in result.get("constraints", {}).items():
        upper, values = entry["at_most"] is not None, np.array(entry["value"], float)
        yield entry | {
            "name": name,
            "value": values.max(initial=-np.inf) if upper else values.min(initial=np.inf),
            "entries": values.size,
            "multiplier": np.array(entry["multiplier"], float).sum(),
        }


def _number(value: Any, digits: int = 6) -> str:
    if isinstance(value, str):
        return value
    if value is None or isinstance(value, jinja2.Undefined) or not np.isfinite(value):
        return "\N{EN DASH}"
    return shown(value, digits)


@cache
def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("envpg.report"), autoescape=True, trim_blocks=True
    )
    environment.filters["number"] = _number
    return environment.get_template(name)
