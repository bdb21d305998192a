"""Bayesian IRL: draws from the posterior by the no-U-turn sampler, in coordinates that the Hessian makes round."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from ..errors import FitError, InputError
from ..kernels.jit import Array
from ..machine import require_memory
from ..models.model import Model, Prior
from ..models.objective import Objective
from ..options import Progress
from ..worlds.base import Demonstrations
from .estimate import Diagnostics, Estimate, Estimator, Uncertainty, Workings
from .lbfgs import lbfgs
from .likelihood import MaximumLikelihood
from .richer import LinearStart

LEAST_DRAWS, MOST_PARAMETERS = 100, 5000
CHAINS = 4
WEIGHT_SPREAD, EFFECT_SPREAD = 10.0, 3.0  # the prior's standard deviations: of a standardised weight, of an effect
_WARM_UP = 150
_R_HAT, _EFFECTIVE = 1.05, 100  # the most, and the fewest, that pass


def _chains(
    objective: Objective, mode: Array, root: Array, count: int, seed: int, progress: Progress
) -> tuple[Array, float]:
    """Chains × draws × coordinates, and the share whose path diverged. A point is mode + root @ position."""
    import mici

    def loss_and_slope(position: Array) -> tuple[Array, float]:
        try:
            found = objective.at(mode + root @ position)
            return (0 * position, np.inf) if found is None else (-objective.gradient(found) @ root, -found.value)
        except FitError:  # The values are all but infinite.
            return 0 * position, np.inf

    def start() -> Array:
        """Spread out, so that chains which do not mix are seen not to."""
        position = 1.5 * rng.standard_normal(len(mode))
        while objective.at(mode + root @ position) is None:
            position /= 2
        return position

    rng, chains, diverged = np.random.default_rng(seed), [], []
    logging.getLogger("mici").setLevel(logging.ERROR)
    for chain in range(CHAINS):
        progress(f"chain {chain + 1} of {CHAINS}")
        system = mici.systems.EuclideanMetricSystem(lambda x: loss_and_slope(x)[1], grad_neg_log_dens=loss_and_slope)
        integrator = mici.integrators.LeapfrogIntegrator(system)
        sampler = mici.samplers.DynamicMultinomialHMC(
            system, integrator, rng, max_tree_depth=8, do_extra_subtree_checks=False
        )
        with np.errstate(all="ignore"):
            _, traces, statistics = sampler.sample_chains(_WARM_UP, count, [start()], display_progress=False)
        chains.append(mode + traces["pos"][0] @ root.T)
        diverged.append(statistics["diverging"][0])
    return np.array(chains), float(np.mean(diverged))


def _diagnostics(points: Array, diverged: float) -> Diagnostics:
    from arviz_stats.base import array_stats

    by_parameter = np.moveaxis(points, 2, 0)
    with np.errstate(all="ignore"):
        r_hat = float(np.nan_to_num(array_stats.rhat(by_parameter), nan=np.inf).max())
        effective = float(np.nan_to_num(array_stats.ess(by_parameter)).min())
    measures = {"draws": points[..., 0].size, "r_hat": r_hat, "effective_draws": effective, "diverged": diverged}
    if r_hat > _R_HAT or effective < _EFFECTIVE:
        reason = f"R-hat is up to {r_hat:.3f}, with as few as {effective:,.0f} effective draws; raise `posterior`"
        return Diagnostics(False, reason, measures=measures)
    reason = f"R-hat is at most {r_hat:.3f}, with at least {effective:,.0f} effective draws"
    return Diagnostics(True, reason, measures=measures)


@dataclass(frozen=True)
class Posterior(Estimator):
    rule: str
    draws: int
    seed: int = 0
    penalty: float = 0.0  # the precision of each effect, if it is not the usual one

    def _mode(self, objective: Objective, progress: Progress) -> Array:
        model = objective.model
        if model.reward.is_named:
            return MaximumLikelihood(self.rule).optimum(objective, progress).point
        start = objective.coordinates.point(LinearStart.fit(model, objective.demos, progress).values)
        return lbfgs(objective, start, 1 + objective.precision, 1e-4, 2000).position.point

    def __call__(self, model: Model, demos: Demonstrations, progress: Progress, start: Array | None = None) -> Estimate:
        if not demos.design.is_plain:
            raise InputError(
                "`posterior` takes each decision as independent evidence, so it cannot allow for 'person' or 'weight'. "
                "Use `bootstrap`, or turn the column off, as in `columns={'person': ''}`."
            )
        size = model.width - len(model.fixed)
        if not 0 < size <= MOST_PARAMETERS:
            raise InputError(f"`posterior` takes from 1 to {MOST_PARAMETERS:,} free parameters, not {size:,}.")
        require_memory(40.0 * self.draws * model.width, f"{self.draws:,} draws", "Ask for fewer.")
        require_memory(80.0 * size**2, f"A posterior of {size:,} parameters", "Use a reward with fewer.")
        penalty = 0.0 if model.reward.is_named else self.penalty or EFFECT_SPREAD**-2
        model = replace(model, prior=Prior(model.prior.ridge or WEIGHT_SPREAD**-2, penalty))
        objective = Objective(model, demos)
        mode = self._mode(objective, progress)
        peak = objective.at(mode)
        assert peak is not None
        information = objective.derivatives(peak, 0.0 if model.reward.is_named else 1e-9).information
        curvatures, axes = np.linalg.eigh(information)
        root = axes / np.sqrt(np.maximum(curvatures, objective.precision[objective.precision > 0].min(initial=1)))

        points, diverged = _chains(objective, mode, root, -(-self.draws // CHAINS), self.seed, progress)
        posterior = objective.coordinates.origin + points @ objective.jacobian.T
        named = posterior.reshape(-1, model.width)[:, model.named.positions]
        blank = np.where(model.named.is_fixed, np.nan, 0.0)
        covariance = (named - named.mean(axis=0)).T @ (named - named.mean(axis=0)) / (len(named) - 1)
        uncertainty = Uncertainty({"posterior": covariance + np.outer(blank, blank)}, draws=named, posterior=posterior)
        mean = objective.at(points.mean(axis=(0, 1))) or peak
        diagnostics = replace(_diagnostics(points, diverged), notes=(_prior_in_words(model),))
        workings = Workings(objective, mean, objective.derivatives(mean) if model.reward.is_named else None)
        return Estimate("posterior", model, objective.values(mean.point), diagnostics, uncertainty, workings=workings)


def _prior_in_words(model: Model) -> str:
    parts = []
    if model.reward.names:
        parts.append(f"{model.prior.ridge**-0.5:.3g} for each weight times its feature's standard deviation")
    if model.prior.penalty:
        parts.append(f"{model.prior.penalty**-0.5:.3g} for each effect")
    return f"The estimates are posterior means. The prior is normal about 0, with a spread of {', and '.join(parts)}."
