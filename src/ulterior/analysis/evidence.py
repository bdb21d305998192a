"""Observed against predicted behaviour, from what a model keeps of its demonstrations."""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import betaln, xlogy

from ..errors import InputError
from ..kernels.jit import Array
from ..results.fit import Fit
from ..worlds.continuous.states import States
from ..worlds.measures import Cells
from ..worlds.network.streets import Streets
from ..worlds.tabular.process import Process

_MOST_ACTIONS = 8  # that one chart can tell apart


def _of_kind(kind: Fit, share: float) -> Cells:
    """A kind holds every episode's start, but made only its share of the episodes."""
    starts = kind.record.starts
    learned = kind.estimate.learned(starts._replace(weights=share * starts.weights), kind.record.tally)
    return kind.world.behaviour(learned).cells()


def cells(fit: Fit) -> Cells:
    """A mixture's are those of all its kinds."""
    record = fit.record
    if record.tally is None:
        raise InputError("Only a likelihood fit, in its own world, predicts how often each move is made.")
    if fit.is_mixture:
        parts = list(map(_of_kind, fit.kinds, fit.shares))
        move, offered, observed, predicted = map(np.concatenate, zip(*(part[:4] for part in parts), strict=True))
        return parts[0]._replace(move=move, offered=offered, observed=observed, predicted=predicted)
    fit.require_alike("counts")
    share = (record.episodes - record.comparisons) / record.design.counts(record.starts.weights).sum()
    return _of_kind(fit, share) if share < 1 - 1e-9 else fit.behaviour.cells()


def by_move(found: Cells, size: int = 0) -> Array:
    """2 × moves: the observed counts, and the predicted."""
    return np.array([np.bincount(found.move, counts, size) for counts in (found.observed, found.predicted)])


def misplaced(found: Cells) -> tuple[float, float]:
    """The share of the counts that are not where they were predicted, and the share that chance would misplace.

    Chance is a binomial count's mean absolute deviation, by de Moivre's formula. Where the decisions of one cell
    differ in their probabilities, as trips do, the true one is smaller.
    """
    trials = np.maximum(found.offered, 1)
    chance = np.clip(found.predicted / trials, 0, 1 - 1e-12)
    above = np.floor(trials * chance) + 1
    rest = trials - above + 1
    by_chance = 2 * np.exp(xlogy(above, chance) + xlogy(rest, 1 - chance) - betaln(above, rest))
    total = (found.observed + found.predicted).sum()
    return np.abs(found.observed - found.predicted).sum() / total, by_chance.sum() / total


def _groups(keys: Array, mass: Array, most: int) -> Array:
    """Groups of neighbouring keys and about equal mass. Equal keys stay together."""
    _, rank = np.unique(keys, return_inverse=True)
    by_key = np.bincount(rank, mass)
    if len(by_key) <= most:
        return rank
    before = np.cumsum(by_key) - by_key
    return np.unique(np.minimum(most * before / by_key.sum(), most - 1).astype(int)[rank], return_inverse=True)[1]


def calibration(found: Cells) -> tuple[Array, Array]:
    """Predicted and observed rates, in up to twelve groups of like prediction and equal expected count."""
    group = _groups(found.predicted / found.offered, found.predicted + found.observed, 12)
    offered, observed, predicted = (
        np.bincount(group, column) for column in (found.offered, found.observed, found.predicted)
    )
    return predicted / offered, observed / offered


def link_errors(fit: Fit, found: Cells) -> pl.DataFrame:
    network = fit.world.plain
    if not isinstance(network, Streets):
        raise InputError(f"Counts by link are for networks, and this model was fitted {fit.world.where}.")
    observed, predicted = by_move(found)
    return pl.DataFrame({"link": network.links, "observed_less_predicted": observed - predicted})


class Choices(NamedTuple):
    """The moves of the states that were visited, with how often each was made and how often the model expects."""

    states: pl.DataFrame  # the columns that are numbers
    actions: pl.Series
    action_of: Array
    observed: Array
    predicted: Array

    def shares(self, column: str) -> tuple[Array, Array, Array]:
        """In up to twenty groups: the column's mean, and groups × actions of observed and of predicted shares."""
        values = self.states[column].to_numpy()
        group = _groups(values, self.observed, 20)
        decisions = np.bincount(group, self.observed)
        cell, shape = group * len(self.actions) + self.action_of, (len(decisions), len(self.actions))
        observed, predicted = (
            np.bincount(cell, counts, shape[0] * shape[1]).reshape(shape) / decisions[:, None]
            for counts in (self.observed, self.predicted)
        )
        return np.bincount(group, self.observed * values) / decisions, observed, predicted


def choices(fit: Fit, found: Cells) -> Choices:
    world, tally = fit.world.plain, fit.record.tally
    if not isinstance(world, Process | States) or len(world.actions) > _MOST_ACTIONS:
        raise InputError(f"Shares of actions need a world of states, with at most {_MOST_ACTIONS} actions.")
    if isinstance(world, Process):
        states, state_of = world.state_columns, world.state_of
        observed, predicted = by_move(found, world.moves)
    else:  # Its cells are grouped by probability, and no longer know their states.
        assert tally is not None
        states, state_of, observed = world.table.frame, world.row_of, tally.by_move(world.moves)
        predicted = np.bincount(state_of, observed)[state_of] * fit.policy()["probability"].to_numpy()
    moves = np.flatnonzero(np.bincount(state_of, observed)[state_of] > 0)
    numbers = states.select(pl.selectors.numeric())
    numbers = numbers[state_of[moves]] if numbers.width else numbers
    return Choices(numbers, world.actions, world.action_of[moves], observed[moves], predicted[moves])
