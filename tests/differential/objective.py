"""A study's dense objective, with derivatives by central differences."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from .populations import Alike
from .sampling import Design
from .worlds import DenseWorld

STEP = 1e-4
_SHARES = ("share(", "start(", "switch(", "discount", "gap_probability", "tie_probability")


class Derivatives(NamedTuple):
    gradient: np.ndarray
    information: np.ndarray
    scores: np.ndarray  # parameters × units

    @property
    def decrement(self):
        return self.gradient @ np.linalg.solve(self.information, self.gradient)


def compared(totals, comparisons, tie):
    """The log-likelihood of each comparison, by Davidson's model, which with no ties is Bradley and Terry's."""
    better, worse, is_tie = (comparisons[name].to_numpy() for name in ("better", "worse", "tie"))
    half = (totals[:, better] - totals[:, worse]) / 2
    ties = np.reshape(2 * tie / (1 - tie), (-1, 1))
    return np.log(np.where(is_tie, ties, np.exp(half)) / (2 * np.cosh(half) + ties))


@dataclass(frozen=True)
class Objective:
    """A *point* holds the values of the `free` parameters."""

    world: DenseWorld
    population: Alike
    rows: pl.DataFrame
    design: Design
    truth: dict  # of every parameter, the fixed ones included
    free: tuple
    precisions: dict = field(default_factory=dict)
    comparisons: pl.DataFrame | None = None
    judges: Design | None = None  # of the comparisons
    counts_choices: bool = True
    factors: np.ndarray | float = 1.0  # by unit, on its weight

    def point(self, parameters):
        return np.array([parameters[name] for name in self.free], float)

    def parameters(self, points):
        points = np.atleast_2d(points)
        held = {name: np.repeat([value], len(points), axis=0) for name, value in self.truth.items()}
        return held | dict(zip(self.free, points.T, strict=True))

    def by_unit(self, points):
        return self.evidence(self.parameters(points))

    @np.errstate(all="ignore")  # Where the values are infinite or overflow, it is NaN.
    def evidence(self, parameters):
        """The log-likelihood of each unit of the episodes, and then of the comparisons."""
        parts = []
        if self.counts_choices:
            parts.append(self.population.by_unit(self.world, parameters, self.rows, self.design))
        if self.comparisons is not None:
            totals = self.world.totals(parameters, self.rows)
            parts.append(self.judges.pooled(compared(totals, self.comparisons, parameters.get("tie_probability", 0))))
        return np.hstack(parts)

    @property
    def tolerance(self):
        return max(self.world.tolerance, self.population.tolerance)

    @property
    def designs(self):
        return [self.design] * self.counts_choices + [self.judges] * (self.comparisons is not None)

    @property
    def mass(self):
        mass = np.concatenate([design.copies * design.weights for design in self.designs])
        return mass * self.factors

    def log_likelihood(self, point):
        return (self.by_unit(point) @ self.mass)[0]

    def values(self, points):
        return self.by_unit(points) @ self.mass + self._log_prior(points)

    def _log_prior(self, points):
        return self.population.log_prior(self.parameters(points), self.precisions) + np.zeros(len(points))

    def derivatives(self, point):
        size, (i, j) = len(point), np.triu_indices(len(point), 1)
        axes = STEP * np.eye(size)
        shifts = np.vstack([axes, axes[i] + axes[j]])
        points = point + np.vstack([0 * point, shifts, -shifts])
        parts, mass = np.column_stack([self.by_unit(points), self._log_prior(points)]), np.append(self.mass, 1)
        centre, (ahead, behind) = parts[0], np.split(parts[1:], 2)
        bends = (2 * centre - ahead - behind) @ mass / STEP**2
        information = np.diag(bends[:size])
        information[i, j] = information[j, i] = (bends[size:] - bends[i] - bends[j]) / 2
        scores = (ahead - behind)[:size] / (2 * STEP)
        return Derivatives(scores @ mass, information, scores[:, :-1])

    def sandwich(self, derivatives):
        inverse, scores = np.linalg.inv(derivatives.information), derivatives.scores
        squares = np.concatenate([design.copies * design.weights**2 for design in self.designs])
        return inverse @ (scores * squares) @ scores.T @ inverse

    def is_inside(self, point):
        """Whether every parameter is well within its range."""
        named = dict(zip(self.free, point, strict=True))
        shares = [value for name, value in named.items() if name.split(":")[-1].startswith(_SHARES)]
        spreads = [value for name, value in named.items() if name.startswith("sd(")]
        is_in_range = all(0.01 < share < 0.99 for share in shares) and all(spread > 0.02 for spread in spreads)
        return is_in_range and np.abs(point).max() < 15

    def curving(self, point):
        """The derivatives, if it bends down in every direction and is not at the edge of its range."""
        if not self.is_inside(point):
            return None
        derivatives = self.derivatives(point)
        is_firm = np.isfinite(derivatives.information).all() and np.linalg.eigvalsh(derivatives.information)[0] > 0.05
        return derivatives if is_firm else None

    def peak(self, point):
        """Newton's method, kept uphill and within range. It returns the point that it got to."""
        for _ in range(25):
            gradient, information, _ = self.derivatives(point)
            if not np.isfinite(information).all():
                break
            bends, axes = np.linalg.eigh(information)
            step = axes @ (gradient @ axes / np.maximum(np.abs(bends), 1e-3))
            tried = [own for own in point + np.outer([1, 0.5, 0.2, 0.05, 0.01], step) if self.is_inside(own)]
            values = np.nan_to_num(self.values([point, *tried]), nan=-np.inf)
            point = [point, *tried][values.argmax()]
            if values.max() - values[0] < 1e-6:
                break
        return point

    def without_parameter(self, name):
        truth = {other: value for other, value in self.truth.items() if not other.endswith(name)}
        return replace(self, truth=truth, free=tuple(other for other in self.free if other in truth))

    def reweighted(self, factors):
        return replace(self, factors=factors)
