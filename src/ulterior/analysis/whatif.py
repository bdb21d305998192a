"""What a fitted reward predicts in a changed world."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from ..data.formats import TableLike
from ..data.plain import plain
from ..data.reader import Names, Reader
from ..errors import InputError, listing
from ..kernels.jit import Array
from ..options import Options
from ..results.fit import Fit
from ..results.intervals import Interval
from ..results.summary import Shown, Summary, cell
from ..worlds.base import BaseWorld, Outlook, same_rows
from ..worlds.network.names import Place
from ..worlds.network.sources import LinksLike
from ..worlds.tabular.planning import StartLike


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

    Example:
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

    def summary(self) -> Summary:
        largest = self.table.sort(pl.col("change").abs(), descending=True).head(10)
        tables = [("The largest changes", largest.drop("probability_before", "probability_after", strict=False))]
        if self.actions is not None:
            tables.insert(0, ("Discounted visits an episode, by action", self.actions))
        change, low, high = map(cell, self.value_change)
        if not np.isnan(self.value_change.low):
            change += f" ({self.level:.0%} interval {low} to {high})"
        facts = (
            ("value an episode", f"{cell(self.value_before)} before, {cell(self.value_after)} after"),
            ("change", change),
        )
        return Summary("What if", facts=facts, tables=tuple(tables), warnings=self.warnings)

    def to_dict(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in ("value_before", "value_after", "actions", "table", "warnings")}
        return plain({"value_change": self.value_change._asdict(), **values})


class _Side:
    """One world's outlook, as a function of the model's named parameters."""

    def __init__(self, fit: Fit, scope: Options, reader: Reader) -> None:
        self.fit = fit
        self.forecasters = [kind.behaviour.forecaster(scope, reader) for kind in fit.kinds]
        self.keys = self.forecasters[0].keys

    def outlook(self, named_values: Array) -> Outlook:
        model, values = self.fit.model, self.fit.estimate.values.copy()
        values[model.named.positions] = named_values
        contexts = zip(self.forecasters, model.reward_values(values), model.choice_values(values), strict=True)
        kinds = [forecaster.predict(model.reward.by_move(reward), choice) for forecaster, reward, choice in contexts]
        shares = model.shares(values)
        value, amounts, probabilities = zip(*kinds, strict=True)
        mixed = None if probabilities[0] is None else shares @ np.array(probabilities)
        return Outlook(float(shares @ value), shares @ np.array(amounts), mixed)


class _Layout(NamedTuple):
    """The rows of an answer: the old world's, then those that only the new one has."""

    keys: pl.DataFrame
    rows: tuple[Array, Array]  # of each side's keys
    actions: pl.Series | None
    action_of: Array

    @classmethod
    def of(cls, old: pl.DataFrame, new: pl.DataFrame) -> "_Layout":
        rows = same_rows(old, new)
        added = np.flatnonzero(rows < 0)
        rows = np.where(rows < 0, len(old) + np.cumsum(rows < 0) - 1, rows)
        keys = pl.concat([old, new[added]], how="vertical_relaxed")
        if "action" not in keys.columns:
            return cls(keys, (np.arange(len(old)), rows), None, np.empty(0, int))
        action_of = keys["action"].rank("dense").to_numpy().astype(int) - 1
        return cls(keys, (np.arange(len(old)), rows), keys["action"].unique().sort(), action_of)

    def by_row(self, side: int, values: Array) -> Array:
        return np.bincount(self.rows[side], values, len(self.keys))

    def flatten(self, side: int, outlook: Outlook) -> Array:
        """The value, each row's amount, and each action's."""
        amounts = self.by_row(side, outlook.amounts)
        by_action = np.empty(0) if self.actions is None else np.bincount(self.action_of, amounts)
        return np.concatenate([[outlook.value], amounts, by_action])


def _shifts(fit: Fit, level: float) -> tuple[list[Array], float] | None:
    """Independent changes of the named parameters, of one standard error each, and how many make the interval."""
    named, spread = fit.model.named, fit.uncertainty(level)
    errors = np.sqrt(np.diag(spread.covariance))
    varies = ~named.is_fixed & (named.is_weight | (errors > 0))
    covariance = spread.covariance[np.ix_(varies, varies)]
    if not varies.any() or not np.isfinite(covariance).all():
        return None
    sizes = np.where(errors[varies] > 0, errors[varies], 1)
    variances, axes = np.linalg.eigh(covariance / np.outer(sizes, sizes))
    shifts = np.zeros((len(variances), len(varies)))
    shifts[:, varies] = (axes * np.sqrt(np.maximum(variances, 0))).T * sizes
    return list(shifts), spread.quantile


def _step(fit: Fit, shift: Array) -> float:
    """How much of a shift a slope is taken over. Best routes jump, so for them it is all of it."""
    others = ~fit.model.named.is_weight
    step = 1.0 if fit.log_likelihood is None else 1e-3
    room = 1 - fit.estimate.named_values[others]  # A discount must stay below 1.
    return min(step, (0.01 * room / np.maximum(np.abs(shift[others]), 1e-300)).min(initial=step))


def what_if(
    model: Fit,
    world: BaseWorld | None = None,
    *,
    features: "TableLike | None" = None,
    transitions: "TableLike | None" = None,
    close: Place | Iterable[Place] | None = None,
    change: "TableLike | None" = None,
    links: "LinksLike | None" = None,
    turns: "TableLike | None" = None,
    nodes: "TableLike | None" = None,
    start: StartLike = None,
    demand: "TableLike | None" = None,
    by: str | None = None,
    level: float = 0.95,
    columns: Names | None = None,
    encoding: str | None = None,
) -> WhatIf:
    """Plan for the model's reward in its own world and in a changed one.

    Tables are read under the model's own column names. Intervals carry the uncertainty of all of the model's
    parameters, to first order.

    Args:
        model: A fit of a tabular world or a network.
        world: The changed world, whole; or else give what changes.
        features: A tabular world's new features.
        transitions: Its new dynamics.
        close: Links that can no longer be entered.
        change: Link, and new feature values for some links.
        links: A whole other network.
        turns: Its turns.
        nodes: Its nodes.
        start: The first state, or {state: probability}. By default episodes start as the demonstrations did.
        demand: Origin, destination and [demand]; by default the fitted trips.
        by: Whether its places are "link"s or "node"s.
        level: Of the intervals.
        columns: Other names for these tables' columns.
        encoding: That of text files which are not UTF-8.

    Returns:
        Visits or flows and the value of an episode, before and after.

    Example:
        >>> richer = world.feature_table().with_columns(pl.col("f0") + 1)
        >>> round(ulterior.what_if(model, features=richer).value_change.estimate / model.weights["f0"], 6)
        10.0
    """
    if not isinstance(model, Fit):
        raise InputError(f"A what-if needs a fit, not a {type(model).__name__}.")
    changes = Options(
        features=features, transitions=transitions, close=close, change=change, links=links, turns=turns, nodes=nodes
    )
    scope = Options(start=start, demand=demand, by=by)
    reader = Reader(columns, model.columns, encoding)
    changed = model.on(model.world.changed(changes, reader) if world is None else world)
    changes.refuse_rest(f"here, {model.world.where}" if world is None else "when the changed world is given whole")
    sides = [_Side(fit, scope, reader) for fit in (model, changed)]
    scope.refuse_rest(model.world.where)
    reader.check_used()
    return _answer(model, changed, sides, level)


def _answer(model: Fit, changed: Fit, sides: list[_Side], level: float) -> WhatIf:
    layout, values = _Layout.of(sides[0].keys, sides[1].keys), model.estimate.named_values
    outlooks = [side.outlook(values) for side in sides]
    before, after = (layout.flatten(i, outlook) for i, outlook in enumerate(outlooks))
    change, notes = after - before, list(model.failure)

    def slope(shift: Array) -> Array:
        step = _step(model, shift)
        old, new = (layout.flatten(i, side.outlook(values + step * shift)) for i, side in enumerate(sides))
        return (new - old - change) / step

    margin: Array | float = np.nan
    if spread := _shifts(model, level):
        shifts, quantile = spread
        margin = quantile * np.sqrt(sum(slope(shift) ** 2 for shift in shifts))
    else:
        notes.append("There are no intervals: they need a linear reward whose weights all have errors.")
    if np.abs(change).max() < 1e-9:
        notes.append(
            f"Nothing changes. The reward uses only {listing(model.features.selection.columns) or 'its own effects'}."
        )
    notes += model.world.differences(changed.world)

    frame = pl.DataFrame(
        {"before": before, "after": after, "change": change, "low": change - margin, "high": change + margin}
    )
    size = len(layout.keys)
    table = layout.keys.hstack(frame[1 : 1 + size].fill_nan(None))
    for side, (name, outlook) in enumerate(zip(("probability_before", "probability_after"), outlooks, strict=True)):
        if outlook.probabilities is not None:
            table = table.with_columns(pl.Series(name, layout.by_row(side, outlook.probabilities)))
    actions = (
        None if layout.actions is None else pl.DataFrame([layout.actions]).hstack(frame[1 + size :].fill_nan(None))
    )
    value_before, value_after, *interval = frame.row(0)
    return WhatIf(table, actions, value_before, value_after, Interval(*interval), level, tuple(notes), changed.world)
