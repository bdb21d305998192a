"""Columns that never once departed from a simple rule, such as a clock or a count of some action."""

from typing import NamedTuple

import numpy as np

from ....kernels.jit import Array

_EVIDENCE = 5  # steps, below which an action cannot have a rule of its own


class Certain(NamedTuple):
    """By action: the column becomes `amount`, or changes by it."""

    is_change: Array
    amount: Array

    @property
    def is_clock(self) -> bool:
        return bool(self.is_change.all() and self.amount.min() * self.amount.max() > 0)

    def __call__(self, own: Array, action: Array) -> Array:
        return own * self.is_change[action] + self.amount[action]


def _constants(values: Array, action: Array, actions: int) -> Array:
    """By action: the one value that all of its steps have, or NaN."""
    some = np.full(actions, np.nan)
    some[action] = values
    some[action[np.abs(values - some[action]) > 1e-9 * np.abs(values).max()]] = np.nan
    return some


def certain(own: Array, outcome: Array, action: Array, times: Array, actions: int, is_number: bool) -> Certain | None:
    """Where the steps cannot tell a change from a reset, and for rare actions, the commonest rule decides."""
    changes, values = _constants(outcome - own, action, actions), _constants(outcome, action, actions)
    if not is_number:
        changes[changes != 0] = np.nan
    counts = np.bincount(action, times, actions)
    if counts.sum() < _EVIDENCE or (np.isnan(changes) & np.isnan(values) & (counts > 0)).any():
        return None
    prefers_change = counts @ ~np.isnan(changes) >= counts @ ~np.isnan(values)
    is_change = ~np.isnan(changes) if prefers_change else np.isnan(values)
    amount = np.where(is_change, changes, values)

    usual = counts.argmax()
    rule = Certain(is_change, amount)
    rare = counts < _EVIDENCE
    is_change[rare], amount[rare] = is_change[usual], amount[usual]
    return rule if np.allclose(rule(own, action), outcome, rtol=1e-9, atol=0) else None
