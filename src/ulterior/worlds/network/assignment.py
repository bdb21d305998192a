"""Demand, loaded on a network: flows, equilibria and skims."""

import warnings
from collections.abc import Mapping

import numpy as np
import polars as pl

from ...data.expressions import mentioned
from ...data.features import Features
from ...data.files import file_ending
from ...data.formats import TableLike
from ...data.reader import Reader
from ...errors import FitWarning, InputError
from ...kernels.jit import Array
from .congestion import TOLERANCE, Equilibrium, check_laws, congested_table, settle
from .demand import Demand, demand_in, notes_on, read_demand
from .planning import Planning, finite


class Assignment(Planning):
    def demand(self, demand: "TableLike | None" = None, reader: Reader | None = None) -> Demand:
        """From a table of origin, destination and [demand]; by default the fitted trips."""
        if demand is None:
            if self._starts is None:
                raise InputError("Give a demand table: origin, destination, demand.")
            starts = self._starts.checked()
            return Demand(starts.first, starts.last, starts.weights)
        if self.by != "node" and file_ending(demand, ".tntp"):
            raise InputError(f"{demand} is demand between nodes, and the places here are links. Give `by='node'`.")
        return demand_in(read_demand(demand, reader or Reader()), self.network, self.by, self._by_default)

    def _is_within(self, demand: Demand) -> Array:
        return (demand.origins == demand.destinations) & (demand.is_table and self.by == "node")

    def served(self, demand: Demand) -> tuple[Demand, float, float]:
        """The demand that travels; how much is stranded; and how much ends at the node where it starts."""
        is_within = self._is_within(demand)
        is_stranded = ~self.connected(demand.origins, demand.destinations) & ~is_within
        if is_stranded.all():
            self._pairs(demand.origins, demand.destinations)
        stranded, within = (float(demand.amounts[rows].sum()) for rows in (is_stranded, is_within))
        return demand.take(~is_stranded & ~is_within), stranded, within

    def load(self, demand: Demand) -> tuple[Array, Array]:
        """Each pair's value (log Z, or the best reward), and each arc's flow."""
        pairs = self._pairs(demand.origins, demand.destinations)
        if self.soft:
            log_z, flows = finite(self._paths.log_sums(pairs, np.bincount(pairs.of, demand.amounts)))
            return log_z[pairs.of], flows
        arcs, bounds = finite(self._paths.best(pairs))
        trip = np.repeat(np.arange(len(pairs.of)), np.diff(bounds))
        flows = np.bincount(arcs, demand.amounts[trip], len(self._by_arc))
        return np.bincount(trip, self._by_arc[arcs], len(pairs.of)), flows

    def entered(self, by_arc: Array) -> Array:
        """By link."""
        return np.bincount(self._routing.link + 1, by_arc, len(self.network.links) + 1)[1:]

    def turned(self, by_arc: Array) -> Array:
        """By turn."""
        turns = np.append(self.network.turn_of, -1)[self._routing.move]
        return np.bincount(turns[turns >= 0], by_arc[turns >= 0], self.network.turns.shape[1])

    def assign(self, demand: Demand, using: Array | None = None, by_turn: bool = False) -> tuple[Array, Array]:
        """Each pair's value, and the flows of all trips or of those `using` any of some links.

        A trip between links also counts on its first, which it never entered.
        """
        if not len(demand.amounts):
            return np.empty(0), np.zeros(self.network.turns.shape[1] if by_turn else len(self.network.links))
        values, by_arc = self.load(demand)
        flows = self.turned(by_arc) if by_turn else self.entered(by_arc)
        if self.by == "link" and not by_turn:
            flows += np.bincount(demand.origins, demand.amounts, len(flows))
        if using is None:
            return values, flows
        others = self.avoiding(using)
        avoids = np.exp(others.load(demand)[0] - values)
        avoids = (avoids if self.soft else avoids > 1 - 1e-9) * (self.by != "link" or ~np.isin(demand.origins, using))
        rest = flows - others.assign(demand._replace(amounts=demand.amounts * avoids), by_turn=by_turn)[1]
        return values, np.where(rest > 1e-11 * flows, rest, 0.0)

    def _travelling(self, demand: "TableLike | None") -> Demand:
        travelling, stranded, _ = self.served(self.demand(demand))
        for note in notes_on(stranded):
            warnings.warn(note, FitWarning, stacklevel=3)
        return travelling

    def flows(self, demand: "TableLike | None" = None) -> pl.DataFrame:
        """Each link's expected flow, for all pairs in one pass. Stranded demand gets a `FitWarning`.

        Args:
            demand: Origin, destination and [demand], or a TNTP file; by default the fitted trips.

        Returns:
            Link and flow.

        Examples:
            >>> flows = ulterior.Routes(network, tastes).flows({"origin": [0], "destination": [2], "demand": [100]})
            >>> flows["flow"].max() > 50
            True
        """
        _, flows = self.assign(self._travelling(demand))
        return pl.DataFrame({"link": self.network.links, "flow": flows})

    def equilibrium(
        self, congestion: Mapping[str, str], demand: "TableLike | None" = None, *, tolerance: float = TOLERANCE
    ) -> Equilibrium:
        """The flows at which no traveller would change, for weights by name. A fit has its own `equilibrium`.

        Args:
            congestion: {column: expression in `flow` and the links' columns}.
            demand: As for `flows`.
            tolerance: The relative gap at which to stop.

        Returns:
            The table and its gap.

        Examples:
            >>> jam = {"origin": [0], "destination": [30], "demand": [900]}
            >>> ulterior.Routes(network, tastes).equilibrium({"minutes": "minutes + flow / 500"}, jam).table.columns
            ['link', 'flow', 'minutes']
        """
        network, weights = self.network, self._weights
        if weights is None:
            raise InputError("`congestion` needs weights by name. For a fitted model, call its own `equilibrium`.")
        check_laws(congestion, mentioned(weights), self.soft)
        travelling = self._travelling(demand)

        def load(flows: Array) -> Array:
            return self.under(network.congested(congestion, flows).as_reward(weights)).assign(travelling)[1]

        flows, gap = settle(load, np.zeros(len(network.links)), tolerance)
        return Equilibrium(congested_table(network, congestion, flows), gap)

    def skim(self, demand: Demand, features: Features) -> pl.DataFrame:
        """Each pair's value, and its slope along each feature, which is that feature's expected total."""
        is_joined = self.connected(demand.origins, demand.destinations)
        is_within = self._is_within(demand)
        travelling = demand.take(is_joined & ~is_within)

        def values(change: Array | float) -> Array:
            found = np.where(is_within, 0.0, np.nan)
            found[is_joined & ~is_within] = self.under(self.reward + change).assign(travelling)[0]
            return found

        columns = [
            self._labels.gather(demand.origins).alias("origin"),
            self._labels.gather(demand.destinations).alias("destination"),
            pl.Series("demand", demand.amounts),
            pl.Series("logsum" if self.soft else "reward", values(0.0)),
        ]
        for name, feature, step in zip(features.selection.names, features.values, 1e-5 / features.scale, strict=True):
            taken = name in (column.name for column in columns)
            totals = (values(step * feature) - values(-step * feature)) / (2 * step)
            columns.append(pl.Series(f"total({name})" if taken else name, totals))
        return pl.DataFrame(columns).fill_nan(None)
