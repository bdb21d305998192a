"""Plain tabular studies that are hard to solve: patient agents, long chains, extreme moves and odd units.

The dense objective takes complex steps, since differences would drown in such numbers.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from numpy.testing import assert_allclose
from reference import values
from scipy.optimize import minimize

import ulterior

from .dense import LONGEST, Dense

SHAPES = ("random", "chain", "deterministic", "acyclic", "ending")


def _transitions(shape, rng):
    states, actions = rng.integers(4, 30 if shape == "chain" else 12), rng.integers(2, 4)
    here = np.arange(states)
    if shape == "chain":
        return np.eye(states)[np.column_stack([np.maximum(here - 1, 0), np.minimum(here + 1, states - 1)])]
    if shape == "deterministic":
        return np.eye(states)[rng.integers(states, size=(states, actions))]
    P = rng.random((states, actions, states)) * (rng.random((states, actions, states)) < 0.4)
    P[:, :, -1] += 0.1
    if shape == "acyclic":
        P *= (here[:, None] < here)[:, None]
    P /= np.maximum(P.sum(axis=2, keepdims=True), 1e-300)
    P[1, -1] = 0
    P[-1] *= shape == "random"
    return P


def draw(rng):
    """A dense model, its true weights, and each feature's unit."""
    shape = rng.choice(SHAPES)
    P, features = _transitions(shape, rng), rng.integers(1, 4)
    phi, truth = rng.normal(size=(*P.shape[:2], features)), rng.normal(0, 0.7, features)
    if shape == "chain":  # A reward on states is what gives a patient agent's likelihood its second peak.
        phi[:, 1] = phi[:, 0]
    if rng.random() < 0.2:  # One move that nobody would make.
        phi[0, 0, 0] = -np.sign(truth[0]) * 10.0 ** rng.integers(3, 8)
    units = 10.0 ** rng.integers(-6, 7, features) if rng.random() < 0.3 else np.ones(features)
    method, horizon = "causal", None
    discount = rng.choice([0, 0.5, 0.9, 0.99, 0.999, 0.9999, *[1] * 3 * (shape == "acyclic")])
    if rng.random() < 0.3:
        horizon = int(rng.integers(2, LONGEST))
        method, discount = [("causal", 1), ("causal", 0.8), ("maxent", 1)][rng.integers(3)]
    return Dense(P, phi * units, float(discount), horizon, method), truth / units, units


def _columns(frame):
    weights = frame["frequency"].to_numpy() if "frequency" in frame.columns else np.ones(len(frame))
    return (*frame.select("step", "state", "action", "next_state").to_numpy().T, weights)


class Problem:
    """The dense objective over the free weights, in units of about 1."""

    def __init__(self, dense, frame, truth, units, free, ridge):
        self.dense, self.table, self.truth, self.units, self.free = dense, _columns(frame), truth, units, free
        self.precision = ridge * dense.phi[dense.available].var(axis=0)[free] / units[free] ** 2

    def point(self, weights):
        return (weights * self.units)[self.free]

    def value(self, point):
        weights = self.truth.astype(point.dtype)
        weights[self.free] = point / self.units[self.free]
        return self.dense.log_likelihood(weights, self.table) - self.precision @ point**2 / 2

    def gradient(self, point):
        return np.array([self.value(point + 1e-30j * axis).imag for axis in np.eye(len(point))]) / 1e-30

    def information(self, point):
        step = min(1e-6, 1e-2 / np.abs(self.dense.phi / self.units).max())  # An extreme move bends it sharply.
        step *= max(1, np.abs(point).max() / 10)  # Far out, rounding would swamp so short a step.
        columns = [self.gradient(point - h) - self.gradient(point + h) for h in step * np.eye(len(point))]
        return (np.array(columns) + np.array(columns).T) / (4 * step)

    def peak(self, start):
        found = minimize(lambda x: -self.value(x), start, jac=lambda x: -self.gradient(x), options={"maxiter": 60})
        return found.x

    def has_errors(self, point):
        """Whether the likelihood falls away on all sides, as errors take it to."""
        covariance = np.linalg.inv(self.information(point))
        shifts = 2 * covariance / np.sqrt(np.diag(covariance))[:, None]
        return all(self.value(point + shift) < self.value(point) - 0.25 for shift in (*shifts, *-shifts))

    def is_firm(self, point):
        """Whether this is a finite, identified maximum."""
        information = self.information(point)
        if np.linalg.eigvalsh(information)[0] < 0.02 or np.abs(point).max() > 20:
            return False
        gradient = self.gradient(point)
        return gradient @ np.linalg.solve(information, gradient) < 1e-6


def _check_uses(result, dense, truth, rng):
    """Saving, scoring and what-if."""
    weights, held_out = values(result.weights), dense.simulate(truth, 5, rng)
    with tempfile.TemporaryDirectory() as folder:
        result.save(Path(folder) / "model")
        loaded = ulterior.load(Path(folder) / "model")
    assert (loaded.weights, loaded.std_errors) == (result.weights, result.std_errors)
    expected = dense.log_likelihood(weights, _columns(held_out))
    assert_allclose(loaded.score(held_out).log_likelihood, expected, rtol=1e-6, atol=1e-5)
    changed = replace(dense, phi=dense.phi * rng.uniform(0.5, 1.5, dense.phi.shape))
    before, after = (own.layers(weights)[0][1][0] for own in (dense, changed))
    answer = ulterior.what_if(loaded, changed.world(), start=0)
    assert_allclose(answer.value_change.estimate, after - before, atol=1e-6 * (1 + abs(before) + abs(after)))


def _check_other_spellings(result, frame, dense, fix, rng):
    """The same model by way of expressions, an attribute, and sampling weights in place of counts."""
    world, use = dense.world(), list(result.weights)
    spelling = rng.choice(["expression", "attribute", "weight", "none"], p=[0.15, 0.15, 0.15, 0.55])
    if spelling == "expression":
        use[0] = "f0=(max(f0, 0) + min(f0, 0) if action >= 0 else 1)"
    elif spelling == "attribute":
        frame = frame.with_columns(sign=1 - pl.col("episode") % 2 * 2)
        use[0] = "f0=(f0 * sign * sign)"
    elif spelling == "weight":
        frame = frame.with_columns(weight=1234.5, person=pl.col("episode") // 2)
    else:
        return
    other = ulterior.fit(frame, world, use=use, method=dense.method, fix=fix)
    assert other.converged, f"it failed when spelled by {spelling}: {other.warnings}"
    assert_allclose(other.log_likelihood, result.log_likelihood, rtol=1e-7, atol=1e-4)
    assert_allclose(other.score(frame).log_likelihood, result.log_likelihood, rtol=1e-7, atol=1e-4)


def check(rng):
    """Raise an AssertionError, or say how the draw ended."""
    dense, truth, units = draw(rng)
    frame = dense.simulate(truth, rng.choice([8, 40, 150]), rng)
    if rng.random() < 0.2:
        frame = frame.with_columns(frequency=1.0 + pl.col("episode") % 3)
    ridge = 0.5 if rng.random() < 0.15 else 0.0
    fix = {"f1": truth[1]} if len(truth) > 1 and rng.random() < 0.2 else {}
    free = np.array([i for i in range(len(truth)) if f"f{i}" not in fix])
    result = ulterior.fit(frame, dense.world(), method=dense.method, ridge=ridge, fix=fix)
    if result.converged and not ridge and None not in [result.std_errors[f"f{i}"] for i in free]:
        _check_other_spellings(result, frame, dense, fix, rng)

    problem, weights = Problem(dense, frame, truth, units, free, ridge), values(result.weights)
    with np.errstate(all="ignore"):
        point, rival = problem.point(weights), problem.peak(problem.point(truth))
        reached, best = problem.value(point), problem.value(rival)
    if not result.converged:
        assert reached > best + 1e-3 or not problem.is_firm(rival), f"it missed a finite optimum: {result.warnings}"
        return "no finite optimum"

    assert_allclose(result.log_likelihood, dense.log_likelihood(weights, problem.table), rtol=1e-7, atol=1e-4)
    assert reached > max(best, problem.value(problem.point(truth))) - 1e-4, "it converged below the highest maximum"
    errors = values(result.std_errors)[free]
    if np.isnan(errors).any():
        # A ridge settles a weight of which the data say nothing, so its curvature does not count.
        by_data = np.linalg.eigvalsh(problem.information(point) - np.diag(problem.precision))[0]
        is_determined = by_data > 0.02 and problem.is_firm(point) and problem.has_errors(point)
        assert not is_determined, f"it gave a determined weight no error: {result.warnings}"
        return "undetermined"
    covariance = np.linalg.inv(problem.information(point))
    assert_allclose(errors * units[free], np.sqrt(np.diag(covariance)), rtol=0.01)
    assert problem.gradient(point) @ covariance @ problem.gradient(point) < 1e-4
    _check_uses(result, dense, truth, rng)
    return "converged"
