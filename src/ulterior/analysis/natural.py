"""A what-if in natural units: undiscounted shares of the actions, and means of the state's columns."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from ..data.reader import Reader
from ..data.scope import Scope
from ..errors import InputError
from ..kernels.jit import Array
from ..options import Options
from ..results.fit import Fit
from ..results.side import Side
from .forecasts import Layout, changes

MOST_STEPS = 1000  # that episodes are followed for, unless more are asked for


@dataclass(frozen=True, eq=False)
class Question:
    """A fit in two worlds, and whom it is asked about."""

    before: Fit
    after: Fit
    scope: Options
    reader: Reader
    level: float
    steps: int | None = None
    units: int | None = None  # the weight that values are measured in

    def sides(self) -> list[Side]:
        fits = self.before, self.after
        scope = self.scope.replacing(beside=[fit.world.plain for fit in fits])
        return self._paired([Side.of(fit, scope, self.reader, self.units) for fit in fits])

    def _paired(self, sides: list[Side]) -> list[Side]:
        """Both take the parameters as the world before has them."""
        sides[1].carry = self.before.model.moved(self.after.model.reward.world)[1]
        return sides

    def _course(self) -> tuple[list[str], Callable[[Array], Array]]:
        """The quantities, and their totals as a function of the parameters: 2 × steps × quantities."""
        starts = self.before.record.starts
        longest = int((starts.last + (0 if starts.entry is None else starts.entry)).max())
        steps = self.steps or min(longest, MOST_STEPS)
        fits = self.before, self.after
        sides = self._paired([Side(fit, lambda own: own.course(self.scope, self.reader, steps)) for fit in fits])
        layout = Layout.of(*(side.keys.filter(step=0).drop("step") for side in sides))

        def totals(values: Array) -> Array:
            found = np.zeros((2, steps, len(layout.keys)))
            for side, rows, table in zip(sides, layout.rows, found, strict=True):
                table[:, rows] = side.outlook(values).amounts.reshape(steps, -1)
            return found

        return layout.keys["quantity"].to_list(), totals

    def _rates(self, by_step: bool) -> tuple[list[str], Callable[[Array], Array]]:
        """Each total over the decisions that it was summed over: 2 × (steps ×) quantities, flattened."""
        quantities, totals = self._course()
        is_share = np.char.startswith(quantities, "share(")

        def rates(values: Array) -> Array:
            found = totals(values) if by_step else totals(values).sum(axis=1, keepdims=True)
            decisions = found[..., is_share].sum(axis=2, keepdims=True)
            return (found / np.where(decisions > 1e-9, decisions, np.nan)).reshape(2, -1)

        return quantities, rates

    def shares(self) -> pl.DataFrame:
        quantities, rates = self._rates(by_step=False)
        return pl.DataFrame({"quantity": quantities}).hstack(changes(self.before, rates, self.level)).fill_nan(None)

    def by_step(self) -> pl.DataFrame:
        quantities, rates = self._rates(by_step=True)
        table = changes(self.before, rates, self.level).fill_nan(None)
        step, quantity = np.divmod(np.arange(len(table)), len(quantities))
        table = pl.DataFrame({"step": step, "quantity": pl.Series(quantities).gather(quantity)}).hstack(table)
        return table.filter(pl.col("before").is_not_null() | pl.col("after").is_not_null())

    def value(self) -> pl.DataFrame:
        sides = self.sides()
        table = changes(
            self.before, lambda values: np.array([[side.outlook(values).value] for side in sides]), self.level
        )
        return pl.DataFrame({"quantity": ["value"]}).hstack(table).fill_nan(None)

    def among(self, members: Array) -> "Question":
        """For some of the fitted episodes."""

        def restricted(fit: Fit) -> Fit:
            starts = fit.record.starts
            return fit.moved(fit.world, starts._replace(weights=starts.weights * members))

        return replace(self, before=restricted(self.before), after=restricted(self.after))

    def elasticities(self, columns: list[str]) -> pl.DataFrame:
        """Of each action's share, over the arc of the change."""
        ratio = self._ratio(columns)
        quantities, rates = self._rates(by_step=False)

        def logarithms(values: Array) -> Array:
            found = rates(values)
            return np.log(np.where(found > 0, found, np.nan)) / np.log(ratio)

        table = changes(self.before, logarithms, self.level).select("low", "high", elasticity="change")
        return pl.DataFrame({"quantity": quantities}).hstack(table["elasticity", "low", "high"]).fill_nan(None)

    def _ratio(self, columns: list[str]) -> float:
        """The one factor by which one column changed, wherever it did."""
        worlds = self.before.world, self.after.world
        if len(columns) == 1 and worlds[0].moves == worlds[1].moves:
            old, new = (Scope(world, columns).value(columns[0]) for world in worlds)
            if isinstance(old, np.ndarray) and isinstance(new, np.ndarray) and (old != new).any():
                with np.errstate(all="ignore"):
                    ratios = (new / old)[old != new]
                if 0 < ratios.min() <= ratios.max() < (1 + 1e-9) * ratios.min():
                    return float(ratios[0])
        raise InputError("An elasticity needs `set` to multiply one column by one number, as in cost=cost*1.1.")
