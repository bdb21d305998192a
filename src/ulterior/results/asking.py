"""Which comparisons to ask for next."""

import numpy as np
import polars as pl
from scipy.special import expit

from ..data.episodes import DemosLike
from ..data.formats import TableLike
from ..data.reader import Reader
from ..errors import InputError
from ..kernels.jit import Array
from ..options import Options
from ..worlds.preferences import read_comparisons
from .behaving import Behaving

_CANDIDATES = 50_000


def _candidates(size: int, asked: Array) -> Array:
    """2 × pairs of episodes: all that were not asked about, or a sample of them."""
    pairs = np.sort(np.random.default_rng(0).integers(size, size=(2, _CANDIDATES)), axis=0)
    if size * (size - 1) <= 2 * _CANDIDATES:
        pairs = np.array(np.triu_indices(size, 1))
    codes = np.setdiff1d(pairs[0] * size + pairs[1], asked.min(axis=0) * size + asked.max(axis=0))
    pairs = np.array(np.divmod(codes, size))
    return pairs[:, pairs[0] != pairs[1]]


class Asking(Behaving):
    def next_pairs(self, demos: DemosLike, count: int = 10, *, preferences: "TableLike | None" = None) -> pl.DataFrame:
        """The pairs of episodes whose comparison would teach the most: those that are close, in ways that are unsure.

        Each is chosen as if the ones before it had been answered, so they do not all ask the same thing.

        Args:
            demos: The episodes to choose among.
            count: How many pairs.
            preferences: Comparisons that were made already, and are not asked for again.

        Returns:
            First, second, the probability that the first is preferred, and the information to expect, in nats.

        Examples:
            >>> model.next_pairs(demos, 3).columns
            ['first', 'second', 'probability', 'information']
        """
        count, reader = Options(count=count).whole("count", least=1), Reader(None, self.columns)
        self.require_alike("preferences")
        episodes = self.world.read(demos, reader)
        totals, labels = episodes.totals(), episodes.labels
        fit = self.meeting(episodes)
        if not fit.weights:
            raise InputError("Choosing pairs needs a reward with features.")
        asked = np.empty((2, 0), int)
        if preferences is not None:
            asked = np.array(read_comparisons(reader(preferences, "preferences"), labels)[:2], int)
        first, second = _candidates(len(labels), asked)
        by_episode, earned = totals @ fit.features.values.T, totals @ fit.reward
        leads, chances = by_episode[first] - by_episode[second], expit(earned[first] - earned[second])

        named = self.model.named
        covariance = self.uncertainty().holding(named.is_fixed)[np.ix_(named.is_weight, named.is_weight)]
        is_fixed = named.is_fixed[named.is_weight]
        if np.isnan(covariance).any():  # With no errors, each feature's part in a usual lead is as unsure as another's.
            covariance = np.diag(~is_fixed / (leads.var(axis=0) + 1e-300))
        chosen: list[int] = []
        gains, doubts = [], chances * (1 - chances)
        for _ in range(min(count, len(first))):
            worth = doubts * (leads @ covariance * leads).sum(axis=1)
            worth[chosen] = -1
            chosen.append(best := int(worth.argmax()))
            gains.append(np.log1p(worth[best]) / 2)
            pull = covariance @ leads[best]
            covariance = covariance - np.outer(pull, pull) * doubts[best] / (1 + worth[best])
        sides = {"first": labels.gather(first[chosen]), "second": labels.gather(second[chosen])}
        return pl.DataFrame({**sides, "probability": chances[chosen], "information": gains})
