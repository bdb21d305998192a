"""The world of all the states that can be reached from some first ones."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import TypeVar

import numpy as np
import polars as pl
import scipy.sparse as sp

from ...data.episodes import DemosLike
from ...data.expressions import mentioned
from ...data.labels import union
from ...data.reader import Reader
from ...data.sources import NEXT
from ...data.tables import Table, key
from ...errors import InputError, number_of
from ...kernels.dynamics import Dynamics
from ...kernels.interning import Interner
from ...kernels.jit import Array, pointers
from ...machine import require_memory
from ..base import Demonstrations
from .coding import JOIN, Coding
from .laws import Law, Written, lawful
from .motion.learning import ENDED, Arrivals, Learning
from .motion.space import Space
from .process import END, Process
from .rules import AVAILABLE, COLUMN, NO_ACTION, TERMINAL, allowed, keeping
from .sources import with_feature_table

P = TypeVar("P", bound=Process)
MOST_ROUNDS = 5000  # steps from the data to the furthest state
_BATCH = 2**18  # pairs
_END, _NOWHERE, _POOL = -1, -2, -3  # in place of a state; pool k is _POOL − k
_BOUND = "Bound them with `terminal`, `available` or `horizon`, or with min(…) in a law."


class Frontier(Process):
    """Some states with their pairs, for expressions to be worked out on. Its pairs lead nowhere yet."""

    def read(self, source: DemosLike, reader: Reader, held_out: bool = False) -> Demonstrations:
        raise NotImplementedError

    def describe(self, move: int) -> str:
        state = JOIN.join(map(str, self.state_columns.row(int(self.state_of[move]))))
        return f"state {state!r}, action {str(self.actions[int(self.action_of[move])])!r}"


@dataclass(frozen=True, eq=False)
class Blueprint:
    """What says which choices a state has, and where its lawful columns go."""

    space: Space
    coding: Coding
    actions: pl.Series
    laws: Mapping[int, Law]
    rules: Mapping[str, str]
    features: Sequence[Table] = ()

    def labels(self, parts: pl.DataFrame) -> pl.Series:
        ids = self.coding.states(Table("The states", parts)).ids
        return ids.labels.gather(ids.codes).alias("state")

    @cached_property
    def _tables(self) -> Sequence[Table]:
        """Those of the features that a law or a rule reads."""
        texts = [*self.rules.values(), *(law.text for law in self.laws.values() if isinstance(law, Written))]
        names = set(map(key, mentioned(texts))) - {"action", *map(key, self.coding.columns)}
        return [table for table in self.features if any(name in table for name in names)]

    def frontier(self, rows: Array, state: Array, action: Array) -> Frontier:
        """For pairs in order."""
        parts, places = self.space.parts(rows), np.arange(len(state) + 1, dtype=np.uint32)
        loops = Dynamics(
            pointers(state, len(rows)).astype(np.uint32), places, state.astype(np.uint32), np.ones(len(state))
        )
        labels = self.labels(parts) if self._tables else pl.Series(np.arange(len(rows)))
        world = Frontier(loops, labels, self.actions, action, coding=self.coding, parts=parts)
        for table in self._tables:
            world = with_feature_table(world, table)
        return world

    def ruled(self, world: Frontier) -> Frontier | None:
        """Terminal states go first, since they need no features. None if no pair is left."""
        for name in (TERMINAL, COLUMN, AVAILABLE):
            if name in self.rules and not any(key(used).startswith(NEXT) for used in mentioned([self.rules[name]])):
                kept = allowed(world, name, self.rules[name])
                if not kept.any():
                    return None
                world = world if kept.all() else keeping(world, kept)
        return world


class Transitions:
    """Gathers where pairs lead. Outcomes that are no known state become one or, if it `is_closed`, are dropped."""

    def __init__(self, width: int, learning: Learning, is_closed: bool) -> None:
        self.learning = learning
        self.is_closed = is_closed
        self.states = Interner(np.arange(width))
        self.pools = Interner(np.arange(width + 1))
        self.pairs = self.entries = 0
        self._keys: list[tuple[Array, Array]] = []
        self._of_pairs: list[tuple[Array, Array, Array]] = []
        self._of_pools: list[tuple[Array, Array, Array]] = []

    def _targets(self, rows: Array) -> Array:
        number = self.states.find if self.is_closed else self.states.add
        kinds = rows[:, -1]
        is_state = kinds == 0 if kinds.any() else slice(None)
        targets = np.full(len(rows), _END, np.int32)
        found = number(rows[is_state])
        targets[is_state] = np.where(found < 0, _NOWHERE, found)
        if kinds.max(initial=ENDED) > 0:
            known = self.pools.size
            targets[kinds > 0] = _POOL - self.pools.add(rows[kinds > 0])
            pool, outcomes, chance = self.learning.drawn(self.pools.rows[known:])
            self._of_pools.append((pool + known, self._targets(outcomes), chance))
        return targets

    def add(self, state: Array, action: Array, arrivals: Arrivals) -> None:
        """For pairs that come after all the earlier ones."""
        self._keys.append((state, action))
        self._of_pairs.append((arrivals.pair + self.pairs, self._targets(arrivals.rows), arrivals.chance))
        self.pairs += len(state)
        self.entries += len(arrivals.pair)

    @property
    def keys(self) -> tuple[Array, Array]:
        state, action = map(np.concatenate, zip(*self._keys, strict=True))
        return state, action

    def dynamics(self, has_end: bool) -> tuple[Dynamics, int]:
        """`(end)` is the last state. A pair that can lead to no known state stays; the number counts those."""
        states, pools, state_of = self.states.size + has_end, self.pools.size, self.keys[0]
        of_pools = [(pool + self.pairs, *rest) for pool, *rest in self._of_pools]
        row, target, chance = map(np.concatenate, zip(*self._of_pairs, *of_pools, strict=True))
        totals = np.bincount(row, chance * (target != _NOWHERE), self.pairs + pools)
        if pools:
            to_pool = np.flatnonzero(target <= _POOL)
            chance[to_pool] *= totals[self.pairs + _POOL - target[to_pool]]
            target[to_pool] = states + _POOL - target[to_pool]
        target[target == _END] = states - 1
        kept = (target != _NOWHERE) & (chance > 0)
        if not kept.all():
            row, target, chance = row[kept], target[kept], chance[kept]
        totals = np.bincount(row, chance, self.pairs + pools)
        stuck = np.flatnonzero(totals == 0)
        chance = np.append(chance / totals[row], np.ones(len(stuck)))
        places = np.append(row, stuck), np.append(target, np.pad(state_of, (0, pools))[stuck])
        matrix = sp.csr_array((chance, places), (self.pairs + pools, states + pools))
        first = np.concatenate([pointers(state_of, states), self.pairs + 1 + np.arange(pools)])
        return Dynamics.of(first, matrix, pools), int(np.count_nonzero(stuck < self.pairs))


@dataclass(frozen=True, eq=False)
class Seeds:
    """The states that the data show."""

    rows: Array
    ends: Array  # whether episodes were seen to end in each
    coordinates: Array | None = None
    offered: Interner | None = None  # rows of a state and an action, if those states have only these
    is_closed: bool = False  # whether a table lists all the states that there are
    depth: Array | None = None  # with a horizon: the earliest decision at which each was seen

    @cached_property
    def ending_column(self) -> int | None:
        """One whose value alone tells the states where episodes ended from the others."""
        for column, values in enumerate(self.rows.T):
            if self.ends.any() and not np.isin(values[self.ends], values[~self.ends]).any():
                return column
        return None

    @cached_property
    def _known(self) -> Interner:
        known = Interner(np.arange(self.rows.shape[1]))
        known.add(self.rows)
        return known

    def pairs(self, rows: Array, actions: int) -> tuple[Array, Array]:
        """The pairs that some states have, before any rule."""
        seed, column = self._known.find(rows), self.ending_column
        ends = (seed >= 0) & self.ends[seed]
        if column is not None:
            ends |= np.isin(rows[:, column], self.rows[self.ends, column])
        state = np.repeat(np.flatnonzero(~ends).astype(np.int32), actions)
        action = np.tile(np.arange(actions, dtype=np.int32), len(state) // actions)
        if self.offered is None:
            return state, action
        kept = (seed[state] < 0) | (self.offered.find(np.column_stack([rows[state], action])) >= 0)
        return state[kept], action[kept]


def _multiplying(space: Space, rows: Array) -> str:
    sample = rows[:: 1 + len(rows) // 100_000]
    sizes = sorted(
        ((len(np.unique(values)), name) for values, name in zip(sample.T, space.names, strict=True)), reverse=True
    )
    return " × ".join(f"{name!r} ({size:,} values)" for size, name in sizes if size > 1)


def _endless_clock(blueprint: Blueprint, seeds: Seeds) -> str | None:
    """A column that nothing stops is the usual mistake, and shows at once: it still moves on when it is huge."""
    state, action = seeds.pairs(seeds.rows[:1], len(blueprint.actions))
    for place, law in blueprint.laws.items() if len(state) else ():
        if not isinstance(law, Written) or not law.column.is_number or blueprint._tables:
            continue
        for direction in (1, -1):
            far = seeds.rows[:1].copy()
            far[0, place] = direction * 1e9
            try:
                changes = law(blueprint.frontier(far, state, action), far).values - far[0, place]
            except InputError:
                continue
            if (direction * changes > 0).all() and (np.abs(changes) < 1e6).all():
                return law.column.name
    return None


def _batches(start: int, stop: int, actions: int) -> Iterator[slice]:
    size = max(_BATCH // actions, 1)
    return (slice(first, min(first + size, stop)) for first in range(start, stop, size))


def grow(
    cls: type[P], blueprint: Blueprint, learning: Learning, seeds: Seeds, horizon: int | None
) -> tuple[P, Interner, Array | None]:
    """The world, its states, and the earliest decision at each if the `horizon` cut it short."""
    space, actions = blueprint.space, len(blueprint.actions)
    may_end = horizon is not None or TERMINAL in blueprint.rules or seeds.ends.any() or learning.ending is not None
    clock = None if may_end else _endless_clock(blueprint, seeds)
    found = Transitions(len(space.columns), learning, seeds.is_closed)
    depths = np.zeros(len(seeds.rows), int) if seeds.depth is None or seeds.is_closed else seeds.depth
    done, sizes = 0, [0]
    for depth in count():
        found.states.add(seeds.rows[np.minimum(depths, horizon or 0) == depth])
        size = found.states.size
        sizes.append(size)
        if depth == horizon or (done == size and depth >= depths.max()):
            break
        # A state that has no choice left ends an episode too, so with rules the clock is given a while.
        if clock is not None and (not blueprint.rules or depth > 200 or size > 300_000):
            raise InputError(f"By its law {clock!r} moves on for ever, so the states have no end. {_BOUND}")
        if depth > max(MOST_ROUNDS, horizon or 0):
            columns = _multiplying(space, found.states.rows[len(seeds.rows) :])
            raise InputError(f"New states still appear {MOST_ROUNDS:,} steps from the data, in {columns}. {_BOUND}")
        for batch in _batches(done, size, actions):
            rows = found.states.rows[batch]
            state, action = seeds.pairs(rows, actions)
            world = blueprint.ruled(blueprint.frontier(rows, state, action)) if len(state) else None
            if world is not None:
                arrivals = learning.moved(rows[world.state_of], world.action_of, lawful(blueprint.laws, world, rows))
                found.add(world.state_of + batch.start, world.action_of, arrivals)
                _refuse_too_many(found, space, batch.stop)
        done = size
    if not found.pairs:
        raise InputError(NO_ACTION)

    rows, has_end = found.states.rows, learning.ending is not None
    parts = space.parts(rows)
    labels = blueprint.labels(parts)
    if has_end:
        labels, parts = union(labels, pl.Series([END])).alias("state"), pl.concat([parts, parts.clear(1)])
    dynamics, stuck = found.dynamics(has_end)
    note = f"{number_of(stuck, 'pair stays', 'pairs stay')} in place, since the features lack the next states."
    notes = (note,) if stuck else ()
    coding = blueprint.coding
    grown = cls(dynamics, labels, blueprint.actions.alias("action"), found.keys[1].astype(np.int32), notes=notes)
    earliest = np.repeat(np.arange(len(sizes) - 1), np.diff(sizes)) if done < len(rows) else None
    return replace(grown, coding=coding, parts=None if coding.is_plain else parts), found.states, earliest


def _refuse_too_many(found: Transitions, space: Space, done: int) -> None:
    """The states that wait will have as many pairs and outcomes as those so far."""
    size = (400.0 * found.pairs + 60.0 * found.entries) * found.states.size / done
    try:
        require_memory(size, "they", _BOUND)
    except InputError as error:
        columns = _multiplying(space, found.states.rows)
        raise InputError(f"At least {found.states.size:,} states can be reached, as {columns}, and {error}") from None
