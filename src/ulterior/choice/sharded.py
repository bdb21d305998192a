"""The sum of likelihoods that lie on a cluster's workers.

An evaluation brings back a total and a gradient. Each trip's own likelihood comes only when it is asked for.
"""

import uuid
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple, cast

import numpy as np

from .. import cluster
from ..kernels.jit import Array
from .base import Evaluation, Likelihood, Peaks, Slope
from .recursive import TripEvaluation


class _Question(NamedTuple):
    token: str
    reward: Array
    parameters: Array


class _Desk:
    """One part's likelihood on its worker, and its last evaluation, whose episodes may yet be asked about."""

    def __init__(self, likelihood: Likelihood, size: int) -> None:
        self.likelihood = likelihood
        self._none = np.zeros(size)
        self._last: tuple[str, Evaluation | None] = "", None

    def traits(self) -> tuple[Peaks, bool]:
        return self.likelihood.peaks, self.likelihood.is_precise

    def sums(self, weights: Array, *, question: _Question) -> tuple[float, Array, Array, Array] | None:
        """The total, the visits, and the two parts of the gradient."""
        evaluation = self.likelihood.evaluate(question.reward, question.parameters, weights)
        self._last = question.token, evaluation
        if evaluation is None:
            return None
        return evaluation.total, evaluation.tally().by_move(len(question.reward)), *evaluation.pullback()

    def by_episode(self, *, question: _Question) -> Array | None:
        token, evaluation = self._last
        if token != question.token:
            evaluation = self.likelihood.evaluate(question.reward, question.parameters, self._none)
        return None if evaluation is None else evaluation.by_episode


class ShardedLikelihood(Likelihood):
    """The parts have these `sizes`, in episodes."""

    def __init__(self, parts: cluster.Parts[Likelihood], sizes: list[int]) -> None:
        self.desks = parts.then(_Desk, sizes)
        self.cuts = np.cumsum(sizes)[:-1]
        self.peaks, self.is_precise = self.desks.each(_Desk.traits)[0]
        self._sent: tuple[Array, list[cluster.Future]] = np.empty(0), []

    def _held(self, weights: Array) -> list[cluster.Future]:
        """The same weights are sent only once."""
        known, held = self._sent
        if known is not weights:
            held = [cluster.hold(self.desks.client, part) for part in np.split(weights, self.cuts)]
            self._sent = weights, held
        return held

    def _by_episode(self, question: _Question) -> Array | None:
        parts = self.desks.each(partial(_Desk.by_episode, question=question))
        return None if any(part is None for part in parts) else np.concatenate(parts)  # type: ignore[arg-type]

    def evaluate(self, reward: Array, parameters: Array, weights: Array, rough: float = 0.0) -> Evaluation | None:
        question = _Question(uuid.uuid4().hex, reward, parameters)
        by_episode = cache(partial(self._by_episode, question))
        if weights.any():
            sums = self.desks.total(partial(_Desk.sums, question=question), self._held(weights))
        else:  # Each trip's likelihood is all that is wanted.
            sums = None if by_episode() is None else (0.0, 0 * reward, 0 * reward, 0 * parameters)
        if sums is None:
            return None
        total, visits, by_reward, by_parameter = sums
        return TripEvaluation(
            again=partial(self.evaluate, reward, parameters),
            weights=weights,
            total=total,
            trip_totals=cast(Callable[[], Array], by_episode),  # The weights do not bear on whether it is finite.
            slope=Slope(by_reward, by_parameter),
            visits=lambda: visits,
        )
