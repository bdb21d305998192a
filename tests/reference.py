"""Slow and obvious versions of what the product computes, on dense arrays."""

import numpy as np
import polars as pl
from scipy.special import logsumexp

import ulterior


def random_world(seed, states=4, actions=2, features=2, terminal=False, **timing):
    """P (S × A × S), Φ (S × A × K) and the world. Some actions are missing; the last state may be terminal."""
    rng = np.random.default_rng(seed)
    P = rng.random((states, actions, states)) * (rng.random((states, actions, states)) < 0.6)
    P[:, :, -1] += 0.3
    P[:, 0, :] += 0.05
    P /= P.sum(axis=2, keepdims=True)
    P[1, -1] = 0
    P[-1] *= not terminal
    phi = rng.normal(size=(states, actions, features))
    return P, phi, ulterior.World.from_arrays(P, phi, **timing)


def paths(P, start, steps):
    """Every path of `steps` decisions, or fewer if it ends: states, actions, and its probability."""
    if steps == 0 or not P[start].any():
        return [((start,), (), 1.0)]
    return [
        ((start, *states), (action, *actions), P[start, action, following] * chance)
        for action, following in zip(*np.nonzero(P[start]), strict=True)
        for states, actions, chance in paths(P, following, steps - 1)
    ]


def total(r, states, actions):
    return sum(r[s, a] for s, a in zip(states, actions, strict=False))


def iterate(P, r, discount, steps, rule="soft"):
    """Value iteration: Q and V for each decision, first to last."""
    available, V, layers = P.any(axis=2), np.zeros(len(P)), []
    for _ in range(steps):
        with np.errstate(divide="ignore"):
            Q = np.where(available, r + (np.log(P @ np.exp(V)) if rule == "optimistic" else discount * P @ V), -np.inf)
        V = np.where(available.any(axis=1), Q.max(axis=1) if rule == "hard" else logsumexp(Q, axis=1), 0)
        layers.append((Q, V))
    return layers[::-1]


def episodes(table):
    return [part.to_dict(as_series=False) for part in table.partition_by("episode")]


def slope(function, point, step=1e-5):
    return np.array(
        [(function(point + step * axis) - function(point - step * axis)) / (2 * step) for axis in np.eye(len(point))]
    )


def values(mapping):
    return np.array(list(mapping.values()), float)


def chain(moves, **timing):
    """A deterministic world from (state, action, next state)."""
    table = pl.DataFrame(moves, ["state", "action", "next_state"], orient="row").with_columns(probability=1.0)
    return ulterior.World.from_tables(table, **timing)
