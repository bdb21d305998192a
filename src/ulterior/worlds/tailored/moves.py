"""A network's moves, and a stand-in for each feature that differs from trip to trip."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self, cast

import numpy as np
import polars as pl

from ...choice.base import Parameter
from ...choice.corridors import Corridors, Entries, Journeys
from ...data.expressions import parse, part_name
from ...data.features import Features, Selection, reward_vector
from ...data.sources import BuiltIn, Rows, Source
from ...data.tables import Table, key
from ...kernels.jit import Array
from ..base import BaseWorld
from ..network.streets import Streets
from ..wrapping import WrappingWorld
from .ends import DESTINATION, LINK_SIZE, Occasions, numbers, own_features

_SMALL = 2_000_000  # arcs in all of the corridors, up to which each is the whole graph


def _column(text: str) -> str:
    """The name under which an expression is looked up, already worked out."""
    piece = parse(text)
    return piece.names[0] if piece.is_name else part_name(piece.source(piece.tree))


@dataclass(frozen=True, eq=False, repr=False)
class TailoredMoves(WrappingWorld):
    """Each stand-in is a copy of the first move on which one own feature is 1, and a last copy has none.

    So a linear reward's excess on a stand-in over that last copy is the feature's weight.
    """

    base: Streets
    own: tuple[str, ...]  # the expressions that depend on a trip's ends
    nests: tuple[str, ...]  # expressions by link
    common: Selection  # the plain model's features
    guide: Mapping[str, float]  # and its weights, which say where trips may well go
    sized_from: Mapping[str, float] | None  # the base weights of link size, if it is used
    least: float = 1e-10  # the flow under the guide at which a corridor ends

    name = Streets.name
    where = Streets.where
    units = Streets.units
    constant = Streets.constant

    def __post_init__(self) -> None:
        object.__setattr__(self, "notes", self.base.notes)

    def __repr__(self) -> str:
        return repr(self.base)

    @property
    def moves(self) -> int:
        return self.base.moves + len(self.own) + 1

    @property
    def outline(self) -> str:
        return self.base.outline

    @cached_property
    def base_move(self) -> Array:
        return np.pad(np.arange(self.base.moves), (0, len(self.own) + 1))

    @cached_property
    def sources(self) -> Sequence[Source]:
        return [source.through(self.base_move) for source in self.base.sources]

    @property
    def pairs(self) -> pl.DataFrame:
        return pl.concat([self.base.pairs, self.base.pairs.clear(len(self.own) + 1)])

    def built_in(self) -> BuiltIn:
        def common(name: str) -> Source:
            return self.base.built_in()[name]().through(self.base_move)

        def stand_in(k: int) -> Source:
            return Source.built_in(_column(self.own[k]), 1.0 * (np.arange(self.moves) == self.base.moves + k), None)

        own = {_column(text): partial(stand_in, k) for k, text in enumerate(self.own)}
        return {name: partial(common, name) for name in self.base.built_in()} | own

    def typical_size(self, text: str) -> float | None:
        if text not in self.own:
            return None
        base, rng = self.base, np.random.default_rng(0)
        unit = "link" if self.by_links_only(text) else "node"
        draws = (rng.integers(size, size=1000) for size in (base.moves, len(base.labels(unit))))
        [values] = own_features(base, [text], Occasions(next(draws), next(draws), unit, rng.random(1000)))
        return float(values.std()) or 1.0

    def by_links_only(self, text: str) -> bool:
        """Whether an expression can be worked out only for a destination that is a link."""
        names = (key(name).partition(DESTINATION)[2] for name in parse(text).names)
        return self.base.nodes is None or any(name in self.base.link_features.table for name in names)

    def describe(self, move: int) -> str:
        return self.base.describe(int(self.base_move[move]))

    @property
    def place_of(self) -> Array:
        return self.base.place_of[self.base_move]

    @property
    def place_labels(self) -> pl.Series:
        return self.base.place_labels

    def same_moves(self, new: BaseWorld) -> Array:
        return np.append(self.base.same_moves(cast(Self, new).base), np.arange(self.base.moves, self.moves))

    @property
    def hints(self) -> Mapping[str, float]:
        return self.guide

    def over(self, base: BaseWorld) -> Self:
        return replace(self, base=cast(Streets, base))

    @cached_property
    def _nests_by_link(self) -> Array:
        base = self.base
        table = base.link_features.table
        frame = base.link_features.by_move()
        if "out_degree" not in table:
            frame = pl.DataFrame([*frame, pl.Series("out_degree", base.out_degree)])
        rows = Rows(Table(table.name, frame))
        return np.reshape([numbers(rows, text) for text in self.nests], (len(self.nests), len(base.links)))

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        sizes = np.sqrt((self._nests_by_link**2).mean(axis=1))
        return tuple(
            Parameter(f"nest({text.strip('`')})", 0.0, float(size) or 1.0, is_share=False)
            for text, size in zip(self.nests, sizes, strict=True)
        )

    def nests_by_vertex(self, unit: str) -> Array:
        """Features × vertices. The choice of a trip's first link, from a node, has scale 1."""
        size = self.base.routing(unit).size
        if not self.nests:
            return np.zeros((0, size))
        links = self.base.link_at
        return np.pad(self._nests_by_link[:, links], ((0, 0), (0, size - len(links))))

    def by_arc(self, unit: str, weights: Mapping[str, float]) -> Array:
        base, names = self.base, self.common.names
        reward = np.array([weights.get(name, 0.0) for name in names], float) @ Features(base, self.common).values
        reward += reward_vector(base, {name: weight for name, weight in weights.items() if name not in names})
        return base.routing(unit).rewards(reward - base.damping[base.link_of])

    def _jobs(self, unit: str, origins: Array, destinations: Array) -> tuple[Array, Array, Array]:
        """Each corridor's origin and destination, and each trip's corridor. Only link size tells origins apart."""
        size = len(self.base.labels(unit))
        keys = destinations.astype(np.int64) * size + origins * (self.sized_from is not None)
        distinct, corridor = np.unique(keys, return_inverse=True)
        return distinct % size, distinct // size, corridor

    def is_small(self, unit: str, origins: Array, destinations: Array) -> bool:
        return len(self._jobs(unit, origins, destinations)[0]) * len(self.base.routing(unit).tail) <= _SMALL

    def corridors(
        self, unit: str, origins: Array, destinations: Array, passed: Array | None = None
    ) -> tuple[Corridors, Array]:
        """For some trips, with each one's corridor. `passed` has rows of a trip, and a vertex that it was seen at."""
        base, routing = self.base, self.base.routing(unit)
        firsts, lasts, corridor = self._jobs(unit, origins, destinations)
        keys = corridor * routing.size + routing.source[origins]
        if passed is not None:
            keys = np.append(keys, corridor[passed[0]] * routing.size + passed[1])
        seeds = np.stack(np.divmod(np.unique(keys), routing.size))

        def featured(entries: Entries) -> Array:
            moves = np.append(routing.move, -1)[entries.arc]
            earning = np.flatnonzero(moves >= 0)
            sizes = None if entries.link_size is None else entries.link_size[earning]
            if sizes is not None and unit == "link":  # A trip is on its first link without entering it.
                sizes += routing.link[entries.arc[earning]] == firsts[entries.corridor[earning]]
            features = np.zeros((len(self.own), len(moves)))
            occasions = Occasions(moves[earning], lasts[entries.corridor[earning]], unit, sizes)
            features[:, earning] = own_features(base, self.own, occasions)
            return features

        journeys = Journeys(routing.source[firsts], routing.sink[lasts], seeds)
        least = 0.0 if self.is_small(unit, origins, destinations) else self.least
        sized_from = None if self.sized_from is None else self.by_arc(unit, self.sized_from)
        return Corridors.cut(routing, journeys, self.by_arc(unit, self.guide), least, sized_from, featured), corridor


def uses_link_size(texts: Sequence[str]) -> bool:
    return any(key(name) == LINK_SIZE for text in texts for name in parse(text).names)
