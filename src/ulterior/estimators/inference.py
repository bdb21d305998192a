"""From an optimum to an estimate: the covariances of the parameters, and what the data leave open."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..errors import FitError, listing
from ..kernels.jit import Array
from ..models.objective import P, Surface
from .estimate import Diagnostics, Estimate, Uncertainty, Workings
from .newton import Optimum, balance

NO_MAXIMUM = "the likelihood has no maximum"


class _Openings(NamedTuple):
    """Orthonormal directions, as columns, in which the likelihood hardly bends at the optimum."""

    weak: Array  # all of them
    flat: Array  # those in which it bends nowhere
    runaway: Array  # one in which it rises for ever, if there is one


def _flat(surface: Surface[P], information: Array) -> Array:
    information = information - surface.prior_information
    mass = surface.demos.mass
    factors = balance(information, mass)
    curvatures, axes = np.linalg.eigh(information * np.outer(factors, factors))
    flat = factors[:, None] * axes[:, np.abs(curvatures) < 10 * surface.noise * mass]
    return np.linalg.qr(flat)[0] if flat.size else flat


def _without(vector: Array, directions: Array) -> Array:
    return vector - directions @ (directions.T @ vector)


def _openings(surface: Surface[P], optimum: Optimum[P]) -> _Openings:
    point, information = optimum.position.point, optimum.step.derivatives.information
    weak = _flat(surface, information)
    none = weak[:, :0]
    if not optimum.converged or surface.model.prior.ridge:
        return _Openings(weak, weak, none)
    # At a true optimum the next step is nil. On the way to infinity it never shrinks.
    step = _without(optimum.step.change, weak)
    size = np.linalg.norm(step)
    if size > 1e-3 and step @ information @ step < 1e-4 * size**2 * surface.demos.mean_weight:
        weak = np.column_stack([weak, step / size])
    if not weak.size:
        return _Openings(weak, weak, none)
    # Along a runaway direction, going on loses nothing and coming back does.
    outward = point - _without(point, weak)
    level = optimum.position.value - 1e-4 * surface.demos.mean_weight
    further = surface.at(point + outward)
    nearer = next(filter(None, (surface.at(point - share * outward) for share in (1.0, 0.9, 0.5))), None)
    if further is None or further.value < level or nearer is None or nearer.value >= level:
        return _Openings(weak, weak, none)
    try:
        flat = _flat(surface, surface.derivatives(nearer).information)
    except FitError:
        flat = none
    drift = _without(outward, flat)
    return _Openings(weak, flat, (drift / max(np.linalg.norm(drift), 1e-300))[:, None])


def _involved(surface: Surface[P], directions: Array, least: float) -> Array:
    """By named parameter: whether it moves along these directions, by more than `least` of its own scale."""
    rows = surface.jacobian[surface.model.named.positions]
    sizes = np.linalg.norm(rows, axis=1)
    return np.linalg.norm(rows @ directions, axis=1) > least * sizes


def _inverse(matrix: Array, kept: Array, mass: float) -> Array | None:
    """Within the `kept` directions; None unless it is positive definite there."""
    reduced = kept.T @ matrix @ kept
    factors = balance(reduced, mass)
    curvatures, axes = np.linalg.eigh(reduced * np.outer(factors, factors))
    if curvatures.min(initial=1) <= 1e-14 * mass:
        return None
    axes = kept @ (factors[:, None] * axes)
    return axes / curvatures @ axes.T


def _covariances(surface: Surface[P], optimum: Optimum[P], kept: Array) -> dict[str, Array]:
    """In working coordinates. There are none if the point is no maximum."""
    demos = surface.demos
    _, information, scores, outer_product, drift = optimum.step.derivatives
    inverse = _inverse(information, kept, demos.mass)
    if inverse is None:
        return {}
    covariances = {"hessian": inverse}
    if drift is not None:
        covariances["hessian"] = inverse + inverse @ demos.design.variance(demos.weights, drift) @ inverse
        scores, outer_product = scores + drift, None
    if scores is not None and len(demos.deciding_units) > kept.shape[1]:
        covariances["robust"] = inverse @ demos.design.variance(demos.weights, scores) @ inverse
    by_outer_product = None if outer_product is None else _inverse(outer_product, kept, demos.mass)
    if by_outer_product is not None and not demos.design.is_weighted:
        covariances["outer_product"] = by_outer_product
    return covariances


def _against_a_wall(surface: Surface[P], position: P, covariance: Array, rows: Array) -> Array:
    """By row: whether its error says more of an extreme move than of the data.

    Two errors away, the likelihood should lose 2 nats. With a wall on one side, it loses next to none on the other.
    """
    is_walled = np.zeros(len(rows), bool)
    for i, row in enumerate(rows):
        variance = row @ covariance @ row
        if variance > 0:
            shift = 2 * covariance @ row / np.sqrt(variance)
            sides = filter(None, (surface.at(position.point + shift), surface.at(position.point - shift)))
            is_walled[i] = any(side.value > position.value - 0.2 for side in sides)
    return is_walled


def conclude(method: str, surface: Surface[P], optimum: Optimum[P]) -> Estimate:
    """Standard errors, joint over all parameters, and the verdict."""
    named, position = surface.model.named, optimum.position
    weak, flat, runaway = _openings(surface, optimum)
    is_undetermined = _involved(surface, flat, 3 * surface.noise**0.5)
    runs_off = _involved(surface, runaway, 1e-3)
    diagnostics = Diagnostics(optimum.converged, optimum.reason, optimum.iterations)
    notes = []
    if is_undetermined.any():
        notes.append(
            f"The data cannot determine {listing(np.array(named.names)[is_undetermined])}: constant, collinear, or "
            "only shaping the values without changing a choice. The weights shown are one answer of many."
        )
    if runaway.size:
        diagnostics = replace(diagnostics, converged=False, reason=NO_MAXIMUM)
        notes.append(
            f"The weights of {listing(np.array(named.names)[runs_off])} run off to infinity: they predict some choices "
            "perfectly. Leave them out, fix them (`fix`), or penalise them (`ridge=1`)."
        )

    point = position.point if runaway.size else optimum.point
    if weak.size and not runaway.size:  # Of the equally good answers, show the smallest.
        smallest = surface.at(_without(point, weak))
        if smallest is not None and smallest.value > position.value - 1e-6:
            point, position = smallest.point, smallest

    kept = np.linalg.svd(weak)[0][:, weak.shape[1] :] if weak.size else np.eye(len(point))
    covariances = _covariances(surface, optimum, kept) if optimum.converged else {}
    if diagnostics.converged and not covariances:
        diagnostics = replace(diagnostics, converged=False, reason="it came to rest at a saddle point, not a maximum")
    rows = surface.jacobian[named.positions]
    is_blank = is_undetermined | runs_off | named.is_fixed
    if surface.has_extremes and covariances:
        is_walled = _against_a_wall(surface, position, covariances["hessian"], rows) & ~is_blank
        is_blank |= is_walled
        if is_walled.any():
            notes.append(
                f"There is no error for {listing(np.array(named.names)[is_walled])}: the weight is held on one side "
                "only, by moves with extreme features that nobody made. Remove those moves, and fit again."
            )
    if covariances and "robust" not in covariances and not surface.demos.design.is_plain:
        notes.append("There are no intervals: they need more people, or episodes, than there are parameters.")
    blank = np.where(is_blank, np.nan, 0.0)
    return Estimate(
        method,
        surface.model,
        surface.values(point),
        replace(diagnostics, determined=kept.shape[1], notes=tuple(notes)),
        Uncertainty({kind: rows @ matrix @ rows.T + np.outer(blank, blank) for kind, matrix in covariances.items()}),
        workings=Workings(surface, position, optimum.step.derivatives),
    )
