"""Sharing episodes out, among the parts of a sample or among policies."""

from collections.abc import Callable

import numpy as np
import polars as pl

from ..kernels.jit import Array


def dealt(copies: Array, part: int, parts: int) -> Array:
    """How many of each thing's copies one part gets, when all are dealt out in turn."""
    ends = np.cumsum(copies)
    return (ends - part - 1) // parts - (ends - copies - part - 1) // parts


def in_turn(
    simulate: Callable[[int, int, int], pl.DataFrame], shares: Array, episodes: int, seed: int | None
) -> pl.DataFrame:
    """Episodes from several policies, each drawn by its share: `simulate(which, how many, seed)`."""
    rng = np.random.default_rng(seed)
    counts = rng.multinomial(episodes, shares / shares.sum())
    tables = []
    for which, numbers in enumerate(np.split(rng.permutation(episodes), np.cumsum(counts)[:-1])):
        if len(numbers):
            table = simulate(which, len(numbers), int(rng.integers(2**62)))
            tables.append(table.with_columns(pl.Series(table.columns[0], numbers[table[:, 0].to_numpy()])))
    return pl.concat(tables).sort(tables[0].columns[0], maintain_order=True)
