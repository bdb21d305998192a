"""Demonstrations, sorted into the contexts of their attributes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from ...choice.base import Choice, Contest, Likelihood
from ...choice.contexts import ContextLikelihood
from ...errors import InputError
from ...kernels.jit import Array
from ..base import Demonstrations, Parameters, Relearning, common_fields
from ..wrapping import WrappingDemos
from .moves import VariedMoves


@dataclass(frozen=True, eq=False, kw_only=True)
class VariedDemos(WrappingDemos):
    world: VariedMoves

    @classmethod
    def of(cls, whole: Demonstrations, world: VariedMoves) -> Self:
        return cls(world=world, whole=whole, **common_fields(whole))

    def _of(self, whole: Demonstrations) -> Self:
        """The same episodes in another version of the base world."""
        return replace(self, whole=whole, world=self.world.over(whole.world))

    @cached_property
    def parts(self) -> list[Demonstrations]:
        """Each context's episodes. The nodes of one interpolation share theirs."""
        members = self.world.contexts.members
        distinct = {id(episodes): episodes for episodes, _ in members}
        everyone = len(self.weights)
        taken = {key: self.whole if len(rows) == everyone else self.whole.take(rows) for key, rows in distinct.items()}
        return [taken[id(episodes)] for episodes, _ in members]

    @property
    def digest(self) -> int:
        return self.whole.digest

    @property
    def gaps(self) -> int:
        return self.whole.gaps

    def totals(self) -> sp.csr_array:
        whole, size = self.whole.totals(), len(self.weights)
        shares = (np.bincount(episodes, own, size) for episodes, own in self.world.contexts.members)
        return sp.hstack([sp.diags_array(own) @ whole for own in shares], format="csr")

    def moves_made(self) -> Array:
        moves, count = self.world.base.moves, self.world.count
        return np.concatenate([i * moves + part.moves_made()[:: 1 + count // 4] for i, part in enumerate(self.parts)])

    def choice(self, rule: str) -> Choice:
        return self.whole.choice(rule)

    def likelihood(self, choice: Choice) -> Likelihood:
        parts = [part.likelihood(choice) for part in self.parts]
        return ContextLikelihood(parts, self.world.contexts.members, self.world.base.moves)

    def under(self, parameters: Parameters) -> Self:
        return self._of(self.whole.under(parameters))

    def shortsighted(self) -> Sequence[Self]:
        return list(map(self._of, self.whole.shortsighted()))

    def relearning(self) -> Relearning:
        relearned = self.whole.relearning()
        return lambda weights, part, parts: self._of(relearned(weights, part, parts)).weighted(weights)

    def unseen_share(self) -> float:
        return self.whole.unseen_share()

    def loop_finder(self) -> Any:
        return self.whole.loop_finder()

    def damped(self, loops: Any) -> Self:
        whole = self.whole.damped(loops)
        return replace(self._of(whole), notes=whole.notes)

    def revised(self, reward: Array, parameters: Parameters) -> Self | None:
        whole = self.whole.revised(self.world.mean_reward(reward, self.weights), parameters)
        return None if whole is None else self._of(whole)

    @property
    def tolerance(self) -> float:
        return self.whole.tolerance

    def finer(self) -> Self | None:
        whole = self.whole.finer()
        if self.world.contexts.is_exact:
            return None if whole is None else self._of(whole)
        other = self if whole is None else self._of(whole)
        return replace(other, world=replace(other.world, fineness=self.world.fineness + 1))

    def contest(self, divergence: str | None) -> Contest:
        raise InputError("The margin methods find one policy for everybody, so they take no attributes.")
