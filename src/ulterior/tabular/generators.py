"""Simulated worlds, for examples, tests and benchmarks."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from ..errors import InputError
from ..kernels.jit import Array
from .planning import as_reward, plan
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
    targets = [np.clip(y + dy, 0, height - 1) * width + np.clip(x + dx, 0, width - 1) for dx, dy in _MOVES.values()]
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
    world = replace(world, discount=discount, horizon=horizon, coordinates=np.column_stack([x, y]).astype(float))
    if not features:
        return world
    noise = np.random.default_rng(seed).normal(size=(features, height, width))
    fields = gaussian_filter(noise, (0, 1.5, 1.5)).reshape(features, -1).T
    return world.with_features((fields - fields.mean(axis=0)) / np.maximum(fields.std(axis=0), 1e-12))


def _with_truth(world: World, features: Array, names: list[str], reward: Array) -> tuple[World, Array]:
    return world.with_features(features.astype(float), names), reward[world.state_of].astype(float)


def objectworld(size: int = 32, *, objects: int = 50, discount: float = 0.9, seed: int = 0) -> tuple[World, Array]:
    """The Objectworld of Levine, Popović and Koltun (2011), and its true reward by pair.

    Each object has an inner and an outer colour, of two. The features are the distances to the nearest
    object with each. A cell within 3 of outer colour 0 earns 1 if also within 2 of outer colour 1, and
    otherwise −1. A move is random with probability 0.3.
    """
    world, rng = gridworld(size, slip=0.3, features=0, discount=discount), np.random.default_rng(seed)
    if not 2 <= objects <= size * size:
        raise InputError(f"A {size} × {size} grid takes from 2 to {size * size} objects.")
    assert world.coordinates is not None
    places = world.coordinates[rng.choice(size * size, objects, replace=False)]
    colours = np.array([rng.permutation(objects) % 2 for _ in range(2)])
    distances = np.linalg.norm(world.coordinates[:, None] - places, axis=2)
    nearest = np.column_stack([distances[:, layer == colour].min(axis=1) for layer in colours for colour in (0, 1)])
    reward = (nearest[:, 0] <= 3) * np.where(nearest[:, 1] <= 2, 1, -1)
    return _with_truth(world, nearest, ["outer_0", "outer_1", "inner_0", "inner_1"], reward)


def binaryworld(size: int = 32, *, discount: float = 0.9, seed: int = 0) -> tuple[World, Array]:
    """The Binaryworld of Wulfmeier, Ondrúška and Posner (2015), and its true reward by pair.

    Each cell is blue or red at random. The features are the colours of its 3 × 3 neighbourhood, and it
    earns 1 if exactly four are blue, −1 if exactly five. A move is random with probability 0.3.
    """
    world = gridworld(size, slip=0.3, features=0, discount=discount)
    blue = np.random.default_rng(seed).integers(2, size=(size + 2, size + 2))
    around = np.lib.stride_tricks.sliding_window_view(blue, (3, 3)).reshape(-1, 9)
    return _with_truth(
        world, around, [f"blue_{i}" for i in range(9)], 1 * (around.sum(axis=1) == 4) - (around.sum(axis=1) == 5)
    )


def expected_value_difference(world: World, true_reward: Any, reward: Any, *, start: Any = None) -> float:
    """The true value lost by acting optimally for `reward`, from `start` (by default any state alike)."""
    ideal, actual = (plan(world, own, soft=False).visits(start) for own in (true_reward, reward))
    return float((ideal - actual) @ as_reward(world, true_reward))
