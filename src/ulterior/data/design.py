"""How episodes were sampled: which belong to one person, and whether their weights are a survey's or mere counts."""

from typing import NamedTuple

import numpy as np
import polars as pl
import scipy.sparse as sp

from ..kernels.jit import Array


class Design(NamedTuple):
    """A *unit* is what was drawn independently: a person, or else an episode. With no fields, weights are counts."""

    frequency: Array | None = None  # by episode
    person: Array | None = None  # by episode: a code
    scale: float | None = None  # the mean sampling weight, which the episodes' weights were divided by
    people: pl.Series | None = None  # by episode: its person's label, which a model file does not hold

    @property
    def is_plain(self) -> bool:
        return self.frequency is None

    @property
    def is_weighted(self) -> bool:
        return self.scale is not None

    def take(self, episodes: Array) -> "Design":
        if self.frequency is None:
            return self
        person = None if self.person is None else np.unique(self.person[episodes], return_inverse=True)[1]
        people = None if self.people is None else self.people.gather(episodes)
        return Design(self.frequency[episodes], person, self.scale, people)

    def counts(self, weights: Array) -> Array:
        """By episode: how many it stands for in the sample."""
        return weights if self.frequency is None else self.frequency

    def copies(self, weights: Array) -> Array:
        """By unit: how many it stands for in the sample. One that has no weight stands for none."""
        if self.person is None:
            return self.counts(weights) * (weights > 0)
        return (np.bincount(self.person, weights) > 0).astype(float)

    def size(self, weights: Array) -> float:
        """The number of units. Counts that are not whole say nothing of it."""
        copies = self.copies(weights)
        total = float(copies.sum())
        return max(round(total) if abs(total - round(total)) < 1e-9 else 0, int(np.count_nonzero(copies)))

    def by_unit(self, by_episode: Array) -> Array:
        """Sums over each unit's episodes, which are the first axis."""
        if self.person is None:
            return by_episode
        return sp.csc_array((np.ones(len(self.person)), self.person, np.arange(len(self.person) + 1))) @ by_episode

    def by_episode(self, by_unit: Array) -> Array:
        return by_unit if self.person is None else by_unit[self.person]

    def variance(self, weights: Array, terms: Array) -> Array:
        """Of Σ weights · terms, where the terms (episodes × parameters) have mean 0."""
        totals, copies = self.by_unit(weights[:, None] * terms), self.copies(weights)
        return totals.T / np.where(copies > 0, copies, 1) @ totals

    def pooled(self, by_episode: Array) -> Array:
        """For each episode, the total over all of its person's."""
        if self.person is None:
            return by_episode
        return self.by_episode(self.by_unit((by_episode.T * self.frequency).T))

    @property
    def panel(self) -> Array | float:
        """For each episode, how many its person has."""
        return 1.0 if self.person is None else np.bincount(self.person, self.frequency)[self.person]
