"""From each episode's attributes to the few contexts that are planned for."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.polynomial.chebyshev import chebpts2, chebvander

from ...choice.contexts import Members
from ...data.expressions import Expression, Levels, parse, part_name
from ...data.features import Selection
from ...data.labels import labels_at
from ...data.scope import Scope
from ...data.sources import Rows
from ...data.tables import Table
from ...errors import InputError, listing
from ...kernels.jit import Array
from ...machine import require_memory

MOST_CONTEXTS = 5000
# Along each continuous attribute, as far as is needed. Two give no negative share, which an optimiser that starts
# far away could exploit.
NODES = (2, 5, 7, 9, 12, 16, 22, 30, 42, 60)


class Contexts(NamedTuple):
    table: Table  # a row for each, and a column for each piece of an expression that the attributes settle
    members: list[Members]
    is_exact: bool  # or else some are nodes of an interpolation


def settled_pieces(selection: Selection, attributes: Table) -> tuple[str, ...]:
    """The largest pieces of the items that mention attributes alone.

    Contexts differ in these, and not in the raw values: `age > 40` makes two, and `log(income)` is smooth.
    """

    def is_settled(piece: Expression) -> bool:
        if not all(name in attributes for name in piece.names):
            return False
        value = Scope(Rows(attributes), piece.names, selection.categories, strict=True).evaluate(piece, optional=True)
        return not isinstance(value, Levels) or value.factor is None

    texts = [selection.formulas.get(column, f"`{column}`") for column in selection.columns]
    pieces = [piece for text in texts if text.count("`") % 2 == 0 for piece in parse(text).parts(is_settled)]
    return tuple(dict.fromkeys(f"`{piece.names[0]}`" if piece.is_name else piece.text for piece in pieces))


def _column(attributes: Table, text: str, categories: Collection[str]) -> pl.Series:
    piece = parse(text)
    scope = Scope(Rows(attributes), piece.names, categories)
    value = scope.column(piece.names[0]) if piece.is_name else scope.evaluate(piece)
    name = piece.names[0] if piece.is_name else part_name(text)
    if isinstance(value, Levels):
        return labels_at(value.ids.labels, np.array(value.ids.codes)).cast(pl.Categorical).alias(name)
    return pl.Series(name, np.array(value))


def alike(frame: pl.DataFrame, size: int) -> list[Array]:
    """The rows of each distinct kind."""
    if not frame.width:
        return [np.arange(size)]
    groups = frame.with_row_index("\0").group_by(frame.columns, maintain_order=True).agg("\0")
    return [rows.to_numpy().astype(int) for rows in groups["\0"]]


def _interpolation(values: Array, count: int) -> tuple[Array, Array]:
    """Chebyshev nodes over the values' range, and nodes × values of the weights that interpolate."""
    middle, half = (values.max() + values.min()) / 2, np.ptp(values) / 2
    if not half:
        return values[:1], np.ones((1, len(values)))
    nodes = chebpts2(count)
    shares = np.linalg.solve(chebvander(nodes, count - 1).T, chebvander((values - middle) / half, count - 1).T)
    return (middle + half * nodes).clip(values.min(), values.max()), shares


def _on_nodes(frame: pl.DataFrame, smooth: list[str], groups: list[Array], count: int) -> Contexts:
    job = f"Interpolating {len(frame):,} episodes between {count ** len(smooth):,} rewards"
    require_memory(64.0 * len(frame) * count ** len(smooth), job, "Round the attributes, or fit fewer episodes.")
    rows, members = [], []
    for episodes in groups:
        grids = [_interpolation(frame[name].to_numpy()[episodes], count) for name in smooth]
        for place in np.ndindex(*(len(nodes) for nodes, _ in grids)):
            point = [pl.lit(nodes[i]).alias(name) for name, (nodes, _), i in zip(smooth, grids, place, strict=True)]
            rows.append(frame[episodes[:1]].with_columns(point))
            shares = np.prod([shares[i] for (_, shares), i in zip(grids, place, strict=True)], axis=0)
            members.append(Members(episodes, shares))
    return Contexts(Table("The attributes", pl.concat(rows)), members, is_exact=False)


def contexts(attributes: Table, pieces: Sequence[str], categories: Collection[str], fineness: int) -> Contexts:
    """One for each distinct row or, if that is fewer, the nodes of an interpolation in one or two numbers."""
    frame = pl.DataFrame([_column(attributes, text, categories) for text in pieces])
    distinct = frame.n_unique()
    smooth = [column.name for column in frame if column.dtype.is_float() and column.n_unique() > 12]
    if 1 <= len(smooth) <= 2 and fineness < len(NODES):
        groups = alike(frame.drop(smooth), len(frame))
        if len(groups) * NODES[fineness] ** len(smooth) < min(distinct / 2, MOST_CONTEXTS):
            return _on_nodes(frame, smooth, groups, NODES[fineness])
    if distinct > MOST_CONTEXTS:
        raise InputError(
            f"The attributes {listing(attributes.frame.columns)} make {distinct:,} different rewards, and the limit is "
            f"{MOST_CONTEXTS:,}, unless at most two are continuous and the reward is smooth in them. Round them, or at "
            "discount 0 give the choices in long format."
        )
    groups = alike(frame, len(frame))
    members = [Members(episodes, np.ones(len(episodes))) for episodes in groups]
    return Contexts(Table("The attributes", frame[[episodes[0] for episodes in groups]]), members, is_exact=True)
