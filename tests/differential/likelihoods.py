"""The checks of a fit by likelihood."""

from dataclasses import replace

import numpy as np
import polars as pl
from numpy.testing import assert_allclose, assert_raises_regex

import ulterior

from . import effects, uncertainty
from .routes import GAP
from .worlds import DEARER


def _check_what_if(study, fit, point):
    """A posterior's is the mean over its draws."""
    objective, world = study.objective, study.objective.world
    points = fit.draws.select(objective.free).to_numpy() if "posterior" in study.draw else point
    before, after = (
        objective.population.value(own, objective.parameters(points), objective.rows, objective.design).mean()
        for own in (world, world.dearer())
    )
    found = ulterior.what_if(fit, set={world.column: f"{world.column} * {DEARER}"}).value_change.estimate
    assert_allclose(found, after - before, objective.tolerance, objective.tolerance / 10, err_msg="the what-if")


def _check_uses(study, fit, point):
    """Saving, and then scoring and what-if."""
    fit.save(study.folder / "model")
    loaded = ulterior.load(study.folder / "model")
    assert (loaded.weights, loaded.parameters, loaded.std_errors) == (fit.weights, fit.parameters, fit.std_errors)
    held_out, demos, keywords = study.held_out()
    expected = held_out.log_likelihood(point)
    if np.isnan(expected):  # Comparisons may teach a reward under which going round in circles pays.
        assert_raises_regex(ulterior.FitError, "finite", loaded.score, demos, **keywords)
        return
    score = loaded.score(demos, **keywords).log_likelihood
    assert_allclose(score, expected, rtol=1e-6, atol=held_out.tolerance, err_msg="the held-out score")
    # Dense code has no value for a switching agent, a neural reward's changed inputs, or draws of effects.
    is_unknown = study.draw.has("intentions", "reward=neural") or {"posterior", "reward=tabular"} <= study.draw.tags
    if held_out.world.has_what_if and not is_unknown:
        _check_what_if(study, loaded, point)


def _check_cut_short(study, fit):
    """One iteration either reaches the same peak, or owns up to not having."""
    hasty = ulterior.fit(study.demos, **study.draw.options | {"max_iterations": 1})
    assert not hasty.converged or abs(hasty.log_likelihood - fit.log_likelihood) < 1e-3 + study.objective.tolerance


def _check_optimum(study, fit, point):
    """Against the peak that dense code climbs to from the truth. It says how the draw ended."""
    objective, tolerance = study.objective, max(study.objective.tolerance, 1e-4)
    truth = objective.point(objective.truth)
    # A lognormal weight keeps the sign that the plain fit gave it, even where that is the wrong one.
    rival = objective.peak(point if "lognormal" in study.draw and point[0] * truth[0] < 0 else truth)
    reached, best = objective.values([point, rival])
    if not fit.converged:
        there = objective.curving(rival)
        is_peak = there is not None and there.decrement < 1e-4
        assert reached > best + 1e-3 or not is_peak, f"it missed a finite optimum: {fit.warnings}"
        return "no finite optimum"
    assert reached > best - tolerance, f"it converged {best - reached:.2g} below the highest maximum"
    derivatives = objective.curving(point)
    if derivatives is None:
        return "undetermined"
    assert derivatives.decrement < 2 * tolerance, f"it stopped {derivatives.decrement / 2:.2g} short of its peak"
    uncertainty.check_errors(study, fit, point, derivatives)
    if "max_iterations" in study.draw:
        _check_cut_short(study, fit)
    return "converged"


def _as_fitted(study, fit):
    """With whatever the fit found that is no named parameter."""
    objective, draw = study.objective, study.draw
    objective = replace(objective, world=objective.world.as_fitted(fit, study.demos, draw.options))
    if "switching=state" in draw:
        switches = fit.switching().filter(pl.col("from") != pl.col("to")).sort("from")
        objective.population.rates = dict(switches.group_by("state").agg("probability").rows())
    if draw.has("reward=tabular", "reward=neural"):
        prefixes = [name.removesuffix("cost") for name in fit.weights if name.endswith("cost")]
        found = {
            f"{own}effects": effects.of(kind, objective.world) for own, kind in zip(prefixes, fit.kinds, strict=True)
        }
        objective = replace(objective, truth=objective.truth | found)
    return replace(study, objective=objective)


def _is_too_extreme(draw, fit):
    """Dense sums over routes underflow in a wide distribution's tails, and dense values lose their digits near 1."""
    if "network" in draw and "random" in draw:
        return max(map(abs, (fit.weights | fit.parameters).values())) > 10
    return not fit.converged and any(kind.parameters.get("discount", 0) > 1 - 1e-6 for kind in fit.kinds)


def check(study):
    """Raise an AssertionError, or say how the draw ended."""
    draw, messages = study.draw, []
    draw.option("progress", 0.2, messages.append)
    fit = draw.fit(study.demos)
    if fit is None:
        return "refused"
    assert all(isinstance(message, str) and message for message in messages)
    found = fit.weights | fit.parameters
    if "kinds" in draw and len(fit.kinds) == 1:
        assert fit.candidates["bic"].arg_min() == 0
        return "one kind"
    if not any(name.endswith(GAP) for name in found):  # If a loss does show, the dense likelihood is then 0.
        study = replace(study, objective=study.objective.without_parameter(GAP))
    assert set(found) == set(study.objective.truth), f"its parameters are {list(found)}"
    for name in set(found) - set(study.objective.free):
        assert found[name] == study.objective.truth[name], f"{name} was not held"

    study = _as_fitted(study, fit)
    objective, point = study.objective, study.objective.point(found)
    if _is_too_extreme(draw, fit):
        return "too extreme for dense code"
    expected, tolerance = objective.log_likelihood(point), objective.tolerance
    assert_allclose(fit.log_likelihood, expected, rtol=1e-7, atol=tolerance, err_msg="the log-likelihood")
    if "reward=tabular" in draw and draw.has("kinds", "intentions", "posterior"):
        outcome = "likelihood only"
    elif "posterior" in draw:
        outcome = uncertainty.check_posterior(study, fit)
    elif draw.has("reward=tabular", "reward=neural"):
        outcome = effects.check(study, fit, point)
    elif objective.world.is_exact and "switching=state" not in draw:
        outcome = _check_optimum(study, fit, point)
    else:
        outcome = "likelihood only"
    if fit.converged:
        _check_uses(study, fit, point)
    return outcome
