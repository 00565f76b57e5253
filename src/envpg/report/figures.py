"""Plots of a solve's history: its cost, its parameters and its gradient."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from envpg.runs.history import History

MAX_PARAMETERS, MAX_LINES, MAX_LABELLED = 12, 40, 8
PANEL = 4.2, 2.7  # inches


class Panel(NamedTuple):
    title: str
    draw: Callable[[Axes], None]

    def alone(self) -> Figure:
        figure = Figure(figsize=PANEL)
        figure.subplots_adjust(0.17, 0.17, 0.97, 0.95)
        self.draw(figure.subplots())
        return figure


def panels(history: History, cost: float | None) -> Iterator[Panel]:
    """The panels to draw. `cost` is the solution's final cost."""
    yield Panel("Cost", partial(_cost, history, cost))
    for name in list(history.design)[:MAX_PARAMETERS]:
        yield Panel(name, partial(_parameter, history, name))
    if np.any(history.gradient_norm > 0):
        yield Panel("Gradient norm", partial(_gradient, history))


def all_panels(history: History, cost: float | None, figure: Figure) -> Figure:
    shown = list(panels(history, cost))
    columns = min(3, len(shown))
    rows = -(-len(shown) // columns)
    figure.set_size_inches(PANEL[0] * columns, (PANEL[1] + 0.3) * rows)
    for number, panel in enumerate(shown, start=1):
        axes = figure.add_subplot(rows, columns, number)
        panel.draw(axes)
        axes.set_title(panel.title, parse_math=False)
    return figure


def _plot(axes: Axes, history: History, values: np.ndarray, **style: Any) -> list:
    sampled = history.simulator_steps.any()
    along = history.simulator_steps if sampled else np.arange(1, len(values) + 1)
    axes.set_xlabel("simulator steps" if sampled else "rounds of the search")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#e8e8e8")
    return axes.plot(along, values, linewidth=1.3, marker="." if len(values) < 12 else None, **style)


def _plain_ticks(axes: Axes) -> None:
    """Ticks without an offset, on an axis wide enough that rounding noise looks flat."""
    low, high = axes.get_ylim()
    if (least := 2e-3 * max(abs(low), abs(high))) > high - low:
        axes.set_ylim((low + high - least) / 2, (low + high + least) / 2)
    axes.yaxis.set_major_locator(MaxNLocator(5))
    axes.yaxis.set_major_formatter(EngFormatter(sep="") if max(abs(low), abs(high)) >= 1e5 else "{x:.5g}")


def _cost(history: History, cost: float | None, axes: Axes) -> None:
    costs = np.where(np.isfinite(history.cost), history.cost, np.nan)
    _plot(axes, history, costs, label="while solving")
    if cost is not None and np.isfinite(cost):
        axes.axhline(cost, color="#222222", linestyle="--", linewidth=1, label="the answer")
        axes.legend(frameon=False)
    # An untrained policy can cost so much that it would flatten all the rest.
    later = np.append(costs[len(costs) // 10 :], np.nan if cost is None else cost)
    later = np.sort(later[np.isfinite(later)])
    later = later[: len(later) - len(later) // 5]
    if later.size and 0 < 3 * np.ptp(later) < np.nanmax(costs, initial=-np.inf) - later.max():
        axes.set_ylim(later.min() - 0.2 * np.ptp(later), later.max() + 1.5 * np.ptp(later))
    _plain_ticks(axes)


def _parameter(history: History, name: str, axes: Axes) -> None:
    path = history.design[name]
    if path.dtype.kind == "U":
        options, positions = np.unique(path, return_inverse=True)
        _plot(axes, history, positions, drawstyle="steps-post")
        axes.set_yticks([])
        along_y = axes.get_yaxis_transform()
        for row, option in enumerate(options):
            axes.text(0.02, row + 0.04, str(option)[:40], transform=along_y, va="bottom", parse_math=False)
        axes.set_ylim(-0.5, len(options) - 0.5)
        return
    whole = path.dtype.kind in "ib"
    columns = path.reshape(len(path), -1)[:, :MAX_LINES] * 1.0
    lines = _plot(axes, history, columns, drawstyle="steps-post" if whole else "default")
    if 1 < len(lines) <= MAX_LABELLED:
        labels = [str(list(index)) for index in np.ndindex(path.shape[1:])]
        axes.legend(
            lines,
            labels,
            ncols=4,
            fontsize=8,
            framealpha=0.7,
            edgecolor="none",
            columnspacing=1,
            handlelength=1,
        )
    _plain_ticks(axes)
    if whole:
        axes.set_ylim(path.min() - 0.6, path.max() + 0.6)
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))


def _gradient(history: History, axes: Axes) -> None:
    norms = history.gradient_norm
    norms = np.where((norms > 0) & np.isfinite(norms), norms, np.nan)
    # A linear axis of logarithms, since typesetting a logarithmic axis would double the drawing time.
    _plot(axes, history, np.log10(norms))
    low, high = axes.get_ylim()
    axes.set_ylim(np.floor(low), np.ceil(high))
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.yaxis.set_major_formatter(lambda power, _: f"{10.0**power:g}")
