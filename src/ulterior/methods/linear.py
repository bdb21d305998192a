"""A linear reward by maximum likelihood: the weights, their covariances, and what the data leave open."""

from collections.abc import Sequence

import numpy as np

from ..errors import FitError, listing
from ..interfaces import Demonstrations, Progress
from ..kernels.jit import Array
from ..rewards.families import Linear
from .estimate import Estimate
from .newton import ROUGHEST, Optimum, direction, maximise


class LinearProblem:
    """Maximum likelihood over the free weights, scaled so that no feature's unit matters."""

    def __init__(
        self, demos: Demonstrations, method: str, reward: Linear, names: Sequence[str], ridge: float = 0.0
    ) -> None:
        self.demos, self.method, self.reward, self.names, self.ridge = demos, method, reward, names, ridge
        self.free, self.values, self.scale = reward.free, reward.values, reward.scale
        self.likelihood = demos.likelihood(method)
        self.objective = self.likelihood.linear(reward.values, reward.scale, reward.offset)
        self.penalty = np.concatenate([np.full(len(self.free), ridge), 0 * self.objective.own])

    def on(self, demos: Demonstrations) -> "LinearProblem":
        """The same problem for other demonstrations, or for another thread."""
        return LinearProblem(demos, self.method, self.reward, self.names, self.ridge)

    @property
    def mass(self) -> float:
        return float(self.likelihood.weights @ self.demos.decisions)

    def feasible_start(self) -> Array:
        """Zero if values are finite there, and otherwise weights that make every move cost enough."""
        zero = np.zeros(len(self.free))
        if np.isfinite(self.objective.value(start := np.append(zero, self.objective.own), ROUGHEST)):
            return start
        low, high, means = self.values.min(axis=1), self.values.max(axis=1), self.values.mean(axis=1)
        costs = np.divide(-1.0, means, out=zero.copy(), where=(low * high >= 0) & (means != 0))
        # A rare indicator would get a huge weight if it were to cost as much as the others on average.
        costs = np.clip(costs * self.scale, -1, 1) * (low < high) + costs * self.scale * (low == high)
        sample = self.values[:, :: max(1, self.values.shape[1] // 20_000)].T / self.scale
        level = np.linalg.lstsq(sample, -np.ones(len(sample)))[0]
        for size in 2.0 ** np.arange(-1, 11):
            for way in (costs, level):
                if way.any() and np.isfinite(self.objective.value(np.append(size * way, self.objective.own))):
                    # The first finite point may lie at the very edge, where Newton's steps are tiny.
                    return np.append(1.5 * size * way, self.objective.own)
        constant = next(name for name in self.demos.world.built_in() if name.endswith("_constant"))
        raise FitError(
            "No weights were found that keep the values finite: going round in circles costs too little. "
            f"Add a cost for every step, with the built-in feature {constant!r} in --use, or leave it unfixed."
        )

    def maximise(self, most: int, progress: Progress, start: Array | None = None, loose: bool = False) -> Optimum:
        """`loose` stops within a small part of a standard error, with no exact information."""
        start = (
            self.feasible_start() if start is None or not np.isfinite(self.objective.value(start, ROUGHEST)) else start
        )
        count = int(self.demos.decisions[self.likelihood.weights > 0].sum())
        return maximise(self.objective, start, self.penalty, self.mass, count, most, progress, loose)

    def climb(self, point: Array) -> Array:
        """One Newton step that does not lower the likelihood, which it leaves at the new point."""
        value = self.objective.value(point) - self.penalty @ point**2 / 2
        gradient, information = self.objective.derivatives(1e-5)
        step, _ = direction(
            gradient - self.penalty * point, information + np.diag(self.penalty), self.objective.noise * self.mass
        )
        step *= min(1.0, (1 + np.abs(point).max()) / max(np.abs(step).max(), 1e-300))
        for length in (*0.3 ** np.arange(12), 0.0):
            trial = point + length * step
            if self.objective.value(trial) - self.penalty @ trial**2 / 2 >= value - 1e-12 * abs(value):
                break
        return trial

    def _flat(self, information: Array) -> Array:
        """An orthonormal basis of the directions in which the likelihood does not bend."""
        curvatures, axes = np.linalg.eigh(information)
        return axes[:, np.abs(curvatures) < 10 * self.objective.noise * self.mass]

    def _diagnose(self, optimum: Optimum) -> tuple[Array, Array, Array]:
        """The weak directions, the parameters that are merely undetermined, and those that run off."""
        point, weak = optimum.parameters, self._flat(optimum.information)
        nothing = np.zeros(len(point), bool)
        # At a true optimum the next step is nil. On the way to infinity it never shrinks.
        step = optimum.step - weak @ (weak.T @ optimum.step)
        if (
            optimum.converged
            and np.abs(step).max(initial=0) > 1e-3
            and step @ optimum.information @ step < 1e-4 * step @ step
        ):
            weak = np.column_stack([weak, step / np.linalg.norm(step)])
        involved = (weak**2).sum(axis=1) > 1e-6
        if not involved.any() or self.ridge or not optimum.converged:
            return weak, involved, nothing
        outward, allowance = weak @ (weak.T @ point), 1e-4 * self.mass / self.demos.decisions.sum()
        if self.objective.value(point + outward) < optimum.value - allowance:
            return weak, involved, nothing
        for share in (1.0, 0.9, 0.5):
            if np.isfinite(inner := self.objective.value(point - share * outward)):
                break
        if not -np.inf < inner < optimum.value - allowance:
            return weak, involved, nothing
        structural = self._flat(self.objective.derivatives()[1])
        drift = np.abs(outward - structural @ (structural.T @ outward))
        return weak, (structural**2).sum(axis=1) > 1e-6, involved & (drift > 1e-3 * drift.max())

    def estimate(self, optimum: Optimum) -> Estimate:
        """Standard errors and diagnostics. It leaves the likelihood at the optimum."""
        scores, outer = self.objective.scores(), self.objective.outer_product()
        weak, undetermined, runaway = self._diagnose(optimum)
        point, converged, reason, warnings = optimum.parameters, optimum.converged, optimum.reason, []
        if weak.size:
            if (
                not runaway.any()
                and self.objective.value(smallest := point - weak @ (weak.T @ point)) > optimum.value - 1e-6
            ):
                point = smallest
            self.objective.value(point)
        elif converged:
            point = point + optimum.step
        names = np.array([*np.array(self.names)[self.free], *["the share of gaps"] * len(self.objective.own)])
        if undetermined.any():
            warnings.append(
                f"The data cannot determine {listing(names[undetermined])}: constant, collinear, or only shaping "
                "the values without changing a choice. The weights shown are one answer of many."
            )
        if runaway.any():
            converged, reason = False, "the likelihood has no maximum"
            warnings.append(
                f"The weights of {listing(names[runaway])} run off to infinity: they predict some choices perfectly. "
                "Leave them out, fix them (--fix), or penalise them (--ridge 1)."
            )

        kept = np.linalg.svd(weak)[0][:, weak.shape[1] :] if weak.size else np.eye(len(point))
        curvature = kept.T @ (optimum.information + np.diag(self.penalty)) @ kept
        if converged and np.linalg.eigvalsh(curvature).min(initial=1) <= 0:
            converged, reason = False, "it came to rest at a saddle point, not a maximum"
        covariances = {}
        if optimum.converged and np.linalg.eigvalsh(curvature).min(initial=1) > 0:
            inverse, weights = kept @ np.linalg.inv(curvature) @ kept.T, self.likelihood.weights
            covariances["hessian"] = inverse
            if np.count_nonzero(weights * self.demos.decisions) > kept.shape[1]:
                covariances["robust"] = inverse @ (scores.T * weights @ scores) @ inverse
            if np.linalg.eigvalsh(outer := kept.T @ (outer + np.diag(self.penalty)) @ kept).min(initial=1) > 1e-12:
                covariances["outer_product"] = kept @ np.linalg.inv(outer) @ kept.T
        known = np.flatnonzero(~(undetermined | runaway)[: len(self.free)])
        for kind, scaled in covariances.items():
            covariances[kind] = np.full((len(self.names),) * 2, np.nan)
            block = scaled[np.ix_(known, known)] / np.outer(self.scale[known], self.scale[known])
            covariances[kind][np.ix_(self.free[known], self.free[known])] = block
        return Estimate(
            self.reward.weights(point),
            converged,
            reason,
            optimum.iterations,
            log_likelihood=optimum.value,
            covariances=covariances,
            parameters=kept.shape[1],
            penalised=self.ridge > 0,
            warnings=tuple(warnings),
        )
