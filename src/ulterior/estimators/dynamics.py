"""The bias and the error that a fit gets from dynamics which were estimated from its own demonstrations."""

from dataclasses import dataclass, replace

import numpy as np

from ..choice.base import Derivatives
from ..errors import FitError, InputError, listing
from ..kernels.jit import Array, in_parallel
from ..models.model import Model
from ..models.objective import Position, Surface
from ..options import Progress
from ..worlds.base import Demonstrations
from ..worlds.dealing import dealt
from .estimate import Estimate, Estimator, Uncertainty, Workings

GROUPS = 10
_LARGEST_CORRECTION = 0.25  # of the weights; beyond it the jackknife's straight line is no guide


def _shares_left_out(demos: Demonstrations, count: int) -> Array:
    """Groups × episodes. People are dealt out in the order of their episodes' names, and so are an episode's copies."""
    design, usable = demos.design, demos.weights * demos.lengths
    copies = np.maximum(
        design.copies(usable > 0) if design.person is not None else design.counts(demos.weights).round(), 1
    )
    rank = demos.labels.rank("ordinal").to_numpy().astype(np.int64)
    if design.person is not None:
        by_person = np.full(len(copies), len(rank))
        np.minimum.at(by_person, design.person, rank)
        rank = by_person
    order = np.argsort(rank)
    shares = np.empty((count, len(copies)))
    for group in range(count):
        shares[group, order] = dealt(copies[order], group, count) / copies[order]
    return np.array([design.by_episode(group) for group in shares])


def _jackknife(
    surface: Surface[Position], point: Array, scores: Array, inverse: Array, slope: Array
) -> tuple[Array, Array]:
    """The bias, and the covariance that the dynamics add, from one Newton step for each group that is left out.

    `slope` is the gradient with all of them, which is not 0 at a posterior's mean.
    """
    demos = surface.demos
    left_out = _shares_left_out(demos, GROUPS)
    sizes = left_out @ (demos.weights * demos.lengths) / demos.mass
    groups = np.flatnonzero(sizes > 0)
    if len(groups) < 4:
        raise FitError("there are fewer than four episodes, or people, to leave out in turn")
    relearned = demos.relearning()

    def shifts(group: int) -> Array:
        """In all, and for the dynamics alone."""
        kept = demos.weights * (1 - left_out[group])
        weights = kept / (1 - sizes[group])
        other = surface.on(relearned(kept, group, GROUPS).weighted(weights))
        position = other.at(point)
        if position is None:
            raise FitError("the values are not finite without some of the episodes")
        gradient = other.gradient(position, 1e-5) - slope
        return np.array([gradient, gradient - (weights - demos.weights) @ scores]) @ inverse

    whole, own = np.transpose(in_parallel(shifts, groups.tolist(), demos.world.moves > 20_000), (1, 0, 2))
    sizes = sizes[groups]
    own = (own - own.mean(axis=0)) * np.sqrt(1 / sizes - 1)[:, None]
    # Dividing by two groups fewer gives the variance of Student's t, which allows for there being so few.
    return (1 - sizes) @ whole, own.T @ own / (len(groups) - 2)


def _widened(
    uncertainty: Uncertainty, added: Array, shift: Array, model: Model, values: Array, seed: int
) -> Uncertainty:
    covariances = {kind: covariance + added for kind, covariance in uncertainty.covariances.items()}
    draws, posterior, profiles = uncertainty.draws, uncertainty.posterior, {}
    if draws is not None and np.isfinite(added).all():
        noise = np.random.default_rng(seed).multivariate_normal(shift, added, len(draws), check_valid="ignore")
        draws, posterior = draws + noise, None if posterior is None else posterior + noise.reshape(posterior.shape)
    for name, ends in uncertainty.profiles.items():
        slot = model.named.names.index(name)
        margins = np.hypot(np.subtract(ends, values[slot]), 1.96 * np.sqrt(added[slot, slot]))
        low, high = np.clip(values[slot] + shift[slot] + margins * [-1, 1], 0, 1).tolist()
        profiles[name] = low, high
    return replace(uncertainty, covariances=covariances, draws=draws, posterior=posterior, profiles=profiles)


@dataclass(frozen=True)
class DynamicsError:
    """Removes the bias that estimating the dynamics leaves, and adds their error to the others, by a jackknife.

    Each of ten groups of episodes is left out in turn, both of the dynamics and of the choices. The correction is
    itself an estimate, so what it leaves is taken to lie evenly within its own size on either side.
    """

    seed: int = 0

    def __call__(
        self, estimator: Estimator, model: Model, demos: Demonstrations, estimate: Estimate, progress: Progress
    ) -> Estimate:
        if not estimate.uncertainty.covariances:
            return estimate
        progress("allowing for the estimated dynamics")
        try:
            return self._corrected(estimate)
        except (FitError, InputError) as error:
            note = f"There are no errors, since the effect of the estimated dynamics cannot be measured: {error}."
            return replace(estimate.noting(note), uncertainty=Uncertainty())

    def _corrected(self, estimate: Estimate) -> Estimate:
        assert estimate.workings is not None
        surface, position, derivatives = estimate.workings
        model, demos, point = estimate.model, surface.demos, position.point
        split = estimate.workings
        if demos.design.size(demos.weights) < GROUPS and model.has_independent_decisions:
            split = split.in_pieces(demos.in_pieces(GROUPS))
        assert derivatives is not None and split.derivatives is not None and split.derivatives.scores is not None
        inverse = np.linalg.pinv(derivatives.information, rtol=1e-9, hermitian=True)
        bias, noise = _jackknife(split.surface, point, split.derivatives.scores, inverse, derivatives.gradient)

        rows, values = surface.jacobian[model.named.positions], estimate.named_values
        doubtful = _doubtful(estimate, rows @ bias, rows @ noise @ rows.T)
        corrected = None if doubtful else _moved(surface, position, -bias, derivatives)
        added = rows @ (noise + np.outer(bias, bias) / (3 if corrected else 1)) @ rows.T
        shift = -rows @ bias if corrected else np.zeros(len(values))
        result = replace(estimate, uncertainty=_widened(estimate.uncertainty, added, shift, model, values, self.seed))
        if corrected:
            result = replace(result, values=surface.values(corrected.point), workings=Workings(surface, corrected))
            return result.noting("The weights are corrected for the estimated dynamics, and all errors include those.")
        if not doubtful:
            return result.noting("The estimated dynamics are too noisy to correct for, but all errors include them.")
        return result.diagnosed(converged=False, reason="the data are too thin to estimate the dynamics").noting(
            f"Estimating the dynamics shifts {listing(doubtful)} by too much to be corrected. Give `transitions` or "
            "laws (`next`), use fewer states, or log more steps."
        )


def _moved(surface: Surface[Position], position: Position, step: Array, derivatives: Derivatives) -> Position | None:
    """After one step, unless that leaves a parameter's range, or the parabola by which the step was worked out."""
    named, point = surface.model.named, position.point + step
    others = surface.values(point)[named.positions[named.is_share]]
    moved = surface.at(point) if ((others >= 0) & (others < 1)).all() else None
    foreseen = step @ derivatives.information @ step / 2 + abs(step @ derivatives.gradient)
    return moved if moved and position.value - moved.value < 1.5 * foreseen + surface.demos.mean_weight else None


def _doubtful(estimate: Estimate, bias: Array, noise: Array) -> list[str]:
    """The weights whose bias is beyond two errors, if the bias as a whole is a large part of the reward."""
    named, covariance = estimate.model.named, next(iter(estimate.uncertainty.covariances.values()))
    known = named.is_weight & (np.diag(covariance) > 0)
    precision = np.linalg.pinv(covariance[np.ix_(known, known)], hermitian=True)
    weights, bias = estimate.named_values[known], bias[known]
    if bias @ precision @ bias <= _LARGEST_CORRECTION**2 * weights @ precision @ weights:
        return []
    return np.array(named.names)[known][bias**2 > 4 * np.diag(covariance + noise)[known]].tolist()
