"""A world's moves, once for each context."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import polars as pl

from ...data.sources import BuiltIn, Outcomes, Source
from ...data.tables import Table
from ...errors import number_of
from ...kernels.jit import Array
from ...machine import require_memory
from ..base import BaseWorld, Parameters
from ..wrapping import WrappingWorld
from .contexts import Contexts, contexts


@dataclass(frozen=True, eq=False, repr=False)
class VariedMoves(WrappingWorld):
    base: BaseWorld
    attributes: Table  # a row for each episode
    pieces: tuple[str, ...]  # of expressions: those that the attributes settle
    categories: tuple[str, ...] = ()
    fineness: int = 0  # of an interpolation

    def __post_init__(self) -> None:
        for name in ("name", "where", "constant", "notes"):
            object.__setattr__(self, name, getattr(self.base, name))

    def __repr__(self) -> str:
        return f"{self.base!r}, by {', '.join(self.attributes.frame.columns)}"

    @cached_property
    def contexts(self) -> Contexts:
        found = contexts(self.attributes, self.pieces, self.categories, self.fineness)
        count = len(found.members)
        require_memory(300.0 * count * self.base.moves, f"{count:,} different rewards", "Round the attributes.")
        return found

    @property
    def count(self) -> int:
        return len(self.contexts.members)

    def mean_reward(self, reward: Array, weights: Array) -> Array:
        """By move of the base world, over episodes with these weights."""
        shares = np.array([weights[episodes] @ shares for episodes, shares in self.contexts.members])
        return shares @ reward.reshape(self.count, -1) / shares.sum()

    @property
    def moves(self) -> int:
        return self.count * self.base.moves

    @property
    def outline(self) -> str:
        what = number_of(self.count, "reward") if self.contexts.is_exact else f"{self.count:,} nodes of interpolation"
        return f"{self.base.outline}; {what} by {', '.join(self.attributes.frame.columns)}"

    @cached_property
    def _base_move(self) -> Array:
        return np.tile(np.arange(self.base.moves, dtype=np.int32), self.count)

    @cached_property
    def sources(self) -> Sequence[Source]:
        context = np.repeat(np.arange(self.count, dtype=np.int32), self.base.moves)
        return [
            *(source.through(self._base_move) for source in self.base.sources),
            Source(self.contexts.table, context),
        ]

    @property
    def pairs(self) -> pl.DataFrame:
        return self.sources[-1].by_move().hstack(self.base.pairs[self._base_move])

    def built_in(self) -> BuiltIn:
        return {name: partial(self._built_in, name) for name in self.base.built_in()}

    def _built_in(self, name: str) -> Source:
        return self.base.built_in()[name]().through(self._base_move)

    def describe(self, move: int) -> str:
        context, move = divmod(move, self.base.moves)
        values = self.contexts.table.frame.row(context, named=True).items()
        return f"{self.base.describe(move)}, with {', '.join(f'{name} {value}' for name, value in values)}"

    def outcomes(self) -> Outcomes | None:
        base = self.base.outcomes()
        if base is None:
            return None
        entries = np.tile(np.arange(len(base.move)), self.count)
        offsets = np.repeat(np.arange(self.count) * self.base.moves, len(base.move))

        def arriving(column: str) -> Source | None:
            source = base.arriving(column)
            return None if source is None else source.through(entries)

        return Outcomes(base.move[entries] + offsets, base.chance[entries], arriving)

    def vet(self, column: str) -> None:
        self.base.vet(column)

    def typical_size(self, text: str) -> float | None:
        return self.base.typical_size(text)

    def effective(self, features: Array) -> Array:
        return np.hstack([self.base.effective(part) for part in np.split(features, self.count, axis=1)])

    @property
    def endless(self) -> bool:
        return self.base.endless

    @property
    def has_estimated_dynamics(self) -> bool:
        return self.base.has_estimated_dynamics

    @property
    def has_history(self) -> bool:
        return self.base.has_history

    @property
    def hints(self) -> Mapping[str, float]:
        return self.base.hints

    def over(self, base: BaseWorld) -> Self:
        """The same contexts in another world."""
        other = replace(self, base=base)
        vars(other)["contexts"] = self.contexts
        return other

    def under(self, parameters: Parameters) -> Self:
        base = self.base.under(parameters)
        return self if base is self.base else self.over(base)
