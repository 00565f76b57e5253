"""Figure 1: placements and routing, and the gradient norm."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from envpg.relay import Plan, relay_problem
from envpg.relay.picture import draw_plan, legend_entries

# The panels of placements, by method and reliability.
PANELS = {"a1": ("paper", 1.0), "a2": ("oracle", 1.0), "b1": ("paper", 0.85), "b2": ("oracle", 0.85)}
WINDOW = 10  # records, of about 200 in a run


def save_figure(plans: list[Plan], path: Path) -> None:
    """Draw the runs of the first seed."""
    seed = plans[0].solution.seed
    shown = {
        (plan.solution.method, plan.site.reliability): plan for plan in plans if plan.solution.seed == seed
    }
    figure = Figure(figsize=(15, 7.5), layout="constrained")
    axes = figure.subplot_mosaic("ABE;CDE")
    for letter, (name, (method, reliability)) in zip("ABCD", PANELS.items(), strict=True):
        plan = shown[method, reliability]
        title = "Algorithm 1" if method == "paper" else "Oracle"
        draw_plan(axes[letter], plan)
        axes[letter].set_title(f"({name}) {title}, κ = {reliability:g}: cost {plan.cost:.2f}")
    _draw_gradient_norms(axes["E"], [plan for (method, _), plan in shown.items() if method == "paper"])
    figure.legend(handles=legend_entries(plans[0]), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=110)


def _draw_gradient_norms(axes: Axes, plans: list[Plan]) -> None:
    for plan in plans:
        history = plan.solution.history
        millions = history.simulator_steps / 1e6
        norms = history.gradient_norm / relay_problem(plan.site).design["relays"].scale.max()
        average = np.convolve(norms, np.ones(WINDOW) / WINDOW, mode="valid")
        (line,) = axes.plot(
            millions[WINDOW - 1 :], average, linewidth=2, label=f"κ = {plan.site.reliability:g}"
        )
        axes.plot(millions, norms, color=line.get_color(), alpha=0.2, linewidth=0.8)
    axes.set(title="(c) Algorithm 1: gradient norm and its moving average", yscale="log")
    axes.set(xlabel="simulator steps (millions)", ylabel="cost per unit of length")
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
