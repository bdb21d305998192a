"""Hidden intentions, between which an agent switches within an episode."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..choice.base import Evaluation
from ..choice.tabular import TabularEvaluation
from ..kernels import hidden
from ..kernels.jit import Array
from ..worlds.base import Demonstrations
from ..worlds.tabular.demos import Demos
from ..worlds.tabular.switching import Chain, place_of
from .population import Inferred, Population, Range


class Smoothed(NamedTuple):
    by_episode: Array
    beliefs: Array  # decisions × intentions
    switches: Array  # expected, by place, from and to


@dataclass(frozen=True, eq=False)
class Intentions(Population):
    """Its own parameters are the chances of starting in each but the first, and of each switch at a step.

    After those come, for each of some `places`, what being there adds to the log-odds of each switch.
    """

    count: int
    places: int = 0

    unit = "intention"

    @property
    def contexts(self) -> int:
        return self.count

    @property
    def is_switch(self) -> Array:
        return ~np.eye(self.count, dtype=bool)

    @property
    def ranges(self) -> dict[str, Range]:
        starts = [f"start(intention_{k + 1})" for k in range(1, self.count)]
        return dict.fromkeys([*starts, *(f"switch({j + 1}->{k + 1})" for j, k in np.argwhere(self.is_switch))], "share")

    @property
    def size(self) -> int:
        return self.count - 1 + (1 + self.places) * self.count * (self.count - 1)

    def chain(self, own: Array) -> Chain:
        starts, chances, effects = np.split(own, [self.count - 1, self.count**2 - 1])
        rates = np.zeros((max(self.places, 1), self.count, self.count))
        rates[:, self.is_switch] = chances
        rates[:, ~self.is_switch] = 1 - rates[0].sum(axis=1)
        if self.places:
            rates[:, self.is_switch] *= np.exp(effects.reshape(self.places, -1))
        return Chain(np.append(1 - starts.sum(), starts), rates / rates.sum(axis=2, keepdims=True))

    def members(self, contexts: Array, own: Array) -> tuple[Array, Array]:
        """The shares are those at the start."""
        return contexts, np.log(np.maximum(self.chain(own).first, 1e-300))[:, None]

    def smooth(self, own: Array, evaluations: Sequence[Evaluation], demos: Demonstrations) -> Smoothed:
        parts = [evaluation for evaluation in evaluations if isinstance(evaluation, TabularEvaluation)]
        assert isinstance(demos, Demos)
        terms, decisions = np.column_stack([part.terms for part in parts]), demos.decisions
        top, group = terms.max(axis=1), parts[0].likelihood.groups.of
        place = place_of(demos.world, self.places)[decisions.state]
        chances = np.maximum(np.exp(terms - top[:, None]), 1e-150)
        totals, *rest = hidden.smooth(chances, group, place, decisions.bounds, *self.chain(own), demos.weights)
        return Smoothed(totals + replace(parts[0], terms=top).by_episode, *rest)

    def infer(self, contexts: Array, own: Array, evaluations: Sequence[Evaluation], demos: Demonstrations) -> Inferred:
        """An episode's membership is the share of its decisions that each intention made."""
        by_episode, beliefs, _ = self.smooth(own, evaluations, demos)
        episode = np.repeat(np.arange(len(by_episode)), demos.lengths)
        totals = np.array([np.bincount(episode, belief, len(by_episode)) for belief in beliefs.T])
        return Inferred(by_episode, np.where(demos.lengths, totals / np.maximum(demos.lengths, 1), 1 / self.count))
