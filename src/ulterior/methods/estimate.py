"""What any method reports."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from ..kernels.jit import Array
from ..rewards.terms import Term


class Apprentice(NamedTuple):
    """A mixture of deterministic policies: each episode follows one of them, drawn by `shares`."""

    shares: Array
    weights: Array  # policies × features: what each is the best response to
    owner: Array  # the rest lists their visits: whose, at which decision, to which move, how many
    step: Array
    move: Array
    visits: Array


@dataclass(frozen=True, eq=False)
class Estimate:
    """The reward is weights · features, plus `term` if there is one."""

    weights: Array
    converged: bool
    reason: str  # why the method stopped
    iterations: int
    term: Term | None = None
    log_likelihood: float | None = None
    covariances: Mapping[str, Array] = field(default_factory=dict)  # NaN where a weight has no error
    added: Array | None = None  # the covariance that estimated dynamics or an estimated discount add
    draws: Array | None = None  # the bootstrap's weights
    parameters: int | None = None  # how many the data determined, where that can be counted
    penalised: bool = False
    counts: Array = field(default_factory=lambda: np.empty((2, 0)))  # 2 × features: the expert's totals and the model's
    certificate: Mapping[str, float | None] = field(default_factory=dict)
    rounds: pl.DataFrame | None = None  # progress, a row a round
    apprentice: Apprentice | None = None
    bounded: bool = False  # not converged, yet known to lie between its bounds
    discount: tuple[float, float, float] | None = None  # if estimated: its value, low and high
    warnings: tuple[str, ...] = ()

    @property
    def trustworthy(self) -> bool:
        return self.converged or self.bounded

    def noting(self, *warnings: str) -> "Estimate":
        return replace(self, warnings=(*self.warnings, *warnings))
