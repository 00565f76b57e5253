"""The map of a plan, and the curve of cost against the number of relays."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, Patch, PathPatch
from matplotlib.path import Path as Outline
from matplotlib.ticker import MaxNLocator
lazy import shapely

from envpg.relay.plan import Plan
from envpg.relay.polygons import polygons_of
from envpg.relay.site import Site

INK, ALARM = "#222222", "#c1121f"
PALETTE = np.array(
    [
        *colormaps["tab10"]([0, 1, 2, 4, 5, 6, 8, 9]),
        *colormaps["Dark2"](range(7)),
        *colormaps["tab20b"]([1, 5, 13]),
    ]
)
Style = dict[str, Any]
ZONE_STYLE: Style = {"facecolor": "#00000012", "edgecolor": "#777777", "hatch": "////", "linewidth": 0.6}
RANGE_STYLE: Style = {"fill": False, "linestyle": "--", "linewidth": 0.9, "in_layout": False}
RELAY_STYLE: Style = {"c": "white", "linewidths": 2.5, "zorder": 4}
# More users than this look no different, and take longer to draw.
MAX_DRAWN, MAX_LINKED = 100_000, 120


def save_picture(plan: Plan, path: Path) -> None:
    site = plan.site
    width, height = np.ptp(site.corners, axis=0) + 0.3 * (site.span or 1)
    figure = Figure(figsize=(6.4, float(np.clip(1.3 + 5.8 * height / width, 4, 8))), layout="constrained")
    axes = figure.subplots()
    draw_plan(axes, plan)
    counts = f"relays: {site.all_relays}, users: {len(site.users.ids):,}"
    status, centre = plan.solution.status, site.frame.centre
    verdict = f"Cost {plan.cost:.6g} per message" if status == "solved" else status.capitalize()
    axes.set(title=f"{verdict} ({counts})", xlabel="x", ylabel="y")
    if site.users.geographic:
        axes.set(xlabel=f"km east of {centre[0]:.3f}, {centre[1]:.3f}", ylabel="km north")
    figure.legend(handles=legend_entries(plan), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=160)


def draw_plan(axes: Axes, plan: Plan) -> None:
    """Users in the colour of their relay, and an arrow for each relay's intended hop."""
    site, count = plan.site, len(plan.relays)
    shift = 0 if site.users.geographic else site.frame.centre
    users = site.points + shift
    targets = site.frame.to_plane(plan.places) + shift
    colours = np.vstack([_colours(targets[:count]), [[0.3, 0.3, 0.3, 1]] * len(site.bases)])
    _draw_users(axes, plan, users, targets, colours)

    for number, (place, target) in enumerate(zip(targets, plan.relay_targets, strict=False)):
        too_long = plan.relay_lengths[number] > (site.backhaul_range or np.inf)
        arrow = {"arrowstyle": "-|>", "color": ALARM if too_long else INK, "shrinkA": 8, "shrinkB": 8}
        axes.annotate("", tuple(targets[target]), tuple(place), arrowprops=arrow)
        axes.text(*place, str(number + 1), ha="center", va="center_baseline", size=8, weight="bold", zorder=5)  # type: ignore[call-arg]
        if site.access_range is not None:
            radius = np.sqrt(max(0, site.access_range**2 - (plan.altitudes[number] / site.metres) ** 2))
            axes.add_artist(Circle(tuple(place), radius, color=colours[number], **RANGE_STYLE))
    for rows, marker, size in ((np.s_[: site.relays], "o", 190), (np.s_[site.relays : count], "D", 140)):
        if len(targets[rows]):
            edges = colours[rows].tolist()
            axes.scatter(*targets[rows].T, s=size, marker=marker, edgecolors=edges, **RELAY_STYLE)  # type: ignore[misc]
    axes.scatter(*targets[count:].T, s=150, marker="s", c=INK, zorder=3)  # type: ignore[misc]
    for number, place in enumerate(targets[count:] if len(site.bases) > 1 else [], start=1):
        axes.text(*place, str(number), ha="center", va="center_baseline", size=8, color="white", zorder=3.5)  # type: ignore[call-arg]
    if site.no_fly is not None:
        _draw_zones(axes, site, shift)
    axes.set_aspect("equal", adjustable="datalim")
    axes.margins(0.06)
    axes.spines[["top", "right"]].set_visible(False)


def legend_entries(plan: Plan) -> list[Any]:
    site = plan.site
    hollow = {"ls": "", "mfc": "white", "mew": 2, "color": PALETTE[0]}
    entries = [
        (True, Line2D([], [], label="user, coloured by relay", ls="", marker="o", ms=4, color=PALETTE[0])),
        (site.relays, Line2D([], [], label="relay", marker="o", ms=10, **hollow)),
        (len(site.fixed_relays), Line2D([], [], label="fixed relay", marker="D", ms=8, **hollow)),
        (True, Line2D([], [], label="base", ls="", marker="s", ms=9, color=INK)),
        (True, Line2D([], [], label="intended hop", color=INK)),
        (site.access_range, Line2D([], [], label="access range", ls="--", color=PALETTE[0])),
        (_unreached(plan).any(), Line2D([], [], label="out of reach", ls="", marker="x", color=ALARM)),
        (site.no_fly is not None, Patch(label="no-fly zone", **ZONE_STYLE)),
    ]
    return [entry for shown, entry in entries if shown]


def save_curve(rows: list[dict[str, Any]], path: Path) -> None:
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes, counts = figure.subplots(), [row["relays"] for row in rows]
    costs = [row["cost"] if row["status"] == "solved" else np.nan for row in rows]
    axes.plot(counts, costs, "o-", label="plan")
    baseline = [row["k_means_cost"] for row in rows]
    axes.plot(counts, baseline, "s--", color="#888888", ms=4, label="k-means, without limits")
    if missing := [count for count, cost in zip(counts, costs, strict=True) if np.isnan(cost)]:
        heights, along_x = np.full(len(missing), 0.04), axes.get_xaxis_transform()
        axes.plot(missing, heights, "x", color=ALARM, transform=along_x, label="no plan found")
    axes.set(xlabel="new relays", ylabel="cost per message", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=160)


def _unreached(plan: Plan) -> np.ndarray:
    return ~plan.served | (plan.user_lengths > (plan.site.access_range or np.inf))


def _colours(relays: np.ndarray) -> np.ndarray:
    """Where colours must repeat, each relay takes the one whose nearest other use is farthest away."""
    chosen = np.arange(len(relays)) % len(PALETTE)
    for number in range(len(PALETTE), len(relays)):
        nearest = np.full(len(PALETTE), np.inf)
        np.minimum.at(nearest, chosen[:number], np.linalg.norm(relays[:number] - relays[number], axis=1))
        chosen[number] = nearest.argmax()
    return PALETTE[chosen]


def _draw_users(axes: Axes, plan: Plan, users: np.ndarray, targets: np.ndarray, colours: np.ndarray) -> None:
    weights = plan.site.users.weights
    drawn = np.arange(0, len(users), -(-len(users) // MAX_DRAWN))
    areas = min(20, 20 * (500 / len(drawn)) ** 0.5) * (weights / weights.mean()).clip(0.4, 8)
    unreached = _unreached(plan)
    drawn = drawn[~unreached[drawn]]
    axes.scatter(
        *users[drawn].T, s=areas[drawn], c=colours[plan.user_targets[drawn]], alpha=0.7, linewidths=0
    )  # type: ignore[misc]
    size = 30 if unreached.sum() < 500 else 2
    axes.scatter(*users[unreached][:MAX_DRAWN].T, s=size, marker="x", c=ALARM, linewidths=1.2)  # type: ignore[misc]
    for user in drawn if len(users) <= MAX_LINKED else ():
        target = plan.user_targets[user]
        x, y = np.transpose([users[user], targets[target]])
        axes.plot(x, y, color=colours[target], alpha=0.35, linewidth=0.7, zorder=1)


def _draw_zones(axes: Axes, site: Site, shift: Any) -> None:
    zones = site.frame.shapes_in_plane(site.no_fly, 3 * (site.span or 1))
    for polygon in polygons_of(shapely.orient_polygons(zones)):
        rings = [
            Outline(shapely.get_coordinates(ring) + shift, closed=True) for ring in shapely.get_rings(polygon)
        ]
        axes.add_artist(
            PathPatch(Outline.make_compound_path(*rings), zorder=0, in_layout=False, **ZONE_STYLE)
        )
