"""A tabular world: labelled states and actions, their transitions, features, and a discount or horizon."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import scipy.sparse as sp

from ..data.features import ABSENT, Selection, Source
from ..data.labels import union
from ..data.tables import Names, Reader, Table
from ..errors import InputError, listing
from ..kernels.dynamics import Dynamics
from ..kernels.jit import Array, in_parallel, kernel, pointers, spans
from .coding import Coding

END = "(end)"  # where an ending step leads when it has no terminal state of its own


@kernel
def _search(first: Array, action_of: Array, states: Array, actions: Array, span: Any, pairs: Array) -> None:
    for i in range(span[0], span[1]):
        pairs[i] = -1
        if states[i] >= 0 and actions[i] >= 0:
            low, high = np.int64(first[states[i]]), np.int64(first[states[i] + 1])
            guess = low + actions[i]  # Right whenever a state has every action.
            if guess >= high or action_of[guess] != actions[i]:
                guess = low + np.searchsorted(action_of[low:high], actions[i])
            if guess < high and action_of[guess] == actions[i]:
                pairs[i] = guess


class Past(NamedTuple):
    """How a world whose states remember earlier ones relates to the world without memory."""

    base: "World"
    length: int
    state: Array  # by state: the current base state
    pair: Array  # by pair: the base pair
    revisit: Array  # by pair: the chance of entering a remembered state


@dataclass(frozen=True, eq=False, repr=False)
class World:
    """A Markov decision process without its reward. Build one with a `from_…` method.

    Arrays by *pair* follow the rows of `pairs`; arrays by state follow `states`. A state with no
    actions is terminal and worth 0. With neither discount nor horizon, episodes must end by themselves.
    """

    dynamics: Dynamics
    states: pl.Series
    actions: pl.Series
    action_of: Array
    sources: tuple[Source, ...] = ()
    discount: float | None = None
    horizon: int | None = None
    coding: Coding = field(default_factory=Coding)
    coordinates: Array | None = None  # states × 2, for maps
    estimated: str | None = None  # from the demonstrations: by "moves", or pooled by "action" or "state"
    past: Past | None = None
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.discount is not None and not 0 <= self.discount <= 1:
            raise InputError(f"The discount is {self.discount}; it must lie between 0 and 1.")
        if self.horizon is not None and not (isinstance(self.horizon, int | np.integer) and self.horizon >= 1):
            raise InputError(f"The horizon is {self.horizon}; it must be a whole number of decisions, at least 1.")
        if (len(self.states), len(self.action_of)) != (self.dynamics.states, self.dynamics.pairs):
            raise ValueError("the labels do not match the transitions")

    def __repr__(self) -> str:
        parts = [f"{len(self.states):,} states", f"{self.moves:,} state-action pairs"]
        if count := self.dynamics.terminal.sum():
            parts.append(f"{count:,} terminal")
        parts += [f"{name} {value:g}" for name in ("discount", "horizon") if (value := getattr(self, name)) is not None]
        return f"World({', '.join(parts)})"

    @classmethod
    def from_tables(
        cls,
        transitions: Any,
        features: Any = None,
        *,
        discount: float | None = None,
        horizon: int | None = None,
        columns: Names | Reader | None = None,
        bins: Mapping[str, float] | Coding | None = None,
    ) -> "World":
        """From a table of state, action, next_state and probability, and one of features."""
        reader = columns if isinstance(columns, Reader) else Reader(columns)
        table, coding = (
            reader(transitions, "transitions"),
            bins if isinstance(bins, Coding) else Coding.of(reader, bins),
        )
        here, there, action = coding.states(table), coding.states(table, "next_"), table.ids("action")
        states = here.labels if here.labels.equals(there.labels) else union(here.labels, there.labels)
        rows = here.among(states), action.codes, there.among(states), table.amounts("probability")
        world = assemble(table.name, states, action.labels, *rows)
        world = replace(world, discount=discount, horizon=horizon, coding=coding)
        return world if features is None else world.with_features(reader(features, "features"))

    @classmethod
    def from_arrays(
        cls,
        transitions: Any,
        features: Any = None,
        *,
        names: Sequence[str] | None = None,
        discount: float | None = None,
        horizon: int | None = None,
    ) -> "World":
        """From probabilities: an S × A × S array, a sparse (S A) × S matrix, or a list of A sparse S × S.

        A row of zeros is an action that is not available. Features are an S × K or S × A × K array,
        with `names`, or a table.
        """
        if isinstance(transitions, list | tuple) and all(map(sp.issparse, transitions)):
            size, count = transitions[0].shape[0], len(transitions)
            matrix = sp.vstack(transitions, format="csr")[np.arange(size * count).reshape(count, size).T.ravel()]
        elif sp.issparse(transitions):
            matrix = transitions
        elif (dense := np.asarray(transitions, float)).ndim == 3 and dense.shape[0] == dense.shape[2]:
            matrix = dense.reshape(-1, len(dense))
        else:
            raise InputError(f"The transitions have shape {dense.shape}; expected states × actions × states.")
        matrix = sp.csr_array(matrix, dtype=float).tocoo()
        size, (count, spare) = matrix.shape[1], divmod(matrix.shape[0], matrix.shape[1])
        if spare or not (matrix.data >= 0).all():
            raise InputError("The transitions need a row for each state and action, and no negative or missing entry.")
        kept = matrix.data > 0
        rows = *np.divmod(matrix.row[kept], count), matrix.col[kept], matrix.data[kept]
        world = assemble("The transitions", pl.Series(np.arange(size)), pl.Series(np.arange(count)), *rows)
        return replace(world, discount=discount, horizon=horizon).with_features(features, names)

    @classmethod
    def from_gymnasium(
        cls,
        env: Any,
        features: Any = None,
        *,
        names: Sequence[str] | None = None,
        discount: float | None = None,
        horizon: int | None = None,
    ) -> "World":
        """From a toy-text environment's transition table. Without features, its own reward is the only one."""
        if not hasattr(env := getattr(env, "unwrapped", env), "P"):
            raise InputError(f"{env} has no transition table `P`. Learn in it as a simulator, with env=….")
        steps = [(s, a, *outcome) for s in env.P for a in env.P[s] for outcome in env.P[s][a] if outcome[0] > 0]
        state, action, chance, following, reward, ends = map(np.array, zip(*steps, strict=True))
        # A state that only ending steps enter is terminal itself, whatever moves the table gives it.
        size = len(env.P)
        entered = following[~ends & (following != state)]
        terminal = np.isin(np.arange(size), following[ends]) & ~np.isin(np.arange(size), entered)
        following, kept = np.where(ends & ~terminal[following], size, following), ~terminal[state]
        states = pl.Series(np.arange(size))
        states = union(states, pl.Series([END])) if following[kept].max() == size else states
        rows = (column[kept] for column in (state, action, following, chance))
        world = assemble(str(env), states, pl.Series(np.arange(action.max() + 1)), *rows)
        paid = np.bincount(world.pair(state[kept], action[kept]), (chance * reward)[kept])
        own = Source(Table(str(env), pl.DataFrame({"env_reward": paid})))
        world = replace(world, discount=discount, horizon=horizon).with_features(features, names)
        return replace(world, sources=world.sources or (own,))

    def with_features(self, features: Any, names: Sequence[str] | None = None) -> "World":
        """The same world with other features: a table by state, action or both, or an array with `names`."""
        if not isinstance(features, np.ndarray | list):
            if names is not None:
                raise InputError("`names` is for features given as an array.")
            return self if features is None else self._with_table(Reader()(features, "features"))
        values, size = np.asarray(features, float), len(self.states) - (self.end >= 0)
        if values.shape[:-1] not in ((size,), (size, len(self.actions))):
            raise InputError(
                f"The features have shape {values.shape}; expected {size} × K or {size} × {len(self.actions)} × K."
            )
        names = [f"f{k}" for k in range(values.shape[-1])] if names is None else list(names)
        if len(set(names)) != values.shape[-1]:
            raise InputError(f"There are {values.shape[-1]} features, and the names are {listing(names)}.")
        rows = self.state_of if values.ndim == 2 else self.state_of * len(self.actions) + self.action_of
        frame = pl.DataFrame(dict(zip(names, values.reshape(-1, len(names)).T, strict=True)))
        return replace(self, sources=(Source(Table("The features array", frame), rows),))

    def _with_table(self, table: Table) -> "World":
        by_state, by_action, notes = (
            self.coding.has_states(table) or "action" not in table,
            "action" in table,
            self.notes,
        )
        state = self.coding.states(table).among(self.states) if by_state else None
        action = table.ids("action").among(self.actions) if by_action else None
        if state is not None and (unknown := np.count_nonzero(state < 0)) and not self.estimated:
            notes += (
                f"{table.error(state.argmin(), 'this state is not in the transitions')}; "
                f"{unknown:,} such rows are unused.",
            )
        if state is not None and action is not None:
            keys, index, what = self.pair(state, action), np.arange(self.moves), "state and action"
        elif state is not None:
            keys, index, what = state, self.state_of, "state"
        else:
            keys, index, what = table.ids("action").among(self.actions), self.action_of, "action"
        absent = "action" if action is None else "state" if state is None else None
        table.distinct(keys, what, f" If the rows differ by {absent}, give --column {absent}=NAME." if absent else "")
        rows = np.full(max(keys.max(), index.max()) + 2, ABSENT, np.int32)
        rows[keys] = np.arange(len(keys))
        if action is not None and action.min() < 0 and (rows[index] == ABSENT).any():
            label = table.ids("action")(row := action.argmin())
            raise table.error(row, f"there is no action {label}. The actions are {listing(self.actions)}.")
        frame = table.frame[table.other_than("state", "action", *self.coding.columns)]
        world = replace(self, sources=(Source(replace(table, frame=frame), rows[index]),), notes=notes)
        if state is None or not all(
            axis in table and table[axis].cast(pl.Float64, strict=False).null_count() == 0 for axis in "xy"
        ):
            return world
        coordinates = np.full((len(self.states) + 1, 2), np.nan)
        coordinates[state] = np.column_stack([table[axis].cast(pl.Float64).to_numpy() for axis in "xy"])
        return replace(world, coordinates=coordinates[:-1])

    @property
    def moves(self) -> int:
        return self.dynamics.pairs

    @property
    def state_of(self) -> Array:
        return self.dynamics.state_of[: self.moves]

    @property
    def base(self) -> "World":
        return self if self.past is None else self.past.base

    @property
    def place_of(self) -> Array:
        return self.state_of

    @property
    def gamma(self) -> float:
        return 1.0 if self.discount is None else float(self.discount)

    @cached_property
    def end(self) -> int:
        """The code of the state `(end)`, or −1."""
        return -1 if self.states.dtype != pl.String or (place := self.states.index_of(END)) is None else place

    @property
    def pairs(self) -> pl.DataFrame:
        """The state and action of each pair."""
        return pl.DataFrame({"state": self.states.gather(self.state_of), "action": self.actions.gather(self.action_of)})

    def transition_table(self) -> pl.DataFrame:
        """The transitions as a table."""
        matrix = self.dynamics.unpooled().tocoo()
        return self.pairs[matrix.row].with_columns(next_state=self.states.gather(matrix.col), probability=matrix.data)

    def feature_table(self) -> pl.DataFrame:
        """The feature columns as a table by pair."""
        return self.pairs.with_columns(column for source in self.sources for column in source.by_move())

    @property
    def places(self) -> Array | None:
        """Each state's x and y, from its features or from two binned columns."""
        if self.past is not None:
            return None if (places := self.base.places) is None else places[self.past.state]
        if self.coordinates is None and len(self.coding.widths) >= 2:
            return self.coding.split(self.states)[list(self.coding.widths)[:2]].to_numpy()
        return self.coordinates

    def pair(self, states: Array, actions: Array) -> Array:
        """The pair for each state and action code, or −1."""
        codes, pairs = (np.asarray(states, np.int32), np.asarray(actions, np.int32)), np.empty(len(states), np.int32)
        in_parallel(
            lambda span: _search(self.dynamics.first, self.action_of, *codes, span, pairs), spans(len(pairs), 2**20)
        )
        return pairs

    def describe(self, move: int) -> str:
        return (
            f"state {str(self.states[int(self.state_of[move])])!r}, action "
            f"{str(self.actions[int(self.action_of[move])])!r}"
        )

    def default_columns(self, with_bins: bool = True) -> list[str]:
        """Every feature column and, unless those describe the states, the bin centres and each action's intercept."""
        if self.past is not None:
            return self.base.default_columns(with_bins)
        columns = [name for source in self.sources for name in source.table.frame.columns]
        by_action = all(len(source.table) <= len(self.actions) < len(self.states) for source in self.sources)
        if not (with_bins and by_action and self.coding.widths):
            return columns
        return (columns or ["action"] * (self.estimated != "moves")) + list(self.coding.widths)

    def built_in(self) -> Mapping[str, Callable[[], Source]]:
        def source(name: str, values: Any, rows: Array) -> Source:
            return Source(Table("The built-in features", pl.DataFrame({name: values})), rows)

        if (past := self.past) is not None:
            lifted = {
                name: partial(lambda make: make().through(past.pair), make)
                for name, make in past.base.built_in().items()
            }
            return {**lifted, "revisit": lambda: source("revisit", past.revisit, np.arange(self.moves))}

        def part(name: str) -> Source:
            values = self.coding.split(self.states)[name]
            return source(name, values if name in self.coding.widths else _category(values), self.state_of)

        return {
            "step_constant": lambda: source("step_constant", [1.0], np.zeros(self.moves, np.int32)),
            "action": lambda: source("action", _category(self.actions), self.action_of),
            **{name: partial(part, name) for name in self.coding.columns},
        }

    def keeping(self, selection: Selection) -> "World":
        """The world with only these feature columns, as a model file holds it."""
        past = self.past and self.past._replace(base=self.base.keeping(selection))
        return replace(self, sources=tuple(source.keeping(selection) for source in self.sources), past=past)

    def require_ending(self) -> None:
        """Without a discount or a horizon, every state needs a way to a terminal one."""
        if self.gamma < 1 or self.horizon is not None:
            return
        remedy = "Give a discount below 1 (--discount 0.95) or a horizon (--horizon H)."
        if not self.dynamics.terminal.any():
            raise InputError(f"This world has no terminal state, so nothing ends an episode. {remedy}")
        if (stuck := np.isinf(self.dynamics.steps_to_end[: len(self.states)])).any():
            raise InputError(
                f"No terminal state can be reached from state {listing(self.states.filter(stuck), 3)}. {remedy}"
            )


def _category(labels: pl.Series) -> pl.Series:
    return labels.cast(pl.String).cast(pl.Categorical)


def assemble(
    name: str, states: pl.Series, actions: pl.Series, state: Array, action: Array, following: Array, chance: Array
) -> World:
    """A world from coded transitions, whose rows may repeat and come in any order."""
    if not len(state):
        raise InputError(f"{name}: no state has an action.")
    keys = state.astype(np.int64) * len(actions) + action
    if (keys[1:] < keys[:-1]).any():
        order = np.argsort(keys, kind="stable")
        keys, following, chance = keys[order], following[order], chance[order]
    indptr = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1], [True]]))
    owner, action_of = np.divmod(keys[indptr[:-1]], len(actions))
    sums, outcomes = np.add.reduceat(chance, indptr[:-1]), np.diff(indptr)
    # Three decimals are rounding; more than that is a mistake in the table.
    if (wrong := np.abs(sums - 1) > np.minimum(0.000501 * outcomes, 0.01)).any():
        pair = int(wrong.argmax())
        raise InputError(
            f"{name}: the probabilities for state {str(states[int(owner[pair])])!r}, action "
            f"{str(actions[int(action_of[pair])])!r} sum to {sums[pair]:.6g}, not 1."
        )
    rounded = np.count_nonzero(np.abs(sums - 1) > 1e-6)
    notes = (f"{name}: the rounded probabilities of {rounded:,} pairs were rescaled to sum to 1.",) if rounded else ()
    shape = (len(owner), len(states))
    matrix = sp.csr_array(
        (chance / np.repeat(sums, outcomes), following.astype(np.int32), indptr.astype(np.int32)), shape
    )
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    dynamics = Dynamics.of(pointers(owner, len(states)), matrix)
    return World(dynamics, states.alias("state"), actions.alias("action"), action_of.astype(np.int32), notes=notes)
