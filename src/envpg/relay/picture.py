"""The picture of a plan."""

from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from envpg.relay.planner import Plan

INK = "#222222"
PALETTE = np.array([*colormaps["tab10"](range(10)), *colormaps["tab20"](range(1, 20, 2))])


def save_picture(plan: Plan, path: Path) -> None:
    figure = Figure(figsize=(8, 5.6), layout="constrained")
    axes = figure.subplots()
    draw_plan(axes, plan)
    site = plan.site
    counts = f"relays: {site.relays}, users: {len(site.users.ids):,}, reliability: {site.reliability:g}"
    axes.set(title=f"Cost {plan.cost:.6g} per message ({counts})", xlabel="x", ylabel="y")
    figure.legend(handles=legend_entries(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=120)


def draw_plan(axes: Axes, plan: Plan) -> None:
    """Users in the colour of their relay, and an arrow for each relay's intended hop."""
    users, relays = plan.site.users, plan.relays
    colours = PALETTE[np.arange(len(relays)) % len(PALETTE)]
    areas = min(16, 16 * (500 / len(users.ids)) ** 0.5) * (users.weights / users.weights.mean()).clip(0.3, 8)
    x, y = users.positions.T
    axes.scatter(x, y, s=areas, c=colours[plan.user_targets], alpha=0.65, linewidths=0)

    targets = np.vstack([relays, plan.site.base])
    arrow = {"arrowstyle": "-|>", "color": INK, "shrinkA": 8, "shrinkB": 8}
    for number, (place, target) in enumerate(zip(relays, plan.relay_targets, strict=True), start=1):
        axes.annotate("", tuple(targets[target]), tuple(place), arrowprops=arrow)
        axes.text(
            place[0],
            place[1],
            str(number),
            ha="center",
            va="center_baseline",
            size=8,
            weight="bold",
            zorder=5,
        )
    x, y = targets.T
    axes.scatter(x[:-1], y[:-1], s=190, c="white", edgecolors=colours.tolist(), linewidths=2.5, zorder=4)
    axes.scatter(x[-1], y[-1], s=150, marker="s", c=INK, zorder=3)
    axes.set_aspect("equal", adjustable="datalim")
    axes.margins(0.06)
    axes.spines[["top", "right"]].set_visible(False)


def legend_entries() -> list[Line2D]:
    return [
        Line2D([], [], label="user, coloured by relay", ls="", marker="o", ms=4, color=PALETTE[0]),
        Line2D([], [], label="relay", ls="", marker="o", ms=10, mfc="white", mew=2, color=PALETTE[0]),
        Line2D([], [], label="base", ls="", marker="s", ms=9, color=INK),
        Line2D([], [], label="intended hop", color=INK),
    ]
