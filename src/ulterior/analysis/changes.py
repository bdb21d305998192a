"""A model's world, with some of its tables replaced."""

from typing import Any

from ..data.tables import Reader
from ..errors import InputError, listing
from ..fitting.options import refuse
from ..network.formats import edge_links
from ..network.network import Network
from ..reading import AnyWorld
from ..tabular.world import World

_TABULAR, _NETWORK = ("transitions", "features"), ("links", "turns", "nodes", "change", "close")


def _world(old: World, reader: Reader, transitions: Any = None, features: Any = None) -> World:
    new = old.base if transitions is None else World.from_tables(transitions, columns=reader, bins=old.coding)
    if features is not None:
        return new.with_features(reader(features, "features"))
    return new.with_features(old.base.feature_table()) if old.sources else new


def _network(
    old: Network,
    reader: Reader,
    links: Any = None,
    turns: Any = None,
    nodes: Any = None,
    change: Any = None,
    close: Any = None,
) -> Network:
    if links is None:
        refuse({"turns": turns, "nodes": nodes}, "without --links")
    elif (turns is None and old.listed_turns is not None) or (nodes is None and old.coordinates is not None):
        raise InputError(
            "--links is a whole new network, so it needs the model's --turns and --nodes again. "
            "To change some links, use --change."
        )
    new = old if links is None else Network.from_tables(links, turns, nodes, columns=reader)
    new = new if change is None else new.with_features(edge_links(reader(change, "changed links")))
    return new if close is None else new.closing(close)


def changed(old: AnyWorld, changes: dict[str, Any], reader: Reader) -> AnyWorld:
    if unknown := [name for name in changes if name not in _TABULAR + _NETWORK]:
        raise InputError(f"There is no option {listing(unknown)}. The changes are {listing(_TABULAR + _NETWORK)}.")
    if not (changes := {name: value for name, value in changes.items() if value is not None}):
        raise InputError("Say what changes: --features or --transitions; on a network, --close, --change or --links.")
    if isinstance(old, Network):
        refuse({name: changes.get(name) for name in _TABULAR}, "on a network")
        return _network(old, reader, **changes)
    refuse({name: changes.get(name) for name in _NETWORK}, "in a tabular world")
    return _world(old, reader, **changes)
