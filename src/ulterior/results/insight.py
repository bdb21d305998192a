"""Seeing what a reward learned: each column's importance and partial dependence."""

from collections.abc import Callable

import numpy as np
import polars as pl

from ..data.features import Features
from ..kernels.jit import Array

Reward = Callable[[Array, Array], Array]  # of features × some moves, and which moves those are


def _sample(features: Features, frequency: Array) -> tuple[Array, Array]:
    """A few thousand moves, drawn as often as they were made."""
    moves = np.random.default_rng(0).choice(len(frequency), 3000, p=frequency / frequency.sum())
    return features.values[:, moves], moves


def _rows(features: Features, column: str) -> list[int]:
    return [features.selection.names.index(name) for name in features.selection.names_of(column)]


def importance(features: Features, frequency: Array, reward: Reward) -> pl.DataFrame:
    values, moves = _sample(features, frequency)
    base, spreads = reward(values, moves), []
    for column in features.selection.columns:
        shuffled, rows = values.copy(), _rows(features, column)
        shuffled[rows] = np.roll(values[rows], 1, axis=1)
        spreads.append(np.sqrt(np.mean((reward(shuffled, moves) - base) ** 2) / 2))
    table = pl.DataFrame(
        {"feature": features.selection.columns, "importance": spreads}, {"feature": pl.String, "importance": pl.Float64}
    )
    return table.sort("importance", descending=True, maintain_order=True)


def partial_dependence(features: Features, frequency: Array, reward: Reward, column: str) -> pl.DataFrame:
    (values, moves), rows = _sample(features, frequency), _rows(features, column)
    if levels := features.selection.levels.get(column):
        grid, settings = np.array(levels), np.eye(len(levels))[:, 1:]
    else:
        grid = np.unique(np.quantile(features.values[rows[0]], np.linspace(0.01, 0.99, 25), method="nearest"))
        settings = grid[:, None]
    means = []
    for setting in settings:
        values[rows] = setting[:, None]
        means.append(reward(values, moves).mean())
    return pl.DataFrame({"value": grid, "reward": means})
