"""What a model keeps of its demonstrations."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import polars as pl

from ..choice.base import Evaluation, Tally
from ..data.design import Design
from ..kernels.jit import Array
from ..worlds.base import Demonstrations, Starts
from .estimate import Estimate


def count(total: float) -> int | float:
    """A weighted count, as an integer if it is one."""
    return round(float(total)) if abs(total - round(total)) < 1e-9 else float(total)


def sizes(demos: Demonstrations) -> tuple[int | float, int | float]:
    """How many episodes and decisions the sample has."""
    counts = demos.design.counts(demos.weights)
    return count(counts.sum()), count(float(counts @ demos.lengths))


def episode_table(demos: Demonstrations, **columns: Array) -> pl.DataFrame:
    return pl.DataFrame({"episode": demos.labels, "weight": demos.weights, "decisions": demos.lengths, **columns})


def membership_columns(membership: Array) -> dict[str, Array]:
    return {f"kind_{kind + 1}": shares for kind, shares in enumerate(membership)}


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
    membership: pl.DataFrame | None = None  # and by episode, the posterior of each
    design: Design = field(default_factory=Design)
    units: float = 0  # the number of people or, without them, of episodes
    irregularities: pl.DataFrame | None = None

    @classmethod
    def of(cls, demos: Demonstrations, estimate: Estimate) -> "Record":
        record = cls._bare(demos)
        if estimate.workings is None:
            return replace(record, totals=estimate.totals)
        features = estimate.model.reward.features.values
        evaluations = estimate.workings.surface.evaluations(estimate.workings.position)
        if len(evaluations) == 1:
            return record._of_context(demos, evaluations[0], features)
        kinds = []
        for evaluation in evaluations:
            members = demos.weighted(evaluation.weights)
            share = evaluation.weights / demos.weights
            counts = demos.design.counts(demos.weights) * share
            kind = replace(record, episodes=float(counts.sum()), decisions=float(counts @ demos.lengths))
            kinds.append(kind._of_context(members, evaluation, features))
        model = estimate.model
        by_kind = np.array([evaluation.by_episode for evaluation in evaluations])
        by_episode, membership = model.population.posterior(
            model.population_values(estimate.values), by_kind, demos.design
        )
        visits = sum(evaluation.tally().by_move(demos.world.moves) for evaluation in evaluations)
        return replace(
            record._with_likelihoods(demos, by_episode, estimate.workings.position.log_likelihood),
            tally=Tally.of(np.asarray(visits)),
            kinds=tuple(kinds),
            membership=pl.DataFrame({"episode": demos.labels, **membership_columns(membership)}),
        )

    @classmethod
    def _bare(cls, demos: Demonstrations) -> Self:
        record = cls(*sizes(demos), demos.digest, demos.starts(), demos.notes, demos.gaps)
        return replace(
            record, design=demos.design, units=demos.design.size(demos.weights), irregularities=demos.irregularities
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
        expert = tally.by_move(features.shape[1])
        # The gradient is the expert's visits less the model's.
        totals = np.array([features @ expert, features @ (expert - evaluation.pullback().by_reward)])
        record = self._with_likelihoods(demos, evaluation.by_episode, evaluation.total)
        return replace(record, tally=tally, totals=totals / demos.weights.sum())
