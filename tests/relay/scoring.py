"""A plan's cost by following equation (24) with loops, sharing nothing with the package."""

import numpy as np


def hop_probabilities(sender, aim, targets, allowed, site):
    others = [target for target in allowed if target != aim] or [aim]
    logits = np.array([-site.sharpness * np.sum((targets[other] - sender) ** 2) for other in others])
    probabilities = np.zeros(len(targets))
    probabilities[others] = (1 - site.reliability) * np.exp(logits - np.logaddexp.reduce(logits))
    probabilities[aim] += site.reliability
    return probabilities


def plan_cost(site, relays, relay_targets, user_targets):
    targets, count = np.vstack([relays, site.base]), len(relays)

    def hop(sender, aim, allowed, weight):
        probabilities = hop_probabilities(sender, aim, targets, allowed, site)
        lengths = np.linalg.norm(targets - sender, axis=1)
        return probabilities[:count], weight * probabilities @ lengths**site.exponent + site.hop_cost

    every = set(range(len(targets)))
    hops = [hop(relays[i], relay_targets[i], every - {i}, site.backhaul_weight) for i in range(count)]
    onward = np.linalg.solve(
        np.eye(count) - [probabilities for probabilities, _ in hops], [cost for _, cost in hops]
    )
    firsts = [
        hop(user, aim, every if site.direct else range(count), 1)
        for user, aim in zip(site.users.positions, user_targets, strict=True)
    ]
    return np.average(
        [cost + probabilities @ onward for probabilities, cost in firsts], weights=site.users.weights
    )
