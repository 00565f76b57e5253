"""A plan's cost by following equation (24) with loops, sharing nothing with the package."""

import numpy as np


def hop_chances(sender, aim, targets, allowed, site):
    others = [target for target in allowed if target != aim] or [aim]
    logits = np.array([-site.sharpness * np.sum((targets[other] - sender) ** 2) for other in others])
    chances = np.zeros(len(targets))
    chances[others] = (1 - site.reliability) * np.exp(logits - np.logaddexp.reduce(logits))
    chances[aim] += site.reliability
    return chances


def plan_cost(site, relays, relay_targets, user_targets):
    targets, count = np.vstack([relays, site.base]), len(relays)

    def hop(sender, aim, allowed, weight):
        chances = hop_chances(sender, aim, targets, allowed, site)
        lengths = np.linalg.norm(targets - sender, axis=1)
        return chances[:count], weight * chances @ lengths**site.exponent + site.hop_cost

    every = set(range(len(targets)))
    hops = [hop(relays[i], relay_targets[i], every - {i}, site.backhaul_weight) for i in range(count)]
    onward = np.linalg.solve(np.eye(count) - [chances for chances, _ in hops], [cost for _, cost in hops])
    firsts = [
        hop(user, aim, every if site.direct else range(count), 1)
        for user, aim in zip(site.users.positions, user_targets, strict=True)
    ]
    return np.average([cost + chances @ onward for chances, cost in firsts], weights=site.users.weights)
