"""What a check of a problem found."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from envpg.errors import InputError

Perturb = Literal["step", "episode"]
CHANGES_NOTHING = "The design changes nothing in the simulator"
PER_EPISODE = "The design will be perturbed once per episode, which is safe but takes more steps"


class Finding(NamedTuple):
    """A fault makes results wrong. A note is handled, or only worth knowing."""

    kind: Literal["fault", "note"]
    what: str
    fix: str

    def __str__(self) -> str:
        return f"{self.what}. {self.fix}." if self.fix else f"{self.what}."


@dataclass(frozen=True)
class Check:
    findings: tuple[Finding, ...] = ()
    perturb: Perturb = "step"  # how often the design may safely change
    simulator_steps: int = 0

    @property
    def faults(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.kind == "fault")

    @property
    def ok(self) -> bool:
        return not self.faults

    def including(self, *findings: Finding) -> Check:
        return replace(self, findings=(*self.findings, *findings))

    def refuse_faults(self) -> None:
        if not self.ok:
            raise InputError(" ".join(map(str, self.faults)))

    def __str__(self) -> str:
        verdict = f"ok: the design can be perturbed once per {self.perturb}" if self.ok else "not ok"
        return "\n".join([verdict, *(f"- {finding.kind}: {finding}" for finding in self.findings)])


def idle_findings(idle: list[str], free: int, advice: str = "") -> list[Finding]:
    """What to say when these parameters, of `free` that may vary, had no effect."""
    if idle and len(idle) == free:
        return [
            Finding(
                "fault",
                CHANGES_NOTHING,
                f"Check its names and its use. {advice}".strip(". "),
            )
        ]
    fix = (
        "That is no fault if it only matters in states that a probe rarely reaches, or only to the build cost"
    )
    return [Finding("note", f"No effect of {', '.join(idle)} was seen", fix)] if idle else []
