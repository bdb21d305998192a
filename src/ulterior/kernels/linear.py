"""Linear systems I − M with M ≥ 0, by whichever solver suits their structure."""

import threading
from functools import cached_property

import numpy as np

from . import krylov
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
    def plan(self) -> Plan | None:
        indptr, indices, _ = self.pattern
        return dissect(np.repeat(np.arange(self.size), np.diff(indptr)), indices.astype(np.int64), self.size)


class Solver:
    """Iterates while that is quick, and factorises from then on, unless the factors would fill in.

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
        self._switching, self._finite = threading.Lock(), True

    def load(self) -> bool:
        """Take up the new `values`; False if Σ Mᵏ is seen to diverge."""
        if self._direct is not None:
            self._finite = self._direct.factorise(self.values)
            return self._finite
        self._scaled.clear()
        return krylov.inverse_pivots(self.structure.pattern, self.structure.mirror, self.values, self._inverse)

    def solve(self, b: Array, x: Array, tolerance: float, transposed: bool = False) -> bool:
        """Improve x, of shape (n,) or (n, 8), until each residual is `tolerance` times its b."""
        if self._direct is None:
            for precision in dict.fromkeys([self._precision, np.float64]):
                if self._iterate(b, x, tolerance, transposed, precision, _PATIENCE):
                    return True
                self._precision = np.float64
            if self.structure.plan is None:
                return self._iterate(b, x, tolerance, transposed, np.float64, 30 * _PATIENCE)
            with self._switching:
                if self._direct is None:
                    direct = Elimination(self.structure.plan)
                    self._finite, self._direct = direct.factorise(self.values), direct
        if self._finite:
            x[:] = self._direct.solve(b, transposed)
        return self._finite

    def _iterate(self, b: Array, x: Array, tolerance: float, transposed: bool, precision: type, budget: int) -> bool:
        pattern, source = self.structure.transpose if transposed else (self.structure.pattern, None)
        if (transposed, precision) not in self._scaled:
            values = self.values if source is None else gather(self.values, source)
            self._scaled[transposed, precision] = values, np.empty(len(values), precision)
            krylov.scale_rows(pattern, values, self._inverse, self._scaled[transposed, precision][1])
        values, scaled = self._scaled[transposed, precision]
        if (key := (transposed, b.ndim, precision)) not in self._work:
            self._work[key] = aligned((8, *b.shape), precision)
        return krylov.solve(pattern, values, self._inverse, scaled, b, x, self._work[key], tolerance, budget)
