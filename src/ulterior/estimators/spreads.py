"""Random weights: Newton's method on an integral, which is refined until the likelihood stops moving."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from ..data.features import finite_weight, position
from ..errors import FitError, InputError, listing
from ..kernels.jit import Array
from ..models.crowd import Mixed
from ..models.model import Model
from ..models.objective import Objective
from ..models.random import Limit, Random
from ..models.sharded import ShardedRandomObjective
from ..models.slopes import slopes
from ..models.spreading import RandomObjective
from ..options import Progress
from ..worlds.base import Demonstrations
from .crowds import require_people
from .estimate import Estimate, Estimator, Uncertainty
from .inference import conclude
from .newton import Optimum, maximise
from .peaks import climb

MOST_WEIGHTS, MOST_NODES = 12, 4096
_FOCUSED = 2  # the fineness at which an even grid is given up
_MUCH = 0.1  # the share of a normal distribution beyond which what the cut leaves is of another shape
_FINEST = 1e-3  # nats
_MARGIN = 0.02  # inside the edge, as a reward for one standard deviation of the feature


def _limit(surface: RandomObjective, point: Array) -> Limit | None:
    """Where the values stop being finite, nearest to the means along some random weight, as a plane."""
    node, population = surface.node, surface.population
    centre, edges = surface.single.values(point[: surface.width]), []

    def is_finite(values: Array) -> bool:
        return node.at(node.coordinates.point(values)) is not None

    for weight, slot in enumerate(population.slots):
        size = max(abs(centre[slot]), 1 / surface.model.reward.scale[slot])
        reaches = (-centre[slot], 20 * centre[slot]) if population.is_lognormal[weight] else (-6 * size, 6 * size)
        for reach in reaches:
            way, inside, outside = reach * np.eye(len(centre))[slot], 0.0, 1.0
            if is_finite(centre + way):
                continue
            for _ in range(26):
                middle = (inside + outside) / 2
                inside, outside = (middle, outside) if is_finite(centre + middle * way) else (inside, middle)
            edges.append((inside * abs(reach) / size, weight, inside * way))
    if not edges or not is_finite(centre):
        return population.limit
    _, weight, way = min(edges, key=lambda edge: edge[0])
    # So near the edge the sums' growth swamps all else, and the likelihood falls straight towards it.
    weighted, coordinates = node.weighted(surface.demos.weights), node.coordinates
    near, normal = weighted.at(coordinates.point(centre + (1 - 1e-7) * way)), np.zeros(len(centre))
    if near is not None:
        normal[coordinates.free] = -np.linalg.solve(coordinates.jacobian[coordinates.free].T, weighted.gradient(near))
    normal[surface.model.reward_size :] = 0
    if not normal @ way > 0:
        normal = way
    normal = normal / np.abs(normal).max()
    slot = population.slots[weight]
    margin = min(_MARGIN / surface.model.reward.scale[slot], abs(way[slot]) / 2) * abs(normal[slot])
    return Limit(normal, float(normal @ (centre + way) - margin), weight)


def _tolerance(surface: RandomObjective) -> float:
    """In nats. The more that the nodes cost already, the more error is let pass."""
    if len(surface.population.slots) == 1:  # Its nodes are always few.
        return _FINEST * surface.demos.mean_weight
    cost = len(surface.population.nodes[1]) * (1 if surface.node.is_expanded else 20)
    return float(np.clip((cost / 250) ** 2, _FINEST, 0.05 if cost < 1000 else 0.25)) * surface.demos.mean_weight


def _change(surface: RandomObjective, coarse: Mixed, fine: Mixed) -> float:
    """In nats. People's errors may cancel by chance, so with one weight, where nodes are cheap, none is let do so."""
    changes = surface.demos.weights * (fine.by_episode - coarse.by_episode)
    return float(np.abs(changes).sum() if len(surface.population.slots) == 1 else abs(changes.sum()))


def _foci(surface: RandomObjective, point: Array) -> tuple[float | None, ...]:
    """Where each normal weight is 0. A choice between far-apart alternatives turns abruptly there."""
    population, values = surface.population, surface.values(point)
    zeros = -values[population.slots] / np.maximum(np.abs(values[surface.model.width :]), 1e-300)
    return tuple(
        None if is_lognormal or abs(zero) > 3 else float(zero)
        for zero, is_lognormal in zip(zeros, population.is_lognormal, strict=True)
    )


def _reached(
    surface: RandomObjective, point: Array, most: int, progress: Progress, loose: bool, taken: int
) -> Optimum[Mixed]:
    """The spreads are narrowed, if need be, until the values are finite at every node."""
    point = np.append(point[: surface.width], np.abs(point[surface.width :]))
    for _ in range(12):
        if optimum := maximise(surface, point, most, progress, loose, taken):
            return optimum
        point = np.append(point[: surface.width], 0.7 * point[surface.width :])
    raise FitError("The values are infinite for some people, however little their weights vary.")


@dataclass(frozen=True)
class RandomWeights(Estimator):
    rule: str
    shapes: Mapping[str, bool]  # by weight: whether it is lognormal
    spreads: Mapping[str, float] = field(default_factory=dict)  # those that are held, by weight
    most: int = 200

    def _model(self, model: Model) -> Model:
        names = model.reward.names
        slots = np.array([position(name, names) for name in self.shapes])
        if len(set(slots)) < len(slots) or len(slots) > MOST_WEIGHTS:
            raise InputError(f"`random` takes up to {MOST_WEIGHTS} weights, each of them once.")
        weights, is_lognormal = tuple(names[slot] for slot in slots), np.array(list(self.shapes.values()))
        held = {weights[position(name, weights)]: finite_weight(name, value) for name, value in self.spreads.items()}
        if refused := {*held, *model.fixed} & {*np.array(weights)[is_lognormal]}:
            raise InputError(f"`fix` cannot hold the mean or the spread of the lognormal {listing(refused)}.")
        if min(held.values(), default=0) < 0:
            raise InputError("`fix`: a standard deviation cannot be negative.")
        fixed = {**model.fixed, **{f"sd({name})": value for name, value in held.items()}}
        return replace(model, population=Random(weights, slots, is_lognormal), fixed=fixed)

    def _finer(self, surface: RandomObjective, position: Mixed) -> tuple[RandomObjective, float]:
        """With the fewest nodes at which more would change nothing, and what the next ones did change."""
        change = np.inf
        while len(surface.population.nodes[1]) <= MOST_NODES:
            population = surface.population
            population = replace(population, fineness=population.fineness + 1)
            if population.fineness == _FOCUSED and surface.population.is_grid and population.limit is None:
                foci = _foci(surface, position.point)
                if not population.foci and any(focus is not None for focus in foci):
                    population = replace(population, fineness=1, foci=foci)
            finer = surface.with_population(population)
            trial = finer.at(position.point)
            change = np.inf if trial is None else _change(surface, position, trial)
            if trial is None or change < _tolerance(surface) or len(population.nodes[1]) > MOST_NODES:
                break
            surface, position = finer, trial
        return surface, change

    def __call__(self, model: Model, demos: Demonstrations, progress: Progress, start: Array | None = None) -> Estimate:
        require_people(demos, "random")
        single = Objective(model, demos)
        surface = ShardedRandomObjective.where_possible(self._model(model), single)
        # The first nodes are always checked against the next, so a lack of memory for those is found out now.
        surface.with_population(replace(surface.population, fineness=1))
        pooled = climb(single, 100, progress, loose=True).point
        sizes = np.abs(single.values(pooled)[surface.population.slots]) * surface.scale
        spreads = np.where(surface.population.is_lognormal, 0.5, np.maximum(sizes / 2, 0.1))
        point, taken = np.append(pooled, spreads[surface.free]), 0
        limit = _limit(surface, point)
        if limit is not None and demos.world.has_estimated_dynamics:
            raise InputError("With estimated dynamics, `random` needs a `discount` below 1, or a `horizon`.")
        surface = surface.with_population(replace(surface.population, limit=limit))
        for _ in range(6):
            # The first nodes are too few to be worth finding their very peak.
            optimum = _reached(surface, point, min(self.most, taken + (25 if taken else 4)), progress, True, taken)
            point, taken, before = optimum.point, optimum.iterations, surface
            progress(f"{len(surface.population.nodes[1])} nodes: log-likelihood {optimum.position.value:.8g}")
            surface, change = self._finer(surface, optimum.position)
            if limit is not None and (limit := _limit(surface, point)):
                moved = surface.with_population(replace(surface.population, limit=limit))
                trial = moved.at(optimum.position.point)
                if trial is None or abs(trial.value - optimum.position.value) > 0.05:
                    surface = moved
            if surface is before and optimum.converged:
                break
        optimum = _reached(surface, point, self.most, progress, False, taken)
        return _noted(conclude(self.rule, surface.about(optimum.point), optimum), change / demos.mean_weight)


def _after_the_cut(estimate: Estimate, population: Random) -> Estimate:
    """With the means and standard deviations that people really have, and their errors by the delta method."""
    model, values = estimate.model, estimate.values

    def left(values: Array) -> Array:
        context = values[: model.width].copy()
        context[population.slots], spreads = population.moments(context, values[model.width :])
        return np.append(context, spreads)

    units = (np.abs(values) + 1e-6) / 10
    jacobian = slopes(lambda change: left(values + units * change), np.zeros(len(values))) / units
    covariances = {
        kind: jacobian @ np.nan_to_num(matrix) @ jacobian.T + 0 * matrix
        for kind, matrix in estimate.uncertainty.covariances.items()
    }
    fitted = replace(population, uncut=(values[: model.width], values[model.width :]))
    return replace(
        estimate, model=replace(model, population=fitted), values=left(values), uncertainty=Uncertainty(covariances)
    )


def _noting_the_cut(estimate: Estimate, removed: float) -> Estimate:
    population, diagnostics = estimate.model.population, estimate.diagnostics
    assert isinstance(population, Random) and population.limit is not None
    name = population.weights[population.limit.weight]
    note = f"{removed:.2%} of the distribution of {name!r} is cut off, where going round in circles would pay."
    if estimate.model.fixed.keys() & {*population.weights, *population.ranges}:
        note += " The means and standard deviations are those from before the cut."
    else:
        estimate = _after_the_cut(estimate, population)
        note += " The means and standard deviations are those of what is left."
    if removed <= _MUCH or population.is_lognormal[population.limit.weight]:
        return estimate.noting(note)
    note += f" That is far from normal, so compare it with `random='{name}:lognormal'`, which keeps one sign."
    reason = f"{diagnostics.reason}, but with {removed:.0%} of the normal distribution of {name!r} cut off"
    return estimate.diagnosed(reason=reason, notes=(note, *diagnostics.notes))


def _noted(estimate: Estimate, change: float) -> Estimate:
    model, values = estimate.model, estimate.values.copy()
    population, [means] = model.population, model.by_context(estimate.values)
    assert isinstance(population, Random)
    spreads = values[model.width :] = np.abs(values[model.width :])
    measures = {"nodes": len(population.nodes[1]), "integration_error": float(change)}
    estimate = replace(estimate, values=values).diagnosed(measures=measures)
    if population.limit is not None and (removed := population.removed(means, spreads)) > 1e-6:
        estimate = _noting_the_cut(estimate.diagnosed(measures=measures | {"mass_removed": removed}), removed)
    if change > 1 and estimate.diagnostics.converged:
        reason = f"more nodes would still change the log-likelihood by {change:.2g}; make fewer weights `random`"
        return estimate.diagnosed(converged=False, reason=reason)
    return estimate
