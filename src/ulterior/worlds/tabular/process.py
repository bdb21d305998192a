"""What a tabular world is made of: labelled states and actions, transitions, features, and a discount or horizon."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from numbers import Integral, Real
from typing import NamedTuple, Self

import numpy as np
import polars as pl
import scipy.sparse as sp

from ...choice.base import BEST
from ...data.labels import as_category, encode
from ...data.sources import ZERO, BuiltIn, Outcomes, Source, is_category
from ...data.tables import key
from ...errors import InputError, listing, number_of
from ...kernels.dynamics import Dynamics
from ...kernels.jit import Array, Span, gather, in_parallel, in_place, pointers, spans
from ...kernels.planners import Setup
from ..base import BaseWorld, Parameters
from .coding import Coding
from .ground import STEP_FEATURES, TURN_FEATURES, Ground, refuse_idle_habitat, step_feature, turn_feature
from .motion.learning import Learning

END = "(end)"  # where an ending step leads when it has no terminal state of its own


@in_place
def _search(first: Array, action_of: Array, states: Array, actions: Array, span: Span, pairs: Array) -> None:
    for i in range(span[0], span[1]):
        pairs[i] = -1
        if 0 <= states[i] < len(first) - 1 and actions[i] >= 0:
            low, high = np.int64(first[states[i]]), np.int64(first[states[i] + 1])
            guess = low + actions[i]  # Right whenever a state has every action.
            if guess >= high or action_of[guess] != actions[i]:
                guess, end = low, high
                while guess < end:
                    middle = (guess + end) // 2
                    guess, end = (middle + 1, end) if action_of[middle] < actions[i] else (guess, middle)
            if guess < high and action_of[guess] == actions[i]:
                pairs[i] = guess


class Past(NamedTuple):
    """How a world whose states remember earlier ones relates to the world without memory."""

    base: "Process"
    length: int
    state: Array  # by state: the current base state
    pair: Array  # by pair: the base pair
    revisit: Array  # by pair: the chance of entering a remembered state


class Seen(NamedTuple):
    """The transitions that a world's dynamics were estimated from, an entry for each pair and outcome."""

    pair: Array
    following: Array
    weight: Array
    times: Array  # the independent observations behind that weight


class Motion(NamedTuple):
    """How a world was grown from its data, so that it can be grown again."""

    laws: Mapping[str, str | None]  # by column; None for a function, whose outcomes only the transitions hold
    account: Mapping[str, str]  # what was learned of the other columns
    ends: Array  # the states in which episodes were seen to end
    depths: Array | None = None  # if a horizon cut it short: the earliest decision at each state
    learning: Learning | None = None  # which no file holds, since it follows from the steps seen


@dataclass(frozen=True, eq=False, repr=False)
class Process(BaseWorld):
    dynamics: Dynamics
    states: pl.Series
    actions: pl.Series
    action_of: Array
    feature_sources: tuple[Source, ...] = ()
    discount: float | None = None
    horizon: int | None = None
    clock: str | None = None  # with a horizon: "own" or "shared"
    first_step: int = 0  # the step at which a shared clock starts
    coding: Coding = field(default_factory=Coding)
    parts: pl.DataFrame | None = None  # by state: the columns that make it, unless that is its label alone
    coordinates: Array | None = None  # states × 2, for maps
    estimated: str | None = None  # "moves" seen or within "reach"; sure "rules"; random "outcomes"; "nothing"
    seen: Seen | None = None
    motion: Motion | None = None
    ground: Ground | None = None  # if its moves are all those within reach
    past: Past | None = None
    rules: Mapping[str, str] = field(default_factory=dict)  # conditions that took pairs away
    whole: "Process | None" = None  # the world before they did
    notes: tuple[str, ...] = ()

    name = "world"
    where = "in a tabular world"
    units = ("pair", "state")
    constant = "step_constant"

    def __post_init__(self) -> None:
        if self.discount is not None and not (isinstance(self.discount, Real) and 0 <= float(self.discount) <= 1):
            raise InputError(f"The discount is {self.discount!r}; it must be a number between 0 and 1.")
        if self.horizon is not None and not (isinstance(self.horizon, Integral) and int(self.horizon) >= 1):
            raise InputError(f"The horizon is {self.horizon}; it must be a whole number of decisions, at least 1.")
        # Kernels do not check their indices, so a damaged file must stop here.
        sizes = (self.dynamics.states, self.dynamics.pairs)
        if (len(self.states), len(self.action_of)) != sizes:
            raise ValueError("the labels do not match the transitions")
        if self.past is not None and (len(self.past.state), len(self.past.pair)) != sizes:
            raise ValueError("the history does not match the transitions")

    @classmethod
    def assemble(
        cls,
        name: str,
        states: pl.Series,
        actions: pl.Series,
        state: Array,
        action: Array,
        following: Array,
        chance: Array,
    ) -> Self:
        """From coded transitions, whose rows may repeat and come in any order."""
        if not len(state):
            raise InputError(f"{name}: no state has an action.")
        keys = state.astype(np.int64) * len(actions) + action
        if (keys[1:] < keys[:-1]).any():
            order = np.argsort(keys, kind="stable")
            keys, following, chance = keys[order], following[order], chance[order]
        indptr = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1], [True]]))
        state_of, action_of = np.divmod(keys[indptr[:-1]], len(actions))
        sums = np.add.reduceat(chance, indptr[:-1])
        outcomes = np.diff(indptr)
        # Three decimals are rounding; more than that is a mistake in the table.
        wrong = np.abs(sums - 1) > np.minimum(0.000501 * outcomes, 0.01)
        if wrong.any():
            pair = int(wrong.argmax())
            raise InputError(
                f"{name}: the probabilities for state {str(states[int(state_of[pair])])!r}, action "
                f"{str(actions[int(action_of[pair])])!r} sum to {sums[pair]:.6g}, not 1."
            )
        rounded = np.count_nonzero(np.abs(sums - 1) > 1e-6)
        note = f"{name}: the rounded probabilities of {number_of(rounded, 'pair')} were rescaled to sum to 1."
        entries = chance / np.repeat(sums, outcomes), following.astype(np.int32), indptr.astype(np.int32)
        matrix = sp.csr_array(entries, (len(state_of), len(states)))
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        dynamics = Dynamics.of(pointers(state_of, len(states)), matrix)
        labels = states.alias("state"), actions.alias("action")
        return cls(dynamics, *labels, action_of.astype(np.int32), notes=(note,) if rounded else ())

    @property
    def outline(self) -> str:
        parts = [f"{len(self.states):,} states", f"{self.moves:,} state-action pairs"]
        if not self.endless:
            parts.append(f"{self.dynamics.terminal.sum():,} terminal")
        if self.discount is not None:
            parts.append(f"discount {self.discount:g}")
        if self.horizon is not None:
            parts.append(f"horizon {self.horizon:g}")
        return ", ".join(parts)

    @property
    def moves(self) -> int:
        return self.dynamics.pairs

    @property
    def sources(self) -> Sequence[Source]:
        if self.past is None:
            return self.feature_sources
        return [source.through(self.past.pair) for source in self.base.sources]

    @property
    def state_of(self) -> Array:
        return self.dynamics.state_of[: self.moves]

    @property
    def place_of(self) -> Array:
        return self.state_of

    @property
    def place_labels(self) -> pl.Series:
        return self.states

    @property
    def base(self) -> "Process":
        """The world without its history."""
        return self if self.past is None else self.past.base

    @property
    def unruled(self) -> "Process":
        """The world without its history and its rules."""
        base = self.base
        if base.whole is None:
            return base
        return base.whole.timed(
            discount=base.discount, horizon=base.horizon, clock=base.clock, first_step=base.first_step
        )

    @property
    def gamma(self) -> float:
        return 1.0 if self.discount is None else float(self.discount)

    @property
    def terminal(self) -> Array:
        return self.dynamics.terminal[: len(self.states)]

    @property
    def endless(self) -> bool:
        return not self.dynamics.terminal.any()

    @property
    def has_estimated_dynamics(self) -> bool:
        return self.estimated == "outcomes"

    @property
    def has_history(self) -> bool:
        return self.past is not None

    @property
    def has_moves_for_actions(self) -> bool:
        return self.estimated in ("moves", "reach")

    @cached_property
    def end(self) -> int:
        """The code of the state `(end)`, or −1."""
        code = self.states.index_of(END) if self.states.dtype == pl.String else None
        return -1 if code is None else code

    @property
    def pairs(self) -> pl.DataFrame:
        """The state and action of each pair. Arrays by pair follow its rows.

        Examples:
            >>> world.pairs.row(1)
            (0, 'east')
        """
        return pl.DataFrame({"state": self.states.gather(self.state_of), "action": self.actions.gather(self.action_of)})

    @property
    def state_columns(self) -> pl.DataFrame:
        """By state: the columns that make it."""
        return pl.DataFrame([self.states]) if self.parts is None else self.parts

    @property
    def positions(self) -> Array | None:
        """Each state's x and y, from its features or from two binned columns."""
        if self.past is not None:
            positions = self.base.positions
            return None if positions is None else positions[self.past.state]
        if self.coordinates is None and len(self.coding.widths) >= 2:
            return self.state_columns[list(self.coding.widths)[:2]].to_numpy()
        return self.coordinates

    @property
    def points(self) -> Array:
        """Of the places that a track moves between."""
        return self.state_columns.to_numpy() if self.coding.widths or self.coordinates is None else self.coordinates

    def pair(self, states: Array, actions: Array) -> Array:
        """The pair for each state and action code, or −1."""
        codes = np.asarray(states, np.int32), np.asarray(actions, np.int32)
        if codes[0].shape != codes[1].shape:
            raise ValueError("there must be one action for each state")
        pairs = np.empty(len(states), np.int32)
        first = self.dynamics.first[: len(self.states) + 1]
        in_parallel(lambda span: _search(first, self.action_of, *codes, span, pairs), spans(len(pairs), 2**20))
        return pairs

    def describe(self, move: int) -> str:
        state, action = self.states[int(self.state_of[move])], self.actions[int(self.action_of[move])]
        return f"state {str(state)!r}, action {str(action)!r}"

    def built_in(self) -> BuiltIn:
        past = self.past
        if past is not None:
            lifted = {name: partial(_through, past, name) for name in past.base.built_in()}
            turns = {name: partial(self._turn, name) for name in TURN_FEATURES if self.ground}
            return {**lifted, **turns, "revisit": partial(Source.built_in, "revisit", past.revisit, None)}

        return {
            "step_constant": lambda: Source.built_in("step_constant", np.ones(1), np.zeros(self.moves, np.int32)),
            "action": lambda: self._action,
            **{name: partial(self._part, name) for name in self.coding.columns},
            **{name: partial(self._step, name) for name in STEP_FEATURES if self.ground},
        }

    @cached_property
    def _steps(self) -> Array:
        """By pair of a track's world: the vector of its move."""
        assert self.ground is not None
        places = self.ground.embedded(self.points)
        return places[self.action_of] - places[self.state_of]

    def _step(self, name: str) -> Source:
        assert self.ground is not None
        return Source.built_in(name, step_feature(name, self.ground.lengths(self._steps)), None)

    def _turn(self, name: str) -> Source:
        assert self.past is not None
        steps = self.base._steps[self.past.pair]
        headings = np.zeros((len(self.states), steps.shape[1]))
        headings[self.dynamics.indices] = steps
        return Source.built_in(name, turn_feature(name, headings[self.state_of], steps), None)

    @cached_property
    def _action(self) -> Source:
        return Source.built_in("action", as_category(self.actions), self.action_of)

    @cached_property
    def _parts(self) -> dict[str, Source]:
        return {}

    def _part(self, name: str) -> Source:
        """A state's column, as a table of its distinct values."""
        if name not in self._parts:
            values = self.state_columns[name]
            labels, codes = encode(values)
            labels = labels.cast(pl.Float64) if name in self.coding.widths else as_category(labels)
            self._parts[name] = Source.built_in(name, labels, gather(codes, self.state_of))._replace(by_state=codes)
        return self._parts[name]

    def outcomes(self) -> Outcomes:
        entries = self.dynamics.unpooled().tocoo()
        arrivals = entries.col if self.past is None else self.past.state[entries.col]
        return Outcomes(entries.row, entries.data, partial(self.base._in_states, arrivals))

    def _in_states(self, states: Array, column: str) -> Source | None:
        """A state's own column or feature. The state `(end)` has none, and so counts as 0."""
        source = self.find(column)
        if source is None:
            return None
        if source.by_state is None or _differs_by_action(source, column, self.state_of):
            raise InputError(f"next_{column} needs {column!r} to belong to the state, whatever the action.")
        return Source(source.table, np.where(states == self.end, ZERO, source.by_state[states]))

    def vet(self, column: str) -> None:
        source = self.base.find(column)
        if self.ground and self.gamma == 0 and source is not None and source.by_state is not None:
            refuse_idle_habitat(column)
        if key(column) in map(key, self.coding.columns):
            return
        if self.endless or source is None or source.by_state is None or is_category(source.table, column):
            return
        values = np.append(source.table.numbers(column, optional=True), np.nan)
        live = values[:-1] if source.rows is None else values[source.rows]
        _refuse_terminal_reward(live, values[source.by_state[self.base.terminal]], repr(column), column)

    def effective(self, features: Array) -> Array:
        if self.gamma > 0:
            return super().effective(features)
        return features - features[:, self.dynamics.first[self.state_of]]

    @property
    def _shapes(self) -> str:
        states = len(self.states)
        return f"an array of {self.moves} pairs, {states} states, or {states} × {len(self.actions)}"

    def _by_move(self, values: Array) -> Array:
        for size in (len(self.states), len(self.states) - (self.end >= 0)):
            if values.shape == (size,) and size != self.moves:
                _refuse_terminal_reward(values[self.state_of], values[self.terminal[:size]], "The reward", "NAME")
                return values[self.state_of]
            if values.shape == (size, len(self.actions)):
                return values[self.state_of, self.action_of]
        return super()._by_move(values)

    def timed(self, **timing: float | int | str | None) -> Self:
        """With another discount, horizon or clock, with or without a history."""
        past = None if self.past is None else self.past._replace(base=self.base.timed(**timing))
        return replace(self, past=past, **timing)  # type: ignore[arg-type]

    def under(self, parameters: Parameters) -> Self:
        return self.timed(discount=parameters["discount"]) if "discount" in parameters else self

    def setup(self, rule: str, longest: int = 1) -> Setup:
        """The planner behind a choice rule, for episodes of at most `longest` decisions."""
        if rule != "maxent":
            self.require_ending()
            return Setup(self.dynamics, self.gamma, "hard" if rule == BEST else "soft", self.horizon)
        if self.gamma < 1:
            raise InputError("`method='maxent'` takes no discount. Leave it out, or use `method='causal'`.")
        if self.horizon is None and self.endless:
            return Setup(self.dynamics, 1.0, "optimistic", longest)
        self.require_ending()
        return Setup(self.dynamics, 1.0, "optimistic", self.horizon)

    def require_ending(self) -> None:
        """Without a discount or a horizon, every state needs a way to a terminal one."""
        if self.gamma < 1 or self.horizon is not None:
            return
        remedy = "Give a discount below 1 (`discount=0.95`) or a horizon (`horizon=H`)."
        if self.endless:
            raise InputError(f"This world has no terminal state, so nothing ends an episode. {remedy}")
        stuck = np.isinf(self.dynamics.steps_to_end[: len(self.states)])
        if stuck.any():
            names = listing(self.states.filter(stuck), 3)
            raise InputError(f"No terminal state can be reached from state {names}. {remedy}")


def _differs_by_action(source: Source, column: str, state_of: Array) -> bool:
    assert source.by_state is not None
    codes = np.append(source.table.ids(column, optional=True).codes, -1)
    return bool((source.spread(codes[:-1], -1, -1) != codes[source.by_state[state_of]]).any())


def _refuse_terminal_reward(live: Array, terminal: Array, what: str, name: str) -> None:
    """Nothing is paid in a terminal state, so all that such a reward says would be lost."""
    terminal = terminal[~np.isnan(terminal)]
    if live.min() == live.max() and terminal.any() and (terminal != live[0]).any():
        raise InputError(
            f"{what} is the same everywhere but in terminal states, where nothing is paid. To pay it on arrival, "
            f"give it as a feature of the states and use 'next_{name}'."
        )


def _through(past: Past, name: str) -> Source:
    return past.base.built_in()[name]().through(past.pair)
