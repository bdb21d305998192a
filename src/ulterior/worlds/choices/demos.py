"""A table of choices, in long or wide format, as choice sets and what was chosen from each."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...choice.base import Choice, Likelihood
from ...choice.logit import LogitLikelihood
from ...data.episodes import DESIGN, Episodes, group
from ...data.labels import Ids, encode_integers, turnovers
from ...data.lookup import find_sorted
from ...data.steps import read_steps
from ...data.tables import Table
from ...errors import InputError, listing
from ...kernels.jit import Array, ranges
from ...machine import require_memory
from ..base import Demonstrations, common_fields
from .sets import ChoiceSets


@dataclass(frozen=True, eq=False, kw_only=True)
class Chosen(Demonstrations):
    world: ChoiceSets
    moves: Array  # by decision

    @cached_property
    def lengths(self) -> Array:
        return np.bincount(self.world.episode)

    @property
    def digest(self) -> int:
        rows = self.moves if self.world.rows is None else self.world.rows[self.moves]
        return zlib.crc32(rows.astype(np.int64).data)

    def moves_made(self) -> Array:
        return self.moves[:: 1 + len(self.moves) // 2000]

    def attributes(self, names: Sequence[str]) -> Table:
        world = self.world
        for name in names:
            if name in world.table:
                world.attribute(name)
        return world.table.take(world.bounds[np.cumsum(self.lengths) - self.lengths])

    def likelihood(self, choice: Choice) -> Likelihood:
        return LogitLikelihood(self.world.first, self.moves, self.world.episode)

    def uniform_log_likelihood(self) -> float:
        return float(-self.weights[self.world.episode] @ np.log(np.diff(self.world.first)))


class Listed(NamedTuple):
    """A row for each alternative, with the decisions in the order of `episodes`."""

    episodes: Episodes
    table: Table
    bounds: Array
    action: Ids
    chosen: Array  # by decision: a row


def _decisions(table: Table) -> tuple[Table, Array]:
    """The table with each decision's rows together, and where they start."""
    keys = ["episode", "step"] if "step" in table else ["episode"]
    starts = np.flatnonzero(np.append(True, np.any([turnovers(table[name]).to_numpy() for name in keys], axis=0)))
    heads = table.take(starts)
    codes = heads.ids("episode").codes.astype(np.int64)
    if "step" in table:
        steps = np.unique(read_steps(heads), return_inverse=True)[1]
        codes = codes * (steps.max() + 1) + steps
    ids = encode_integers(codes)
    if len(ids.labels) == len(starts):
        return table, np.append(starts, len(table))
    by_row = np.repeat(ids.codes, np.diff(starts, append=len(table)))
    return table.take(np.argsort(by_row, kind="stable")), np.append(0, np.cumsum(np.bincount(by_row)))


def _from_long(table: Table) -> Listed:
    table, bounds = _decisions(table)
    sizes = np.diff(bounds)
    for role in filter(table.plays, DESIGN):
        differs = turnovers(table[role]).to_numpy() & ~np.isin(np.arange(1, len(table)), bounds)
        if differs.any():
            raise table.error(differs.argmax() + 1, f"{role!r} differs between the alternatives of one decision.")
    heads = replace(
        table, frame=table.frame[[table[name].name for name in ("episode", "step", *DESIGN) if name in table]]
    )
    episodes = group(heads.take(bounds[:-1]).with_columns(decision=np.arange(len(sizes))), "episode", may_skip=True)
    order = episodes.table["decision"].to_numpy()
    if not np.array_equal(order, np.arange(len(sizes))):
        table, sizes = table.take(ranges(bounds[order], sizes[order])), sizes[order]
        bounds = np.append(0, np.cumsum(sizes))
    is_chosen = table.flags("chosen")
    counts = np.add.reduceat(is_chosen, bounds[:-1], dtype=np.int64)
    if (counts != 1).any():
        wrong = (counts != 1).argmax()
        problem = f"{counts[wrong]} of its {sizes[wrong]} alternatives are chosen, and exactly one must be."
        raise episodes.error(wrong, f"{problem} A decision is the rows of one episode and step.")
    if "action" not in table:
        action = encode_integers(np.arange(len(table)) - np.repeat(bounds[:-1], sizes))
        return Listed(episodes, table, bounds, action, np.flatnonzero(is_chosen))
    action = table.ids("action")
    table.one_spelling("action", action)
    table.distinct(np.repeat(np.arange(len(sizes)) * len(action.labels), sizes) + action.codes, "alternative")
    return Listed(episodes, table, bounds, action, np.flatnonzero(is_chosen))


def _from_wide(table: Table, menu: Table | None) -> Listed:
    """Each row is a decision, among the menu's actions or else all that were ever taken."""
    table = table if "episode" in table else table.with_columns(episode=np.arange(len(table)))
    episodes = group(table, "episode", may_skip=True)
    table = episodes.table
    taken = table.ids("action")
    table.one_spelling("action", taken)
    labels = taken.labels if menu is None else menu.ids("action").labels
    codes, count = taken.among(labels), len(labels)
    if codes.min() < 0:
        raise episodes.error(codes.argmin(), f"action {taken(codes.argmin())} is not among {listing(labels)}.")
    if count > max(50, len(table) / 10) and menu is None:
        raise InputError(f"{table.name} has {count:,} different actions. List them in `features`, or use long format.")
    job = f"{len(table):,} choices among {count:,} actions"
    require_memory(50.0 * len(table) * count, job, "Fit fewer choices, or list only those on offer, in long format.")
    bounds = np.arange(len(table) + 1) * count
    action = Ids(labels, np.tile(np.arange(count, dtype=np.int32), len(table)))
    return Listed(episodes, table.take(np.repeat(np.arange(len(table)), count)), bounds, action, bounds[:-1] + codes)


def listed(table: Table, menu: Table | None) -> Listed:
    found = _from_long(table) if table.plays("chosen") else _from_wide(table, menu)
    table = found.table.without("episode", "step", "action", *filter(table.plays, ("chosen", *DESIGN)))
    if menu is not None:
        table = table.joined(menu, "action", found.action)
    return found._replace(table=table)


def chosen_in(world: ChoiceSets, found: Listed) -> Chosen:
    episodes, moves = found.episodes, found.chosen
    if world.rows is not None:
        moves = find_sorted(found.chosen, world.rows)
        absent = moves < 0
        if absent.any():
            raise found.table.error(found.chosen[absent.argmax()], "this alternative is chosen, but not available.")
    return Chosen(world=world, moves=moves, **common_fields(episodes))
