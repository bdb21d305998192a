"""Dynamics learned column by column. Each random column may depend on how the earlier ones moved in the same step."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ....kernels.jit import Array
from .axes import Axis
from .certain import Certain, certain
from .counts import Steps
from .pools import Blend
from .space import Space

# An *arrival* is a state's row and one number more: 0, or ENDED, or 1 + a pool row from which to draw the last column.
ENDED = -1
_ENDING = Axis(np.array([0.0, 1.0]), np.zeros((2, 2), np.int64))


class Logged(NamedTuple):
    """Distinct steps whose outcome is known."""

    state: Array  # rows
    action: Array
    following: Array  # rows; anything, where the episode ended
    ended: Array
    weight: Array
    times: Array


class Arrivals(NamedTuple):
    pair: Array
    rows: Array
    chance: Array

    def take(self, entries: Array, chances: Array | float = 1.0) -> "Arrivals":
        return Arrivals(self.pair[entries], self.rows[entries], self.chance[entries] * chances)


class Random(NamedTuple):
    blend: Blend
    logged: Array  # which of the logged steps are its own, in its order


@dataclass(frozen=True, eq=False)
class Learning:
    space: Space
    ranks: Array  # by action: its place in alphabetical order, which no file's order changes
    axes: Mapping[int, Axis]
    certain: Mapping[int, Certain]
    random: Mapping[int, Random]  # in the order in which they move: the widest last
    ending: Random | None
    is_open: bool = False  # whether certain columns may pass the values that were seen

    @classmethod
    def of(cls, space: Space, axes: Mapping[int, Axis], logged: Logged, ranks: Array) -> Self:
        """For the columns that have `axes`."""
        action, width, count = ranks[logged.action], len(space.columns), len(ranks)
        order = np.lexsort((*logged.following.T, logged.ended, *logged.state.T, action))
        ending = None
        if logged.ended.any():
            facts = _facts(action[order], np.zeros(len(order)), logged.state[order])
            steps = Steps(facts, 0 * order, logged.ended[order] * 1, logged.weight[order], logged.times[order])
            ending = Random(Blend.chosen(_ENDING, steps, None, width, count), order)

        order = order[~logged.ended[order]]
        state, taken, following, _, weight, times = (part[order] for part in logged)
        rules, random, earlier = {}, {}, np.empty((len(order), 0))
        for column in sorted(axes, key=lambda column: len(axes[column].values)) if len(order) else ():
            axis, is_number = axes[column], space.columns[column].is_number
            rule = certain(state[:, column], following[:, column], taken, times, count, is_number)
            if rule is not None:
                rules[column] = rule
                continue
            own, outcome = axis.codes(state[:, column]), axis.codes(following[:, column])
            axis = axis.folded(own, outcome)
            steps = Steps(_facts(ranks[taken], axis.stretch[own], state, earlier), own, outcome, weight, times)
            random[column] = Random(Blend.chosen(axis, steps, column, width, count), order)
            earlier = np.column_stack([earlier, axis.step(own, outcome)])
        return cls(space, ranks, axes, rules, random, ending)

    @property
    def is_noisy(self) -> bool:
        return bool(self.random) or self.ending is not None

    def opened_by(self, columns: Collection[int], has_limit: bool) -> Self:
        """Free to go on, if an episode `has_limit` or one of these columns, which end it, is a clock."""
        clocks = [column for column in columns if column in self.certain and self.certain[column].is_clock]
        return replace(self, is_open=has_limit or bool(clocks))

    def reweighted(self, weight: Array) -> Self:
        """With other weights on the logged steps."""

        def counted(part: Random) -> Random:
            kept = weight[part.logged]
            return part._replace(blend=part.blend.reweighted(kept)) if kept.any() else part

        random = {column: counted(part) for column, part in self.random.items()}
        return replace(self, random=random, ending=None if self.ending is None else counted(self.ending))

    def moved(self, states: Array, action: Array, arrivals: Arrivals) -> Arrivals:
        """Arrivals whose lawful columns have moved, after the others have too. `states` and `action` are by pair."""
        for column, rule in self.certain.items():
            values, axis = self.space.columns[column].rounded(rule(states[:, column], action)), self.axes[column]
            arrivals.rows[:, column] = (values if self.is_open else axis.values[axis.codes(values)])[arrivals.pair]

        ended = None
        if self.ending is not None:
            facts = _facts(self.ranks[action], np.zeros(len(action)), states)
            pair, code, chance = self.ending.blend.outcomes(facts, np.zeros(len(action), np.int64), is_last=False)
            stops, goes_on = (np.bincount(pair, chance * (code == outcome), len(action)) for outcome in (1, 0))
            rows = np.full((np.count_nonzero(stops), states.shape[1] + 1), float(ENDED))
            ended = Arrivals(np.flatnonzero(stops), rows, stops[stops > 0])
            going = np.flatnonzero(goes_on[arrivals.pair])
            arrivals = arrivals.take(going, goes_on[arrivals.pair[going]])

        earlier = np.empty((len(arrivals.pair), 0))
        for place, (column, (blend, _)) in enumerate(self.random.items(), 1):
            axis, state, is_last = blend.axis, states[arrivals.pair], place == len(self.random)
            own = axis.codes(state[:, column])
            facts = _facts(self.ranks[action[arrivals.pair]], axis.stretch[own], state, earlier)
            entries, code, chance = blend.outcomes(facts, own, is_last)
            arrivals = arrivals.take(entries, chance)
            arrivals.rows[:, column] = axis.values[np.maximum(code, 0)]
            if is_last:
                arrivals.rows[:, -1] = np.maximum(-code, 0)
            else:
                earlier = np.column_stack([earlier[entries], axis.step(own[entries], code)])
        return arrivals if ended is None else Arrivals(*map(np.concatenate, zip(arrivals, ended, strict=True)))

    def drawn(self, pooled: Array) -> Arrivals:
        """Where arrivals that stand for a pool row end. They take the place of pairs."""
        column, (blend, _) = list(self.random.items())[-1]
        entries, code, chance = blend.pooled(pooled[:, -1].astype(np.int64) - 1)
        rows = pooled[entries]
        rows[:, column], rows[:, -1] = blend.axis.values[code], 0
        return Arrivals(entries, rows, chance)


def _facts(action: Array, stretch: Array, state: Array, *earlier: Array) -> Array:
    return np.column_stack([action, stretch, state, *earlier])
