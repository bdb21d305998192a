"""From the arguments of `fit` to checked demonstrations and features."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ..data.features import Features, encode_features
from ..data.tables import Reader, Table, key
from ..errors import InputError
from ..interfaces import Demonstrations
from ..network.network import Network
from ..reading import AnyWorld, demonstrations, demos_table
from ..tabular.coding import Coding
from ..tabular.contest import KnownExpert
from ..tabular.demos import index
from ..tabular.estimation import estimate
from ..tabular.history import lift, remembering
from ..tabular.log import read_log
from ..tabular.world import World
from .options import Options, names, refuse

ESTIMATE = "estimate"  # as a discount


@dataclass(frozen=True, kw_only=True)
class Tables:
    """The parts of a world as the user gave them."""

    world: AnyWorld | None
    tabular: Mapping[str, Any]  # transitions, features, discount, horizon, bins
    network: Mapping[str, Any]  # links, turns, nodes, coordinates
    reader: Reader


class Job(NamedTuple):
    world: AnyWorld
    demos: Demonstrations
    features: Features
    options: Options
    base: Any = None  # the demonstrations without history, in a tabular world


def _on_network(source: Any, tables: Tables, options: Options) -> Job:
    refuse({**tables.tabular, "start": options.start}, "on a network")
    if isinstance(network := tables.world, Network):
        refuse(tables.network, "when a network is given whole")
    elif tables.network["links"] is None:
        raise InputError("A network needs its links: give --links.")
    else:
        network = Network.from_tables(**tables.network, columns=tables.reader)
    if not (columns := names(options.use)) and options.reward != "tabular":
        offered = [
            name
            for source in (network.link_features, network.turn_features)
            if source
            for name in source.table.frame.columns
        ]
        raise InputError(
            f"Say which features to use, with --use. This network has: {', '.join([*offered, *network.built_in()])}."
        )
    columns, options = columns or ("link_constant",), options.settled(True, network=True, estimated=False)
    if options.history:
        network = replace(network, history=options.history)
    if options.reward != "tabular" or options.per == "link":
        network = network.simplest_for(columns)
    features = encode_features(network, columns, names(options.categories))
    if options.client is None or options.bootstrap or options.folds:
        return Job(network, demonstrations(source, network, tables.reader), features, options)
    from .cluster import ShardedTrips

    return Job(network, ShardedTrips.read(options.client, source, network, tables.reader), features, options)


def _tabular(table: Table, tables: Tables, options: Options) -> Job:
    given, reader, world, log = tables.tabular, tables.reader, tables.world, None
    timing = {"discount": 0.5 if given["discount"] == ESTIMATE else given["discount"], "horizon": given["horizon"]}
    if isinstance(timing["discount"], str):
        raise InputError(f"The discount is {timing['discount']!r}; give a number, or {ESTIMATE!r}.")
    coding = world.coding if isinstance(world, World) else Coding.of(reader, given["bins"], "state" in table)
    is_policy = "episode" not in table and "probability" in table
    if isinstance(world, World):
        refuse({name: given[name] for name in ("transitions", "bins")}, "when a world is given whole")
        if changes := {name: value for name, value in timing.items() if value is not None}:
            world = replace(world, **changes)
        world = world if given["features"] is None else world.with_features(reader(given["features"], "features"))
    elif given["transitions"] is not None:
        world = World.from_tables(given["transitions"], given["features"], **timing, columns=reader, bins=coding)
    elif is_policy:
        raise InputError(
            f"{table.name} is a policy, not episodes, so the dynamics cannot be estimated. Give --transitions."
        )
    else:
        if "trip" in table and "episode" not in table:
            raise InputError(f"{table.name} holds trips. Give their network with --links.")
        features = None if given["features"] is None else reader(given["features"], "features")
        world = estimate(log := read_log(table, coding), coding, features, **timing)

    columns = tuple(world.default_columns(options.reward != "tabular")) if options.use is None else names(options.use)
    options = options.settled(bool(columns), network=False, estimated=log is not None and world.estimated != "moves")
    if not columns and world.gamma == 1 and world.horizon is None and world.dynamics.terminal.any():
        columns = ("step_constant",)  # which keeps the values finite
    if is_policy:
        refuse({"history": options.history}, "on a known policy")
        expert = KnownExpert.read(table, world, options.start)
        return Job(world, expert, encode_features(world, columns, names(options.categories)), options, expert)
    refuse({"start": options.start}, "on episodes, which have their own first states")
    base = index(log or read_log(table, coding), world)
    world = remembering(world, options.history) if options.history else world
    return Job(world, lift(base, world), encode_features(world, columns, names(options.categories)), options, base)


def prepare(source: Any, tables: Tables, options: Options) -> Job:
    if not isinstance(tables.world, World | Network | None):
        raise InputError(
            f"The world must be a World or a Network, not a {type(tables.world).__name__}. Name tables by keyword."
        )
    if isinstance(tables.world, Network) or (
        tables.world is None and any(part is not None for part in tables.network.values())
    ):
        job = _on_network(source, tables, options)
    else:
        refuse(tables.network, "in a tabular world")
        job = _tabular(demos_table(source, tables.reader, trips=False), tables, options)
    tables.reader.check_used()
    remembers = job.options.reward == "tabular" and options.per != "link"
    if options.history and not remembers and "revisit" not in map(key, job.features.selection.columns):
        raise InputError(
            "--history has no effect unless the reward can see it. "
            "Add --reward tabular, or the feature 'revisit' to --use."
        )
    return job
