"""Apprenticeship learning and the maximum margin: one geometry, seen from two sides.

Let x be the point nearest the origin in the hull of μ_E − μ(π). Its length is both the distance from
the expert to the nearest mixture of those policies and the largest margin against them, at ψ = x / ‖x‖.
The best response to ψ then either proves that margin against all policies, or enlarges the hull.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from ..errors import FitError, listing
from ..interfaces import Contest, Progress, Response
from ..kernels.jit import Array
from ..rewards.families import Linear
from .estimate import Apprentice, Estimate


def totals(reward: Linear, response: Response) -> Array:
    """The scaled feature totals of a policy, as one row, or of each cycle."""
    visits = response.visits
    if response.bounded:
        return (reward.values @ np.bincount(visits.indices, visits.data, visits.shape[1]) / reward.scale)[None]
    used = np.unique(visits.indices)
    return visits[:, used] @ reward.values[:, used].T / reward.scale


def worst_cycles(reward: Linear, response: Response, weights: Array) -> tuple[Array, Array]:
    """The totals and divergences of the few cycles that gain the most."""
    cycles = totals(reward, response)
    worst = np.argsort(-(cycles @ weights + response.divergence))[: 2 + len(weights)]
    return cycles[worst], response.divergence[worst]


def nearest(points: Array, cycles: Array) -> tuple[Array, Array]:
    """The point nearest the origin in hull(points) − cone(cycles), and its share of each of `points`.

    Non-negative least squares gives it exactly, where an interior-point solver would lose the
    direction of a very short x.
    """
    from scipy.optimize import nnls

    size = np.abs(points).max() or 1.0
    columns = np.block([[points.T / size, -cycles.T], [np.ones((1, len(points))), np.zeros((1, len(cycles)))]])
    amounts = nnls(columns, np.eye(len(columns))[-1], maxiter=30 * sum(columns.shape))[0]
    amounts /= amounts[: len(points)].sum()
    return size * (columns[:-1] @ amounts), amounts[: len(points)]


class _Found(NamedTuple):
    shortfall: Array  # μ_E − μ(π)
    weights: Array
    response: Response


def against_rivals(contest: Contest, reward: Linear, names: list[str], visits: Array) -> Estimate:
    """The largest margin against the user's own policies."""
    expert = reward.values @ contest.expert
    points, cycles = (expert - visits @ reward.values.T) / reward.scale, np.empty((0, len(expert)))
    for rounds in range(1, 1000):  # noqa: B007
        x, shares = nearest(points, cycles)
        if (margin := float(np.linalg.norm(x))) <= 1e-9 * np.abs(points).max():
            rivals = listing(name for name, share in zip(names, shares, strict=True) if share > 1e-9)
            raise FitError(
                f"No reward puts the expert ahead of all the rivals: a mixture of {rivals} does as well under any."
            )
        if (response := contest.respond(reward(x / margin)[0])).bounded:
            break
        cycles = np.vstack([cycles, worst_cycles(reward, response, x / margin)[0]])
    certificate = {"margin": margin, "lower_bound": float((points @ x).min() / margin), "upper_bound": margin}
    counts = np.array([expert, totals(reward, response)[0] * reward.scale])
    progress = pl.DataFrame({"round": [rounds], "lower": [certificate["lower_bound"]], "upper": [margin]})
    reason = "the margin against the rivals is the largest"
    return Estimate(
        reward.weights(x / margin),
        response.bounded,
        reason,
        rounds,
        counts=counts,
        certificate=certificate,
        rounds=progress,
    )


def match(contest: Contest, reward: Linear, method: str, tolerance: float, most: int, progress: Progress) -> Estimate:
    """Grow the hull by best responses until the bounds meet, to `tolerance` times the first distance."""
    expert = reward.values @ contest.expert / reward.scale
    weights, cycles, history = reward.start, np.empty((0, len(expert))), []
    found: list[_Found] = []
    lower, widest, closest, goal, rounds = 0.0, weights, (np.inf, weights, expert), np.inf, 0
    while rounds < most:
        rounds += 1
        response = contest.respond(reward(weights)[0], tolerance)
        if response.bounded:
            # The answer to zero weights only points the way. Left in the hull, it could stand in for
            # the one policy whose own weights are wanted.
            found = [policy for policy in found if policy.weights.any()]
            found.append(_Found(shortfall := expert - totals(reward, response)[0], weights, response))
            if weights @ shortfall > lower:
                lower, widest, separated = float(weights @ shortfall), weights, shortfall
            if weights.any() and np.linalg.norm(shortfall) < closest[0]:
                closest = float(np.linalg.norm(shortfall)), weights, shortfall
        else:
            cycles = np.vstack([cycles, worst_cycles(reward, response, weights)[0]])
        x, shares = nearest(np.array([policy.shortfall for policy in found]), cycles)
        upper = float(np.linalg.norm(x))
        goal = tolerance * max(upper, 1e-6 * np.linalg.norm(expert)) if rounds == 1 else goal
        history.append((rounds, lower, upper))
        progress(f"round {rounds}: distance {upper:.4g}, at least {lower:.4g}")
        if upper - lower <= goal and np.isfinite(closest[0]):
            break
        guess = (expert if expert.any() else np.ones(len(expert))) * (1 if rounds == 1 else -1)
        weights = x / upper if upper > 1e-3 * goal else guess / np.linalg.norm(guess)
        if len(found) > 3 * len(expert) + 10:
            del found[int(shares.argmin())]  # the oldest that has no share
    converged = bool(upper - lower <= goal and closest[1].any())
    reason = "the bounds met" if converged else f"it reached the limit of {most} rounds"
    mixed, shares = nearest(np.array([policy.shortfall for policy in found]), cycles[:0])
    apprentice, warnings = None, []
    if method == "apprenticeship":
        weights, shortfall = closest[1], mixed
        certificate = {"distance": float(np.linalg.norm(mixed)), "lower_bound": lower, "upper_bound": upper}
        used = [policy for policy, share in zip(found, shares, strict=True) if share > 0]
        parts = [
            (np.full(own.nnz, i), own.row, own.col, own.data)
            for i, own in enumerate(p.response.visits.tocoo() for p in used)
        ]
        components = np.array([reward.weights(policy.weights) for policy in used])
        apprentice = Apprentice(shares[shares > 0], components, *map(np.concatenate, zip(*parts, strict=True)))
        if certificate["distance"] > upper + goal:
            warnings.append(
                "The demonstrations go round in circles, which no mixture of best routes does, so "
                "the distance exceeds its bound."
            )
    else:
        weights, shortfall = (widest, separated) if lower > goal else closest[1:]
        warnings += ["No reward puts the expert ahead of every policy, so these weights are only rough."] * bool(
            lower <= goal < closest[0]
        )
        certificate = {"margin": lower if lower > goal else 0.0, "lower_bound": lower, "upper_bound": upper}
    return Estimate(
        reward.weights(weights),
        converged,
        reason,
        rounds,
        counts=np.array([expert, expert - shortfall]) * reward.scale,
        certificate=certificate,
        rounds=pl.DataFrame(history, ["round", "lower", "upper"], orient="row"),
        apprentice=apprentice,
        warnings=tuple(warnings),
    )
