"""Maximum likelihood for a neural reward: Adam, until held-out episodes are predicted no better."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from ..errors import FitError, InputError
from ..kernels.jit import Array
from ..models.model import Model, Prior
from ..models.objective import Evaluated, Objective
from ..options import Progress
from ..worlds.base import Demonstrations
from .estimate import Diagnostics, Estimate, Estimator, Workings
from .newton import line_search
from .resampling import draw_folds
from .richer import LinearStart, noting_perfection

DECAY = 6.0  # the precision of a Gaussian prior on each of a network's weights; less past 5,000 decisions
RATES = (1e-2, 2e-3, 4e-4, 8e-5)
_CLEAR = 0.05  # the share of all that was gained so far which a further gain must have, to be worth going on for
_SETBACK = 0.002  # in nats a decision: a step that loses more has run into a wall, such as a loop that nearly pays
_DIVERGED = "it diverged; lower `learning_rate`"


def _at(objective: Objective, point: Array, rough: float = 0.0) -> Evaluated:
    position = objective.at(point, rough)
    if position is None:
        raise FitError("The values are not finite for the neural reward.")
    return position


def ascent(objective: Objective, point: Array, rates: Iterable[float], mass: float) -> Iterator[Evaluated]:
    """Adam's iterates, one for each rate. A step is shortened until its values are finite, and it loses little."""
    import jax
    import optax

    # Every step sees all of the data, so there is no noise to average out, and a long memory of the direction pays.
    adam = optax.scale_by_adam(b1=0.97, b2=0.99)
    update = jax.jit(adam.update)
    state = adam.init(point.astype(np.float32))
    position, step = _at(objective, point, 1e-2), None
    for count, rate in enumerate(rates):
        if step is not None:
            floor = replace(position, value=position.value - max(_SETBACK * mass, 50 * objective.demos.mean_weight))
            position, _ = line_search(objective, floor, step, 0.0, 1e-2)
        yield position
        change, state = update((objective.gradient(position, 1e-3) / mass).astype(np.float32), state)
        warming_up = min(1, 0.1 + count / 20)
        step = rate * warming_up * np.asarray(change, np.float64)


class _Run(NamedTuple):
    best: Array
    best_step: int
    reason: str
    converged: bool
    rounds: list[tuple[int, float, float]]


@dataclass(frozen=True)
class Adam(Estimator):
    """Learns from all but an eighth of the episodes until those are predicted no better, then settles on all."""

    rule: str
    rate: float = 0.0  # or 0, for the highest of a few that does not diverge
    seed: int = 0
    most: int = 10_000

    def __call__(self, model: Model, demos: Demonstrations, progress: Progress, start: Array | None = None) -> Estimate:
        trial = demos if draw_folds(demos, 8, 0).max() else demos.in_pieces(16)
        if not draw_folds(trial, 8, 0).max():
            raise InputError("A neural reward needs at least two episodes: one is held out to tell when to stop.")
        linear = LinearStart.fit(model, demos, progress)
        decay = DECAY * min(1.0, (5000 / demos.lengths.sum()) ** 0.5) * demos.mean_weight
        objective = Objective(model, demos).with_prior(Prior(penalty=decay))
        # A start that had seen the held-out episodes would predict them better than any network could.
        held = trial.weights * (draw_folds(trial, 8, self.seed) == 0)
        shown = trial.weighted(trial.weights - held)
        learning = objective.weighted(shown.weights) if trial is demos else objective.on(shown)
        first = objective.coordinates.point(LinearStart.fit(model, shown, progress).values)
        for rate in [self.rate] if self.rate else RATES:
            run = self._run(learning, held, first, rate, progress)
            if run.reason != _DIVERGED:
                break
        point = run.best if run.best_step else objective.coordinates.point(linear.values)
        if run.converged and run.best_step:
            settling = ascent(objective, point, np.linspace(rate, 0, 30 + run.best_step // 2), demos.mass)
            point = deque(settling, maxlen=1)[0].point
        rounds = pl.DataFrame(run.rounds, ["step", "training", "held_out"], orient="row")
        diagnostics = Diagnostics(run.converged, run.reason, len(rounds) - 1, rounds=rounds, notes=linear.notes)
        workings = Workings(objective, _at(objective, point))
        estimate = Estimate(self.rule, objective.model, objective.values(point), diagnostics, workings=workings)
        return noting_perfection(estimate, demos)

    def _run(self, objective: Objective, held: Array, first: Array, rate: float, progress: Progress) -> _Run:
        demos = objective.demos
        iterates = ascent(objective, first, [rate] * (self.most + 1), demos.mass)
        rounds: list[tuple[int, float, float]] = []
        best, best_score, best_step = first, -np.inf, 0
        mark, marked_step = -np.inf, 0  # the last clear gain
        for step, position in enumerate(iterates):
            score = float(position.evaluation.by_episode @ held)
            rounds.append((step, position.log_likelihood, score))
            progress(f"step {step}: held-out log-likelihood {score:.6g}")
            initial = rounds[0][1]
            lost = initial - position.log_likelihood
            if lost > max(0.05 * demos.mass, 0.25 * abs(initial)):
                return _Run(best, best_step, _DIVERGED, False, rounds)
            if score > best_score:
                best, best_score, best_step = position.point, score, step
            if score > mark + max(1e-3 * abs(score), _CLEAR * (score - rounds[0][2]), 0.05 * demos.mean_weight):
                mark, marked_step = score, step
            if step >= marked_step + min(250 + marked_step // 4, 500):
                if lost > 0.01 * demos.mass:
                    return _Run(best, best_step, _DIVERGED, False, rounds)
                return _Run(
                    best, best_step, f"the held-out episodes were predicted best at step {best_step}", True, rounds
                )
        return _Run(best, best_step, f"it reached the limit of {self.most} steps", False, rounds)
