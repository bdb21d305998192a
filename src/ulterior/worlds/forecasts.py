"""What behaviour foretells, in a form that is the same for every kind of world."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from ..kernels.jit import Array


class Outlook(NamedTuple):
    value: float  # of an episode
    amounts: Array  # visits or flows
    probabilities: Array | None = None


class Forecaster(NamedTuple):
    """What would happen under a reward and a rule's parameters, with an amount for each row of `keys`."""

    keys: pl.DataFrame
    predict: Callable[[Array, Mapping[str, Any]], Outlook]
    adds_up: bool = False  # whether the amounts are totals over the episodes, and not their mean
    served: float = 1.0  # the share of the episodes that have a value; the others count as 0 in it
    stranded: float = 0.0  # demand that has no route
    within: float = 0.0  # and demand that ends where it starts


def course_keys(steps: int, actions: pl.Series, columns: Sequence[str]) -> pl.DataFrame:
    """For each step: the decisions that take each action, then each state column's total over all of them."""
    quantities = [*(f"share({action})" for action in actions), *(f"mean({column})" for column in columns)]
    return pl.DataFrame({"step": np.repeat(np.arange(steps), len(quantities)), "quantity": quantities * steps})
