"""One way in for demonstrations and rewards, whatever the kind of world."""

from typing import Any

from .data.episodes import from_lists
from .data.tables import Reader, Table
from .kernels.jit import Array
from .network import routes
from .network.network import Network
from .network.trips import Trips, read_trips
from .tabular import planning
from .tabular.demos import Demos, index
from .tabular.estimation import seen_stretches
from .tabular.history import lift
from .tabular.log import read_log
from .tabular.world import World

AnyWorld = World | Network


def demos_table(source: Any, reader: Reader, trips: bool) -> Table:
    if trips:
        return reader(from_lists(source, "trip", ("link",), ("u", "v", "key")), "trips")
    return reader(from_lists(source, "episode", ("state", "action")), "demos")


def demonstrations(source: Any, world: AnyWorld, reader: Reader, held_out: bool = False) -> Demos | Trips:
    """Episodes that are `held_out` may make moves that a world of logged moves has never seen."""
    if isinstance(source, Demos | Trips) and source.world is world:
        return source
    table = demos_table(source, reader, isinstance(world, Network))
    if isinstance(world, Network):
        return read_trips(table, world)
    log = read_log(table, world.coding)
    if held_out and world.estimated == "moves" and world.horizon is None and log.action is None:
        log = seen_stretches(log, world.base)
    return lift(index(log, world.base), world)


def as_reward(world: AnyWorld, reward: Any) -> Array:
    return routes.as_reward(world, reward) if isinstance(world, Network) else planning.as_reward(world, reward)
