"""Choosing the basis and the penalty of the regression, on decisions that are held out."""

import numpy as np

from ...kernels.jit import Array, in_parallel
from .basis import WAVES, Basis
from .regression import Steps, cross_products

_TRIAL_STEPS = 4000  # that choosing the basis looks at
_PENALTIES = (3.0, 10.0, 30.0)  # Less lets values follow noise, and more flattens them.
_FREQUENCIES = (0.5, 1.0, 2.0)


def _relevance(basis: Basis, values: Array, steps: Steps, rewarded: Array) -> Array:
    """By input, from 0 to 1: whether the reward reads it, or it foretells an ending or an input that matters.

    `values` is the polynomial basis. Cosines spent on a column that does neither would blur the others.
    """
    inputs = len(basis.centre)
    owner = np.concatenate([[-1], np.arange(inputs), np.arange(basis.continuous)])
    foretells = np.zeros((inputs, 1 + inputs))  # the share of the variance of the next constant or input
    for action in np.unique(steps.action):
        taken = steps.of_action(action)
        if len(taken.row) <= 2 * basis.size:
            continue
        targets = values[:, : 1 + inputs]
        gram, cross = cross_products(values, targets, taken)
        inverse = np.linalg.inv(gram + np.diag(basis.ridge(1e-3)))
        slopes, mass = inverse @ cross, taken.weight.sum()
        reached = taken.reached(targets)
        noise = np.maximum(taken.weight @ reached**2 - (slopes * cross).sum(axis=0), 0) / len(taken.row)
        spread = np.maximum(reached.var(axis=0), 1e-6)
        for column in range(inputs):
            own = np.flatnonzero(owner == column)
            explained = (slopes[own] * np.linalg.solve(inverse[np.ix_(own, own)], slopes[own])).sum(axis=0)
            foretells[column] = np.maximum(foretells[column], (explained > 25 * noise) * explained / mass / spread)
    matters = rewarded.astype(float)
    for _ in range(inputs):
        # A small effect on each step adds up over many.
        matters = np.maximum(matters, (np.minimum(10 * np.sqrt(foretells), 1) * np.append(1, matters)).max(axis=1))
    return matters


def _held_out_errors(basis: Basis, values: Array, steps: Steps, is_held: Array, wanted: Array) -> Array:
    """By penalty: the error in foretelling some of the polynomial terms, and in telling which action was taken."""
    errors, actions = np.zeros(len(_PENALTIES)), np.unique(steps.action)
    shown, held = steps.take(~is_held), steps.take(is_held)
    targets, grams, jobs = values[:, wanted], [], []
    for action in actions:
        gram, cross = cross_products(values, targets, shown.of_action(action))
        tried = held.of_action(action)
        grams.append(gram)
        jobs.append((gram, cross, tried, tried.reached(targets)))
    by_action = np.column_stack([gram[:, 0] for gram in grams])
    jobs.append((np.sum(grams, axis=0), by_action, held, held.action[:, None] == actions))
    for gram, cross, tried, truth in jobs:
        slopes = np.array([np.linalg.solve(gram + np.diag(basis.ridge(penalty)), cross) for penalty in _PENALTIES])
        errors += ((values[tried.row] @ slopes - truth) ** 2).sum(axis=2) @ tried.weight
    return errors


def chosen(inputs: Array, continuous: int, steps: Steps, episode: Array, rewarded: Array) -> tuple[Basis, float]:
    """The basis and the penalty that do best on a quarter of the episodes, or of the time if they are few."""
    basis = Basis.polynomial(inputs[steps.row], continuous, steps.weight)
    sample = np.sort(np.random.default_rng(0).permutation(len(episode))[:_TRIAL_STEPS])
    is_held = (episode[sample] if episode[-1] >= 7 else sample * 16 // len(episode)) % 4 == 3
    steps = steps.take(sample)
    rows, places = np.unique(np.append(steps.row, np.maximum(steps.following, 0)), return_inverse=True)
    here, there = np.split(places, 2)
    inputs, steps = (
        inputs[rows],
        steps._replace(row=here, following=np.where(steps.following < 0, steps.following, there)),
    )

    matters = _relevance(basis, basis(inputs), steps, rewarded)
    wanted = np.flatnonzero(np.concatenate([[1], matters, matters[:continuous]]) > 0.3)
    count, spreads = min(WAVES, len(episode) // 10), matters / max(np.linalg.norm(matters), 1)
    bases = [basis.with_waves(inputs, frequency * spreads, count) for frequency in _FREQUENCIES] if count else [basis]
    errors = np.array(in_parallel(lambda basis: _held_out_errors(basis, basis(inputs), steps, is_held, wanted), bases))
    best, penalty = np.unravel_index(errors.argmin(), errors.shape)
    return bases[best], float(_PENALTIES[penalty])
