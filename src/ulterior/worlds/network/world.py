"""The network, as users and the layers above see it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Self, cast

import numpy as np
import polars as pl
import scipy.sparse as sp

from ...choice.base import Choice
from ...data.episodes import DemosLike, read_demos
from ...data.expressions import parse
from ...data.features import Selection
from ...data.formats import TableLike
from ...data.labels import as_category, find
from ...data.reader import Names, Reader
from ...data.scope import condition, with_changes
from ...data.sources import Rows, Source
from ...data.tables import Table, key
from ...errors import InputError, listing
from ...kernels.jit import Array
from ...options import Options
from ..base import BaseWorld, Behaviour, Demonstrations, Learned, Opened, refuse_unseen_history
from ..starts import Starts
from . import drawing
from .behaviour import NetworkBehaviour
from .demand import read_demand
from .geojson import geojson
from .names import Place, standard
from .published import LinksLike
from .sources import link_codes, read_network
from .streets import Streets
from .trips import Trips

if TYPE_CHECKING:
    import networkx
    from matplotlib.axes import Axes


class Network(Streets):
    """Directed links and the turns allowed between them. Build one with `from_tables` or `from_graph`.

    Attributes:
        links: The labels of the links.
        nodes: The labels of the nodes, or None if only links and turns were given.

    Examples:
        >>> network
        Network(143 links, 49 nodes, projected coordinates)
    """

    def __repr__(self) -> str:
        return f"Network({self.outline})"

    @classmethod
    def from_tables(
        cls,
        links: LinksLike,
        turns: "TableLike | None" = None,
        nodes: "TableLike | None" = None,
        *,
        coordinates: str | None = None,
        mode: str | None = None,
        columns: Names | None = None,
        encoding: str | None = None,
    ) -> Self:
        """Build a network from tables.

        Args:
            links: Link, from_node, to_node and features; or TNTP, GraphML, a GIS file or a GMNS folder.
            turns: From_link, to_link and features. Without it, every turn through a shared node is allowed.
            nodes: Node, x and y, and features.
            coordinates: "lonlat", "projected" or a code like "EPSG:3035"; by default the file or the numbers decide.
            mode: The use, among the `allowed_uses`, whose links and turns to keep open.
            columns: Your names for our columns, as {ours: yours}.
            encoding: That of text files which are not UTF-8.

        Returns:
            The network.

        Examples:
            >>> ulterior.Network.from_tables({"link": ["a", "b"], "from_node": [1, 2], "to_node": [2, 3]})
            Network(2 links, 3 nodes)
        """
        return read_network(cls, links, turns, nodes, coordinates, Reader(columns, encoding=encoding), mode)

    @classmethod
    def from_graph(cls, graph: "networkx.Graph", *, coordinates: str | None = None) -> Self:
        """Build a network from a NetworkX or OSMnx graph.

        Args:
            graph: Its edges' attributes become features, and its nodes' x and y coordinates.
            coordinates: "lonlat" or "projected"; by default the graph's CRS or the numbers decide.

        Returns:
            The network, in which edge (u, v, key) is the link `u-v-key`.

        Examples:
            >>> import networkx
            >>> ulterior.Network.from_graph(networkx.MultiDiGraph([(1, 2)])).links.to_list()
            ['1-2-0']
        """
        return cls.from_tables(graph, coordinates=coordinates)

    def with_features(self, links: TableLike) -> Self:
        """The same network with new feature values for some links.

        Args:
            links: Link (or u, v and key) and the columns that change. An undirected link changes both ways. A table
                of every link may bring new columns.

        Returns:
            A new network.

        Examples:
            >>> tolled = network.with_features({"link": [7], "minutes": [30.0]})
            >>> ulterior.what_if(driving, tolled).table["change"][7] < -10
            True
        """
        table = standard(Reader()(links, "changed links"))
        listed = link_codes(self, table, "link")
        table.distinct(listed, "link")
        codes, rows = self.both_ways(listed)
        order = np.argsort(codes)
        old = self.link_features.table
        frame = self.link_features.by_move()
        for column in table.without("link").frame:
            if column.name not in old:
                if len(codes) < len(self.links):
                    known = listing(frame.columns)
                    raise InputError(f"{table.name} has a column {column.name!r}, and the network has only {known}.")
                frame = pl.DataFrame([*frame, table.typed()[column.name].gather(rows[order])])
                continue
            values = frame[old[column.name].name]
            if values.dtype.is_numeric() or values.dtype == pl.Boolean:
                values, column = values.cast(pl.Float64), pl.Series(table.numbers(column.name))
            else:
                values, column = values.cast(pl.String), column.cast(pl.String)
            frame = frame.with_columns(values.clone().scatter(codes[order], column.gather(rows[order])))
        return self.alike(link_features=Source(Table(f"{old.name} with {table.name}", frame)))

    def closing(self, links: Place | Iterable[Place]) -> Self:
        """The same network with no way into some links.

        Args:
            links: A link, or a list of them. An undirected link closes both ways.

        Returns:
            A new network.

        Examples:
            >>> ulterior.Routes(network.closing([7]), tastes).flows({"origin": [0], "destination": [30]})["flow"][7]
            0.0
        """
        closed, _ = self.both_ways(self.locate(links, "link"))
        return replace(self, closed=np.unique(closed) if self.closed is None else np.union1d(closed, self.closed))

    def read(self, source: DemosLike, reader: Reader, held_out: bool = False) -> Trips:
        return Trips.read(read_demos(source, reader, "trip", ("link",)), self, drop_invalid=reader.drops_invalid())

    def open(self, source: DemosLike, options: Options, reader: Reader) -> Opened:
        if self.loops is not None or self.losses is not None:  # They belong to another fit.
            return self.alike(loops=None, losses=None).open(source, options, reader)
        # Draws and folds need all of the trips at hand, and are themselves spread over a cluster.
        if "client" not in options or "bootstrap" in options or "folds" in options:
            return super().open(source, options, reader)
        client = options.take("client")

        def sharded(network: BaseWorld) -> Demonstrations:
            from .shards import ShardedTrips

            return ShardedTrips.read(client, source, cast(Network, network), reader)

        return Opened(self, sharded)

    @classmethod
    def open_tables(cls, source: DemosLike, options: Options, reader: Reader) -> Opened:
        """The network of a fit's tables."""
        if "links" not in options:
            raise InputError("A network needs its links: give `links`.")
        links, turns, nodes, coordinates = map(options.take, ("links", "turns", "nodes", "coordinates"))
        return read_network(cls, links, turns, nodes, coordinates, reader, options.take("mode")).open(
            source, options, reader
        )

    def feature_columns(self, use: Sequence[str] | None, kind: object) -> tuple[str, ...]:
        if use or kind == "tabular":
            return tuple(use or ())
        tables = [source.table for source in (self.link_features, self.turn_features) if source is not None]
        offered = [*(name for table in tables for name in table.frame.columns), *self.built_in()]
        raise InputError(f"Say which features to use, with `use`. This network has: {', '.join(offered)}.")

    def grounding(self) -> tuple[str, ...]:
        return (self.constant,)

    def for_reward(self, columns: Sequence[str], per: str | None, options: Options) -> Self:
        network, length = self, options.whole("history", least=1)
        if length:
            refuse_unseen_history(columns, per == "turn")
            network = replace(self, history=length)
        if "available" in options:
            network = replace(network, available=options.take("available"))
            condition(network.simplest_for([]), options.take("available"), strict=True)
        return network.with_turning(True) if per == "turn" else network.simplest_for(columns)

    def behaviour(self, learned: Learned) -> Behaviour:
        return NetworkBehaviour(self, learned)

    def changed(self, options: Options, reader: Reader) -> BaseWorld:
        if "links" not in options and ("turns" in options or "nodes" in options):
            raise InputError("`turns` and `nodes` belong to a whole new network, so give its `links` too.")
        self._require_change(options, "set", "close", "change", "links")
        network: Network = self
        if "links" in options:
            links, turns, nodes = map(options.take, ("links", "turns", "nodes"))
            if (turns is None and self.listed_turns is not None) or (
                nodes is None and self.node_features is not None and self.shapes is None
            ):
                raise InputError(
                    "`links` is a whole new network, so it needs the model's `turns` and `nodes` again. "
                    "To change some links, use `change`."
                )
            network = read_network(Network, links, turns, nodes, None, reader, self.mode)
        if "change" in options:
            network = network.with_features(reader(options.take("change"), "changed links"))
        if "set" in options:
            network = network._setting(options.take("set"))
        if "close" in options:
            network = network.closing(options.take("close"))
        return network

    def _setting(self, changes: Mapping[str, str]) -> Self:
        """A link's column may be set from the other columns of links, and a turn's from those of turns."""
        rows, turns = Rows(self._by_link.with_columns(link=as_category(self.links))), self.turn_features
        of_turns = {name: text for name, text in changes.items() if turns is not None and name in turns.table}
        if turns is not None:
            [turns] = with_changes(Rows(turns.table), [turns], of_turns)
        [links] = with_changes(rows, rows.sources, {name: changes[name] for name in changes.keys() - of_turns.keys()})
        return self.alike(link_features=Source(links.table.without("link")), turn_features=turns)

    @cached_property
    def _by_link(self) -> Table:
        return Table(self.link_features.table.name, self.link_features.by_move())

    def congested(self, laws: Mapping[str, str], flows: Array) -> Self:
        for name, text in laws.items():
            if "flow" not in map(key, parse(text).names):
                raise InputError(f"`congestion`: {text!r} does not mention `flow`, so {name!r} would not depend on it.")
            if name not in self._by_link:
                raise InputError(f"`congestion`: the links have no column {name!r}.")
        rows = Rows(self._by_link.without("flow").with_columns(flow=pl.Series(flows)))
        [changed] = with_changes(rows, rows.sources, laws)
        columns = {changed.table[name].name: changed.table[name] for name in laws}
        for name, column in columns.items():
            is_bad = ~np.isfinite(column.cast(pl.Float64, strict=False).to_numpy())
            if is_bad.any():
                link, flow = str(self.links[int(is_bad.argmax())]), flows[is_bad.argmax()]
                raise InputError(f"`congestion`: {name!r} is not finite for link {link!r} at a flow of {flow:g}.")
        return self.alike(link_features=Source(self._by_link.with_columns(**columns)))

    def demand_table(self, source: object, reader: Reader) -> Table:
        return read_demand(cast("TableLike", source), reader)

    def adopt(self, new: BaseWorld, selection: Selection) -> BaseWorld:
        """It gets this network's history, and tells turns apart if this one does."""
        new = cast(Network, super().adopt(new, selection))
        if new.available is None and self.available is not None:
            new = replace(new, available=self.available)
        if self.loops is not None and new.loops is None:
            links = find(self.links.gather(self.loops.links), new.links)
            new = new.alike(loops=self.loops._replace(links=links[links >= 0], cluster=self.loops.cluster[links >= 0]))
        if new.history != self.history:
            new = replace(new, history=self.history)
        return new.with_turning(True) if self.turning else new.simplest_for(selection.mentions)

    def carry(self, starts: Starts, new: BaseWorld) -> Starts:
        codes = np.append(find(self.labels(starts.unit), cast(Network, new).labels(starts.unit)), -1)
        return starts._replace(first=codes[starts.first], last=codes[starts.last])

    def within(self, larger: BaseWorld, rules: tuple[Choice, Choice]) -> bool:
        return isinstance(larger, Network) and self.history <= larger.history and self.links.equals(larger.links)

    def shaping(self) -> sp.csr_array:
        routing = self.routing("link" if self.nodes is None else "node")
        arcs = np.flatnonzero(routing.move >= 0)
        enter, leave = (
            sp.csr_array((np.ones(len(arcs)), (routing.move[arcs], ends[arcs])), (self.moves, routing.size))
            for ends in (routing.head, routing.tail)
        )
        return enter - leave

    @property
    def has_map(self) -> bool:
        return self.coordinates is not None

    def draw(self, ax: "Axes", reward: Array) -> None:
        by_link = pl.DataFrame({"link": self.links, "reward_per_link": reward[-len(self.links) :]})
        self.draw_table(ax, Table("The rewards", by_link), None)

    def draw_table(self, ax: "Axes", table: Table, column: str | None) -> None:
        drawing.draw_table(self, ax, table, column)

    def geojson(self, table: Table) -> dict[str, object]:
        return geojson(self, table)
