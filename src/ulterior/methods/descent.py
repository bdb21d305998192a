"""Maximum likelihood for rewards with many parameters, which need only the gradient by the reward."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl

from ..errors import InputError
from ..interfaces import Demonstrations, Likelihood, Progress, mean_weight
from ..kernels.jit import Array
from ..rewards.families import Free
from .estimate import Estimate

if TYPE_CHECKING:
    from ..rewards.neural import NeuralFamily

PENALTIES = 10.0 ** np.arange(2.5, -2.1, -0.5)
DECAY = 6.0  # the precision of a Gaussian prior on each of a network's weights; less past 5,000 decisions
RATES = (1e-2, 2e-3, 4e-4, 8e-5)
_DIVERGED = "it diverged; lower --learning-rate"


def folds(demos: Demonstrations, count: int, seed: int) -> Array:
    """Each episode's fold, drawn at random; episodes that do not count get −1."""
    usable, fold = np.flatnonzero(demos.weights * demos.decisions), np.full(len(demos.weights), -1)
    fold[np.random.default_rng(seed).permutation(usable)] = np.arange(len(usable)) % count
    return fold


class _Climb(NamedTuple):
    point: Array
    iterations: int
    converged: bool


def _lbfgs(
    function: Callable[[Array], tuple[float, Array]], point: Array, scale: Array, tolerance: float, most: int
) -> _Climb:
    """Maximise, from a diagonal guess at the curvature. Unlike SciPy's, it steps back from −∞."""
    memory: deque[tuple[Array, Array, float]] = deque(maxlen=20)
    (value, gradient), gains = function(point), deque([np.inf], maxlen=5)
    for iteration in range(most):
        step, shares = gradient.copy(), []
        for moved, change, product in reversed(memory):
            shares.append(moved @ step / product)
            step -= shares[-1] * change
        step /= scale
        if memory:
            step *= memory[-1][2] / (memory[-1][1] @ (memory[-1][1] / scale))
        for (moved, change, product), share in zip(memory, reversed(shares), strict=True):
            step += (share - change @ step / product) * moved
        slope = float(gradient @ step)
        gains.append(slope)
        if max(gains) < tolerance:
            return _Climb(point, iteration, True)
        for length in min(1.0, 5 / max(np.abs(step).max(), 1e-300)) * 0.3 ** np.arange(25):
            trial, steeper = function(point + length * step)
            if trial >= value + 1e-4 * length * slope - 1e-11 * abs(value):
                break
        else:
            return _Climb(point, iteration, slope < 100 * tolerance)
        if (product := length * step @ (gradient - steeper)) > 0:
            memory.append((length * step, gradient - steeper, product))
        point, value, gradient = point + length * step, trial, steeper
    return _Climb(point, most, False)


def fit_effects(
    demos: Demonstrations,
    likelihood: Likelihood,
    family: Free,
    information: Array,
    penalty: float | None,
    seed: int,
    most: int,
    progress: Progress,
) -> Estimate:
    """Free effects under a ridge. Unless given, it is the one that best predicts held-out episodes."""
    tally, free, rows, notes = likelihood.tally(), len(family.start) - family.size, [], []
    counts = family.by_group(tally.by_move(demos.world.moves))
    unit = mean_weight(demos)

    def climb(point: Array, penalty: float, tolerance: float) -> _Climb:
        # The slightest ridge keeps a linear weight that the data cannot determine from drifting.
        ridge = np.append(np.full(free, 1e-6 * unit), np.full(family.size, penalty))

        def function(point: Array) -> tuple[float, Array]:
            reward, pullback = family(point)
            if not np.isfinite(value := likelihood.evaluate(reward)):
                return value, point
            return value - ridge @ point**2 / 2, pullback(likelihood.gradient()) - ridge * point

        progress(f"penalty {penalty:.3g}")
        result = _lbfgs(
            function, point, ridge + np.append(np.abs(information) + unit, 0.3 * counts), tolerance * unit, most
        )
        likelihood.evaluate(family(result.point)[0])
        return result

    point, fold_of = family.start, folds(demos, 5, seed)
    if penalty is None and fold_of.max() < 1:
        penalty = 1.0
        notes.append("With one episode none can be held out, so the penalty is 1. Choose it with --penalty.")
    if penalty is None:
        # One fold of many episodes is enough to tell; with few, the choice needs them all.
        count = min(fold_of.max() + 1, -(-300 // np.count_nonzero(fold_of == 0)))
        points, best = [point] * count, -np.inf
        for candidate in PENALTIES * unit:
            score = 0.0
            for fold in range(count):
                likelihood.weigh(demos.weights * (fold_of != fold))
                points[fold] = climb(points[fold], candidate, 1e-2).point
                score += float(likelihood.by_episode() @ (demos.weights * (fold_of == fold)))
            rows.append((candidate, score))
            if score > best:
                best, point, penalty = score, points[0], float(candidate)
            elif score < best - 2 * unit:
                break
        likelihood.weigh(demos.weights)
    assert penalty is not None
    family.penalty, result = penalty, climb(point, penalty, 1e-6)
    weights, term = family.finish(result.point)
    reason = "the gradient vanished" if result.converged else f"it stopped short after {result.iterations} iterations"
    return Estimate(
        weights,
        result.converged,
        reason,
        result.iterations,
        term,
        float(likelihood.by_episode() @ demos.weights),
        rounds=pl.DataFrame(rows, ["penalty", "held_out"], orient="row") if rows else None,
        warnings=tuple(notes),
    )


def fit_neural(
    demos: Demonstrations,
    likelihood: Likelihood,
    family: "NeuralFamily",
    rate: float | None,
    seed: int,
    most: int,
    progress: Progress,
) -> Estimate:
    """At the given learning rate or, by default, at the highest of a few that does not diverge."""
    for candidate in [rate] if rate else RATES:
        if (estimate := _adam(demos, likelihood, family, candidate, seed, most, progress)).reason != _DIVERGED:
            break
    return estimate


def _ascent(
    likelihood: Likelihood, family: "NeuralFamily", point: Array, rates: Iterable[float], mass: float, decay: float
) -> Iterator[tuple[Array, float]]:
    """Adam's iterates and their log-likelihoods. The likelihood is at each one when it is yielded."""
    import jax
    import optax

    adam, step = optax.scale_by_adam(), 0 * point
    update, state = jax.jit(adam.update), adam.init(point.astype(np.float32))
    for count, rate in enumerate(rates):
        for _ in range(30):  # Stay where the values are finite.
            reward, pullback = family(point + step)
            if np.isfinite(value := likelihood.evaluate(reward, 1e-2)):
                break
            step /= 3
        yield (point := point + step), value
        slope = pullback(likelihood.gradient(1e-3)) - decay * family.size(point)
        change, state = update((slope / mass).astype(np.float32), state)
        step = rate * min(1, 0.1 + count / 20) * np.asarray(change, np.float64)


def _adam(
    demos: Demonstrations,
    likelihood: Likelihood,
    family: "NeuralFamily",
    rate: float,
    seed: int,
    most: int,
    progress: Progress,
) -> Estimate:
    """Learn from all but an eighth of the episodes until those are predicted no better, then settle on all."""
    if np.count_nonzero(demos.weights * demos.decisions) < 2:
        raise InputError("A neural reward needs at least two episodes: one is held out to tell when to stop.")
    held, mass = demos.weights * (folds(demos, 8, seed) == 0), float(demos.weights @ demos.decisions)
    decay, rows = DECAY * min(1.0, (5000 / demos.decisions.sum()) ** 0.5) * mean_weight(demos), []
    likelihood.weigh(demos.weights - held)
    best, progressed, reason = ((-np.inf, family.start, 0), (-np.inf, 0), f"it reached the limit of {most} steps")
    for step, (point, value) in enumerate(_ascent(likelihood, family, family.start, [rate] * (most + 1), mass, decay)):
        rows.append((step, value, score := float(likelihood.by_episode() @ held)))
        progress(f"step {step}: held-out log-likelihood {score:.6g}")
        if not value > rows[0][1] - max(0.05 * mass, 0.25 * abs(rows[0][1])):
            reason = _DIVERGED
            break
        best = max(best, (score, point, step), key=lambda entry: entry[0])
        progressed = (score, step) if score > progressed[0] + 1e-3 * abs(score) else progressed
        if step >= progressed[1] + min(250 + progressed[1] // 4, 500):
            reason = (
                _DIVERGED
                if value < rows[0][1] - 0.01 * mass
                else f"the held-out episodes were predicted best at step {best[2]}"
            )
            break
    likelihood.weigh(demos.weights)
    point, converged = best[1], reason != _DIVERGED and step < most
    if converged and best[2]:
        point = deque(
            _ascent(likelihood, family, point, np.linspace(rate, 0, 30 + best[2] // 2), mass, decay), maxlen=1
        )[0][0]
    weights, term = family.finish(point)
    return Estimate(
        weights,
        converged,
        reason,
        step,
        term,
        likelihood.evaluate(family(point)[0]),
        rounds=pl.DataFrame(rows, ["step", "training", "held_out"], orient="row"),
    )
