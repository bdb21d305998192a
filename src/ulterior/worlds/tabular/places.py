"""Worlds in which an action is the move made: any within reach or, with no coordinates, any that was seen."""

from dataclasses import replace
from typing import TypeVar

import numpy as np
import polars as pl

from ...data.labels import union
from ...errors import number_of
from ...kernels.dynamics import Dynamics
from ...kernels.jit import pointers
from ...machine import require_memory
from .coding import Coding, parts_for
from .landscape import Landscape
from .log import Log, walked
from .process import END, Process
from .vetting import check_labels, refuse_measured_states

P = TypeVar("P", bound=Process)


def of_moves_seen(cls: type[P], log: Log, coding: Coding, must_end: bool, is_listed: bool) -> P:
    """If a table of features `is_listed` by state, the states are surely labels."""
    if not coding.widths and not is_listed:
        refuse_measured_states(log)
    notes, states = check_labels(log), log.state.labels
    steps = walked(log, states, must_end)
    if steps.terminal[-1]:
        states = union(states, pl.Series([END]))
    size = len(states)
    seen = np.unique(steps.state.astype(np.int64) * size + steps.following)
    note = f"No actions were logged, so a state's actions are the moves seen from it ({len(seen):,} in all)."
    # Where an episode was merely cut off, taking the state for terminal would give the cut a meaning.
    stuck = np.flatnonzero(~steps.terminal[:size] & (np.bincount(steps.state, minlength=size) == 0))
    if len(stuck) and not must_end:
        seen = np.append(seen, stuck * (size + 1))
        note += f" The {number_of(len(stuck), 'state')} that nobody left will keep whoever enters."
    here, there = np.divmod(seen, size)
    world = cls.assemble("The moves", states, states, here, there, there, np.ones(len(here)))
    parts = None if coding.is_plain else parts_for(world.states, log.states)
    return replace(world, coding=coding, parts=parts, estimated="moves", notes=(*notes, note))


def within_reach(cls: type[P], land: Landscape) -> P:
    from scipy.spatial import KDTree

    ground, size = land.ground, len(land.cells)
    places = ground.embedded(land.points)
    tree, radius = KDTree(places), ground.reach * (1 + 1e-6)
    moves = size * tree.query_ball_point(places[:: 1 + size // 200], radius, return_length=True).mean()
    remedy = "Use wider `bins` or a shorter `reach`, or keep to what a large landscape allows (see the docs on tracks)."
    require_memory(400.0 * moves, f"Listing the {moves:,.0f} moves between {size:,} cells", remedy)
    one, other = tree.query_pairs(radius, output_type="ndarray").T
    lengths = ground.lengths(places[one] - places[other])
    one, other = one[ground.reaches(lengths)], other[ground.reaches(lengths)]
    here, there = np.divmod(
        np.sort(np.concatenate([one * size + other, other * size + one, np.arange(size) * (size + 1)])), size
    )
    here, there = here[~land.terminal[here]], there[~land.terminal[here]]

    first, indptr, indices = (
        part.astype(np.uint32) for part in (pointers(here, size), np.arange(len(here) + 1), there)
    )
    dynamics = Dynamics(first, indptr, indices, np.ones(len(here)))
    world = cls(dynamics, land.cells.alias("state"), land.cells.alias("action"), there.astype(np.int32))
    where = {"parts": land.parts} if land.coding.widths else {"coordinates": land.points}
    ground = ground.telling(np.append(0.0, lengths[ground.reaches(lengths)]))
    return replace(world, coding=land.coding, estimated="reach", ground=ground, notes=land.notes, **where)
