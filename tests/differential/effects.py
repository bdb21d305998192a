"""The checks of tabular and neural rewards, through what each adds to its linear part."""

from dataclasses import replace

import numpy as np

from .objective import STEP


def of(fit, world):
    """By move; 0 for those that the fit does not have."""
    linear = sum(fit.weights[name] * values for name, values in world.shared_features.items())
    rewards = {row[:-1]: row[-1] for row in fit.rewards().drop("low", "high", strict=False).rows()}
    # Where no feature reads a turn, a network's table may name only the link that is entered.
    found = np.array([rewards.get(move, rewards.get(move[1:], np.nan)) for move in world.moves])
    return np.where(world.available.ravel(), np.nan_to_num(found - linear), 0)


def _groups(draw, world):
    """Effects × moves: which moves share each effect."""
    side = {"state": slice(1), "link": slice(1, 2)}.get(draw.options.get("per"), slice(2))
    keys = [move[side] if exists else None for move, exists in zip(world.moves, world.available.ravel(), strict=True)]
    return np.array([[own == key for own in keys] for key in dict.fromkeys(filter(None, keys))], float)


def _check_tabular(study, fit, point):
    """At the optimum each effect's slope is the penalty times the effect, and each weight's is 0."""
    objective, penalty = study.objective, fit.to_dict()["penalty"]
    assert penalty == study.draw.options.get("penalty", penalty)
    groups, effects = _groups(study.draw, objective.world), objective.truth["effects"]
    sizes = groups @ effects / groups.sum(axis=1)
    assert np.abs(sizes @ groups - effects).max() < 1e-9, "moves that share an effect differ"
    parameters = objective.parameters(np.tile(point, (2 * len(groups), 1)))
    parameters["effects"] = effects + STEP * np.vstack([groups, -groups])
    totals = objective.evidence(parameters) @ objective.mass
    ahead, behind = np.split(totals, 2)
    slopes = (ahead - behind) / (2 * STEP) - penalty * sizes
    bends = (2 * objective.log_likelihood(point) - ahead - behind) / STEP**2
    gain = (slopes**2 / (np.abs(bends) + penalty)).sum() / 2
    assert gain < 1e-3, f"other effects would gain {gain:.2g}"
    derivatives = objective.curving(point)
    assert derivatives is None or derivatives.decrement < 1e-3, "other weights would gain"
    return "converged"


def _check_neural(study, fit):
    """Training stops early, so there is no optimum to compare. It starts from the linear fit, and may lose little."""
    objective = study.objective
    linear = replace(objective, truth=objective.truth | {"effects": 0 * objective.truth["effects"]})
    best = linear.log_likelihood(linear.peak(linear.point(linear.truth)))
    assert fit.log_likelihood > best - 1, f"it is {best - fit.log_likelihood:.2g} below the linear fit"
    return "likelihood only"


def check(study, fit, point):
    if not fit.converged:
        return "no finite optimum"
    return _check_tabular(study, fit, point) if "reward=tabular" in study.draw else _check_neural(study, fit)
