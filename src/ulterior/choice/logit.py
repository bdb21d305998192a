"""The likelihood at discount 0: each decision is a logit over its own rows, and nothing else matters."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from ..kernels import logit
from ..kernels.jit import Array, Span, cores, in_parallel
from .base import ByDecision, Derivatives, Evaluation, Expansion, Likelihood, Slope, Tally

_BLOCK = 2048  # rows whose features stay in the cache between two passes


class LogitLikelihood(Likelihood):
    """Decision d belongs to episode[d], and offers the moves first[d] : first[d + 1]."""

    def __init__(self, first: Array, chosen: Array, episode: Array) -> None:
        self.first = first
        self.chosen = chosen
        self.episode = episode
        cuts = np.unique(np.append(np.searchsorted(first, np.arange(0, first[-1], _BLOCK)), len(chosen)))
        blocks = list(pairwise(cuts.tolist()))
        size = -(-len(blocks) // cores()) if len(blocks) > 16 else len(blocks)
        self.tasks = [blocks[start : start + size] for start in range(0, len(blocks), size)]

    def solve(self, fill: Callable[[slice, Array], object], weights: Array) -> Evaluation | None:
        """`fill` writes the rewards of some rows."""
        reward, chances, terms = np.empty(self.first[-1]), np.empty(self.first[-1]), np.empty(len(self.chosen))

        def work(blocks: list[Span]) -> None:
            span = blocks[0][0], blocks[-1][1]
            rows = slice(*self.first[list(span)])
            fill(rows, reward[rows])
            logit.choose(self.first, self.chosen, reward, span, chances, terms)

        in_parallel(work, self.tasks)
        return LogitEvaluation(self, chances, terms, weights) if np.isfinite(terms.sum()) else None

    def evaluate(self, reward: Array, parameters: Array, weights: Array, rough: float = 0.0) -> Evaluation | None:
        return self.solve(lambda rows, out: np.copyto(out, reward[rows]), weights)

    def expansion(self, directions: Array, scale: Array, offset: Array | float) -> Expansion:
        return _LogitExpansion(self, directions, scale, offset)


@dataclass(eq=False)
class LogitEvaluation(ByDecision):
    likelihood: LogitLikelihood
    chances: Array  # by move
    terms: Array  # by decision
    weights: Array

    @property
    def episode(self) -> Array:
        return self.likelihood.episode

    def pullback(self, weights: Array | None = None, rough: float = 0.0) -> Slope:
        counts = self.counts if weights is None else weights
        slope = np.repeat(-counts, np.diff(self.likelihood.first)) * self.chances
        slope[self.likelihood.chosen] += counts
        return Slope(slope, np.empty(0))

    def reweighted(self, weights: Array) -> Evaluation:
        return replace(self, weights=weights)

    def tally(self) -> Tally:
        return Tally(np.zeros_like(self.likelihood.chosen), self.likelihood.chosen, self.counts)


class _LogitExpansion:
    joint = False

    def __init__(self, likelihood: LogitLikelihood, directions: Array, scale: Array, offset: Array | float) -> None:
        self.likelihood = likelihood
        self.directions = directions
        self.scale = scale
        self.offset = offset

    def evaluate(self, point: Array, weights: Array, rough: float) -> Evaluation | None:
        def fill(rows: slice, out: Array) -> None:
            np.matmul(point / self.scale, self.directions[:, rows], out=out)
            if isinstance(self.offset, np.ndarray):  # A constant changes no choice.
                out += self.offset[rows]

        return self.likelihood.solve(fill, weights)

    def gradient(self, evaluation: Evaluation, rough: float) -> Array:
        return self.directions @ evaluation.pullback().by_reward / self.scale

    def derivatives(self, point: Array, evaluation: Evaluation, rough: float) -> Derivatives:
        assert isinstance(evaluation, LogitEvaluation)
        likelihood, counts, size = self.likelihood, evaluation.counts, len(self.scale)
        scores = np.empty((size, len(counts)))
        arrays = likelihood.first, likelihood.chosen, evaluation.chances, counts, self.directions

        def work(blocks: list[Span]) -> Array:
            information = np.zeros((size, size))
            for span in blocks:
                centred = logit.deviations(*arrays, span, scores)
                information += centred @ centred.T
            return information

        information = np.sum(in_parallel(work, likelihood.tasks), axis=0) / np.outer(self.scale, self.scale)
        gradient = scores @ counts / self.scale
        if rough:
            return Derivatives(gradient, information)
        scores /= self.scale[:, None]
        by_episode = np.add.reduceat(scores, np.flatnonzero(np.diff(likelihood.episode, prepend=-1)), axis=1)
        return Derivatives(gradient, information, by_episode.T, scores * counts @ scores.T)
