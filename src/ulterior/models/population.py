"""How demonstrators differ: not at all, or by being of a few kinds.

A population has one or more *contexts*, each with its own parameters in the model's vector, and then parameters of
its own. Its *members* are the sets of parameters that somebody may act on.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np
import polars as pl
from scipy.special import log_softmax

from ..choice.base import Evaluation
from ..data.features import Features, Selection
from ..data.sources import Rows
from ..kernels.jit import Array
from ..worlds.base import Demonstrations

Range = Literal["share", "spread", "any"]  # from 0 to 1, from 0 up, or unbounded


class Inferred(NamedTuple):
    by_episode: Array  # the log-likelihood
    membership: Array  # members × episodes: the posterior


@dataclass(frozen=True, eq=False)
class Population:
    """Everybody is alike."""

    unit = "kind"  # what a context is called

    @property
    def contexts(self) -> int:
        return 1

    @property
    def ranges(self) -> dict[str, Range]:
        """Of those of its own parameters that have names, which come first."""
        return {}

    @property
    def size(self) -> int:
        """The number of its own parameters."""
        return len(self.ranges)

    @property
    def is_plain(self) -> bool:
        return type(self) is Population

    def name_in(self, context: int, name: str) -> str:
        return name if self.contexts == 1 else f"{self.unit}_{context + 1}:{name}"

    def members(self, contexts: Array, own: Array) -> tuple[Array, Array]:
        """Members × parameters, and the log of each one's share: a column for all, or one for each episode."""
        return contexts, np.zeros((1, 1))

    def among(self, demos: Demonstrations) -> Self:
        """For other episodes."""
        return self

    def infer(self, contexts: Array, own: Array, evaluations: Sequence[Evaluation], demos: Demonstrations) -> Inferred:
        """A person's episodes share one member, and so have equal parts of one log-likelihood."""
        by_member = np.array([evaluation.by_episode for evaluation in evaluations])
        if self.is_plain:
            return Inferred(by_member[0], np.ones_like(by_member))
        joint = self.members(contexts, own)[1] + demos.design.pooled(by_member.T).T
        top = joint.max(axis=0)
        odds = np.exp(joint - top)
        totals = odds.sum(axis=0)
        return Inferred((top + np.log(totals)) / demos.design.panel, odds / totals)

    def findings(self, members: Array, membership: Array) -> dict[str, Array]:
        """By episode: what its choices say of who made them."""
        return {f"{self.unit}_{context + 1}": shares for context, shares in enumerate(membership)}


def traits_of(demos: Demonstrations, selection: Selection) -> Array:
    """Episodes × (a constant, and then some features of their attributes)."""
    values = Features(Rows(demos.attributes(selection.mentions)), selection).values
    return np.column_stack([np.ones(values.shape[1]), values.T])


@dataclass(frozen=True, eq=False)
class Kinds(Population):
    """Its own parameters are the shares of all kinds but the first or, given some `terms`, those kinds' log-odds."""

    count: int
    terms: Selection | None = None  # of the attributes
    traits: Array | None = None  # their values, by episode

    @property
    def contexts(self) -> int:
        return self.count

    @property
    def ranges(self) -> dict[str, Range]:
        kinds = [f"kind_{kind + 1}" for kind in range(1, self.count)]
        if self.terms is None:
            return {f"share({kind})": "share" for kind in kinds}
        return {f"membership({kind}:{term})": "any" for kind in kinds for term in ("constant", *self.terms.names)}

    def members(self, contexts: Array, own: Array) -> tuple[Array, Array]:
        if self.traits is None:
            return contexts, np.log(np.maximum(np.append(1 - own.sum(), own), 1e-300))[:, None]
        odds = own.reshape(self.count - 1, -1) @ self.traits.T
        return contexts, log_softmax(np.vstack([0 * odds[0], odds]), axis=0)

    def among(self, demos: Demonstrations) -> Self:
        return self if self.terms is None else replace(self, traits=traits_of(demos, self.terms))


def by_person(demos: Demonstrations, columns: dict[str, Array]) -> pl.DataFrame:
    """Columns by episode as a table, which names each one's person if there are people."""
    people = demos.design.people
    return pl.DataFrame({"episode": demos.labels, **({} if people is None else {"person": people}), **columns})
