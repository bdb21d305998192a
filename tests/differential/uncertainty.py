"""The checks of errors, the bootstrap, folds and posteriors."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.special import softmax

from .objective import STEP


def _errors(fit, key, names):
    errors = fit.to_dict()[key]
    return np.array([errors[name] for name in names], float)


def _sizes(covariance):
    return np.sqrt(np.diag(covariance))


def _outer_product(objective, point):
    """Over decisions, or over trips."""
    axes = STEP * np.eye(len(point))
    ahead, behind = (
        objective.world.terms(objective.parameters(own), objective.rows) for own in (point + axes, point - axes)
    )
    scores = (ahead - behind) / (2 * STEP)
    return (scores * objective.design.mass[objective.rows["episode"].to_numpy()]) @ scores.T


def _check_folds(study, fit, point):
    """Exactly, if each person is a fold. Otherwise the folds are unknown, but none can gain by being held out."""
    objective, folds = study.objective, fit.to_dict()["folds"]
    scores = sorted(fold["log_likelihood"] for fold in folds)
    assert len(scores) == study.draw.options["folds"]
    if not all(fold["converged"] for fold in folds):
        return
    assert 1.5 * fit.log_likelihood < sum(scores) < fit.log_likelihood + 1e-3, "the folds' total is out of bounds"
    if "few people" in study.draw and "preferences" not in study.draw:
        peaks = [objective.reweighted(others).peak(point) for others in 1 - np.eye(len(scores))]
        expected = np.diag(objective.by_unit(peaks)) * objective.mass
        assert_allclose(scores, sorted(expected), atol=0.01 + objective.tolerance, err_msg="the folds")


def _check_bootstrap(study, fit, point, robust):
    """Its spread is the sandwich's to first order, or else that of dense draws. That of 150 is uncertain by 6%."""
    objective, found = study.objective, _errors(fit, "bootstrap_std_errors", study.objective.free)
    if np.allclose(found, robust, rtol=0.2):
        return
    copies = np.concatenate([design.copies for design in objective.designs])
    factors = study.draw.rng.gamma(copies, size=(150, len(copies))) / copies
    draws = [objective.reweighted(own).peak(point) for own in factors]
    assert_allclose(found, np.std(draws, axis=0), rtol=0.35, err_msg="the bootstrap")


def check_errors(study, fit, point, derivatives):
    objective, draw, rtol = study.objective, study.draw, study.objective.population.error_tolerance
    hessian, robust = _sizes(np.linalg.inv(derivatives.information)), _sizes(objective.sandwich(derivatives))
    if sum(design.copies.sum() for design in objective.designs) <= len(point):
        robust = np.full(len(point), np.nan)  # They need more people than parameters.
    standard = robust if any("weight" in design.columns for design in objective.designs) else hessian
    assert_allclose(_errors(fit, "std_errors", objective.free), standard, rtol=rtol, err_msg="the errors")
    assert_allclose(_errors(fit, "robust_std_errors", objective.free), robust, rtol=rtol, err_msg="the robust errors")
    if not draw.has("weight", "kinds", "random", "intentions", "preferences", "ridge", "method=maxent", "logs"):
        expected = _sizes(np.linalg.inv(_outer_product(objective, point)))
        found = _errors(fit, "outer_product_std_errors", objective.free)
        assert_allclose(found, expected, rtol=0.01, err_msg="the outer product's errors")
    if "bootstrap" in draw and robust.max() < 0.5:
        _check_bootstrap(study, fit, point, robust)
    if "folds" in draw:
        _check_folds(study, fit, point)


def check_posterior(study, fit):
    """Against importance sampling from Student's t about the dense peak."""
    objective, rng = study.objective, study.draw.rng
    peak = objective.peak(objective.point(objective.truth))
    derivatives = objective.curving(peak)
    if not fit.converged or derivatives is None:
        return "undetermined"
    count, freedom = 2000, 6
    standard = rng.normal(size=(count, len(peak))) / np.sqrt(rng.chisquare(freedom, (count, 1)) / freedom)
    points = peak + standard @ np.linalg.cholesky(np.linalg.inv(derivatives.information)).T
    proposed = -(freedom + len(peak)) / 2 * np.log1p((standard**2).sum(axis=1) / freedom)
    values = np.concatenate([objective.values(part) for part in np.split(points, 10)])
    shares = softmax(np.nan_to_num(values, nan=-np.inf) - proposed)
    mean = shares @ points
    spread = np.sqrt(shares @ (points - mean) ** 2)
    # A converged fit has 100 effective draws or more. These bounds are four of their errors.
    assert_allclose((objective.point(fit.weights | fit.parameters) - mean) / spread, 0, atol=0.4, err_msg="its mean")
    assert_allclose(_errors(fit, "std_errors", objective.free), spread, rtol=0.28, err_msg="its spread")
    return "converged"
