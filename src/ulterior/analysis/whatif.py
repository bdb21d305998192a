"""What a fitted reward predicts in a changed world."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from ..data.labels import find
from ..data.tables import Names, Reader
from ..errors import FitError, InputError, listing
from ..fitting.options import refuse
from ..kernels.jit import Array
from ..network.formats import read_demand
from ..network.network import Network
from ..reading import AnyWorld
from ..results.fit import Fit
from ..results.mixture import Mixture
from ..results.record import plain
from ..results.summary import Shown, Summary, cell
from ..results.transfer import same_moves
from ..results.uncertainty import Interval
from ..tabular.planning import as_start
from .changes import changed

# For a reward: the value of an episode or trip, the visits or flows, and a tabular world's policy.
Forecast = Callable[[Array], tuple[float, Array, Array | None]]


def _forecast(fit: Fit, start: Any, demand: Any, by: str | None) -> Forecast:
    if isinstance(fit.world, Network):
        routes = fit.routes(by)
        origins, destinations, amounts = routes.demand(demand)

        def on_network(reward: Array) -> tuple[float, Array, None]:
            routes.load(reward)
            values, by_move = routes.assign(origins, destinations, amounts)
            return (float(np.average(values, weights=amounts)), routes.link_flows(origins, amounts, by_move), None)

        return on_network
    if start is None:
        starts = fit.record.starts.checked()
        mass = np.bincount(starts.first, starts.weights, len(fit.world.states)) / starts.weights.sum()
    else:
        mass = as_start(fit.world, start)
    plan = fit.plan()

    def tabular(reward: Array) -> tuple[float, Array, Array]:
        if not plan.planner.solve(reward):
            raise FitError("The values are infinite within the weights' own uncertainty.")
        policy = plan.planner.policy[: len(reward)].copy()  # With a horizon, it is the first decision's.
        return float(np.atleast_2d(plan.values)[0] @ mass), plan.planner.visits(mass), policy

    return tabular


@dataclass(frozen=True, eq=False, repr=False)
class WhatIf(Shown):
    """`table` has each pair's discounted visits an episode, or each link's flow, before and after."""

    table: pl.DataFrame
    actions: pl.DataFrame | None  # in a tabular world, the same summed by action
    value_before: float
    value_after: float
    value_change: Interval  # an episode or trip, in the reward's units
    level: float
    warnings: tuple[str, ...]
    world: AnyWorld  # the changed one

    def summary(self) -> Summary:
        largest = self.table.sort(pl.col("change").abs(), descending=True).head(10)
        tables = [("The largest changes", largest.drop("probability_before", "probability_after", strict=False))]
        if self.actions is not None:
            tables.insert(0, ("Discounted visits an episode, by action", self.actions))
        change, low, high = map(cell, self.value_change)
        facts = (
            ("value an episode", f"{cell(self.value_before)} before, {cell(self.value_after)} after"),
            (
                "change",
                change if np.isnan(self.value_change.low) else f"{change} ({self.level:.0%} interval {low} to {high})",
            ),
        )
        return Summary("What if", facts=facts, tables=tuple(tables), warnings=self.warnings)

    def to_dict(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in ("value_before", "value_after", "actions", "table", "warnings")}
        return plain({"value_change": self.value_change._asdict(), **values})


def what_if(
    model: Any,
    world: AnyWorld | None = None,
    *,
    start: Any = None,
    demand: Any = None,
    by: str | None = None,
    level: float = 0.95,
    columns: Names | None = None,
    **changes: Any,
) -> WhatIf:
    """Plan for the model's reward in its own world and in a changed one.

    That is given whole, or by the tables that change, read under the model's own column names: `features`
    and `transitions`; or on a network `change`, the links to `close`, or new `links`, `turns` and `nodes`.

    Episodes start as the demonstrations did, or from `start`; trips are the fitted ones, or a `demand`
    table between places `by` "link" or "node". Intervals carry the weights' uncertainty, to first order.
    """
    if not isinstance(model, Fit | Mixture):
        raise InputError(
            "A what-if needs a model of a tabular world or a network. For a simulator's model, train an agent in "
            "the changed environment with `ulterior train`."
        )
    kinds, shares = (model.kinds, model.shares) if isinstance(model, Mixture) else ((model,), (1.0,))
    network = isinstance(model.world, Network)
    refuse({"start": start} if network else {"demand": demand, "by": by}, "in this kind of world")
    reader = Reader(columns, kinds[0].columns)
    if world is None:
        world = changed(model.world, changes, reader)
    else:
        refuse(changes, "when the changed world is given whole")
    demand = None if demand is None else read_demand(demand, reader)
    reader.check_used()
    sides = [kinds, [kind.on(world) for kind in kinds]]
    old, new = sides[0][0].world, sides[1][0].world
    if isinstance(old, Network) and isinstance(new, Network):
        keys, place = (
            [pl.DataFrame({"link": own.links}) for own in (old, new)],
            find(new.links, old.links).astype(np.int64),
        )
    else:
        keys, place = [old.pairs, new.pairs], same_moves(old, new)
    # The rows are the old world's, then those that only the new one has.
    added = np.flatnonzero(place < 0)
    place = np.where(place < 0, np.cumsum(place < 0) - 1 + len(keys[0]), place)
    table = pl.concat([keys[0], keys[1][added]], how="vertical_relaxed")
    actions, action_of = (
        (None, np.zeros(len(table), int)) if network else np.unique(table["action"].to_numpy(), return_inverse=True)
    )

    def both(kind: int, forecasts: list[Forecast], shift: Array) -> Array:
        """Before and after: the value, then the rows, the actions' totals, and the policy."""
        lines = []
        for side, forecast, rows in zip(sides, forecasts, (np.arange(len(keys[0])), place), strict=True):
            value, visits, policy = forecast(side[kind].reward + shift @ side[kind].features.values)
            visits, policy = (
                np.bincount(rows, part, len(table)) for part in (visits, 0 * visits if policy is None else policy)
            )
            lines.append(np.concatenate([[value], visits, np.bincount(action_of, visits), policy]))
        return np.array(lines)

    forecasts = [[_forecast(side[kind], start, demand, by) for side in sides] for kind in range(len(kinds))]
    outcome = sum(
        share * both(kind, forecasts[kind], 0 * kinds[0].estimate.weights) for kind, share in enumerate(shares)
    )
    assert isinstance(outcome, np.ndarray)
    change, margin, notes = outcome[1] - outcome[0], np.nan, list(model.warnings[: not model.trustworthy])
    covariance, quantile = kinds[0].uncertainty(level)[1:3]
    free = ~np.isin(kinds[0].selection.names, kinds[0].fixed)
    if len(kinds) == 1 and free.any() and np.isfinite(covariance := covariance[np.ix_(free, free)]).all():
        scale = kinds[0].features.scale[free]
        variances, axes = np.linalg.eigh(covariance * np.outer(scale, scale))
        # Best routes jump, so for them the slope is taken over a whole standard error.
        step, slopes = 1.0 if kinds[0].log_likelihood is None else 1e-3, []
        for axis in (axes * np.sqrt(np.maximum(variances, 0))).T / scale:
            shifted = both(0, forecasts[0], step * np.bincount(np.flatnonzero(free), axis, len(free)))
            slopes.append((shifted[1] - shifted[0] - change) / step)
        margin = quantile * np.linalg.norm(slopes, axis=0)
    else:
        notes.append("There are no intervals: they need one linear reward whose weights all have errors.")
    if np.abs(change).max() < 1e-9:
        notes.append(
            f"Nothing changes. The reward uses only {listing(kinds[0].selection.columns) or 'its own effects'}."
        )
    for name in ("discount", "horizon"):
        if (before := getattr(old, name, None)) != (after := getattr(new, name, None)):
            notes.append(f"The {name} changes too, from {before} to {after}.")
    if isinstance(model, Fit) and model.estimate.discount is not None:
        notes.append("The discount is held at its estimate in both worlds.")
    outcomes = {
        "before": outcome[0],
        "after": outcome[1],
        "change": change,
        "low": change - margin,
        "high": change + margin,
    }
    frame, size = pl.DataFrame(outcomes), len(table)
    rows, totals, policy = (frame.fill_nan(None)[a:b] for a, b in ((1, 1 + size), (1 + size, -size), (-size, None)))
    table = table.hstack(rows)
    if not network:
        table = table.with_columns(probability_before=policy["before"], probability_after=policy["after"])
    by_action = None if actions is None else pl.DataFrame({"action": actions.tolist()}).hstack(totals)
    before, after, *interval = frame.row(0)
    return WhatIf(table, by_action, before, after, Interval(*interval), level, tuple(notes), new)
