"""Linear systems I − M with M ≥ 0, by whichever solver suits their structure."""

import threading
from functools import cached_property

import numpy as np

from . import krylov, sweeps
from .dissection import Plan, dissect
from .elimination import Elimination
from .jit import Array, aligned, gather

_PATIENCE = 120  # iterations of one solve, after which a factorisation is likely to be cheaper
_SINGLE_FROM = 8192  # rows from which iterations are bound by memory, and so run in single precision


class Structure:
    """Where M may be non-zero: sorted CSR rows that include the diagonal. Solvers share it."""

    def __init__(self, indptr: Array, indices: Array, diagonal: Array) -> None:
        self.pattern = (indptr, indices, diagonal)
        self.size = len(diagonal)
        self.mirror = krylov.mirror_entries(self.pattern)

    @cached_property
    def transpose(self) -> tuple[krylov.Pattern, Array]:
        """The transposed pattern, and where each of its entries stands in the original."""
        return krylov.transpose(self.pattern)

    @cached_property
    def order(self) -> Array | None:
        """Rows in an order where each needs only earlier ones; None if there is a cycle through several."""
        if self.mirror.any() or np.diff(self.pattern[0]).min() > 1:
            return None
        order = sweeps.settling_order(self.pattern, self.transpose[0])
        return order if len(order) == self.size else None

    @cached_property
    def sparse_plan(self) -> Plan | None:
        return self.plan(sparse=True)

    def plan(self, sparse: bool) -> Plan | None:
        """The plan of an elimination. If it must be `sparse`, there is none where the factors would fill in."""
        indptr, indices, _ = self.pattern
        rows = np.repeat(np.arange(self.size), np.diff(indptr))
        return dissect(rows, indices.astype(np.int64), self.size, sparse)


class Solver:
    """Substitutes where there is no cycle. Otherwise it iterates while that is quick, and factorises from then on.

    Write M's entries into `values`, call `load`, then `solve`. A plain and a transposed solve may
    run at the same time.
    """

    def __init__(self, structure: Structure) -> None:
        self.structure = structure
        self.values = np.zeros(len(structure.pattern[1]))
        self._inverse = np.empty(structure.size)
        self._precision: type = np.float32 if structure.size >= _SINGLE_FROM else np.float64
        self._direct: Elimination | None = None
        self._scaled: dict[tuple[bool, type], tuple[Array, Array]] = {}
        self._work: dict[tuple[bool, int, type], Array] = {}
        self._switching = threading.Lock()
        self._finite = True

    def load(self) -> bool:
        """Take up the new `values`; False if Σ Mᵏ is seen to diverge."""
        if self._direct is not None:
            self._finite = self._direct.factorise(self.values)
            return self._finite
        self._scaled.clear()
        return krylov.inverse_pivots(self.structure.pattern, self.structure.mirror, self.values, self._inverse)

    def solve(self, b: Array, x: Array, tolerance: float, transposed: bool = False) -> bool:
        """Improve x, of shape (n,) or (n, 8), until each residual is `tolerance` times its b.

        False means that Σ Mᵏ diverges, or that b is not finite.
        """
        order = self.structure.order
        if order is not None:
            sweeps.substitute(*self._system(transposed), order[::-1].copy() if transposed else order, b, x)
            return True
        if self._direct is None and self._iterate(b, x, tolerance, transposed):
            return True
        if not np.isfinite(b).all():
            return False
        direct = self._factorised()
        if self._finite:
            x[:] = direct.solve(b, transposed)
        return self._finite

    def _system(self, transposed: bool) -> tuple[krylov.Pattern, Array]:
        if not transposed:
            return self.structure.pattern, self.values
        pattern, source = self.structure.transpose
        return pattern, gather(self.values, source)

    def _factorised(self) -> Elimination:
        with self._switching:
            if self._direct is None:
                plan = self.structure.sparse_plan or self.structure.plan(sparse=False)
                assert plan is not None
                direct = Elimination(plan)
                self._finite = direct.factorise(self.values)
                self._direct = direct
        return self._direct

    def _iterate(self, b: Array, x: Array, tolerance: float, transposed: bool) -> bool:
        """Iterate briefly or, where the factors would fill in, for much longer."""
        for precision in dict.fromkeys([self._precision, np.float64]):
            if self._bicgstab(b, x, tolerance, transposed, precision, _PATIENCE):
                return True
            self._precision = np.float64
        if self.structure.sparse_plan is not None:
            return False
        # BiCGSTAB can break down on a chain that is nearly one-way. Plain passes cannot, and give it a new start.
        system = self._system(transposed)
        forward = np.arange(self.structure.size)
        for order in [forward, forward[::-1].copy()] * _PATIENCE:
            sweeps.substitute(*system, order, b, x)
        return self._bicgstab(b, x, tolerance, transposed, np.float64, 30 * _PATIENCE)

    def _bicgstab(self, b: Array, x: Array, tolerance: float, transposed: bool, precision: type, budget: int) -> bool:
        pattern = self.structure.transpose[0] if transposed else self.structure.pattern
        if (transposed, precision) not in self._scaled:
            values = self._system(transposed)[1]
            scaled: Array = np.empty(len(values), precision)
            krylov.scale_rows(pattern, values, self._inverse, scaled)
            self._scaled[transposed, precision] = values, scaled
        values, scaled = self._scaled[transposed, precision]
        key = (transposed, b.ndim, precision)
        if key not in self._work:
            self._work[key] = aligned((8, *b.shape), precision)
        return krylov.solve(pattern, values, self._inverse, scaled, b, x, self._work[key], tolerance, budget)
