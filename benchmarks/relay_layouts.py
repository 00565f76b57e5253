"""`learn` against `exact` on layouts that no default was tuned to, also scaled and shifted.

python benchmarks/relay_layouts.py
"""

from dataclasses import replace

import numpy as np
from layouts import layout

from envpg.relay import Users, plan_relays

# Layout seed and relays. Defaults were tuned on the paper's network and on layouts 100 to 103.
CASES = (0, 3), (1, 5), (2, 6), (3, 8), (4, 10)


def moved(site, scale, shift):
    users = Users.at(site.users.positions * scale + shift, site.users.weights)
    return replace(site, users=users, base=site.base * scale + shift, sharpness=site.sharpness / scale**2)


def compare(label, site, scale=1):
    exact, again, learned = plan_relays(site), plan_relays(site, seed=1), plan_relays(site, "learn")
    gap = 100 * (learned.cost / exact.cost - 1)
    print(
        f"{label}: {len(site.users.ids)} users, {site.relays} relays, kappa {site.reliability}: exact "
        f"{exact.cost / scale**2:.4f} (seed 1: {again.cost / scale**2:.4f}, {again.solution.seconds:.0f} s), "
        f"learn {gap:+.2f}% ({learned.solution.seconds:.0f} s)",
        flush=True,
    )
    return gap


def main():
    gaps = [compare(f"layout {seed}", layout(seed, relays)) for seed, relays in CASES]
    print(f"mean gap {np.mean(gaps):.2f}%")
    site = layout(*CASES[0])
    compare("layout 0 times 1,000", moved(site, 1000, 0), scale=1000)
    compare("layout 0 plus a million", moved(site, 1, 1e6))
    compare("layout 5", layout(5, 1))


if __name__ == "__main__":
    main()
