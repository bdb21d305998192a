"""Where to start climbing, and the search for a higher peak than the first one found."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..choice.base import Choice, Peaks
from ..errors import FitError, InputError
from ..kernels.jit import Array
from ..models.objective import Evaluated, Objective
from ..options import Progress, quiet
from .newton import Optimum, maximise

# Moves × parameters: up to which every start is tried, and past which none is drawn blindly.
_SMALL, _LARGE = 20_000, 200_000


def _costly_points(objective: Objective) -> Iterator[Array]:
    """Ever larger weights under which every move costs something."""
    coordinates, reward = objective.coordinates, objective.model.reward
    if reward.names != reward.features.selection.names or not coordinates.weights:
        return
    free, scale = coordinates.free[: coordinates.weights], coordinates.scale[: coordinates.weights]
    values = reward.features.values[free]
    sample = values[:, :: max(1, values.shape[1] // 20_000)].T / scale
    is_ordinary = (np.abs(sample - np.median(sample, axis=0)) < 1e3).all(axis=1)
    sample = sample[is_ordinary]  # Extreme moves say nothing of size.
    low, high, means = values.min(axis=1), values.max(axis=1), sample.mean(axis=0)
    # Features of one sign are taken for costs: of 1 on average, but a rare one no more than its spread.
    one_sign = low * high >= 0
    costs = np.where(one_sign, -np.sign(low + high) / np.where(low < high, np.maximum(np.abs(means), 1), 1), 0)
    level = np.linalg.lstsq(sample, -np.ones(len(sample)))[0]
    for size in 2.0 ** np.arange(-1, 11):
        for direction in (costs, level):
            if direction.any():
                weights = coordinates.origin.copy()
                weights[free] = size * direction / scale
                yield coordinates.point(weights)


def _from_pilot(objective: Objective) -> Iterator[Array]:
    """The peak of a smaller study, whose curvature also guides the first steps from there."""
    model, demos = objective.model, objective.demos
    pilot = demos.pilot() if model.reward.linear and len(objective.coordinates.free) else None
    if pilot is None or not pilot.mass:
        return
    reward = replace(model.reward, features=model.reward.features.of_moves(pilot.moves))
    # The ridge holds a weight whose feature the pilot hardly has.
    small = Objective(replace(model, reward=reward), pilot, objective.coordinates, 1e-2 * pilot.mean_weight)
    with suppress(FitError):
        optimum = climb(small, 60, loose=True)
        if optimum.converged:
            information = small.derivatives(optimum.position).information * demos.mass / (pilot.mass * pilot.depth)
            for size in (1.0, 1.1, 1.3):  # A loop elsewhere may call for higher costs.
                objective.expect(information)
                yield size * optimum.point


def feasible_starts(objective: Objective) -> Iterator[Array]:
    """What the world hints at, a pilot's peak, zero, and then points at which the values are finite all the same."""
    model, hints = objective.model, objective.demos.world.hints
    if hints:
        values = model.start
        for name in hints.keys() & model.slots.keys() - model.fixed.keys():
            values[model.slots[name]] = hints[name]
        yield objective.coordinates.point(values)
    yield from _from_pilot(objective)
    yield np.zeros(len(objective.coordinates.free))
    for point in _costly_points(objective):
        if objective.at(point) is not None:
            yield 1.5 * point  # The first finite point may lie at the very edge, where Newton's steps are tiny.
            yield point
    for point in _from_lower_discounts(objective):
        yield from (size * point for size in (1, 2, 8))


def climb(
    objective: Objective, most: int, progress: Progress = quiet, start: Array | None = None, loose: bool = False
) -> Optimum[Evaluated]:
    """The peak above `start` or, failing that, above the first start that leads to one."""
    failure = FitError(
        "No weights were found that keep the values finite: going round in circles costs too little. Add a cost for "
        f"every step, with the built-in feature {objective.demos.world.constant!r} in `use`, or leave it unfixed."
    )
    failures = 0
    for starts in ([] if start is None else [start], feasible_starts(objective)):
        for point in starts:
            try:
                optimum = maximise(objective, point, most, progress, loose)
            except FitError as error:  # It came to a point that has values, but no derivatives.
                failure, failures, optimum = error, failures + 1, None
            if optimum is not None:
                return optimum
            if failures > 3:
                raise failure
    raise failure


def _from_lower_discounts(objective: Objective) -> Iterator[Array]:
    """The peak under each of a few discounts, each followed up from the one below."""
    model, point = objective.model, np.zeros(len(objective.coordinates.free))
    if model.choice.parameters:
        return
    for demos in objective.demos.shortsighted():
        with suppress(FitError, InputError):
            gentle = Objective(
                replace(model, choice=Choice("causal")), demos, objective.coordinates, 1e-2 * demos.mean_weight
            )
            optimum = maximise(gentle, point, 30, loose=True)
            if optimum is not None:
                point = optimum.point
                yield point


def _is_near_indifference(objective: Objective, optimum: Optimum[Evaluated]) -> bool:
    """Where false peaks are common they lie there, so a fit that explains most of the choices is not on one."""
    uniform = objective.demos.uniform_log_likelihood()
    return uniform is None or optimum.position.log_likelihood < 0.2 * uniform


def _is_suspect(objective: Objective, optimum: Optimum[Evaluated], peaks: Peaks) -> bool:
    """The curvature and the spread of the scores agree at the true peak of a fair model, and seldom at another."""
    if peaks in ("one", "unknown"):
        return peaks == "unknown"
    _, information, _, outer_product, _ = optimum.step.derivatives
    if not optimum.converged or outer_product is None or objective.has_extremes:
        return True
    demos = objective.demos
    if demos.mass < 50 * demos.mean_weight * len(information):  # Too few decisions to tell, and quick to search.
        return True
    curvatures, axes = np.linalg.eigh(information)
    firm = curvatures > 10 * objective.noise * demos.mass
    whitening = axes[:, firm] / np.sqrt(curvatures[firm])
    ratios = np.linalg.eigvalsh(whitening.T @ outer_product @ whitening)
    # Any model of real data is somewhat wrong, which spreads its scores. Only a wide gap tells of a rare false peak.
    least, most = (0.5, 2) if peaks == "often several" else (0.3, 20)
    is_idle_yet_varied = (np.diag(outer_product) @ axes[:, ~firm] ** 2 > 1).any()
    return bool(ratios.min(initial=1) < least or ratios.max(initial=1) > most or is_idle_yet_varied)


def _blind_starts(found: Array) -> Iterator[Array]:
    yield -found
    rng = np.random.default_rng(0)
    for size in (0.3, 1.0, 3.0, 10.0):
        direction = rng.normal(size=len(found))
        direction *= size / np.linalg.norm(direction)
        yield from (direction, -direction)


def highest(objective: Objective, first: Optimum[Evaluated], most: int, progress: Progress) -> Optimum[Evaluated]:
    """The first peak or, where a second is possible and found to be higher, that one."""
    out_of_time = first.iterations >= most and most < 100  # The user asked it to stop.
    if out_of_time or not len(first.point):
        return first
    peaks = objective.likelihood.peaks if objective.model.reward.linear else "unknown"
    is_common = peaks == "often several" and _is_near_indifference(objective, first)
    if not is_common and not _is_suspect(objective, first, peaks):
        return first
    progress("looking for a higher peak")
    size = objective.demos.world.moves * len(first.point)
    starts = [
        *reversed(list(_from_lower_discounts(objective))),
        *(_blind_starts(first.point) if size <= _LARGE else ()),
    ]
    best, margin = first, 1e-6 * objective.demos.mean_weight
    for start in starts:
        with suppress(FitError), np.errstate(all="ignore"):  # A blind start may overflow.
            trial = maximise(objective, start, 50, loose=True)
            reached = None if trial is None else objective.at(trial.point)
            if trial is None or reached is None or reached.value < best.position.value - 1e4 * margin:
                continue
            if best.converged and _is_same_peak(objective, best, reached):
                if size > _SMALL:  # Each climb is dear, and two from far apart agree.
                    break
                continue
            polished = maximise(objective, reached.point, trial.iterations + most, taken=trial.iterations)
            if polished is None:
                continue
            gain = polished.position.value - best.position.value
            if gain > margin or (gain > -margin and polished.converged and not best.converged):
                best = polished
    return best


def _is_same_peak(objective: Objective, known: Optimum[Evaluated], reached: Evaluated) -> bool:
    """Whether a point lies well within a standard error of a peak, and no higher."""
    offset = reached.point - known.point
    distance = offset @ known.step.derivatives.information @ offset
    return bool(distance < 0.1 * objective.demos.mean_weight and reached.value <= known.position.value + 1e-6)
