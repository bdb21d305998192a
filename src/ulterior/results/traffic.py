"""What a fit says of a network as a whole: flows, equilibria, skims, and where its trips or streets were odd."""

import warnings
from collections.abc import Iterable, Mapping
from typing import cast

import polars as pl

from ..data.formats import TableLike
from ..data.reader import Names, Reader
from ..errors import FitWarning, InputError
from ..options import Options
from ..worlds.network.congestion import Equilibrium, congested_table
from ..worlds.network.demand import notes_on
from ..worlds.network.names import Place
from ..worlds.network.streets import Streets
from .behaving import Behaving
from .side import Side


class Traffic(Behaving):
    def assigned(self, options: Options, reader: Reader) -> tuple[pl.DataFrame, Side]:
        fit, scope = self.for_demand(options, reader)
        side = Side.of(fit, scope, reader)
        if not side.forecasters[0].adds_up:
            raise InputError(f"Routes and flows are for networks, and this model was fitted {self.world.where}.")
        reader.check_used()
        flows = side.outlook(fit.estimate.values).amounts
        if side.congestion is None or "using" in options or "by_turn" in options:
            return side.keys.with_columns(flow=flows), side
        return congested_table(cast(Streets, fit.world.plain), side.congestion, side.flows), side

    def _warning(self, options: Options) -> tuple[pl.DataFrame, Side]:
        table, side = self.assigned(options, Reader())
        for note in notes_on(side.stranded):
            warnings.warn(note, FitWarning, stacklevel=3)
        return table, side

    def flows(
        self,
        demand: "TableLike | None" = None,
        by: str | None = None,
        *,
        congestion: Mapping[str, str] | None = None,
        using: Place | Iterable[Place] | None = None,
        by_turn: bool = False,
    ) -> pl.DataFrame:
        """Expected flows on a network, of all kinds of traveller. Stranded demand gets a `FitWarning`.

        Args:
            demand: Origin, destination, [demand] and perhaps attributes; by default the fitted trips.
            by: Whether its places are "link"s or "node"s.
            congestion: As for `equilibrium`.
            using: A link or a list of them, to count only the trips that use any.
            by_turn: Whether to give the flow of each turn.

        Returns:
            Link (or from_link and to_link) and flow.

        Examples:
            >>> round(driving.flows()["flow"].sum()) == len(trips)
            True
        """
        return self._warning(
            Options(demand=demand, by=by, congestion=congestion, using=using, by_turn=by_turn or None)
        )[0]

    def equilibrium(
        self, congestion: Mapping[str, str], demand: "TableLike | None" = None, by: str | None = None
    ) -> Equilibrium:
        """The stochastic equilibrium, where some columns of the links depend on their flow.

        Args:
            congestion: {column: expression in `flow` and the links' columns}.
            demand: As for `flows`.
            by: Whether its places are "link"s or "node"s.

        Returns:
            The table and its gap.

        Examples:
            >>> driving.equilibrium({"minutes": "minutes * (1 + flow / 500)"}).table.columns
            ['link', 'flow', 'minutes']
        """
        table, side = self._warning(Options(demand=demand, by=by, congestion=congestion or {}))
        return Equilibrium(table, side.gap)

    def skim(
        self,
        demand: "TableLike | None" = None,
        by: str | None = None,
        *,
        congestion: Mapping[str, str] | None = None,
        columns: Names | None = None,
        encoding: str | None = None,
    ) -> pl.DataFrame:
        """For each row of demand: the logsum, and the expected total of each feature. Null where there is no route.

        Args:
            demand: Origin, destination and [demand]; by default the fitted trips.
            by: Whether its places are "link"s or "node"s.
            congestion: As for `equilibrium`.
            columns: Other names for the table's columns.
            encoding: That of a text file which is not UTF-8.

        Returns:
            Origin, destination, demand, logsum (for a margin method, the best reward), and a column a feature.

        Examples:
            >>> driving.skim({"origin": [0], "destination": [30]}, by="node").columns[3:5]
            ['logsum', 'minutes']
        """
        fit, reader = self, Reader(columns, encoding=encoding)
        if congestion is not None:
            if "link_size" in self.features.selection.mentions and self.world.plain.find("link_size") is None:
                raise InputError("A skim under `congestion` would change the link sizes, which are those at free flow.")
            _, side = self.assigned(Options(demand=demand, by=by, congestion=congestion), reader)
            fit = self.on(self.world.congested(congestion, side.flows))
        routes = fit.routes(by)
        asked = routes.demand(demand, reader)
        reader.check_used()
        return routes.skim(asked, fit.features)

    def loops(self) -> pl.DataFrame:
        """The links in clusters of short loops that were damped.

        Returns:
            Link, cluster, whether the damping was fitted to trips, and the damping: a cost of entering the link.

        Examples:
            >>> driving.loops().shape
            (0, 4)
        """
        return self.kinds[0].behaviour.loops()

    @property
    def irregularities(self) -> pl.DataFrame | None:
        """Where the trips had gaps, joined nodes with parallel links, or could not be made; None if nowhere.

        Examples:
            >>> driving.irregularities is None
            True
        """
        return self.record.irregularities
