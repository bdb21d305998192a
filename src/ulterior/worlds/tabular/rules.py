"""Conditions on a tabular world: which choices exist, and which states end an episode."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np

from ...data.sources import Scope, condition
from ...errors import InputError
from ...kernels.dynamics import Dynamics
from ...kernels.jit import Array, pointers
from .process import Process, Seen

P = TypeVar("P", bound=Process)
AVAILABLE, TERMINAL, COLUMN = "available", "terminal", "column"  # the last is a table's own column `available`


def ruled(world: P, rules: Mapping[str, str], strict: bool = False) -> P:
    """A world that has no rules yet, without the pairs that these take away."""
    if not rules:
        return world
    kept = np.ones(world.moves, bool)
    if COLUMN in rules:
        kept &= np.asarray(Scope(world, []).column(rules[COLUMN], as_category=False)) != 0
    if AVAILABLE in rules:
        kept &= condition(world, rules[AVAILABLE], strict)
    if TERMINAL in rules:
        kept &= ~_ending(world, rules[TERMINAL], strict)
    if not kept.any():
        raise InputError("`available` and `terminal` leave no state with an action.")
    return replace(_keeping(world, kept), rules=dict(rules), whole=world)


def _ending(world: Process, text: str, strict: bool) -> Array:
    ends = condition(world, text, strict)
    partly = ~ends & (np.bincount(world.state_of, ends)[world.state_of] > 0)
    if partly.any():
        raise InputError(
            f"`terminal` is a condition on states, and {text!r} holds for some actions and not for "
            f"{world.describe(int(partly.argmax()))}. To take choices away, use `available`."
        )
    return ends


def _keeping(world: P, kept: Array) -> P:
    old, pairs = world.dynamics, np.flatnonzero(kept)
    pools = np.arange(old.pools)
    first = np.concatenate([pointers(world.state_of[pairs], old.states), len(pairs) + 1 + pools])
    dynamics = Dynamics.of(first, old.matrix[np.append(pairs, old.pairs + pools)], old.pools)
    seen = world.seen
    if seen is not None:
        pair, *rest = (column[kept[seen.pair]] for column in seen)
        seen = Seen(np.searchsorted(pairs, pair), *rest)
    sources = tuple(source.through(pairs) for source in world.feature_sources)
    return replace(world, dynamics=dynamics, action_of=world.action_of[pairs], feature_sources=sources, seen=seen)
