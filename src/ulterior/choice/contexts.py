"""The likelihood of episodes whose rewards differ: a sum over *contexts*, each with a reward vector of its own.

An episode belongs to one context or, where those are nodes of an interpolation, has a share in several. Its
log-likelihood is then that mix of its log-likelihoods under each, so some shares are negative.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, get_args

import numpy as np

from ..kernels.jit import Array
from .base import Derivatives, Evaluation, Expansion, Likelihood, Peaks, Slope, Tally


class Members(NamedTuple):
    """The episodes of one context."""

    episodes: Array
    shares: Array


class ContextLikelihood(Likelihood):
    def __init__(self, parts: Sequence[Likelihood], members: Sequence[Members], moves: int) -> None:
        self.parts = parts
        self.members = members
        self.moves = moves  # in each context
        self.peaks = max((part.peaks for part in parts), key=get_args(Peaks).index)
        self.is_precise = all(part.is_precise for part in parts)
        self._split: tuple[Array, list[Array]] = (np.empty(0), [])

    def split(self, weights: Array) -> list[Array]:
        """Each context's weights. The same arrays come back for the same weights, so that the parts can keep work."""
        known, parts = self._split
        if known is not weights:
            parts = [weights[episodes] * shares for episodes, shares in self.members]
            self._split = weights, parts
        return parts

    def joined(self, parts: Sequence[Evaluation | None], weights: Array) -> "ContextEvaluation | None":
        found = [part for part in parts if part is not None]
        return ContextEvaluation(self, found, weights) if len(found) == len(parts) else None

    def mixed(self, by_context: Sequence[Array], episodes: int) -> Array:
        """Something by episode, from each context's for its own members."""
        total = np.zeros((episodes, *by_context[0].shape[1:]))
        for values, members in zip(by_context, self.members, strict=True):
            total[members.episodes] += (values.T * members.shares).T
        return total

    def evaluate(self, reward: Array, parameters: Array, weights: Array, rough: float = 0.0) -> Evaluation | None:
        contexts = zip(self.parts, np.split(reward, len(self.parts)), self.split(weights), strict=True)
        return self.joined([part.evaluate(r, parameters, w, rough) for part, r, w in contexts], weights)

    def expansion(self, directions: Array, scale: Array, offset: Array | float) -> Expansion | None:
        count = len(self.parts)
        offsets = np.split(np.broadcast_to(offset, directions.shape[1]), count)
        expansions = []
        for part, along, start in zip(self.parts, np.split(directions, count, axis=1), offsets, strict=True):
            expansion = part.expansion(np.ascontiguousarray(along), scale, start)
            if expansion is None:
                return None
            expansions.append(expansion)
        return _ContextExpansion(self, expansions)


@dataclass(eq=False)
class ContextEvaluation(Evaluation):
    likelihood: ContextLikelihood
    parts: list[Evaluation]
    weights: Array

    def __post_init__(self) -> None:
        self.total = sum(part.total for part in self.parts)

    @cached_property
    def by_episode(self) -> Array:
        return self.likelihood.mixed([part.by_episode for part in self.parts], len(self.weights))

    def pullback(self, weights: Array | None = None, rough: float = 0.0) -> Slope:
        if weights is not None:
            return self.reweighted(weights).pullback(rough=rough)
        by_reward, by_parameter = zip(*(part.pullback(rough=rough) for part in self.parts), strict=True)
        return Slope(np.concatenate(by_reward), np.sum(by_parameter, axis=0))

    def reweighted(self, weights: Array) -> Evaluation:
        parts = zip(self.parts, self.likelihood.split(weights), strict=True)
        return ContextEvaluation(self.likelihood, [part.reweighted(split) for part, split in parts], weights)

    def distinct_shares(self) -> tuple[Array, Array]:
        shares, counts = zip(*(part.distinct_shares() for part in self.parts), strict=True)
        return np.concatenate(shares), np.concatenate(counts)

    def tally(self) -> Tally:
        moves = self.likelihood.moves
        tallies = [part.tally() for part in self.parts]
        shifted = [tally._replace(move=tally.move.astype(int) + i * moves) for i, tally in enumerate(tallies)]
        return Tally(*map(np.concatenate, zip(*shifted, strict=True)))


class _ContextExpansion:
    def __init__(self, likelihood: ContextLikelihood, parts: list[Expansion]) -> None:
        self.likelihood = likelihood
        self.parts = parts
        self.joint = parts[0].joint

    def evaluate(self, point: Array, weights: Array, rough: float) -> Evaluation | None:
        contexts = zip(self.parts, self.likelihood.split(weights), strict=True)
        return self.likelihood.joined([part.evaluate(point, split, rough) for part, split in contexts], weights)

    def gradient(self, evaluation: Evaluation, rough: float) -> Array:
        assert isinstance(evaluation, ContextEvaluation)
        return np.sum([part.gradient(at, rough) for part, at in zip(self.parts, evaluation.parts, strict=True)], axis=0)

    def derivatives(self, point: Array, evaluation: Evaluation, rough: float) -> Derivatives:
        assert isinstance(evaluation, ContextEvaluation)
        found = [part.derivatives(point, at, rough) for part, at in zip(self.parts, evaluation.parts, strict=True)]
        gradient, information, scores, outer_product, _ = zip(*found, strict=True)
        totals = Derivatives(np.sum(gradient, axis=0), np.sum(information, axis=0))
        if scores[0] is None:
            return totals
        by_episode = self.likelihood.mixed(scores, len(evaluation.weights))
        return totals._replace(scores=by_episode, outer_product=np.sum(outer_product, axis=0))
