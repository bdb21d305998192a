"""Conditions on a tabular world: which choices exist, and which states end an episode."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np

from ...data.scope import Scope, condition
from ...data.tables import Table
from ...errors import InputError
from ...kernels.dynamics import Dynamics
from ...kernels.jit import Array, pointers
from ...options import Options
from .process import Process, Seen

P = TypeVar("P", bound=Process)
AVAILABLE, TERMINAL, COLUMN = "available", "terminal", "column"  # the last is a table's own column `available`
NO_ACTION = "`available` and `terminal` leave no state with an action."


def take_rules(options: Options) -> dict[str, str]:
    return {name: options.take(name) for name in (AVAILABLE, TERMINAL) if name in options}


def must_end(options: Options) -> bool:
    """Whether episodes must end by themselves, since there is neither a discount nor a horizon."""
    return options.peek("discount") in (None, 1) and "horizon" not in options


def lists_available(table: Table) -> bool:
    """Whether a table of features says which choices exist."""
    return "action" in table and table.plays(AVAILABLE)


def ruled(world: P, rules: Mapping[str, str], strict: bool = False) -> P:
    """A world that has no rules yet, without the pairs that these take away."""
    if not rules:
        return world
    kept = np.logical_and.reduce([allowed(world, name, text, strict) for name, text in rules.items()])
    if not kept.any():
        raise InputError(NO_ACTION)
    return replace(world if kept.all() else keeping(world, kept), rules=dict(rules), whole=world)


def allowed(world: Process, name: str, text: str, strict: bool = False) -> Array:
    """By pair: whether one rule lets it stand."""
    if name == COLUMN:
        return np.asarray(Scope(world, []).column(text, as_category=False)) != 0
    return condition(world, text, strict) if name == AVAILABLE else ~_ending(world, text, strict)


def _ending(world: Process, text: str, strict: bool) -> Array:
    ends = condition(world, text, strict)
    partly = ~ends & (np.bincount(world.state_of, ends)[world.state_of] > 0)
    if partly.any():
        raise InputError(
            f"`terminal` is a condition on states, and {text!r} holds for some actions and not for "
            f"{world.describe(int(partly.argmax()))}. To take choices away, use `available`."
        )
    return ends


def keeping(world: P, kept: Array) -> P:
    old, pairs = world.dynamics, np.flatnonzero(kept)
    pools = np.arange(old.pools)
    first = np.concatenate([pointers(world.state_of[pairs], old.states), len(pairs) + 1 + pools])
    dynamics = Dynamics.of(first, old.matrix[np.append(pairs, old.pairs + pools)], old.pools)
    seen, motion = world.seen, world.motion
    if seen is not None and motion is not None and not kept[seen.pair].all():
        motion = motion._replace(learning=None)  # It has steps that are gone.
    if seen is not None:
        pair, *rest = (column[kept[seen.pair]] for column in seen)
        seen = Seen(np.searchsorted(pairs, pair), *rest)
    sources = tuple(source.through(pairs) for source in world.feature_sources)
    return replace(
        world, dynamics=dynamics, action_of=world.action_of[pairs], feature_sources=sources, seen=seen, motion=motion
    )
