"""The sum of likelihoods that lie on a cluster's workers.

An evaluation brings back a total and a gradient. Each trip's own likelihood comes only when it is asked for.
"""

import uuid
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .. import cluster
from ..kernels.jit import Array
from .base import Evaluation, Likelihood, Peaks, Slope
from .recursive import TripEvaluation

T = TypeVar("T")


class _Question(NamedTuple):
    token: str
    reward: Array
    parameters: Array


def _known(answer: T | None) -> T:
    assert answer is not None  # The same question had a finite answer before.
    return answer


class _Desk:
    """One part's likelihood on its worker, and its last evaluation, about which more may be asked."""

    def __init__(self, likelihood: Likelihood, size: int) -> None:
        self.likelihood = likelihood
        self._none = np.zeros(size)
        self._last: tuple[str, Evaluation | None] = "", None

    def traits(self) -> tuple[Peaks, bool]:
        return self.likelihood.peaks, self.likelihood.is_precise

    def _evaluation(self, question: _Question, weights: Array) -> Evaluation | None:
        token, evaluation = self._last
        if token != question.token or evaluation is None:
            evaluation = self.likelihood.evaluate(question.reward, question.parameters, weights)
        elif weights is not self._none:
            evaluation = evaluation.reweighted(weights)
        self._last = question.token, evaluation
        return evaluation

    def slope(self, weights: Array, *, question: _Question) -> tuple[float, Array, Array] | None:
        evaluation = self._evaluation(question, weights)
        return None if evaluation is None else (evaluation.total, *evaluation.pullback())

    def visits(self, weights: Array, *, question: _Question) -> tuple[Array] | None:
        evaluation = self._evaluation(question, weights)
        return None if evaluation is None else (evaluation.tally().by_move(len(question.reward)),)

    def by_episode(self, *, question: _Question) -> Array | None:
        evaluation = self._evaluation(question, self._none)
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

    def _total(self, use: Callable[..., Any], question: _Question, weights: Array) -> Any:
        return self.desks.total(partial(use, question=question), self._held(weights))

    def evaluate(self, reward: Array, parameters: Array, weights: Array, rough: float = 0.0) -> Evaluation | None:
        question = _Question(uuid.uuid4().hex, reward, parameters)
        by_episode = None if weights.any() else self._by_episode(question)
        if weights.any():
            sums = self._total(_Desk.slope, question, weights)
        else:  # Each trip's likelihood is all that is wanted.
            sums = None if by_episode is None else (0.0, 0 * reward, 0 * parameters)
        if sums is None:
            return None
        return TripEvaluation(
            again=partial(self.evaluate, reward, parameters),
            weights=weights,
            total=sums[0],
            trip_totals=lambda: _known(self._by_episode(question) if by_episode is None else by_episode),
            slope=Slope(*sums[1:]),
            visits=lambda: _known(self._total(_Desk.visits, question, weights))[0],
        )
