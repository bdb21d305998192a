"""A reward, a world and an estimator written outside the package each work with the rest of it."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from reference import values
from scipy.optimize import minimize
from scipy.special import log_softmax

from ulterior import InputError, fit
from ulterior.choice.base import Evaluation, Likelihood, Slope, Tally
from ulterior.data.reader import Reader
from ulterior.data.sources import Source
from ulterior.estimators.estimate import Diagnostics, Estimate, Estimator
from ulterior.models.objective import Objective
from ulterior.rewards.base import Reward
from ulterior.worlds.base import BaseWorld, Demonstrations


class Saturating(Reward):
    """Each weight is the hyperbolic sine of its parameter."""

    kind = "saturating"

    def __call__(self, values):
        features = self.features.values
        return np.sinh(values) @ features, lambda slopes: slopes @ features.T * np.cosh(values)


class Simplex(Estimator):
    """Maximum likelihood with no derivatives."""

    rule = "causal"

    def __call__(self, model, demos, progress, start=None):
        objective = Objective(model, demos)
        origin = objective.coordinates.point(model.start) + 0.1
        found = minimize(lambda point: -objective.at(point).value, origin, method="Nelder-Mead", tol=1e-7)
        return Estimate("simplex", model, objective.values(found.x), Diagnostics(found.success, found.message))


class Menu(BaseWorld):
    """An episode is one choice of a dish."""

    pairs = pl.DataFrame({"dish": ["soup", "pie"]})
    sources = (Source(Reader()({"price": [1.0, 3.0]}, "menu"), np.arange(2)),)

    def read(self, source, reader, held_out=False):
        dishes = np.array([self.pairs["dish"].index_of(dish) for dish in source])
        return Orders(world=self, labels=pl.Series(range(len(dishes))), weights=np.ones(len(dishes)), dishes=dishes)


@dataclass(frozen=True, eq=False, kw_only=True)
class Orders(Demonstrations, Likelihood):
    dishes: np.ndarray

    @property
    def lengths(self):
        return np.ones(len(self.dishes), int)

    def likelihood(self, choice):
        return self

    def evaluate(self, reward, parameters, weights, rough=0.0):
        return Logit(self.dishes, log_softmax(reward), weights)


class Logit(Evaluation):
    def __init__(self, dishes, log_chances, weights):
        self.dishes, self.log_chances, self.weights = dishes, log_chances, weights
        self.total = weights @ self.by_episode

    @property
    def by_episode(self):
        return self.log_chances[self.dishes]

    def pullback(self, weights=None, rough=0.0):
        counts = np.bincount(self.dishes, self.weights if weights is None else weights, 2)
        return Slope(counts - counts.sum() * np.exp(self.log_chances), np.empty(0))

    def reweighted(self, weights):
        return Logit(self.dishes, self.log_chances, weights)

    def tally(self):
        return Tally.of(np.bincount(self.dishes, self.weights, 2))


ORDERS = ["soup"] * 75 + ["pie"] * 25


@pytest.mark.parametrize("study", ["grid", "town"])
def test_a_new_reward_is_fitted_with_errors_in_any_world(request, study):
    world, truth, demos = request.getfixturevalue(study)
    linear, result = fit(demos, world, use=list(truth)), fit(demos, world, use=list(truth), reward=Saturating)
    parameters = values(result.weights)
    assert_allclose(np.sinh(parameters), values(linear.weights), atol=1e-5)
    assert_allclose(np.cosh(parameters) * values(result.std_errors), values(linear.std_errors), rtol=1e-3)
    assert result.score(demos).log_likelihood == pytest.approx(linear.log_likelihood)
    assert result.simulate(5, seed=0).equals(linear.simulate(5, seed=0)) and "Saturating" in str(result)


def test_a_new_estimator_is_resampled_and_scored(grid):
    world, _, demos = grid
    usual, result = fit(demos, world, folds=3), fit(demos, world, method=Simplex(), folds=3)
    assert_allclose(values(result.weights), values(usual.weights), atol=1e-5)
    assert_allclose(*(own.estimate.diagnostics.folds["log_likelihood"] for own in (result, usual)), atol=0.01)
    assert result.log_likelihood == pytest.approx(usual.log_likelihood) and "simplex" in str(result)


def test_a_new_world_gets_errors_scores_and_reasoned_refusals(tmp_path):
    result = fit(ORDERS, Menu(), bootstrap=20)
    assert result.weights["price"] == pytest.approx(np.log(25 / 75) / 2)
    assert result.std_errors["price"] == pytest.approx(np.sqrt(1 / 25 + 1 / 75) / 2, rel=1e-4)
    assert result.score(["pie"]).log_likelihood == pytest.approx(np.log(0.25)) and "price" in str(result)
    for use in (lambda: result.simulate(1), lambda: result.save(tmp_path / "model")):
        with pytest.raises(InputError, match="your own"):
            use()


def test_all_three_work_together():
    result = fit(ORDERS, Menu(), reward=Saturating, method=Simplex())
    assert np.sinh(result.weights["price"]) == pytest.approx(np.log(25 / 75) / 2, abs=1e-5)
