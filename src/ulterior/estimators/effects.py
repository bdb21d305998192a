"""Maximum likelihood for a tabular reward: L-BFGS, under a penalty that held-out episodes choose."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from ..kernels.jit import Array
from ..models.model import Model, Prior
from ..models.objective import Evaluated, Objective
from ..options import Progress
from ..rewards.tabular import TabularReward
from ..worlds.base import Demonstrations
from .estimate import Diagnostics, Estimate, Estimator, Workings
from .lbfgs import Climb, lbfgs
from .resampling import draw_folds
from .richer import LinearStart, noting_perfection

PENALTIES = 10.0 ** np.arange(2.5, -2.1, -0.5)
_FOLDS = 5


def curvature_by_effect(reward: TabularReward, tally: Array) -> Array:
    """A guess at the likelihood's, from how often each move was made."""
    return 0.3 * reward.by_effect(tally)


def climb_diagnostics(converged: bool, iterations: int) -> Diagnostics:
    """Of L-BFGS."""
    reason = "the gradient vanished" if converged else f"it stopped short after {iterations} iterations"
    return Diagnostics(converged, reason, iterations)


@dataclass(frozen=True)
class Effects(Estimator):
    rule: str
    penalty: float = 0.0  # or 0, to choose it
    seed: int = 0
    most: int = 10_000

    def __call__(self, model: Model, demos: Demonstrations, progress: Progress, start: Array | None = None) -> Estimate:
        assert isinstance(model.reward, TabularReward)
        unit = demos.mean_weight
        linear = LinearStart.fit(model, demos, progress)
        by_effect = curvature_by_effect(model.reward, linear.tally)
        # A smaller scale would let the effects escape their penalty, so nests stay as the linear part has them.
        nests = [parameter.name for parameter in model.choice.parameters if not parameter.is_share]
        model = model.fixing({name: linear.values[model.slots[name]] for name in nests})
        objective = Objective(model, demos, steady=1e-6 * unit)
        by_weight, by_rule = np.split(linear.curvature + unit, [objective.coordinates.weights])
        by_rule = by_rule[:0] if nests else by_rule

        def climb(objective: Objective, point: Array, penalty: float, tolerance: float) -> Climb[Evaluated]:
            progress(f"penalty {penalty:.3g}")
            curvature = np.concatenate([by_weight, by_effect + penalty, by_rule])
            return lbfgs(objective.with_prior(Prior(penalty=penalty)), point, curvature, tolerance * unit, self.most)

        point = objective.coordinates.point(linear.values)
        penalty, notes, rows = self.penalty, linear.notes, []
        parts, fold_of = demos, draw_folds(demos, _FOLDS, self.seed)
        # One episode, or one person's, is cut up where its decisions do not depend on each other.
        if not penalty and fold_of.max() < 1 and model.has_independent_decisions:
            parts = demos.in_pieces(_FOLDS)
            fold_of = draw_folds(parts, _FOLDS, self.seed)
        if not penalty and fold_of.max() < 1:
            penalty = 1.0
            notes += ("No episode or person can be held out, so the penalty is 1. Choose it with `penalty`.",)
        if not penalty:
            # One fold of many episodes is enough to tell; with few, the choice needs them all.
            count = min(fold_of.max() + 1, -(-300 // np.count_nonzero(fold_of == 0)))
            divided = objective if parts is demos else objective.on(parts)
            training = [divided.weighted(parts.weights * (fold_of != fold)) for fold in range(count)]
            points, best = [point] * count, -np.inf
            for candidate in PENALTIES * unit:
                score = 0.0
                for fold in range(count):
                    position = climb(training[fold], points[fold], candidate, 1e-2).position
                    points[fold] = position.point
                    score += float(position.evaluation.by_episode @ (parts.weights * (fold_of == fold)))
                rows.append((candidate, score))
                if score > best:
                    best, point, penalty = score, points[0], float(candidate)
                elif score < best - 2 * unit:
                    break

        position, iterations, converged = climb(objective, point, penalty, 1e-6)
        objective = objective.with_prior(Prior(penalty=penalty))
        rounds = pl.DataFrame(rows, ["penalty", "held_out"], orient="row") if rows else None
        diagnostics = replace(climb_diagnostics(converged, iterations), rounds=rounds, notes=notes)
        values = objective.values(position.point)
        estimate = Estimate(self.rule, objective.model, values, diagnostics, workings=Workings(objective, position))
        return noting_perfection(estimate, demos)
