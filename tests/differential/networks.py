"""Small towns, with the options and features of a network."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

import ulterior

from .combinations import TAILORED
from .routes import GAP, Ends, Roads
from .worlds import is_old

STREETS = [(0, 1), (0, 2), (1, 2), (1, 3), (2, 3), (2, 4), (3, 4), (3, 5), (4, 5), (1, 4), (5, 6), (4, 6)]
BACK_STREETS = [(2, 1), (4, 3), (5, 4), (3, 1)]
SPARE = 9  # the link that a mode or a condition closes
ENDS = {"node": [(0, 6), (0, 5), (1, 6)], "link": [(0, 10), (1, 11), (0, 8)]}


class Town(NamedTuple):
    links: pl.DataFrame
    nodes: pl.DataFrame
    tail: np.ndarray  # by link
    head: np.ndarray
    is_open: np.ndarray
    turns: np.ndarray  # links × links, whether they are open or not
    positions: np.ndarray  # by node: in km, as complex numbers

    def of(self, column):
        return (self.links if column in self.links else self.nodes)[column].to_numpy()


def _draw_turns(draw, names, tail, head):
    turns = head[:, None] == tail
    if draw.chance(0.25):
        turns[0, 2] = False
        before, after = np.nonzero(turns)
        draw.options["turns"] = {"from_link": np.array(names)[before], "to_link": np.array(names)[after]}
    return turns


def _draw_town(draw):
    rng = draw.rng
    streets = STREETS + BACK_STREETS * draw.trait("loops", 0.6) + [(2, 3)] * draw.trait("parallel links", 0.25)
    tail, head = np.array(streets).T
    links = {"link": [f"l{link}" for link in range(len(tail))], "from_node": [f"n{node}" for node in tail]}
    links |= {"to_node": [f"n{node}" for node in head], "cost": rng.uniform(0.3, 2, len(tail))}
    links |= {"grade": rng.uniform(-1, 1, len(tail)), "lanes": 1 + (np.arange(len(tail)) != SPARE)}
    positions = np.arange(7) / 2 + 1j * (np.arange(7) % 2) + rng.normal(0, 0.15, 7) + 1j * rng.normal(0, 0.15, 7)
    x, y = positions.real, positions.imag
    if draw.option("coordinates", 0.5, "projected", "lonlat") == "lonlat":
        x, y = 10 + x / 111.2 / np.cos(np.radians(50)), 50 + y / 111.2
    nodes = pl.DataFrame({"node": [f"n{node}" for node in range(7)], "x": x, "y": y, "charm": rng.normal(size=7)})
    is_open = links["lanes"] > 1
    if draw.option("mode", 0.2, "bike"):
        links["allowed_uses"] = np.where(is_open, "auto,bike", "auto")
    elif not draw.option("available", 0.2, "lanes > 1"):
        is_open[:] = True
    return Town(
        pl.DataFrame(links), nodes, tail, head, is_open, _draw_turns(draw, links["link"], tail, head), positions
    )


def _distances(draw, nodes):
    x, y = nodes["x"].to_numpy(), nodes["y"].to_numpy()
    if "coordinates=lonlat" not in draw:
        return np.hypot(x - x[:, None], y - y[:, None])
    x, y = np.radians(x), np.radians(y)
    chords = np.sin((y - y[:, None]) / 2) ** 2 + np.outer(np.cos(y), np.cos(y)) * np.sin((x - x[:, None]) / 2) ** 2
    return 2 * 6371.0088 * np.arcsin(np.sqrt(chords))


class States(NamedTuple):
    """Those of `Roads`. −1 stands for no link."""

    earlier: np.ndarray
    link: np.ndarray
    node: np.ndarray  # where the traveller then is
    available: np.ndarray  # states × states


def _states(town, by, has_history):
    turns = town.turns & town.is_open & town.is_open[:, None]
    rows = [(-1, link, town.head[link]) for link in np.flatnonzero(town.is_open)]
    if by == "node":
        rows += [(-1, -1, origin) for origin in sorted({origin for origin, _ in ENDS[by]})]
    if has_history:
        rows += [(before, link, town.head[link]) for before, link in np.argwhere(turns)]
    earlier, link, node = np.array(rows).T
    leads = np.where(link[:, None] >= 0, turns[link][:, link], node[:, None] == town.tail[link]) & (link >= 0)
    return States(earlier, link, node, leads & (earlier == (link[:, None] if has_history else -1)))


class Term(NamedTuple):
    item: str  # of `use`
    values: np.ndarray | float  # by context, state and next state
    weight: float


def _draw_shared_terms(draw, town, states):
    link, is_turn = states.link, states.link[:, None] >= 0
    headings = (town.positions[town.head] - town.positions[town.tail])[link]
    angles = np.degrees(np.angle(headings / headings[:, None]))
    terms = {"cost": Term("cost", town.of("cost")[link], -1.0), "link_constant": Term("link_constant", 1.0, -0.5)}
    terms |= draw.one_of(
        {"left_turn": Term("left_turn", is_turn & (angles > 40) & (angles < 177), -0.5)},
        {"steep": Term("steep=max(grade, 0) ** 2", town.of("grade")[link].clip(0) ** 2, -0.8)},
        {"charm": Term("charm", town.of("charm")[states.node], 0.2)},
        {"out_degree": Term("out_degree", town.turns.sum(axis=1)[link], -0.1)},  # Closed links count.
    )
    if "history" in draw:
        terms["revisit"] = Term("revisit", is_turn & (states.earlier[:, None] == link), 0.5)
    return terms


def _draw_own_terms(draw, town, states, goals):
    """Those that differ by context. `goals` has the node at which each ends."""
    terms, grade = {}, town.of("grade")[states.link]
    if draw.trait("attribute", 0.25):
        terms["old*grade"] = Term("old*grade", is_old(np.arange(len(goals)))[:, None, None] * grade, 0.4)
    if draw.trait("destination feature", 0.25):
        distances = _distances(draw, town.nodes)[goals][:, None, states.node]
        terms |= draw.one_of(
            {"keen": Term("keen=grade * destination_charm", grade * town.of("charm")[goals, None, None], 0.3)},
            {"distance_left": Term("distance_left", distances, -0.2)},
        )
    return terms


def _draw_overlap(draw, world, shared, grade):
    """With link size and nests."""
    if draw.trait("link_size", 0.25):
        base = draw.option("link_size_from", 0.6, {"cost": -1.2, "link_constant": -0.4})
        base = base or {name: world.truth[name] for name in shared}
        world = replace(world, truth=world.truth | {"link_size": -0.5}, base=base)
        draw.options["use"].append("link_size")
    if draw.option("nest", 0.25, "grade"):
        world = replace(world, truth=world.truth | {"nest(grade)": 0.3}, nests={"nest(grade)": grade})
    return world


def draw_world(draw):
    town = _draw_town(draw)
    by = "node" if draw.trait("trips of nodes", 0.5) else "link"
    if by == "node" and "parallel links" in draw:
        draw.trait("ambiguous links")
    has_history = "loops" in draw and draw.trait("history of links", 0.25) and draw.option("history", 1, 1)
    states = _states(town, by, has_history)
    is_link, labels = states.link >= 0, town.of(by)
    places = labels[states.node if by == "node" else states.link]
    may_start = ~is_link if by == "node" else states.earlier < 0
    pairs = np.repeat(ENDS[by], 2, axis=0)  # for the young and the old
    ends = [Ends(np.argmax(may_start & (places == labels[first])), labels[last]) for first, last in pairs]

    shared = _draw_shared_terms(draw, town, states)
    terms = shared | _draw_own_terms(draw, town, states, pairs[:, 1] if by == "node" else town.head[pairs[:, 1]])
    draw.options |= {"links": town.links, "nodes": town.nodes, "use": [term.item for term in terms.values()]}
    world = Roads(
        truth={name: term.weight for name, term in terms.items()},
        available=states.available,
        links=np.where(is_link, town.of("link")[states.link], ""),
        places=places,
        by=by,
        ends=ends,
        features={name: term.values + np.zeros((len(ends), *states.available.shape)) for name, term in terms.items()},
    )
    world = _draw_overlap(draw, world, shared, town.of("grade")[states.link] * is_link)
    if draw.trait("gaps", 0.25):
        world = replace(world, truth=world.truth | {GAP: 0.2}, has_tunnels=draw.trait("tunnels", 0.3))
    draw.option("drop_invalid", 0.2, True)
    # The docs do not say which moves a standard deviation is over, but in the simplest case they are the links.
    if "left_turn" not in terms and not draw.has(*TAILORED, "turns", "history", "attribute", "mode", "available"):
        world = replace(world, spreads={name: own[0, 0, is_link].std() for name, own in world.features.items()})
    if not draw.has("mode", "available") and draw.chance(0.25):
        given = {name: draw.options.pop(name) for name in ("links", "turns", "nodes", "coordinates") if name in draw}
        draw.options["world"] = ulterior.Network.from_tables(**given)
    return world
