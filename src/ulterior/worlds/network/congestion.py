"""The stochastic equilibrium: flows that, through the columns which depend on them, call forth themselves."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np
import polars as pl
from scipy.sparse.linalg import LinearOperator, gmres

from ...data.tables import key
from ...errors import FitError, InputError
from ...kernels.jit import Array
from ...machine import require_memory
from .streets import Streets

TOLERANCE = 1e-9
_MOST_STEPS = 200
_BASIS = 60  # the most vectors of flows that GMRES holds


class Equilibrium(NamedTuple):
    """Traffic under congestion.

    Attributes:
        table: Link, flow, and each column that depends on the flow.
        gap: The sum of |flow − the flow that it calls forth| over the sum of the flows.

    Examples:
        >>> driving.equilibrium({"minutes": "minutes * (1 + flow / 500)"}).gap < 1e-8
        True
    """

    table: pl.DataFrame
    gap: float


def check_laws(laws: Mapping[str, str], used: Sequence[str], is_soft: bool) -> None:
    if not isinstance(laws, Mapping) or not laws:
        raise InputError(
            "`congestion` takes {column: expression}, such as {'time': 'time*(1+0.15*(flow/capacity)**4)'}."
        )
    if not is_soft:
        raise InputError("A stochastic equilibrium needs probabilities, and a margin method gives none.")
    for name in laws:
        if key(name) not in map(key, used):
            raise InputError(f"`congestion` has no effect, since the reward does not use {name!r}.")


def congested_table(network: Streets, laws: Mapping[str, str], flows: Array) -> pl.DataFrame:
    table = cast(Streets, network.congested(laws, flows)).link_features.table
    return pl.DataFrame([network.links.alias("link"), pl.Series("flow", flows), *(table[name] for name in laws)])


def _newton_step(load: Callable[[Array], Array], flows: Array, loaded: Array, accuracy: float) -> Array:
    size = 1e-7 * np.linalg.norm(loaded)

    def times(direction: Array) -> Array:
        step = size / (np.linalg.norm(direction) or 1)
        return direction - (load(flows + step * direction) - loaded) / step

    jacobian = LinearOperator((len(flows),) * 2, times, dtype=float)
    return gmres(jacobian, loaded - flows, rtol=accuracy, restart=_BASIS, maxiter=1)[0]


def settle(load: Callable[[Array], Array], start: Array, tolerance: float = TOLERANCE) -> tuple[Array, float]:
    """Flows that `load` gives back, and their gap. Newton's method needs only one loading for each product."""
    require_memory(
        8.0 * (_BASIS + 15) * len(start), f"An equilibrium on {len(start):,} links", "Use a smaller network."
    )

    def loading(flows: Array) -> Array:
        return load(np.maximum(flows, 0))

    flows, loaded = start, loading(start)
    for _ in range(_MOST_STEPS):
        gap = float(np.abs(loaded - flows).sum() / (loaded.sum() or 1))
        if gap <= tolerance:
            return np.maximum(flows, 0), gap
        step = _newton_step(loading, flows, loaded, float(np.clip(gap, max(1e-4, 0.3 * tolerance / gap), 0.1)))
        for length in 0.5 ** np.arange(20):
            trial = flows + length * step
            answer = loading(trial)
            if np.linalg.norm(answer - trial) < (1 - 0.1 * length) * np.linalg.norm(loaded - flows):
                break
        flows, loaded = trial, answer
    raise FitError(
        f"No equilibrium was found: the relative gap is still {gap:.2g}. `congestion` must make a link worse, "
        "smoothly, as its flow grows."
    )
