"""A simulated street network, for examples, tests and benchmarks."""

import numpy as np
import polars as pl
import scipy.sparse as sp

from ...errors import InputError
from .world import Network


def city_tables(width: int, height: int | None = None, seed: int = 0) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The links and nodes of `city`."""
    from scipy.sparse.csgraph import connected_components

    height = width if height is None else height
    rng = np.random.default_rng(seed)
    if min(width, height) < 2:
        raise InputError("A city needs at least 2 × 2 junctions.")
    node = np.arange(width * height)
    row, column = np.divmod(node, width)
    points = 150.0 * (np.column_stack([column, row]) + rng.uniform(-0.28, 0.28, (len(node), 2)))
    east, north = node[column < width - 1], node[row < height - 1]
    streets = np.concatenate([[east, east + 1], [north, north + width]], axis=1)
    main = np.concatenate([row[east], column[north]]) % 5 == 2
    luck = rng.random(streets.shape[1])
    # Of the side streets, 14% are missing and 12% are one-way.
    kept = np.concatenate([main | (luck > 0.2), main | (luck > 0.26) | ((luck > 0.14) & (luck <= 0.2))])
    tail, head = np.hstack([streets, streets[::-1]])[:, kept]
    main = np.tile(main, 2)[kept]
    graph = sp.csr_array((np.ones(len(tail)), (tail, head)), (len(node), len(node)))
    _, part = connected_components(graph, connection="strong")
    inside = part == np.bincount(part).argmax()
    tail, head, main = (values[inside[tail] & inside[head]] for values in (tail, head, main))
    length = np.hypot(*(points[head] - points[tail]).T).round(1)
    speed = np.where(main, 50.0, 30.0) * rng.uniform(0.75, 1.1, len(main))
    links = {"link": np.arange(len(tail)), "from_node": tail, "to_node": head, "length": length}
    links |= {"minutes": (0.06 * length / speed).round(4), "road": np.where(main, "main", "side")}
    nodes = {"node": node, "x": points[:, 0].round(1), "y": points[:, 1].round(1)}
    return pl.DataFrame(links), pl.DataFrame(nodes).filter(inside)


def city(width: int, height: int | None = None, *, seed: int = 0) -> Network:
    """Irregular blocks between width × height junctions, with main roads, dead ends and one-way streets.

    Args:
        width: Junctions across.
        height: Junctions up; by default the same.
        seed: Which city.

    Returns:
        A network whose links have a `length` in metres, a travel time in `minutes`, and a `road`: "main" or "side".

    Examples:
        >>> len(ulterior.worlds.city(7).nodes)
        49
    """
    links, nodes = city_tables(width, height, seed)
    return Network.from_tables(links, nodes=nodes, coordinates="projected")
