"""What any estimator is, and the parts of what it reports."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from ..choice.base import LIKELIHOODS, Derivatives, Tally
from ..kernels.jit import Array
from ..models.model import Model
from ..models.objective import Objective, Position, Surface
from ..options import Progress
from ..worlds.base import Demonstrations, Learned
from ..worlds.starts import Starts


@dataclass(frozen=True, eq=False)
class Diagnostics:
    """Did it work?"""

    converged: bool
    reason: str  # why the estimator stopped
    iterations: int | None = None
    bounded: bool = False  # not converged, yet known to lie between its bounds
    determined: int | None = None  # how many parameters the data determined, where that can be counted
    certificate: Mapping[str, float | None] = field(default_factory=dict)  # a margin method's bounds
    measures: Mapping[str, float | None] = field(default_factory=dict)
    rounds: pl.DataFrame | None = None  # progress, a row a round
    candidates: pl.DataFrame | None = None  # each number of kinds tried
    folds: pl.DataFrame | None = None
    notes: tuple[str, ...] = ()
    judged: bool = True  # or else nothing shows whether a simulator's agent is good

    @property
    def is_undetermined(self) -> bool:
        return not self.converged and not self.judged

    @property
    def why(self) -> str:
        """The reason, for where no heading says that the verdict is open."""
        return f"undetermined, since {self.reason}" if self.is_undetermined else self.reason

    @property
    def trustworthy(self) -> bool:
        return self.converged or self.bounded


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """How sure is it? Arrays are over the model's named parameters, with NaN for those that have no error."""

    covariances: Mapping[str, Array] = field(default_factory=dict)  # by kind of error
    added: Array | None = None  # in models from before 0.3: what estimated dynamics add to the intervals alone
    draws: Array | None = None  # the bootstrap's
    profiles: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # 95% likelihood-ratio intervals
    posterior: Array | None = None  # chains × draws × all of the parameters, named or not
    pieces: int = 0  # that the bootstrap cut each episode into, if they were too few to draw whole

    def of(self, named: Array) -> Self:
        """For some of the parameters."""
        block = np.ix_(named, named)
        return replace(
            self,
            covariances={kind: covariance[block] for kind, covariance in self.covariances.items()},
            added=None if self.added is None else self.added[block],
            draws=None if self.draws is None else self.draws[:, named],
        )


class Workings(NamedTuple):
    """Where a likelihood's optimiser ended. Later steps of the same fit start from here; a result drops it."""

    surface: Surface[Any]
    position: Position
    derivatives: Derivatives | None = None

    def in_pieces(self, pieces: Demonstrations) -> "Workings":
        """At the same point, with a score for each piece of the episodes."""
        surface = self.surface.on(pieces)
        position = surface.at(self.position.point)
        assert position is not None  # Cutting episodes up changes no value.
        return Workings(surface, position, surface.derivatives(position))


@dataclass(frozen=True, eq=False)
class Estimate:
    method: str
    model: Model  # as it was fitted, with whatever the estimator chose: a penalty, or a number of kinds
    values: Array
    diagnostics: Diagnostics
    uncertainty: Uncertainty = field(default_factory=Uncertainty)
    policy: Any = None  # one that was learned beside the reward: an `Apprentice`, or a simulator's `Pilot`
    totals: Array | None = None  # with no likelihood, 2 × features: the expert's totals an episode, and the learner's
    workings: Workings | None = None

    def __post_init__(self) -> None:
        model = self.model
        if self.values.shape != (model.population.contexts * model.width + model.population.size,):
            raise ValueError("the values do not match the parameters")
        for array in (self.values, *self.uncertainty.covariances.values()):
            array.flags.writeable = False

    @property
    def named_values(self) -> Array:
        return self.values[self.model.named.positions]

    def diagnosed(self, **changes: Any) -> Self:
        return replace(self, diagnostics=replace(self.diagnostics, **changes))

    def noting(self, note: str) -> Self:
        return self.diagnosed(notes=(*self.diagnostics.notes, note))

    def evaluated(self, demos: Demonstrations) -> Self:
        """With its likelihood worked out, if it has one and the estimator left none."""
        if self.workings is not None or self.model.choice.rule not in LIKELIHOODS:
            return self
        objective = Objective(self.model, demos)
        position = objective.at(objective.coordinates.point(self.values))
        return self if position is None else replace(self, workings=Workings(objective, position))

    def in_context(self, context: int) -> Self:
        """One kind's estimate."""
        model, named = self.model, len(self.model.slots)
        return replace(
            self,
            model=model.single,
            values=model.by_context(self.values)[context],
            diagnostics=replace(self.diagnostics, determined=None, candidates=None),
            uncertainty=self.uncertainty.of(context * named + np.arange(named)),
        )

    def as_member(self, member: Array) -> Self:
        """For one set of a context's parameters, with no errors."""
        return replace(self, model=self.model.single, values=member, uncertainty=Uncertainty())

    def learned(self, starts: Starts, tally: Tally | None = None) -> Learned:
        """What a world needs, to behave by an estimate of one context."""
        model, reward = self.model, self.model.reward
        [values] = model.reward_values(self.values)
        [parameters] = model.choice_values(self.values)
        return Learned(
            reward.fitted(values),
            model.choice.rule,
            parameters,
            starts,
            reward.features,
            partial(reward.predict, values),
            reward.linear,
            reward.by_place,
            tally,
            self.policy,
        )


class Estimator(ABC):
    """Its fields are its options. To use one of your own, pass it to `fit` as `method`."""

    rule: str  # the choice rule that it assumes

    @property
    def method(self) -> str:
        """Its name, in results."""
        return self.rule

    @abstractmethod
    def __call__(self, model: Model, demos: Demonstrations, progress: Progress, start: Array | None = None) -> Estimate:
        """`start` is the values of a like fit, which it may ignore."""
