"""Where episodes begin."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from ..data.labels import Label, locate
from ..errors import InputError
from ..kernels.jit import Array


def start_shares(start: Label | Mapping[Label, float], labels: pl.Series, kind: str) -> Array:
    """A distribution over some places of one `kind`, from one label or {label: probability}."""
    shares = start if isinstance(start, Mapping) else {start: 1.0}
    mass = np.bincount(locate(shares, labels, kind), list(shares.values()), len(labels))
    if not (mass >= 0).all() or not 0 < mass.sum() < np.inf:
        raise InputError(f"The start must give {kind}s probabilities that are not negative and not all 0.")
    return mass / mass.sum()
