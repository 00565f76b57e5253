"""`envpg report`."""

from envpg.cli.shared import Run
from envpg.runs.folder import replacing
lazy from envpg.runs.result import page_of, reading


def report(run: Run) -> int:
    """Rebuild a run's report.html from its files."""
    with reading(run) as result:
        page = page_of(result, run)
    with replacing(run / "report.html") as file:
        file.write(page.encode())
    print(f"Wrote {run / 'report.html'}")
    return 0
