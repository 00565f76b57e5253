"""What the benchmarks share. Importing it makes the examples importable."""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from loky import cpu_count

EXAMPLES = Path(__file__).parents[1] / "examples"
sys.path.insert(0, str(EXAMPLES))

# The lowest costs known on the paper's network, from thousands of local searches. Only for scoring.
BEST_KNOWN = {1.0: 12.7792, 0.95: 13.7595, 0.9: 14.5195, 0.85: 15.2463}
# Defaults and peers are tuned on seeds from here up, and reported on seeds from 0.
TUNING_SEED = 100


def parser(description, seeds):
    arguments = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    arguments.add_argument("--seeds", type=int, nargs="+", default=list(range(seeds)))
    return arguments


def side_by_side(function, cases):
    """function(*case) for each case, a process to a core. Not for anything that is timed."""
    with ProcessPoolExecutor(cpu_count(), mp_context=get_context("spawn")) as processes:
        yield from processes.map(function, *zip(*cases, strict=True))
