"""Apprenticeship learning and the maximum margin: one geometry, seen from two sides.

Let x be the point nearest the origin in the hull of μ_E − μ(π). Its length is both the distance from
the expert to the nearest mixture of those policies and the largest margin against them, at ψ = x / ‖x‖.
The best response to ψ then either proves that margin against all policies, or enlarges the hull.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from ..choice.base import Apprentice, Contest, Response
from ..data.tables import Table
from ..errors import FitError, listing
from ..kernels.jit import Array
from ..models.model import Model
from ..options import Progress
from ..worlds.base import Demonstrations
from .estimate import Diagnostics, Estimate
from .scaled import MarginMethod, Scaled


def nearest(points: Array, cycles: Array) -> tuple[Array, Array]:
    """The point nearest the origin in hull(points) − cone(cycles), and its share of each of `points`.

    Non-negative least squares gives it exactly, where an interior-point solver would lose the
    direction of a very short x.
    """
    from scipy.optimize import nnls

    size = np.abs(points).max() or 1.0
    columns = np.block([[points.T / size, -cycles.T], [np.ones((1, len(points))), np.zeros((1, len(cycles)))]])
    amounts, _ = nnls(columns, np.eye(len(columns))[-1], maxiter=30 * sum(columns.shape))
    amounts /= amounts[: len(points)].sum()
    return size * (columns[:-1] @ amounts), amounts[: len(points)]


class _Policy(NamedTuple):
    shortfall: Array  # μ_E − μ(π)
    point: Array  # what it is the best response to
    response: Response

    @property
    def distance(self) -> float:
        return float(np.linalg.norm(self.shortfall))


class _Hull:
    """The policies found so far, and the bounds that they give."""

    def __init__(self, reward: Scaled, contest: Contest, tolerance: float) -> None:
        self.reward = reward
        self.contest = contest
        self.tolerance = tolerance
        self.expert = reward.totals(contest.expert)
        self.policies: list[_Policy] = []
        self.cycles = np.empty((0, len(self.expert)))
        self.lower, self.upper, self.goal = 0.0, np.inf, np.inf
        self.widest: _Policy | None = None  # whose weights proved the lower bound
        self.closest: _Policy | None = None  # to the expert, among the responses to weights other than 0
        self.history: list[tuple[int, float, float]] = []

    @property
    def bounds_met(self) -> bool:
        return self.upper - self.lower <= self.goal and self.closest is not None

    def nearest(self, with_cycles: bool = True) -> tuple[Array, Array]:
        shortfalls = np.array([policy.shortfall for policy in self.policies])
        return nearest(shortfalls, self.cycles if with_cycles else self.cycles[:0])

    def _add(self, point: Array) -> None:
        response = self.contest.respond(self.reward(point)[0], self.tolerance)
        if not response.bounded:
            self.cycles = np.vstack([self.cycles, self.reward.worst_cycles(response, point)[0]])
            return
        policy = _Policy(self.expert - self.reward.totals(response.by_move), point, response)
        # The answer to zero weights only points the way. Left in the hull, it could stand in for
        # the one policy whose own weights are wanted.
        self.policies = [*(known for known in self.policies if known.point.any()), policy]
        if point @ policy.shortfall > self.lower:
            self.lower, self.widest = float(point @ policy.shortfall), policy
        if point.any() and (self.closest is None or policy.distance < self.closest.distance):
            self.closest = policy

    def grow(self, most: int, progress: Progress) -> None:
        """Until the bounds meet, to the tolerance times the first distance."""
        point = self.reward.zero
        for count in range(1, most + 1):
            self._add(point)
            x, shares = self.nearest()
            self.upper = float(np.linalg.norm(x))
            if count == 1:
                self.goal = self.tolerance * max(self.upper, 1e-6 * float(np.linalg.norm(self.expert)))
            self.history.append((count, self.lower, self.upper))
            progress(f"round {count}: distance {self.upper:.4g}, at least {self.lower:.4g}")
            if self.bounds_met:
                return
            if self.upper <= 1e-3 * self.goal:  # It is matched already, and any weights will do to go on with.
                x = self.expert if self.expert.any() else np.ones(len(x))
                x = x if count == 1 else -x
            point = x / np.linalg.norm(x)
            if len(self.policies) > 3 * len(x) + 10:
                del self.policies[int(shares.argmin())]  # the oldest that has no share

    def apprentice(self, shares: Array) -> Apprentice:
        used = [policy for policy, share in zip(self.policies, shares, strict=True) if share > 0]
        visits = [policy.response.visits.tocoo() for policy in used]
        parts = [(np.full(entries.nnz, i), entries.row, entries.col, entries.data) for i, entries in enumerate(visits)]
        weights = np.array([self.reward.values(policy.point) for policy in used])
        return Apprentice(shares[shares > 0], weights, *map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True, kw_only=True)
class Matching(MarginMethod):
    """Its `name` is "apprenticeship" or "max-margin"."""

    tolerance: float = 1e-4
    most: int = 2000

    def __call__(self, model: Model, demos: Demonstrations, progress: Progress, start: Array | None = None) -> Estimate:
        reward, contest = self.begin(model, demos, None)
        hull = _Hull(reward, contest, self.tolerance)
        hull.grow(self.most, progress)
        reason = "the bounds met" if hull.bounds_met else f"it reached the limit of {self.most} rounds"
        rounds = pl.DataFrame(hull.history, ["round", "lower", "upper"], orient="row")
        diagnostics = Diagnostics(hull.bounds_met, reason, len(rounds), rounds=rounds)
        bounds = {"lower_bound": hull.lower, "upper_bound": hull.upper}
        chosen, apprentice = hull.closest or hull.policies[0], None
        if self.method == "apprenticeship":
            shortfall, shares = hull.nearest(with_cycles=False)
            apprentice = hull.apprentice(shares)
            distance = float(np.linalg.norm(shortfall))
            diagnostics = replace(diagnostics, certificate={"distance": distance, **bounds})
            in_doubt = distance > hull.upper + hull.goal
            note = (
                "The demonstrations go round in circles, which no mixture of best routes does, so the distance "
                "exceeds its bound."
            )
        else:
            separated = hull.widest is not None and hull.lower > hull.goal
            chosen = hull.widest if separated and hull.widest else chosen
            shortfall = chosen.shortfall
            diagnostics = replace(diagnostics, certificate={"margin": hull.lower if separated else 0.0, **bounds})
            in_doubt = not separated and chosen.distance > hull.goal
            note = "No reward puts the expert ahead of every policy, so these weights are only rough."
        diagnostics = replace(diagnostics, notes=(note,) if in_doubt else ())
        totals = [hull.expert * reward.scale, (hull.expert - shortfall) * reward.scale]
        return self.estimate(model, reward.values(chosen.point), diagnostics, totals, apprentice)


@dataclass(frozen=True, kw_only=True)
class AgainstRivals(MarginMethod):
    """The largest margin against the user's own policies."""

    rivals: Table

    def __call__(self, model: Model, demos: Demonstrations, progress: Progress, start: Array | None = None) -> Estimate:
        reward, contest = self.begin(model, demos, None)
        rivals = contest.rivals(self.rivals)
        shortfalls = np.array([reward.totals(contest.expert - visits) for visits in rivals.values()])
        cycles = np.empty((0, len(reward.zero)))
        for count in range(1, 1000):  # noqa: B007
            x, shares = nearest(shortfalls, cycles)
            margin = float(np.linalg.norm(x))
            if margin <= 1e-9 * np.abs(shortfalls).max():
                mixed = listing(name for name, share in zip(rivals, shares, strict=True) if share > 1e-9)
                raise FitError(
                    f"No reward puts the expert ahead of all the rivals: a mixture of {mixed} does as well under any."
                )
            point = x / margin
            response = contest.respond(reward(point)[0])
            if response.bounded:
                break
            cycles = np.vstack([cycles, reward.worst_cycles(response, point)[0]])
        lower = float((shortfalls @ point).min())
        diagnostics = Diagnostics(
            response.bounded,
            "the margin against the rivals is the largest" if response.bounded else "some cycle still gains",
            count,
            certificate={"margin": margin, "lower_bound": lower, "upper_bound": margin},
            rounds=pl.DataFrame({"round": [count], "lower": [lower], "upper": [margin]}),
        )
        return self.estimate(model, reward.values(point), diagnostics, reward.compared(contest, response.by_move))
