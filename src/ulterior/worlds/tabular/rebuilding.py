"""A tabular world made again, with other features, rules or laws. It keeps its timing and its history."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar, cast

import numpy as np
import polars as pl

from ...data.expressions import mentioned
from ...data.labels import find
from ...data.sources import Source
from ...data.tables import Table, key
from .coding import States
from .estimation import Given, check_laws, regrown
from .history import remembering
from .laws import LawFunction, by_column
from .log import Log
from .process import Process
from .rules import AVAILABLE, COLUMN, lists_available, ruled
from .sources import with_feature_table, with_features_set

P = TypeVar("P", bound=Process)


def own_rules(world: Process) -> dict[str, str]:
    """The rules that do not come with the features."""
    return {name: text for name, text in world.base.rules.items() if name != COLUMN}


def rebuilt(world: P, whole: Process, rules: Mapping[str, str], strict: bool = False) -> P:
    """The world `whole`, which has no rules or history, under these rules and with the history of `world`."""
    base = cast(P, ruled(whole, rules, strict))
    if world.past is None:
        return base
    if base.dynamics is not world.base.dynamics:
        return remembering(base, world.past.length)
    return replace(world, past=world.past._replace(base=base), coordinates=base.coordinates, notes=base.notes)


def with_rules(world: P, rules: Mapping[str, str], strict: bool = False) -> P:
    """Under these rules too."""
    return rebuilt(world, world.unruled, {**world.base.rules, **rules}, strict) if rules else world


def featured(world: P, tables: Sequence[Table]) -> P:
    """With these tables, if there are any, in place of its features."""
    if not tables:
        return world
    whole = replace(world.unruled, feature_sources=())
    rules = own_rules(world)
    for table in tables:
        whole = with_feature_table(whole, table)
        if lists_available(table):
            rules[COLUMN] = AVAILABLE
            note = f"{table.name}: a choice whose {table[AVAILABLE].name!r} is 0 does not exist."
            whole = replace(whole, notes=tuple(dict.fromkeys([*whole.notes, note])))
    return rebuilt(world, whole, rules)


def feature_tables(world: Process) -> list[Table]:
    """Its features by label, for other dynamics. Terminal states keep their rows."""
    whole, tables = world.unruled, []
    terminal = np.flatnonzero(whole.terminal)
    for source in whole.sources:
        if source.keys is not None:
            frame = source.keys.hstack(source.table.frame) if source.table.frame.width else source.keys
            tables.append(replace(source.table, frame=frame))
            continue
        frame = whole.pairs.hstack(source.by_move())
        if source.by_state is not None and len(terminal) and source.table.frame.width:
            ends = Source(source.table, source.by_state[terminal]).by_move()
            labels = {"state": whole.states.gather(terminal), "action": whole.actions.gather(0 * terminal)}
            frame = pl.concat([frame, pl.DataFrame(labels).hstack(ends)])
        tables.append(Table(source.table.name, frame, ignored=frozenset([AVAILABLE])))
    return tables


def _given(world: Process, laws: Mapping[str, str | LawFunction]) -> Given:
    """What a world was grown from, with some `laws` changed."""
    motion = world.base.motion
    assert motion is not None
    return Given(feature_tables(world), {**motion.laws, **laws}, own_rules(world), world.horizon)


def _regrown(world: P, given: Given, more: States | None = None) -> P:
    """It has no history."""
    whole = cast(P, regrown(world.unruled, given, more))
    whole = whole.timed(discount=world.discount, horizon=world.horizon, clock=world.clock, first_step=world.first_step)
    whole = featured(whole, given.features)
    return rebuilt(whole, whole.unruled, world.base.rules)


def holding(world: P, log: Log) -> P:
    """A world that was grown from its data grows on, to hold other episodes."""
    motion = world.base.motion
    if motion is None or not (motion.laws or len(world.coding.columns) > 1):
        return world
    given = _given(world, {})
    check_laws(world.unruled, given, log)
    if find(log.state.labels, world.base.states).min() >= 0 and motion.depths is None:
        return world
    base = _regrown(world, given, log.states)
    return base if world.past is None else remembering(base, world.past.length)


def with_changes(world: P, changes: Mapping[str, str]) -> P:
    """A world with no history, in which some features are set anew, or some columns of the state get other laws."""
    motion, columns = world.motion, world.coding.columns
    state_keys = set(map(key, columns)) if motion else set()
    laws = by_column({name: text for name, text in changes.items() if key(name) in state_keys}, columns)
    of_features = {name: text for name, text in changes.items() if key(name) not in state_keys}
    if of_features:
        world = rebuilt(world, with_features_set(world.unruled, of_features), world.rules)
    if motion is None:
        return world
    # Laws and rules may read the features, and then those change which states there are.
    texts = [*filter(None, motion.laws.values()), *world.rules.values()]
    reads_features = any(name in source.table for name in mentioned(texts) for source in world.sources)
    return _regrown(world, _given(world, laws)) if laws or reads_features else world
