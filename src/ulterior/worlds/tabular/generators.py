"""Simulated worlds, for examples, tests and benchmarks."""

from dataclasses import replace

import numpy as np
import polars as pl

from ...errors import InputError
from ...kernels.jit import Array
from ..base import RewardLike
from .planning import StartLike, plan
from .world import World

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

    Args:
        width: Cells across.
        height: Cells up; by default the same.
        slip: The probability that a random one of the four moves is made instead.
        features: How many of `f0`, `f1`, …, which are simulated terrain: smooth fields with standard deviation 1.
        goal: The (x, y) of a terminal cell.
        discount: From 0 to 1.
        horizon: The number of decisions in a whole episode.
        seed: Which terrain.

    Returns:
        The world.

    Examples:
        >>> ulterior.worlds.gridworld(4, 3, goal=(0, 0))
        World(12 states, 44 state-action pairs, 1 terminal)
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
    labels = pl.Series(np.arange(len(x))), pl.Series(list(_MOVES))
    world = World.assemble("The grid", *labels, *(part.ravel() for part in rows))
    world = replace(world, discount=discount, horizon=horizon, coordinates=np.column_stack([x, y]).astype(float))
    if not features:
        return world
    noise = np.random.default_rng(seed).normal(size=(features, height, width))
    fields = gaussian_filter(noise, (0, 1.5, 1.5)).reshape(features, -1).T
    return world.with_features((fields - fields.mean(axis=0)) / np.maximum(fields.std(axis=0), 1e-12))


def _with_truth(world: World, features: Array, names: list[str], reward: Array) -> tuple[World, Array]:
    return world.with_features(features.astype(float), names), reward[world.state_of].astype(float)


def objectworld(size: int = 32, *, objects: int = 50, discount: float = 0.9, seed: int = 0) -> tuple[World, Array]:
    """The Objectworld of Levine, Popović and Koltun (2011).

    Each object has an inner and an outer colour, of two. The features are the distances to the nearest
    object with each. A cell within 3 of outer colour 0 earns 1 if also within 2 of outer colour 1, and
    otherwise −1. A move is random with probability 0.3.

    Args:
        size: Cells on each side.
        objects: How many.
        discount: From 0 to 1.
        seed: Which places and colours.

    Returns:
        The world, and its true reward by pair.

    Examples:
        >>> objects, reward = ulterior.worlds.objectworld(8, objects=6)
        >>> objects.feature_table().columns[2:]
        ['outer_0', 'outer_1', 'inner_0', 'inner_1']
    """
    world = gridworld(size, slip=0.3, features=0, discount=discount)
    rng = np.random.default_rng(seed)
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
    """The Binaryworld of Wulfmeier, Ondrúška and Posner (2015).

    Each cell is blue or red at random. The features are the colours of its 3 × 3 neighbourhood, and it
    earns 1 if exactly four are blue, −1 if exactly five. A move is random with probability 0.3.

    Args:
        size: Cells on each side.
        discount: From 0 to 1.
        seed: Which colours.

    Returns:
        The world, and its true reward by pair.

    Examples:
        >>> sorted(set(ulterior.worlds.binaryworld(8)[1].tolist()))
        [-1.0, 0.0, 1.0]
    """
    world = gridworld(size, slip=0.3, features=0, discount=discount)
    blue = np.random.default_rng(seed).integers(2, size=(size + 2, size + 2))
    around = np.lib.stride_tricks.sliding_window_view(blue, (3, 3)).reshape(-1, 9)
    count = around.sum(axis=1)
    return _with_truth(world, around, [f"blue_{i}" for i in range(9)], np.select([count == 4, count == 5], [1, -1]))


def expected_value_difference(
    world: World, true_reward: RewardLike, reward: RewardLike, *, start: StartLike = None
) -> float:
    """The true value lost by acting optimally for another reward.

    Args:
        world: A tabular world.
        true_reward: As for `plan`.
        reward: The one that is acted on.
        start: A state, or {state: probability}; by default any state alike.

    Returns:
        The loss, which is 0 if both have the same best policy.

    Examples:
        >>> ulterior.worlds.expected_value_difference(world, truth, model.reward) < 0.1
        True
    """
    ideal = plan(world, true_reward, soft=False).visits(start)
    actual = plan(world, reward, soft=False).visits(start)
    return float((ideal - actual) @ world.as_reward(true_reward))
