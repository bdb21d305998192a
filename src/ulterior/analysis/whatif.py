"""What a fitted reward predicts in a changed world."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from ..data.features import position
from ..data.formats import TableLike
from ..data.plain import plain
from ..data.reader import Names, Reader
from ..errors import InputError, listing
from ..kernels.jit import Array
from ..models.intentions import Intentions
from ..models.random import Random
from ..options import Options
from ..results.fit import Fit
from ..results.intervals import Interval
from ..results.rendering import rounded
from ..results.side import Side
from ..results.summary import Shown, Summary
from ..worlds.base import BaseWorld
from ..worlds.forecasts import Outlook
from ..worlds.network.names import Place
from ..worlds.network.published import LinksLike
from ..worlds.tabular.laws import Laws
from ..worlds.tabular.planning import StartLike
from ..worlds.tabular.world import FeatureTables
from .forecasts import Layout, changes
from .natural import Question

MOST_GROUPS = 50


@dataclass(frozen=True, eq=False, repr=False)
class WhatIf(Shown):
    """What `what_if` returns.

    Attributes:
        table: Each pair's discounted visits an episode, or each link's flow: before, after, and the change with
            its interval.
        actions: In a tabular world, the same summed by action.
        value_before: The expected value of an episode or trip, in the reward's units.
        value_after: The same in the changed world.
        value_change: Its `estimate`, `low` and `high`.
        level: Of the intervals.
        warnings: Notes on the answer.
        world: The changed one.
        units: The feature that values are measured in, if any.
        stranded: The demand that has no route in the changed world.
        gap: With congestion, the larger relative gap of the two equilibria.

    Examples:
        >>> ulterior.what_if(driving, change={"link": [7], "minutes": [3.0]}).table.columns
        ['link', 'before', 'after', 'change', 'low', 'high']
    """

    table: pl.DataFrame
    actions: pl.DataFrame | None
    value_before: float
    value_after: float
    value_change: Interval
    level: float
    warnings: tuple[str, ...]
    world: BaseWorld
    units: str | None
    stranded: float
    gap: float | None
    _question: Question
    _columns: list[str]  # that were set

    @cached_property
    def shares(self) -> pl.DataFrame:
        """Each action's share of the decisions, and the mean of each state column over them, with no discount.

        Examples:
            >>> ulterior.what_if(model, set={"f0": "2 * f0"}).shares.row(0)[0]
            'share(north)'
        """
        return self._question.shares()

    @cached_property
    def by_step(self) -> pl.DataFrame:
        """`shares` at each step, among the episodes that are still going.

        Examples:
            >>> ulterior.what_if(model, set={"f0": "2 * f0"}, steps=3).by_step.shape
            (12, 7)
        """
        return self._question.by_step()

    @cached_property
    def elasticities(self) -> pl.DataFrame:
        """Of each of the `shares`, where `set` multiplied one column by one number: Δ log share / Δ log column.

        Examples:
            >>> ulterior.what_if(model, set={"f0": "1.01 * f0"}).elasticities.columns
            ['quantity', 'elasticity', 'low', 'high']
        """
        return self._question.elasticities(self._columns)

    def by_group(self, attribute: str) -> pl.DataFrame:
        """The value and the `shares`, for the episodes that have each value of an attribute.

        Args:
            attribute: One that the model holds.

        Returns:
            The attribute and the quantity, then before, after, change, low and high.

        Examples:
            >>> both = ulterior.fit(demos.with_columns(odd=pl.col("episode") % 2), world, use="f0, f1, odd*f0")
            >>> ulterior.what_if(both, set={"f0": "2 * f0"}).by_group("odd").shape
            (10, 7)
        """
        labels, codes = self._question.before.world.attribute(attribute)
        if len(labels) > MOST_GROUPS:
            raise InputError(f"{attribute!r} has {len(labels):,} values, and the limit for `group` is {MOST_GROUPS}.")
        tables = []
        for code in range(len(labels)):
            question = self._question.among(codes == code)
            table = question.value() if self.actions is None else pl.concat([question.value(), question.shares()])
            tables.append(table.select(pl.lit(labels[code]).alias(attribute), pl.all()))
        return pl.concat(tables)

    def _natural(self) -> dict[str, pl.DataFrame]:
        tables = {}
        for name in ("shares", "elasticities"):
            with suppress(InputError):  # Not every world or change has them.
                tables[name] = getattr(self, name)
        return tables

    def summary(self) -> Summary:
        captions = {"shares": "Shares of the decisions, and means over them", "elasticities": "Elasticities"}
        tables = [(captions[name], table) for name, table in self._natural().items()]
        if self.actions is not None:
            tables.append(("Discounted visits an episode, by action", self.actions))
        if self.actions is None or len(self.actions) < len(self.table):
            largest = self.table.sort(pl.col("change").abs(), descending=True).head(10)
            tables.append(
                ("The largest changes", largest.drop("probability_before", "probability_after", strict=False))
            )
        before, after, change, low, high = (
            f"{x:.5g}" for x in (self.value_before, self.value_after, *self.value_change)
        )
        if not np.isnan(self.value_change.low):
            change += f" ({self.level:.0%} interval {low} to {high})"
        units = "" if self.units is None else f", in units of {self.units}"
        facts: tuple[tuple[str, str], ...] = (
            ("value an episode", f"{before} before, {after} after{units}"),
            ("change", change),
        )
        if self.gap is not None:
            facts += (("relative gap", f"{self.gap:.2g}"),)
        shown = tuple((caption, rounded(table)) for caption, table in tables)
        return Summary("What if", facts=facts, tables=shown, warnings=self.warnings)

    def to_dict(self) -> dict[str, Any]:
        names = ("value_before", "value_after", "actions", "table", "stranded", "gap", "warnings")
        values = {name: getattr(self, name) for name in names}
        return plain({"value_change": self.value_change._asdict(), **values, **self._natural()})


def what_if(
    model: Fit,
    world: BaseWorld | None = None,
    *,
    set: Laws | None = None,
    features: "FeatureTables | None" = None,
    transitions: "TableLike | None" = None,
    close: Place | Iterable[Place] | None = None,
    change: "TableLike | None" = None,
    links: "LinksLike | None" = None,
    turns: "TableLike | None" = None,
    nodes: "TableLike | None" = None,
    start: StartLike = None,
    demand: "TableLike | None" = None,
    by: str | None = None,
    congestion: Mapping[str, str] | None = None,
    steps: int | None = None,
    units: str | None = None,
    level: float = 0.95,
    columns: Names | None = None,
    encoding: str | None = None,
) -> WhatIf:
    """Plan for the model's reward in its own world and in a changed one.

    Tables are read under the model's own column names. Intervals carry the uncertainty of all of the model's
    parameters, to first order.

    Args:
        model: A fit of any world but a simulator.
        world: The changed world, whole; or else give what changes.
        set: {column: expression} for features, attributes or laws of motion. Each reads the old columns.
        features: A tabular world's new features.
        transitions: Its new dynamics.
        close: Links that can no longer be entered.
        change: Link, and new feature values for some links.
        links: A whole other network.
        turns: Its turns.
        nodes: Its nodes.
        start: The first state, or {state: probability}. By default episodes start as the demonstrations did.
        demand: Origin, destination, [demand] and perhaps attributes; by default the fitted trips.
        by: Whether its places are "link"s or "node"s.
        congestion: {column: expression in `flow`}. Both worlds are then at their equilibria.
        steps: How many decisions `shares` follows each episode for; by default as many as the longest had.
        units: A feature, such as money, to measure values in.
        level: Of the intervals.
        columns: Other names for these tables' columns.
        encoding: That of text files which are not UTF-8.

    Returns:
        Visits or flows and the value of an episode, before and after.

    Examples:
        >>> richer = world.feature_table().with_columns(pl.col("f0") + 1)
        >>> round(ulterior.what_if(model, features=richer).value_change.estimate / model.weights["f0"], 6)
        10.0
    """
    if not isinstance(model, Fit):
        raise InputError(f"A what-if needs a fit, not a {type(model).__name__}.")
    laws = Options(set=set).mapping("set", "column: expression")
    model.refuse_membership(laws)
    tables = {"features": features, "transitions": transitions, "links": links, "turns": turns, "nodes": nodes}
    edits = Options(set=laws or None, close=close, change=change, **tables)
    reader = Reader(columns, model.columns, encoding)
    model, scope = model.for_demand(Options(start=start, demand=demand, by=by, congestion=congestion), reader)
    changed = model.on(model.world.changed(edits, reader) if world is None else world)
    edits.refuse_rest(f"here, {model.world.where}" if world is None else "when the changed world is given whole")
    steps = Options(steps=steps).whole("steps", least=1) or None
    question = Question(model, changed, scope, reader, level, steps, _slot(model, units))
    sides = question.sides()
    if steps is not None and sides[0].forecasters[0].adds_up:
        raise InputError("`steps` has no effect on a network.")
    scope.refuse_rest(model.world.where)
    reader.check_used()
    return _answer(question, sides, list(laws), units)


def _slot(model: Fit, units: str | None) -> int | None:
    if units is None:
        return None
    reward = model.model.reward
    slot = position(units, reward.names)
    by_kind = model.model.reward_values(model.estimate.values)[:, slot]
    if not reward.is_named or not by_kind.all():
        raise InputError(f"`units` needs a linear reward in which {units!r} has a weight that is not 0.")
    population = model.model.population
    if isinstance(population, Intentions):
        raise InputError(f"`units`: each intention puts its own worth on {units!r}.")
    if isinstance(population, Random) and slot in population.slots[~population.is_lognormal]:
        raise InputError(f"`units`: some people's weight of {units!r} is 0. Make it lognormal, or the same for all.")
    if len(set(np.sign(by_kind))) > 1:
        raise InputError(f"`units`: {units!r} is a cost to one kind and a gain to another, so it is no common measure.")
    selection = reward.features.selection
    column = selection.terms[slot].column
    rivals = [item for item in selection.columns if item != column and column in selection.mentioned_by(item)]
    if rivals:
        raise InputError(f"`units`: a unit of {units!r} has no one worth, since it is also in {listing(rivals)}.")
    return slot


def _answer(question: Question, sides: list[Side], columns: list[str], units: str | None) -> WhatIf:
    model, layout = question.before, Layout.of(sides[0].keys, sides[1].keys)
    actions = layout.keys["action"] if "action" in layout.keys.columns else None
    action_of = None if actions is None else actions.rank("dense").to_numpy().astype(int) - 1

    def flattened(outlooks: list[Outlook]) -> Array:
        """For each side: the value, each row's amount, and each action's."""
        amounts = [layout.by_row(side, outlook.amounts) for side, outlook in enumerate(outlooks)]
        by_action = [np.empty(0) if action_of is None else np.bincount(action_of, rows) for rows in amounts]
        return np.hstack([[[outlook.value] for outlook in outlooks], amounts, by_action])

    outlooks = [side.outlook(model.estimate.values) for side in sides]
    gaps = [side.gap for side in sides]
    frame = changes(
        model, lambda values: flattened([side.outlook(values) for side in sides]), question.level, flattened(outlooks)
    )
    value_before, value_after, *interval = frame.row(0)
    notes = list(model.failure)
    if np.isnan(interval[1]):
        notes.append("There are no intervals: they need a linear reward whose weights all have errors.")
    if np.abs(frame["change"].to_numpy()).max() < 1e-9:
        used = listing(model.features.selection.columns) or "its own effects"
        notes.append(f"Nothing changes. The reward uses only {used}.")
    notes += model.world.differences(question.after.world)
    notes += dict.fromkeys(sides[0].notes + sides[1].notes)
    if sides[1].stranded:
        notes.append("The values are those of the trips that both worlds serve.")

    size = len(layout.keys)
    table = layout.keys.hstack(frame[1 : 1 + size].fill_nan(None))
    for side, (name, outlook) in enumerate(zip(("probability_before", "probability_after"), outlooks, strict=True)):
        if outlook.probabilities is not None:
            table = table.with_columns(pl.Series(name, layout.by_row(side, outlook.probabilities)))
    by_action = None if actions is None else actions.unique().sort().to_frame().hstack(frame[1 + size :].fill_nan(None))
    values = value_before, value_after, Interval(*interval)
    return WhatIf(
        table,
        by_action,
        *values,
        question.level,
        tuple(notes),
        question.after.world,
        units,
        sides[1].stranded,
        None if sides[0].congestion is None else max(gaps),
        question,
        columns,
    )
