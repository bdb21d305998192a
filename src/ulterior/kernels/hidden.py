"""The forward-backward pass over a hidden chain, along each episode's decisions."""

import numpy as np

from .jit import Array, kernel


@kernel
def smooth(
    chances: Array, group: Array, place: Array, bounds: Array, first: Array, rates: Array, weights: Array
) -> tuple[Array, Array, Array]:
    """Each episode's log-likelihood, each decision's posterior, and the expected switches by place, from and to.

    Decision t has the likelihood chances[group[t], k] under k, and is reached by rates[place[t]] from the one before.
    """
    count = len(first)
    totals, switches = np.zeros(len(weights)), np.zeros(rates.shape)
    beliefs, surprises = np.empty((len(group), count)), np.empty(len(group))
    later, ahead = np.empty(count), np.empty(count)
    for episode in range(len(weights)):
        start, stop = bounds[episode], bounds[episode + 1]
        product = 1.0
        for t in range(start, stop):
            total = 0.0
            for k in range(count):
                prior = first[k]
                if t > start:
                    prior = 0.0
                    for j in range(count):
                        prior += beliefs[t - 1, j] * rates[place[t], j, k]
                beliefs[t, k] = prior * chances[group[t], k]
                total += beliefs[t, k]
            surprises[t] = 1 / total
            for k in range(count):
                beliefs[t, k] *= surprises[t]
            product *= total
            if product < 1e-100:
                totals[episode] += np.log(product)
                product = 1.0
        totals[episode] += np.log(product)

        later[:] = 1
        for t in range(stop - 1, start, -1):
            for k in range(count):
                ahead[k] = later[k] * chances[group[t], k] * surprises[t]
                beliefs[t, k] *= later[k]
            for j in range(count):
                later[j] = 0.0
                for k in range(count):
                    onward = rates[place[t], j, k] * ahead[k]
                    later[j] += onward
                    switches[place[t], j, k] += weights[episode] * beliefs[t - 1, j] * onward
        if stop > start:
            for k in range(count):
                beliefs[start, k] *= later[k]
    return totals, beliefs, switches


@kernel
def count_by_group(beliefs: Array, group: Array, bounds: Array, weights: Array, groups: int) -> Array:
    """Hidden values × groups: how many decisions each is expected to have made."""
    counts = np.zeros((groups, beliefs.shape[1]))
    for episode in range(len(weights)):
        for t in range(bounds[episode], bounds[episode + 1]):
            for k in range(beliefs.shape[1]):
                counts[group[t], k] += weights[episode] * beliefs[t, k]
    return counts.T.copy()
