"""The causal likelihood of a track on a grid, whose moves are too many to list.

A move's reward is a sum of *parts*: one for the cell that it leaves, one for the cell that it enters, one for its
offset and perhaps one for its turn. A backup is then a convolution or, with turns, a product of matrices. Each part
was worked out with the others at a reference, whose own reward is therefore taken off again for all but one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..errors import FitError
from ..kernels import stencil
from ..kernels.jit import Array, PerThread, in_parallel, spans
from .base import ByDecision, Evaluation, Likelihood, Slope, Tally


@dataclass(frozen=True, eq=False)
class Grid:
    """A state is a cell or, with turns, cell · offsets + the offset that led there. Offset 0 stays."""

    places: Array  # by cell: where it lies on the flat grid
    offsets: Array
    size: int
    has_turns: bool

    @property
    def headings(self) -> int:
        return len(self.offsets) if self.has_turns else 1

    @property
    def cuts(self) -> Array:
        """Where the parts after the first begin: entering, stepping, turning, and the reference."""
        cells, count = len(self.places), len(self.offsets)
        return np.cumsum([cells, cells, count, count**2 * self.has_turns])

    @cached_property
    def cell_at(self) -> Array:
        cells = np.full(self.size, -1)
        cells[self.places] = np.arange(len(self.places))
        return cells

    def targets(self, cells: Array) -> Array:
        """Cells × offsets: the state that each move enters, or −1."""
        entered = self.cell_at[self.places[cells, None] + self.offsets]
        return np.where(entered < 0, -1, entered * self.headings + np.arange(len(self.offsets)) * self.has_turns)

    @cached_property
    def all_targets(self) -> Array:
        return self.targets(np.arange(len(self.places)))


class Backup(ABC):
    """One soft backup of some values, and the policy that it gives."""

    values: Array

    def __init__(self, grid: Grid, reward: Array, later: Array) -> None:
        """`later` is the discounted value of each state."""
        self.grid = grid
        leaving, entering, self.stepping, self.turning, [reference] = np.split(reward, grid.cuts)
        self.leaving = np.repeat(leaving, grid.headings) - (2 + grid.has_turns) * reference
        self.entering = np.repeat(entering, grid.headings) + later

    @abstractmethod
    def ahead(self, values: Array) -> Array:
        """Their mean one step on, from each state."""

    @abstractmethod
    def onward(self, mass: Array) -> Array:
        """A mass on the states, one step on."""

    @abstractmethod
    def steps(self, mass: Array) -> Array:
        """How often a mass takes each offset, and then each turn."""

    def flows(self, mass: Array) -> Array:
        """By part."""
        headings = self.grid.headings
        by_cell = (part.reshape(-1, headings).sum(axis=1) for part in (mass, self.onward(mass)))
        return np.concatenate([*by_cell, self.steps(mass), [-(2 + self.grid.has_turns) * mass.sum()]])

    def logits(self, states: Array) -> tuple[Array, Array]:
        """States × offsets: the log of each move's chance, less a constant, and the state that it enters."""
        cell, heading = np.divmod(states, self.grid.headings)
        targets = self.grid.targets(cell)
        turning = self.turning.reshape(self.grid.headings, -1)[heading] if self.grid.has_turns else 0.0
        return np.where(targets < 0, -np.inf, self.entering[targets] + self.stepping + turning), targets


class _Convolving(Backup):
    def __init__(self, grid: Grid, reward: Array, later: Array) -> None:
        super().__init__(grid, reward, later)
        self.kernel = np.exp(self.stepping - self.stepping.max())
        self.pull = np.exp(self.entering - self.entering.max())
        first, last = int(grid.places.min()), int(grid.places.max()) + 1
        self.spans = [(first + low, first + high) for low, high in spans(last - first, 1 + 10**6 // len(self.kernel))]
        self.totals = self._gathered(self.pull, grid.offsets)
        self.values = self.leaving + np.log(self.totals) + self.stepping.max() + self.entering.max()

    def _flat(self, by_cell: Array) -> Array:
        flat = np.zeros(self.grid.size)
        flat[self.grid.places] = by_cell
        return flat

    def _gathered(self, by_cell: Array, offsets: Array) -> Array:
        flat, result = self._flat(by_cell), np.empty(self.grid.size)
        in_parallel(lambda span: stencil.gather(flat, offsets, self.kernel, span, result), self.spans)
        return result[self.grid.places]

    def ahead(self, values: Array) -> Array:
        return self._gathered(self.pull * values, self.grid.offsets) / self.totals

    def onward(self, mass: Array) -> Array:
        return self.pull * self._gathered(mass / self.totals, -self.grid.offsets)

    def steps(self, mass: Array) -> Array:
        flats = self._flat(mass / self.totals), self._flat(self.pull)
        return self.kernel * sum(
            in_parallel(lambda span: stencil.products(*flats, self.grid.offsets, span), self.spans)
        )


class _Turning(Backup):
    def __init__(self, grid: Grid, reward: Array, later: Array) -> None:
        super().__init__(grid, reward, later)
        self.targets = grid.all_targets
        logits = np.append(self.entering, -np.inf)[self.targets] + self.stepping
        best = logits.max(axis=1, keepdims=True)
        self.pull = np.exp(logits - best)  # cells × offsets
        self.kernel = np.exp(self.turning - self.turning.max()).reshape(grid.headings, -1)  # headings × offsets
        self.totals = self.pull @ self.kernel.T
        self.values = self.leaving + (np.log(self.totals) + best).ravel() + self.turning.max()

    def ahead(self, values: Array) -> Array:
        return (self.pull * values[self.targets] @ self.kernel.T / self.totals).ravel()

    def onward(self, mass: Array) -> Array:
        after = np.zeros(len(mass) + 1)
        after[self.targets] = mass.reshape(self.totals.shape) / self.totals @ self.kernel * self.pull
        return after[:-1]

    def steps(self, mass: Array) -> Array:
        turns = (mass.reshape(self.totals.shape) / self.totals).T @ self.pull * self.kernel
        return np.append(turns.sum(axis=0), turns)


def solve_linear(
    step: Callable[[Array], Array], discount: float, b: Array, guess: Array | None, tolerance: float
) -> Array:
    """(I − γ step) x = b."""
    from scipy.sparse.linalg import LinearOperator, bicgstab, gcrotmk

    if discount == 0:
        return b
    system = LinearOperator((len(b), len(b)), lambda x: x - discount * step(x), dtype=float)
    for method in (bicgstab, gcrotmk):  # The second cannot break down, and takes more memory.
        x, failed = method(system, b, guess, rtol=tolerance, maxiter=2000)
        if not failed and np.isfinite(x).all():
            return x
    raise FitError("The values of this landscape did not settle. Use a lower discount, or wider `bins`.")


def plan(grid: Grid, reward: Array, discount: float, values: Array | None = None) -> Backup | None:
    """By Newton's method, from some values. None if they span too much for their exponentials."""
    values = np.zeros(len(grid.places) * grid.headings) if values is None else values
    for _ in range(100):
        with np.errstate(divide="ignore"):
            backup = (_Turning if grid.has_turns else _Convolving)(grid, reward, discount * values)
        residual = backup.values - values
        error, goal = np.abs(residual).max(), 1e-12 * (1 + np.abs(values).max())
        if not np.isfinite(error):
            return None
        if error <= goal or discount == 0:
            return backup
        level = residual.mean()  # A constant is the slowest to settle, and is solved exactly.
        tolerance = float(np.clip(error, 0.1 * goal / error, 0.1))
        values = (
            values + level / (1 - discount) + solve_linear(backup.ahead, discount, residual - level, None, tolerance)
        )
    return None


class Strides(NamedTuple):
    """A track's decisions."""

    episode: Array
    state: Array
    following: Array
    parts: Array  # decisions × parts: the places of their rewards, but for the reference


class _Warm:
    values: Array | None = None
    adjoint: Array | None = None


class FieldLikelihood(Likelihood):
    """With no `discount`, that is the rule's one parameter."""

    def __init__(self, grid: Grid, strides: Strides, discount: float | None) -> None:
        self.grid, self.strides, self.discount = grid, strides, discount
        self.peaks = "one" if discount == 0 else "perhaps several"
        self.warm = PerThread(_Warm)

    def evaluate(self, reward: Array, parameters: Array, weights: Array, rough: float = 0.0) -> Evaluation | None:
        discount, warm = float(parameters[0]) if self.discount is None else self.discount, self.warm.get()
        backup = plan(self.grid, reward, discount, warm.values) if discount < 1 else None
        if backup is None:
            return None
        warm.values = values = backup.values
        _, state, following, parts = self.strides
        paid = reward[parts].sum(axis=1) - (parts.shape[1] - 1) * reward[-1]
        return FieldEvaluation(self, backup, discount, paid + discount * values[following] - values[state], weights)


@dataclass(eq=False)
class FieldEvaluation(ByDecision):
    likelihood: FieldLikelihood
    backup: Backup
    discount: float
    terms: Array  # by decision
    weights: Array

    @property
    def episode(self) -> Array:
        return self.likelihood.strides.episode

    def reweighted(self, weights: Array) -> Evaluation:
        return replace(self, weights=weights)

    def _made(self, counts: Array) -> Array:
        parts = self.likelihood.strides.parts
        made = np.bincount(parts.ravel(), np.repeat(counts, parts.shape[1]), self.likelihood.grid.cuts[-1])
        return np.append(made, -(parts.shape[1] - 1) * counts.sum())

    def tally(self) -> Tally:
        return Tally.of(self._made(self.counts))

    def pullback(self, weights: Array | None = None, rough: float = 0.0) -> Slope:
        likelihood, backup, counts = self.likelihood, self.backup, self.counts if weights is None else weights
        _, state, following, _ = likelihood.strides
        size, warm = len(backup.values), likelihood.warm.get()
        by_value = self.discount * np.bincount(following, counts, size) - np.bincount(state, counts, size)
        warm.adjoint = adjoint = solve_linear(backup.onward, self.discount, by_value, warm.adjoint, 1e-12)
        by_discount = []
        if likelihood.discount is None:
            values = backup.values - backup.values.mean()
            by_discount = [counts @ values[following] + adjoint @ backup.ahead(values)]
        return Slope(self._made(counts) + backup.flows(adjoint), np.array(by_discount))
