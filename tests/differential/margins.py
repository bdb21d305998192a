"""The checks of the margin methods, against one quadratic programme over every rival."""

import numpy as np
from numpy.testing import assert_allclose
from reference import values
from scipy.linalg import block_diag
from scipy.optimize import LinearConstraint, linprog, minimize

import ulterior

from .contests import CONTESTS

METHODS = ("apprenticeship", "max-margin", "divergence-margin", "lagrangian")


class Programme:
    """In the method's own units. The *shortfall* is max (ψ·μ(π) + D(π)) − ψ·μ_E."""

    def __init__(self, contest, units, has_divergence):
        self.expert, self.shares = contest.expert / units, np.array([field.share for field in contest.fields])
        self.totals = [field.totals / units for field in contest.fields]
        self.bonuses = [field.divergences * has_divergence for field in contest.fields]

    def shortfall(self, weights):
        best = [(totals @ weights + bonus).max() for totals, bonus in zip(self.totals, self.bonuses, strict=True)]
        return self.shares @ best - weights @ self.expert

    def least(self, price, floor):
        """Of ½‖ψ‖² + price × max(shortfall, floor); infinite if a hard constraint cannot be met.

        The variables are ψ, the best rival's value in each field, and the slack.
        """
        size, bonuses = len(self.expert), np.concatenate(self.bonuses)
        beats = np.hstack([-np.vstack(self.totals), block_diag(*(np.ones((len(own), 1)) for own in self.totals))])
        rows = block_diag(beats, 1.0)
        rows[-1, :-1] = [*self.expert, *-self.shares]
        is_hard, limits = np.isinf(price), np.append(bonuses, 0)
        bounds = [(None, None)] * beats.shape[1] + [(floor, 0 if is_hard else None)]
        feasible = linprog(np.zeros(len(bounds)), -rows, -limits, bounds=bounds)
        if not feasible.success:
            return np.inf
        linear, is_weight = np.eye(len(bounds))[-1] * (0 if is_hard else price), np.arange(len(bounds)) < size
        return minimize(
            lambda x: (x @ (is_weight * x) / 2 + linear @ x, is_weight * x + linear),
            feasible.x,
            jac=True,
            method="SLSQP",
            bounds=bounds,
            constraints=LinearConstraint(rows, limits),
            options={"ftol": 1e-13, "maxiter": 500},
        ).fun

    @property
    def distance(self):
        """From μ_E to the rivals' hull, by duality."""
        return np.sqrt(max(-2 * self.least(1, None), 0))


def _check_matching(draw, contest, programme, fit, units):
    first_distance = sum(
        share * np.linalg.norm(np.ptp(own, axis=0))
        for share, own in zip(programme.shares, programme.totals, strict=True)
    )
    distance, slack = programme.distance, draw.options.get("tolerance", 1e-4) * (first_distance + 1)
    if "method=max-margin" in draw:
        assert_allclose(fit.certificate["margin"], distance, atol=slack, err_msg="the margin")
        attained = -programme.shortfall(values(fit.weights) * units)
        assert distance < slack or attained > distance - slack, f"its weights have a margin of {attained:.4g}"
        return
    assert distance - 1e-5 < fit.certificate["distance"] < distance + slack, f"the distance is {distance:.4g}"
    if contest.totals_of is not None:
        reached = np.linalg.norm(contest.totals_of(fit.policy()) / units - programme.expert)
        assert_allclose(reached, fit.certificate["distance"], atol=1e-6, err_msg="its policy's distance")


def _check_divergence(draw, programme, fit, units):
    options, weights = draw.options, values(fit.weights) * units
    price, floor = (options["multiplier"], None) if "multiplier" in draw else (options.get("slack_cost", 1), 0)
    least, shortfall = programme.least(price, floor), programme.shortfall(weights)
    tolerance = options.get("tolerance", 1e-2 if "method=lagrangian" in draw else 1e-7)
    assert np.isfinite(price) or shortfall < 1e-5 + tolerance, "it breaks the hard constraint"
    reached = weights @ weights / 2 + (0 if np.isinf(price) else price * np.clip(shortfall, floor, np.inf))
    assert_allclose(fit.certificate["objective"], reached, rtol=1e-5, atol=1e-6, err_msg="the objective of its weights")
    if "method=lagrangian" in draw and not fit.converged:  # The docs allow its gap to stay open.
        assert reached - fit.certificate["gap"] < least + 1e-6, "its lower bound is above the least objective"
        return "gap left open"
    assert_allclose(reached, least, rtol=1.05 * tolerance, atol=1e-5, err_msg="the least objective")
    return "converged"


def _draw_options(draw, world, method):
    draw.options["method"] = method
    draw.option("scaling", 0.3, False)
    if not (method == "max-margin" and draw.trait("rivals", 0.4)):
        draw.option("tolerance", 0.3, 1e-3, 1e-5 if method != "lagrangian" else 0.03)
    if method in ("divergence-margin", "lagrangian"):
        draw.option("divergence", 0.7, "disagreement", "kl" if world == "tables" else "disagreement")
        if not (method == "lagrangian" and draw.option("multiplier", 0.4, 0.3, 2.0)):
            draw.option("slack_cost", 0.5, 0.2, 10.0)
            if draw.trait("hard constraint", 0.2):
                draw.options["slack_cost"] = np.inf


def check(world, method, draw, folder):
    """Raise an AssertionError, or say how the draw ended."""
    _draw_options(draw, world, method)
    contest = CONTESTS[world](draw)
    units = np.ones(len(contest.spreads)) if "scaling" in draw else contest.spreads
    programme, outcome = Programme(contest, units, method in METHODS[2:]), "converged"
    try:
        fit = draw.fit(contest.demos)
    except ulterior.FitError as error:
        has_none = programme.distance < 1e-5 if "rivals" in draw else np.isinf(programme.least(np.inf, 0))
        assert has_none and draw.has("rivals", "hard constraint"), f"it found no answer: {error}"
        return "no finite optimum"
    if fit is None:
        return "refused"
    assert_allclose(fit.feature_counts["expert"], contest.expert, atol=1e-7, err_msg="the expert's totals")
    if method in METHODS[2:]:
        outcome = _check_divergence(draw, programme, fit, units)
    else:
        assert fit.converged, f"it did not converge: {fit.warnings}"
        _check_matching(draw, contest, programme, fit, units)
    fit.save(folder / "model")
    loaded = ulterior.load(folder / "model")
    assert (loaded.weights, loaded.certificate) == (fit.weights, fit.certificate)
    if contest.agreement is not None and np.abs(values(fit.weights)).max() > 1e-3:
        low, high = contest.agreement(values(fit.weights))
        assert low - 1e-9 <= loaded.score(contest.demos).measures["agreement"] <= high + 1e-9, "the agreement"
    return outcome
