"""Simulated worlds, for examples, tests and benchmarks."""

from dataclasses import replace

import numpy as np
import polars as pl

from ..errors import InputError
from .world import World, assemble

_MOVES = {"north": (0, 1), "east": (1, 0), "south": (0, -1), "west": (-1, 0)}


def gridworld(
    width: int,
    height: int | None = None,
    *,
    slip: float = 0.2,
    features: int = 4,
    goal: tuple[int, int] | None = None,
    discount: float | None = None,
    horizon: int | None = None,
    seed: int = 0,
) -> World:
    """A grid whose state y · width + x has four moves; a move into the edge stays in place.

    With probability `slip` a random one of the four is made instead. The features `f0`, `f1`, … are
    simulated terrain: smooth random fields with standard deviation 1. A `goal` (x, y) is terminal.
    """
    from scipy.ndimage import gaussian_filter

    height = width if height is None else height
    if min(width, height) < 1 or not 0 <= slip <= 1:
        raise InputError("A grid needs a positive size, and a slip between 0 and 1.")
    y, x = np.divmod(np.arange(width * height), width)
    if goal is not None and not (0 <= goal[0] < width and 0 <= goal[1] < height):
        raise InputError(f"The goal {goal} is outside the {width} × {height} grid.")
    targets = [
        np.clip(y + dy, 0, height - 1) * width + np.clip(x + dx, 0, width - 1) for dx, dy in _MOVES.values()
    ]
    live = np.flatnonzero((x != goal[0]) | (y != goal[1]) if goal else x >= 0).astype(np.int32)
    rows = np.broadcast_arrays(
        live[:, None, None],
        np.arange(4, dtype=np.int32)[:, None],
        np.column_stack(targets)[live, None],
        (1 - slip) * np.eye(4) + slip / 4,
    )
    world = assemble(
        "The grid", pl.Series(np.arange(len(x))), pl.Series(list(_MOVES)), *(part.ravel() for part in rows)
    )
    world = replace(
        world, discount=discount, horizon=horizon, coordinates=np.column_stack([x, y]).astype(float)
    )
    if not features:
        return world
    noise = np.random.default_rng(seed).normal(size=(features, height, width))
    fields = gaussian_filter(noise, (0, 1.5, 1.5)).reshape(features, -1).T
    return world.with_features((fields - fields.mean(axis=0)) / np.maximum(fields.std(axis=0), 1e-12))
