"""The columns that depend on where a trip starts and ends."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ...data.expressions import Levels, parse
from ...data.scope import Scope
from ...data.sources import BuiltIn, Featured, Source
from ...data.tables import key
from ...errors import InputError
from ...kernels.jit import Array
from ..globe import distances
from ..network.streets import Streets

LINK_SIZE, DISTANCE_LEFT, DESTINATION = "link_size", "distance_left", "destination_"


def is_own(name: str, network: Streets) -> bool:
    """Whether a name is one of them. The user's own columns come first."""
    is_special = key(name) in (LINK_SIZE, DISTANCE_LEFT) or key(name).startswith(DESTINATION)
    return is_special and key(name) not in map(key, network.column_names)


class Occasions(NamedTuple):
    """Moves, each as one trip sees it."""

    move: Array
    destination: Array
    unit: str  # of the destinations
    link_size: Array | None


class _Seen(Featured):
    def __init__(self, network: Streets, occasions: Occasions, names: Sequence[str]) -> None:
        self.network, self.occasions, self.names = network, occasions, names

    @property
    def moves(self) -> int:
        return len(self.occasions.move)

    @property
    def sources(self) -> Sequence[Source]:
        return ()

    def built_in(self) -> BuiltIn:
        return {name: partial(self._source, name) for name in self.names}

    def describe(self, move: int) -> str:
        _, destination, unit, _ = self.occasions
        label = str(self.network.labels(unit)[int(destination[move])])
        return f"{self.network.describe(int(self.occasions.move[move]))}, on the way to {unit} {label!r}"

    def _source(self, name: str) -> Source:
        if not is_own(name, self.network):
            source = self.network.find(name)
            assert source is not None
            return source.through(self.occasions.move)
        if key(name) == LINK_SIZE:
            assert self.occasions.link_size is not None
            return Source.built_in(name, self.occasions.link_size, None)
        if key(name) == DISTANCE_LEFT:
            return Source.built_in(name, self._distances(), None)
        return self._at_destination(name)

    def _last_nodes(self) -> Array:
        _, destination, unit, _ = self.occasions
        return destination if unit == "node" else self.network.junctions(DISTANCE_LEFT).ends[1, destination]

    def _at_destination(self, name: str) -> Source:
        network, column = self.network, key(name).removeprefix(DESTINATION)
        if self.occasions.unit == "link" and column in network.link_features.table:
            source = network.link_features.through(self.occasions.destination)
        elif network.node_features is not None and column in network.node_features.table:
            source = network.node_features.through(self._last_nodes())
        else:
            tables = "nodes table" if self.occasions.unit == "node" else "links table or the nodes table"
            raise InputError(f"{name!r} needs a column {column!r} in the {tables}.")
        return source._replace(table=source.table.with_columns(**{name: source.table[column]}))

    def _distances(self) -> Array:
        """From the end of the link entered: in km on the globe, and else in the coordinates' own unit."""
        network = self.network
        if network.coordinates is None:
            raise InputError(f"{DISTANCE_LEFT} needs the nodes' coordinates. Give them with `nodes`.")
        here = network.junctions().ends[1, network.link_of[self.occasions.move]]
        return distances(network.coordinates, here, self._last_nodes(), network.geographic)


def numbers(world: Featured, text: str) -> Array:
    expression = parse(text)
    value = Scope(world, expression.names).evaluate(expression)
    if isinstance(value, Levels):
        raise InputError(f"{text!r} is a category, and must be a number here. Compare it with something, as in a==b.")
    return value


def own_features(network: Streets, texts: Sequence[str], occasions: Occasions) -> Array:
    """Expressions × occasions."""
    features = np.empty((len(texts), len(occasions.move)))
    for row, text in zip(features, texts, strict=True):
        expression = parse(text)
        is_size = expression.is_name and key(expression.names[0]) == LINK_SIZE
        row[:] = occasions.link_size if is_size else numbers(_Seen(network, occasions, expression.names), text)
    return features
