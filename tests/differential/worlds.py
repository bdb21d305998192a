"""What every dense world offers to the checks."""

from dataclasses import dataclass

import numpy as np

DEARER = 1.3  # what the what-if multiplies a world's `column` by


@dataclass(frozen=True, kw_only=True)
class DenseWorld:
    """`parameters` is always {name: a value for each of a batch}, and may hold `effects`, by batch and move.

    A world simulates `rows`, one for each term of the likelihood, and writes them as the `table` that `fit` reads.
    From `parameters` and `rows` it gives the `terms`, and for each episode its `values` and its reward's `totals`.
    """

    truth: dict  # the weights, the first of which a what-if changes; then any other parameters
    spreads: dict | None = None  # each feature's standard deviation, where the docs say over which moves

    unit = "episode"
    column = "cost"  # the one that a what-if changes
    has_what_if = True
    tolerance = 1e-5  # of the log-likelihood
    is_exact = True  # whether the docs fix the likelihood, and the fit is its maximum

    def as_fitted(self, fit, table, options):
        """With whatever the fit has had to learn beside the parameters."""
        return self


def is_old(episode):
    """The attribute that draws use. It is constant for a person too, since their number is even."""
    return episode % 2


def weighted(features, parameters):
    """The batch of rewards, from {name: that feature's values}."""
    return sum(np.multiply.outer(parameters[name], values) for name, values in features.items())


def summed(terms, groups):
    """A batch of terms, added up by group. The groups are in order."""
    return np.add.reduceat(terms, np.unique(groups, return_index=True)[1], axis=-1)
