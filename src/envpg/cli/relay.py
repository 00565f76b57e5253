"""`envpg relay`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from envpg.cli.shared import Force, Json, Method, Out, Seed, Steps, keep_compiled_code
from envpg.errors import InputError
from envpg.relay.site import SettingError, Site
from envpg.relay.users import read_users
from envpg.runs.folder import SOLUTION_FILES, writing

if TYPE_CHECKING:
    from envpg.relay.planner import Plan

FILES = *SOLUTION_FILES, "relays.csv", "routes.csv", "plan.png"


def relay(
    users: Annotated[Path, typer.Argument(help="A CSV file with x, y, and optionally weight and id.")],
    base: Annotated[list[str], typer.Option(metavar="X,Y", help="Where messages must arrive.")],
    relays: Annotated[int, typer.Option(help="How many relays to place.")],
    out: Out,
    reliability: Annotated[float, typer.Option(help="The chance that a hop reaches its target.")] = 1.0,
    sharpness: Annotated[
        float,
        typer.Option(help="How strongly a missed hop favours near targets, per squared unit of length."),
    ] = 100.0,
    hop_cost: Annotated[float, typer.Option(help="Paid for each hop, on top of its squared length.")] = 0.0,
    method: Annotated[
        Method, typer.Option(help="exact uses the model; learn only samples it; paper is Algorithm 1.")
    ] = Method.exact,
    steps: Steps = None,
    seed: Seed = 0,
    force: Force = False,
    as_json: Json = False,
) -> int:
    """Place relays and route every user's messages to the base at the least mean cost."""
    try:
        site = Site(read_users(users), _position(base), relays, reliability, sharpness, hop_cost)
    except SettingError as error:
        raise InputError(f"--{error.name.replace('_', '-')} {error.fault}") from None

    with writing(out, FILES, force, inputs=[users]) as draft:
        keep_compiled_code()
        from envpg.relay.files import write_plan
        from envpg.relay.planner import plan_relays

        plan = plan_relays(site, method.value, steps=steps, seed=seed, progress=True)
        result = write_plan(plan, draft)
    print(json.dumps(result, indent=2) if as_json else _summary(plan, out))
    return 0 if plan.solution.status == "solved" else 1


def _position(texts: list[str]) -> tuple[float, float]:
    if len(texts) > 1:
        raise SettingError("base", "may be given only once")
    try:
        x, y = map(float, texts[0].strip("()[] ").split(","))
    except ValueError:
        raise SettingError("base", f"must be two numbers X,Y such as 4,7.5, got {texts[0]!r}") from None
    return x, y


def _summary(plan: "Plan", out: Path) -> str:
    solution, names = plan.solution, plan.target_names
    steps = f" and {solution.simulator_steps:,} simulator steps" if solution.simulator_steps else ""
    verdict = f"Cost {plan.cost:.6g} per message"
    if solution.status != "solved":
        verdict = "Some messages never reach the base (raise --steps, or use --method exact). Planned"
    lines = [f"{verdict}, by {solution.method} in {solution.seconds:.1f} s{steps}"]
    lines.append(f"{'':9}{'x':>14}{'y':>14}{'users':>9}  sends to")
    served = plan.user_targets
    for number, ((x, y), target) in enumerate(zip(plan.relays, plan.relay_targets, strict=True)):
        place = f"{x:z14.{plan.site.decimals}f}{y:z14.{plan.site.decimals}f}"
        lines.append(f"{names[number]:9}{place}{(served == number).sum():9,}  {names[target]}")
    return "\n".join([*lines, f"Wrote {out}: see plan.png, relays.csv and routes.csv"])
