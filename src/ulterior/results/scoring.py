"""Scoring demonstrations under a reward."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import FitError, InputError
from ..interfaces import Demonstrations, quiet
from ..kernels.jit import Array
from ..methods.newton import maximise
from ..network.routes import Routes
from ..network.trips import Trips
from ..tabular.demos import Demos
from ..tabular.planning import plan
from .record import Score, count, episode_table


def log_likelihoods(demos: Demonstrations, method: str, reward: Array, own: Array | None = None) -> Array:
    """By episode. Where these trips have gaps and the model's had none, their share is fitted here."""
    likelihood = demos.likelihood(method)
    if own is not None and len(own) == len(likelihood.own):
        likelihood.own = own
    elif len(likelihood.own):
        objective = likelihood.linear(np.empty((0, len(reward))), np.empty(0), reward)
        sizes = float(demos.weights @ demos.decisions), int(demos.decisions.sum())
        likelihood.own = maximise(objective, objective.own, 0 * objective.own, *sizes, 50, quiet, loose=True).parameters
    likelihood.weigh(0 * demos.weights)  # No gradient is wanted.
    if not np.isfinite(likelihood.evaluate(reward)):
        raise FitError("The values are not finite for this reward.")
    return likelihood.by_episode()


def weighted_mean(values: Array, weights: Array) -> float:
    known = ~np.isnan(values) & (weights > 0)
    return float(np.average(values[known], weights=weights[known])) if known.any() else np.nan


def route_matches(trips: Trips, reward: Array) -> dict[str, Array]:
    """By trip: the share of its length on the best route, and on the shortest."""
    network = trips.world
    lengths = np.ones(len(network.links)) if network.lengths is None else network.lengths
    rewards = {"matched_share": reward, "shortest_path_matched_share": -lengths[network.link_of]}
    return {name: Routes(network, own, by=trips.unit).matched_shares(trips) for name, own in rewards.items()}


def agreements(demos: Demos | Trips, reward: Array) -> tuple[Array, Array]:
    """By episode: how far it agrees with the best policy or route, and the weight of that figure."""
    if isinstance(demos, Trips):
        return Routes(demos.world, reward, by=demos.unit).matched_shares(demos), demos.weights
    if demos.pair is None:
        raise InputError("A margin method is scored by agreement with the actions, so the demonstrations need them.")
    agreed = plan(demos.world, reward, soft=False).agreement(demos.step, demos.pair)
    totals = np.diff(np.append(0, np.cumsum(agreed))[demos.bounds])
    return totals / np.where(demos.decisions, demos.decisions, np.nan), demos.weights * demos.decisions


def score(
    demos: Demos | Trips, reward: Array, likelihoods: Callable[[], Array] | None, warnings: tuple[str, ...]
) -> Score:
    columns: dict[str, Any] = route_matches(demos, reward) if isinstance(demos, Trips) else {}
    measures, total = {name: weighted_mean(values, demos.weights) for name, values in columns.items()}, None
    if likelihoods is not None:
        columns["log_likelihood"] = likelihoods()
        total, measures["uniform_log_likelihood"] = (
            float(columns["log_likelihood"] @ demos.weights),
            demos.uniform_log_likelihood(),
        )
    else:
        columns["agreement"], weights = (
            (columns["matched_share"], demos.weights) if columns else agreements(demos, reward)
        )
        measures["agreement"] = weighted_mean(columns["agreement"], weights)
    totals = count(demos.weights @ demos.decisions), count(demos.weights.sum())
    return Score(total, *totals, episode_table(demos, **columns), measures, warnings + demos.notes)
