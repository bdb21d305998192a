"""What a model keeps of its demonstrations."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import polars as pl

from ..choice.base import Evaluation, Tally
from ..data.design import Design
from ..data.lookup import places_in_runs
from ..kernels.jit import Array
from ..models.population import by_person
from ..models.switching import Switched
from ..worlds.base import Demonstrations
from ..worlds.starts import Starts
from .estimate import Estimate

_RARE = 1e-3  # gaps a decision; at some ten nats each, so many move ρ² by about 0.01


def count(total: float) -> int | float:
    """A weighted count, as an integer if it is one."""
    return round(float(total)) if abs(total - round(total)) < 1e-9 else float(total)


def sizes(demos: Demonstrations) -> tuple[int | float, int | float]:
    """How many episodes and decisions the sample has."""
    counts = demos.design.counts(demos.weights)
    return count(counts.sum()), count(float(counts @ demos.lengths))


def episode_table(demos: Demonstrations, **columns: Array) -> pl.DataFrame:
    return pl.DataFrame({"episode": demos.labels, "weight": demos.weights, "decisions": demos.lengths, **columns})


def intention_table(demos: Demonstrations, beliefs: Array) -> pl.DataFrame:
    episode = np.repeat(np.arange(len(demos.weights)), demos.lengths)
    step = places_in_runs(episode)
    columns = {f"intention_{k + 1}": belief.astype(np.float32) for k, belief in enumerate(beliefs.T)}
    return pl.DataFrame(
        {"episode": demos.labels.gather(episode), "step": step, "intention": beliefs.argmax(axis=1) + 1, **columns}
    )


@dataclass(frozen=True, eq=False)
class Record:
    """Totals, and each episode's start and likelihood; not the episodes themselves."""

    episodes: int | float
    decisions: int | float
    digest: int
    starts: Starts
    notes: tuple[str, ...] = ()
    gaps: int = 0
    log_likelihood: float | None = None
    uniform_log_likelihood: float | None = None
    by_episode: Array | None = None
    least_likely: pl.DataFrame | None = None
    tally: Tally | None = None
    totals: Array | None = None  # 2 × features: the expert's totals an episode, and the model's
    kinds: tuple["Record", ...] = ()  # of a mixture
    membership: pl.DataFrame | None = None  # by episode: the posterior of each kind, or the expected random weights
    intentions: pl.DataFrame | None = None  # by decision
    design: Design = field(default_factory=Design)
    comparisons: int | float = 0  # among the episodes and decisions
    units: float = 0  # the number of people or, without them, of episodes
    irregularities: pl.DataFrame | None = None

    @property
    def baseline(self) -> float | None:
        """The uniform log-likelihood, where it is comparable. It pays nothing for gaps, so they must be rare."""
        return self.uniform_log_likelihood if self.gaps <= _RARE * self.decisions else None

    @classmethod
    def of(cls, demos: Demonstrations, estimate: Estimate) -> "Record":
        record = cls._bare(demos)
        if estimate.workings is None:
            return replace(record, totals=estimate.totals)
        features = estimate.model.reward.features.values
        evaluations = estimate.workings.surface.evaluations(estimate.workings.position)
        model, position = estimate.model, estimate.workings.position
        if model.population.is_plain:
            return record._of_context(demos, evaluations[0], features)
        by_episode, membership = model.infer(estimate.values, evaluations, demos)
        findings = model.population.findings(model.members(estimate.values)[0], membership)
        visits = np.sum([evaluation.tally().by_move(demos.world.moves) for evaluation in evaluations], axis=0)
        whole = replace(
            record._with_likelihoods(demos, by_episode, position.log_likelihood),
            tally=Tally.of(visits),
            membership=by_person(demos, findings),
        )
        if model.population.contexts == 1:
            slope = np.sum([evaluation.pullback().by_reward for evaluation in evaluations], axis=0)
            return replace(whole, totals=_totals(features, visits, slope, demos))
        kinds = []
        for evaluation, share in zip(evaluations, membership, strict=True):
            counts = demos.design.counts(demos.weights) * share
            kind = replace(record, episodes=float(counts.sum()), decisions=float(counts @ demos.lengths))
            kinds.append(kind._of_context(demos.weighted(demos.weights * (share + 1e-12)), evaluation, features))
        intentions = intention_table(demos, position.smoothed.beliefs) if isinstance(position, Switched) else None
        return replace(whole, kinds=tuple(kinds), intentions=intentions)

    @classmethod
    def _bare(cls, demos: Demonstrations) -> Self:
        record = cls(*sizes(demos), demos.digest, demos.starts(), demos.notes, demos.gaps)
        return replace(
            record,
            design=demos.design,
            comparisons=count(demos.compared),
            units=demos.design.size(demos.weights),
            irregularities=demos.irregularities,
        )

    def _with_likelihoods(self, demos: Demonstrations, by_episode: Array, total: float) -> Self:
        counted = np.flatnonzero(demos.weights * demos.lengths)
        rates = by_episode / np.maximum(demos.lengths, 1)
        worst = counted[np.argsort(rates[counted])[:10]]
        return replace(
            self,
            log_likelihood=total,
            uniform_log_likelihood=demos.uniform_log_likelihood(),
            by_episode=by_episode,
            least_likely=episode_table(demos, log_likelihood=by_episode, per_decision=rates)[worst],
        )

    def _of_context(self, demos: Demonstrations, evaluation: Evaluation, features: Array) -> Self:
        tally = evaluation.tally()
        totals = _totals(features, tally.by_move(features.shape[1]), evaluation.pullback().by_reward, demos)
        return replace(
            self._with_likelihoods(demos, evaluation.by_episode, evaluation.total),
            tally=tally if demos.has_choices else None,
            totals=totals,
        )


def _totals(features: Array, expert: Array, slope: Array, demos: Demonstrations) -> Array:
    """The gradient is the expert's visits less the model's."""
    return np.array([features @ expert, features @ (expert - slope)]) / demos.weights.sum()
