"""`learn` against `exact` on layouts that no default was tuned to, also scaled and shifted.

python benchmarks/relay_layouts.py
"""

from dataclasses import replace

import numpy as np
from common import parser
from layouts import layout

from envpg.relay import Users, plan_relays

# Layout seed and relays. Defaults were tuned on the paper's network and on layouts 100 to 103.
CASES = (0, 3), (1, 5), (2, 6), (3, 8), (4, 10)


def moved(site, scale, shift):
    users = Users.at(site.users.positions * scale + shift, site.users.weights)
    return replace(site, users=users, base=site.base * scale + shift, sharpness=site.sharpness / scale**2)


def compare(label, site, seed, scale=1):
    exact, again = plan_relays(site, seed=seed), plan_relays(site, seed=seed + 1)
    learned = plan_relays(site, "learn", seed=seed)
    gap = 100 * (learned.cost / exact.cost - 1)
    print(
        f"{label}: {len(site.users.ids)} users, {site.relays} relays, kappa {site.reliability}: exact "
        f"{exact.cost / scale**2:.4f} (next seed: {again.cost / scale**2:.4f}, "
        f"{again.solution.seconds:.0f} s), "
        f"learn {gap:+.2f}% ({learned.solution.seconds:.0f} s)",
        flush=True,
    )
    return gap


def main():
    for seed in parser(__doc__, seeds=1).parse_args().seeds:
        gaps = [compare(f"layout {number}", layout(number, relays), seed) for number, relays in CASES]
        print(f"mean gap {np.mean(gaps):.2f}%")
        site = layout(*CASES[0])
        compare("layout 0 times 1,000, plus a billion", moved(site, 1000, 1e9), seed, scale=1000)
        compare("layout 5", layout(5, 1), seed)


if __name__ == "__main__":
    main()
