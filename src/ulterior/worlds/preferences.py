"""Comparisons between episodes as evidence, alone or beside the episodes' own choices."""

import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from ..choice.base import Choice, Contest, Likelihood, Parameter
from ..choice.comparing import TIE, ComparisonLikelihood, Comparisons, Together
from ..data.episodes import group
from ..data.tables import Table
from ..errors import InputError
from ..kernels.jit import Array
from ..options import Options
from .base import Demonstrations, Relearning
from .starts import Starts


def choices_count(options: Options) -> bool:
    """Whether the episodes' own choices are evidence, beside the comparisons."""
    return options.one_of("evidence", ("preferences", "both"), "preferences") == "both"


def read_comparisons(table: Table, labels: pl.Series) -> Comparisons:
    codes = []
    for side in ("better", "worse"):
        ids = table.ids(side)
        codes.append(ids.among(labels))
        if codes[-1].min() < 0:
            row = codes[-1].argmin()
            raise table.error(row, f"{side!r} is {ids(row)}, which is no episode or trip of the demonstrations.")
    better, worse = codes
    if (better == worse).any():
        raise table.error((better == worse).argmax(), "an episode is compared with itself.")
    return Comparisons(better, worse, table.flags("tie"))


@dataclass(frozen=True, eq=False, kw_only=True)
class Preferences(Demonstrations):
    """Each comparison stands as an episode of one decision. `with_choices`, the real episodes come before those."""

    episodes: Demonstrations
    comparisons: Comparisons
    with_choices: bool

    @classmethod
    def of(cls, episodes: Demonstrations, table: Table, with_choices: bool = False) -> Self:
        rows = group(table.with_columns(episode=np.arange(len(table))).without("step"), "episode")
        comparisons = read_comparisons(rows.table, episodes.labels)
        if comparisons.is_tie.all():
            raise InputError(f"{table.name}: every comparison is a tie.")
        names = episodes.labels.cast(pl.String)
        signs = pl.Series(np.where(comparisons.is_tie, " = ", " > "))
        labels, weights = names.gather(comparisons.better) + signs + names.gather(comparisons.worse), rows.weights
        if with_choices:
            if not (episodes.design.is_plain and rows.design.is_plain):
                raise InputError("`evidence='both'` cannot allow for a column 'person' or 'weight', in either table.")
            labels, weights = pl.concat([names, labels.alias(names.name)]), np.append(episodes.weights, weights)
        parts: dict[str, Any] = {"episodes": episodes, "comparisons": comparisons, "with_choices": with_choices}
        notes = (*episodes.notes * with_choices, *rows.notes)
        return cls(world=episodes.world, labels=labels, weights=weights, design=rows.design, notes=notes, **parts)

    @property
    def _before(self) -> int:
        return len(self.episodes.weights) * self.with_choices

    @cached_property
    def lengths(self) -> Array:
        return np.append(self.episodes.lengths[: self._before], np.ones(len(self.comparisons.better), int))

    @property
    def compared(self) -> float:
        return float(self.design.counts(self.weights)[self._before :].sum())

    @property
    def has_choices(self) -> bool:
        return self.with_choices

    @property
    def behaving(self) -> Demonstrations:
        return self.episodes

    def finer(self) -> Self | None:
        episodes = self.episodes.finer()
        return None if episodes is None else replace(self, world=episodes.world, episodes=episodes)

    @property
    def digest(self) -> int:
        return zlib.crc32(np.array(self.comparisons, np.int64).data, self.episodes.digest + self.with_choices)

    def starts(self) -> Starts:
        return self.episodes.starts()

    def moves_made(self) -> Array:
        return self.episodes.moves_made()

    def choice(self, rule: str) -> Choice:
        own = self.episodes.choice(rule).parameters if self.with_choices else ()
        share = float(self.comparisons.is_tie.mean())
        return Choice(rule, (*own, Parameter(TIE, share, share**-0.5)) if share else own)

    def likelihood(self, choice: Choice) -> Likelihood:
        compared = ComparisonLikelihood(self.episodes.totals(), self.comparisons)
        if not self.with_choices:
            return compared
        own = self.episodes.choice(choice.rule)
        return Together(self.episodes.likelihood(own), compared, self._before, len(own.parameters))

    def uniform_log_likelihood(self) -> float | None:
        return None if self.with_choices or self.comparisons.is_tie.any() else float(-np.log(2) * self.weights.sum())

    def relearning(self) -> Relearning:
        if not self.with_choices:
            return super().relearning()
        relearned = self.episodes.relearning()

        def both(weights: Array, part: int, parts: int) -> Preferences:
            episodes = relearned(weights[: self._before], part, parts)
            return replace(self, world=episodes.world, episodes=episodes, weights=weights)

        return both

    def unseen_share(self) -> float:
        return self.episodes.unseen_share() if self.with_choices else 0.0

    def loop_finder(self) -> Any:
        return self.episodes.loop_finder() if self.with_choices else None

    def damped(self, loops: Any) -> Self:
        episodes = self.episodes.damped(loops)
        notes = (*self.notes, *episodes.notes[len(self.episodes.notes) :])
        return replace(self, world=episodes.world, episodes=episodes, notes=notes)

    @property
    def further_parameters(self) -> int:
        return self.episodes.further_parameters

    def accuracy(self, reward: Array) -> float:
        """The share of the comparisons that are no ties in which the better episode earns more."""
        earned, (better, worse, is_tie) = self.episodes.totals() @ reward, self.comparisons
        return float(
            np.average(
                (1 + np.sign(earned[better] - earned[worse])) / 2, weights=self.weights[self._before :] * ~is_tie
            )
        )

    def contest(self, divergence: str | None) -> Contest:
        raise InputError("`preferences` are fitted by likelihood, not by a margin method.")
