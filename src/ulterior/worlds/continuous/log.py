"""A table of episodes as states, decisions, and where each decision led."""

import re
import zlib
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
import polars as pl
import scipy.sparse as sp

from ...choice.base import Choice, Likelihood
from ...choice.projected import Decisions, ProjectedLikelihood
from ...data.design import Design
from ...data.episodes import Episodes
from ...data.labels import Ids
from ...data.lookup import places_in_runs
from ...data.sources import NEXT
from ...data.tables import Table
from ...errors import InputError, listing
from ...kernels.jit import Array
from ..base import Demonstrations, Relearning, common_fields, discounted
from ..starts import Starts
from ..tabular.coding import Coding
from ..tabular.log import read_endings, taken_actions
from .regression import ENDED, UNKNOWN, Regression, Steps
from .states import Columns, States


def observation_columns(table: Table) -> list[str]:
    return [name for name in table.frame.columns if re.fullmatch(r"obs_\d+", name, re.I)]


class Logged(NamedTuple):
    """The log's own rows, and after them any final states that stand in `next_` columns."""

    episodes: Episodes
    table: Table
    action: Ids  # by decision, as are the rest
    row: Array
    following: Array
    episode: Array

    @classmethod
    def of(cls, episodes: Episodes, columns: Columns, action_width: float | None) -> Self:
        given, last = episodes.table, episodes.last
        table = columns.clean(given)
        action = taken_actions(episodes, Coding(action_width=action_width))
        closing = action.codes[last] < 0
        following = np.arange(1, len(table) + 1)
        following[last] = UNKNOWN
        if all(NEXT + name in given for name in columns.names):
            is_given = ~closing & given[NEXT + columns.names[0]].gather(last).is_not_null().to_numpy()
            finals = given.take(last[is_given])
            finals = replace(finals, frame=pl.DataFrame([finals[NEXT + name].alias(name) for name in columns.names]))
            following[last[is_given]] = len(table) + np.arange(len(finals))
            lines = np.append(given.take(np.arange(len(given))).lines, finals.lines)
            table = replace(table, frame=pl.concat([table.frame, columns.clean(finals).frame]), lines=lines)
        ended = np.logical_or(*read_endings(episodes, closing))
        following[(last - closing)[ended & (last - closing >= episodes.first)]] = ENDED
        row = np.flatnonzero(action.codes >= 0)
        if not len(row):
            raise InputError(f"{given.name} holds no decision.")
        episode = np.searchsorted(episodes.starts, row, "right") - 1
        return cls(episodes, table, Ids(action.labels, action.codes[row]), row, following[row], episode)

    def steps(self, actions: pl.Series) -> Steps:
        codes = self.action.among(actions)
        if codes.min() < 0:
            problem = f"action {self.action(codes.argmin())} is not among the model's, {listing(actions)}."
            raise self.episodes.error(self.row[codes.argmin()], problem)
        return Steps(self.row, codes, self.following, self.episodes.weights[self.episode])

    def distinct(self, steps: Steps) -> tuple[Steps, Array]:
        """The steps of each episode's first copy, with the weight of all, and their episodes, numbered afresh."""
        states = self.table.frame.hash_rows().to_numpy()
        decisions = {
            "age": places_in_runs(self.episode),
            "state": states[steps.row],
            "action": steps.action,
            "outcome": np.minimum(steps.following, 0),
            "following": states[np.maximum(steps.following, 0)] * (steps.following >= 0),
        }
        is_first = decisions["age"] == 0
        checksums = np.add.reduceat(pl.DataFrame(decisions).hash_rows().to_numpy(), np.flatnonzero(is_first))
        _, originals, copy_of = np.unique(checksums, return_index=True, return_inverse=True)
        weights = np.bincount(originals[copy_of], steps.weight[is_first], len(checksums))
        merged = steps._replace(weight=weights[np.cumsum(is_first) - 1])
        is_kept = merged.weight > 0
        return merged.take(is_kept), np.cumsum(is_first[is_kept]) - 1

    def inside(self, world: States) -> "Log":
        steps = self.steps(world.actions)
        if world.barred is not None and (is_barred := world.barred[steps.action, steps.row]).any():
            raise self.episodes.error(steps.row[is_barred.argmax()], "this action is taken, but not `available`.")
        return Log(world=world, steps=steps, episode=self.episode, **common_fields(self.episodes))


@dataclass(frozen=True, eq=False, kw_only=True)
class Log(Demonstrations):
    world: States
    steps: Steps  # weighted as they were for the regression
    episode: Array  # by decision

    @cached_property
    def lengths(self) -> Array:
        return np.bincount(self.episode, minlength=len(self.weights))

    @property
    def digest(self) -> int:
        return zlib.crc32(np.append(self.steps.action, self.episode).astype(np.int64).data)

    def starts(self) -> Starts:
        firsts = np.minimum(np.cumsum(self.lengths) - self.lengths, len(self.episode) - 1)
        return Starts(self.steps.row[firsts], self.lengths, self.weights * (self.lengths > 0))

    @property
    def _moves(self) -> Array:
        return self.steps.row * len(self.world.actions) + self.steps.action

    def totals(self) -> sp.csr_array:
        return discounted(self._moves, self.lengths, self.world.discount, self.world.moves)

    def moves_made(self) -> Array:
        return self._moves[:: 1 + len(self.episode) // 2000]

    def likelihood(self, choice: Choice) -> Likelihood:
        world, steps = self.world, self.steps
        if choice.rule != "causal":
            raise InputError(f"`method={choice.rule!r}` takes no discount, so it does not run {world.where}.")
        influence = partial(world.regression.influence, world.values, steps)
        decisions = Decisions(steps.row, steps.action, self.episode)
        return ProjectedLikelihood(world.planner(), decisions, lambda *given: world.discount * influence(*given))

    def uniform_log_likelihood(self) -> float:
        barred, actions = self.world.barred, len(self.world.actions)
        offered = np.full(len(self.episode), actions) if barred is None else (~barred).sum(axis=0)[self.steps.row]
        return float(-self.weights[self.episode] @ np.log(offered))

    def relearning(self) -> Relearning:
        def relearned(weights: Array, part: int, parts: int) -> Log:
            world, steps = self.world, self.steps._replace(weight=weights[self.episode])
            basis, penalty, *_ = world.regression
            regression = Regression.fit(basis, penalty, world.values, steps, len(world.actions), world.discount)
            return replace(self, world=replace(world, regression=regression), steps=steps, weights=weights)

        return relearned

    def in_pieces(self, count: int) -> Self:
        age = places_in_runs(self.episode)
        episode = self.episode * count + age * count // self.lengths[self.episode]
        labels, weights = pl.Series(np.arange(len(self.weights) * count)), np.repeat(self.weights, count)
        return replace(self, episode=episode, labels=labels, weights=weights, design=Design())
