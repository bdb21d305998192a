"""What the estimators of kinds and of intentions share: a pooled start, fresh starts, and choosing their number."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from ..errors import FitError, InputError
from ..kernels.jit import Array
from ..machine import require_memory
from ..models.crowd import Crowd, Mixed
from ..models.model import Model
from ..models.objective import Objective
from ..options import Progress, quiet
from ..rewards.tabular import TabularReward
from ..worlds.base import Demonstrations
from .effects import climb_diagnostics, curvature_by_effect
from .estimate import Estimate, Estimator, Workings
from .inference import conclude
from .lbfgs import lbfgs
from .newton import maximise
from .resampling import draw_folds

MOST_STARTS = 40
_TRIALS, _TRIAL_STEPS = 3, 40  # for a reward with effects


def require_people(demos: Demonstrations, option: str, least: int = 2) -> None:
    design = demos.design
    if len(demos.deciding_units) < least:
        raise InputError(f"`{option}` needs at least {least} episodes, or people, and there are fewer.")
    if design.person is None:
        return
    sampling = demos.weights / design.counts(demos.weights)
    if not np.allclose(design.pooled(sampling) / design.panel, sampling):
        raise InputError(f"With `{option}`, a person has one reward, so all of their episodes need the same 'weight'.")


def require_room(demos: Demonstrations, option: str, count: int, for_demos: float) -> None:
    """Each of `count` members plans for itself, and takes some bytes more `for_demos`."""
    world = demos.world
    job = f"{count} {option}, for {world.moves:,} moves and {demos.lengths.sum():,} decisions,"
    remedy = f"Ask for fewer `{option}`, or fit less data."
    require_memory(count * (world.planning_bytes * world.moves + for_demos), job, remedy)


@dataclass(frozen=True)
class Pooled:
    """The fit of everybody alike. The members' effects, if they have any, are shrunk towards its own."""

    option: str  # the one that asks for members
    estimator: Estimator
    estimate: Estimate
    single: Objective

    @classmethod
    def fit(cls, option: str, estimator: Estimator, model: Model, demos: Demonstrations, progress: Progress) -> Self:
        estimate = estimator(model, demos, progress)
        assert estimate.workings is not None and isinstance(estimate.workings.surface, Objective)
        single = estimate.workings.surface
        if not model.reward.is_named:
            single = single.with_prior(single.model.prior, estimate.values)
        if not len(single.coordinates.free):
            raise InputError(f"`{option}` has no effect when every weight is fixed.")
        return cls(option, estimator, estimate, single)

    @property
    def point(self) -> Array:
        return self.single.coordinates.point(self.estimate.values)

    def curvature(self) -> Array:
        """A guess at the diagonal of the likelihood's."""
        single, workings = self.single, self.estimate.workings
        assert workings is not None
        reward, demos = single.model.reward, single.demos
        if workings.derivatives is not None:
            return np.abs(np.diag(workings.derivatives.information))
        assert isinstance(reward, TabularReward)
        [evaluation] = single.evaluations(workings.position)  # type: ignore[arg-type]
        curvature = np.full(single.model.width, demos.mass)
        tally = evaluation.tally().by_move(demos.world.moves)
        curvature[len(reward.names) : single.model.reward_size] = curvature_by_effect(reward, tally)
        return curvature[single.coordinates.free]

    def best_held_out(self, counts: Sequence[int], fit: Callable[[int, "Pooled"], Estimate], seed: int) -> Estimate:
        """The fit with that number which, fitted without a fifth of the episodes, predicts those best."""
        if len(counts) == 1:
            return fit(counts[0], self)
        option, demos = self.option, self.single.demos
        held = demos.weights * (draw_folds(demos, 5, seed) == 0)
        if np.array_equal(held, demos.weights):
            raise InputError(f"Choosing the number of `{option}` needs two episodes or more, since some are held out.")
        rest = self.fit(option, self.estimator, self.estimate.model, demos.weighted(demos.weights - held), quiet)
        trials = [(rest.estimate if count == 1 else fit(count, rest)).workings for count in counts]
        scores = [float(trial.surface.by_episode(trial.position) @ held) for trial in trials if trial]
        count = counts[int(np.argmax(scores))]
        note = f"Held-out episodes are predicted best without `{option}`, so this is an ordinary fit."
        best = fit(count, self) if count > 1 else self.estimate.noting(note)
        return best.diagnosed(candidates=pl.DataFrame({option: counts, "held_out": scores}))


class Best(NamedTuple):
    position: Mixed
    iterations: int
    starts: int
    is_sure: bool  # whether it recurred or, for a reward with effects, whether its gradient vanished


Attempt = Callable[[], tuple[Mixed, int]]  # a maximum, and the iterations that it took


def repeated(
    fresh: Attempt, members: int, demos: Demonstrations, near: Callable[[Mixed], Iterable[Attempt]] = lambda _: ()
) -> Best:
    """The highest of some maxima, once two starts have led to it. More members have more, and get more starts.

    A start that beats or nearly equals the best is carried on, for as long as an attempt `near` it gains.
    """
    best: tuple[Mixed, int] | None = None
    reached: list[float] = []
    ends: dict[float, float] = {}  # where each maximum that was carried on has led
    tie = 0.05 * demos.mean_weight
    is_small = demos.mass < 2000 * demos.mean_weight  # Few decisions leave more peaks, and make a start cheap.
    least = min((5 if is_small else 2) * members, MOST_STARTS - 1)

    def tried(attempts: Iterable[Attempt]) -> Iterator[tuple[Mixed, int]]:
        for attempt in attempts:
            with suppress(FitError):  # It came to a point that has no derivatives.
                yield attempt()

    for starts, run in enumerate(tried([fresh] * MOST_STARTS), 1):
        path, value = [], run[0].value
        while not any(abs(value - known) < tie for known in ends) and value > max(reached, default=-np.inf) - 400 * tie:
            path.append(value)
            higher = next((other for other in tried(near(run[0])) if other[0].value > value + tie), None)
            if higher is None:
                break
            run, value = higher, higher[0].value
        value = next((end for known, end in ends.items() if abs(value - known) < tie), value)
        ends |= dict.fromkeys(path, value)
        reached.append(value)
        best = run if best is None or run[0].value > best[0].value else best
        if starts > least and sum(value > max(reached) - tie for value in reached) > 1:
            return Best(*best, starts, True)
    if best is None:
        raise FitError("From every start, the weights came to the edge of those whose values are finite.")
    return Best(*best, MOST_STARTS, False)


def concluded(method: str, surface: Crowd, point: Array, best: Best, most: int, progress: Progress) -> Estimate:
    """The best of the maxima, to full precision and with its errors."""
    optimum = maximise(surface, point, min(most, best.iterations + 200), progress, taken=best.iterations)
    assert optimum is not None
    estimate = conclude(method, surface.about(optimum.point), optimum).diagnosed(measures={"starts": best.starts})
    shares = optimum.position.membership.mean(axis=1)
    if shares.min() * surface.demos.design.size(surface.demos.weights) < 0.1:
        return estimate.diagnosed(
            converged=False, reason=f"one {surface.model.population.unit} is left empty; ask for fewer"
        )
    if best.is_sure or not estimate.diagnostics.converged:
        return estimate
    reason = f"the highest maximum was reached from only one of {best.starts} starts, so there may be a higher"
    return estimate.diagnosed(converged=False, reason=reason)


def ascend(
    surface: Crowd, pooled: Pooled, point: Array, rest: Callable[[Mixed], Array], tolerance: float, most: int
) -> Best:
    """By L-BFGS. `rest` guesses at the curvature along the population's own coordinates."""
    position, count = surface.at(point), surface.model.population.contexts
    if position is None:
        raise FitError("The values are not finite where the members start.")
    by_member = pooled.curvature() / count + pooled.single.precision + surface.demos.mean_weight / 10
    curvature = np.append(np.tile(by_member, count), rest(position))
    position, iterations, converged = lbfgs(surface, point, curvature, tolerance * surface.demos.mean_weight, most)
    return Best(position, iterations, 1, converged)


def scattered(pooled: Pooled, count: int, rng: np.random.Generator) -> Array:
    """Points for the members, each of which makes the pooled fit a little worse for each decision."""
    curvature, demos = pooled.curvature() + pooled.single.precision + 1e-9, pooled.single.demos
    spread = np.minimum(np.sqrt(0.02 * demos.mass / len(curvature) / curvature), 0.5)
    return (pooled.point + spread * rng.standard_normal((count, len(curvature)))).ravel()


def by_gradients(
    surface: Crowd, pooled: Pooled, own: Array, rest: Callable[[Mixed], Array], seed: int, most: int, progress: Progress
) -> Best:
    """With effects no two starts end alike, so the best of a few short runs is carried on."""
    rng, count, trials = np.random.default_rng(seed), surface.model.population.contexts, []
    for trial in range(_TRIALS):
        progress(f"{count} {surface.model.population.unit}s: start {trial + 1} of {_TRIALS}")
        start = np.append(scattered(pooled, count, rng), own)
        trials.append(ascend(surface, pooled, start, rest, 1e-2, min(_TRIAL_STEPS, most)))
    best = max(trials, key=lambda trial: trial.position.value)
    last = ascend(surface, pooled, best.position.point, rest, 1e-2, most - best.iterations)
    return last._replace(iterations=best.iterations + last.iterations, starts=_TRIALS)


def with_effects(method: str, surface: Crowd, point: Array, best: Best) -> Estimate:
    """An estimate with too many parameters to have errors."""
    position = surface.at(point)
    assert position is not None
    diagnostics = replace(climb_diagnostics(best.is_sure, best.iterations), measures={"starts": best.starts})
    return Estimate(method, surface.model, surface.values(point), diagnostics, workings=Workings(surface, position))
