"""The plain logit. Decision d offers the rows first[d] : first[d + 1]."""

import numpy as np

from .jit import Array, Span, in_place, kernel


@in_place
def choose(first: Array, chosen: Array, reward: Array, span: Span, chances: Array, terms: Array) -> None:
    """Each row's probability, and each decision's log-probability of the chosen one."""
    for d in range(span[0], span[1]):
        top = -np.inf
        for row in range(first[d], first[d + 1]):
            top = max(top, reward[row])
        total = 0.0
        for row in range(first[d], first[d + 1]):
            chances[row] = np.exp(reward[row] - top)
            total += chances[row]
        for row in range(first[d], first[d + 1]):
            chances[row] /= total
        terms[d] = reward[chosen[d]] - top - np.log(total)


@kernel
def deviations(
    first: Array, chosen: Array, chances: Array, weights: Array, features: Array, span: Span, scores: Array
) -> Array:
    """Features × the span's rows: √(weight · probability) times each one's distance from its decision's mean.

    The chosen rows' distances are the decisions' scores.
    """
    start = first[span[0]]
    roots = np.empty(first[span[1]] - start)
    for d in range(span[0], span[1]):
        for row in range(first[d], first[d + 1]):
            roots[row - start] = np.sqrt(weights[d] * chances[row])
    result = np.empty((len(features), len(roots)))
    for k in range(len(features)):
        values, centred = features[k], result[k]
        for d in range(span[0], span[1]):
            level, mean = values[chosen[d]], 0.0
            for row in range(first[d], first[d + 1]):
                mean += chances[row] * (values[row] - level)
            scores[k, d] = -mean
            for row in range(first[d], first[d + 1]):
                centred[row - start] = roots[row - start] * (values[row] - level - mean)
    return result
