"""The parts of a result, its verdict, and its kinds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from ..data.features import Features
from ..errors import InputError
from ..estimators.estimate import Estimate
from ..estimators.record import Record
from ..models.model import Model
from ..models.random import Random
from ..worlds.base import BaseWorld


@dataclass(frozen=True, eq=False, repr=False)
class Parts:
    estimate: Estimate  # the model, its parameters' values, their uncertainty, and the diagnostics
    record: Record  # of the demonstrations
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the user's own column names

    def __getstate__(self) -> dict[str, object]:
        """A copy works out again whatever was cached."""
        return {part.name: getattr(self, part.name) for part in fields(self)}

    @property
    def model(self) -> Model:
        return self.estimate.model

    @property
    def features(self) -> Features:
        return self.model.reward.features

    @cached_property
    def world(self) -> BaseWorld:
        """The world that was fitted in, with any history and any estimated dynamics or discount.

        Examples:
            >>> model.world
            World(36 states, 144 state-action pairs, discount 0.9)
        """
        return self.model.reward.world.under(self.model.choice_values(self.estimate.values)[0])

    @property
    def method(self) -> str:
        """The name of the method.

        Examples:
            >>> model.method
            'causal'
        """
        return self.estimate.method

    @property
    def converged(self) -> bool:
        """Whether the fit reached its optimum.

        Examples:
            >>> model.converged
            True
        """
        return bool(self.estimate.diagnostics.converged)

    @property
    def trustworthy(self) -> bool:
        """Converged or, for `lagrangian`, ended as that method does, with its bounds stated."""
        return bool(self.estimate.diagnostics.trustworthy)

    @property
    def failure(self) -> tuple[str, ...]:
        """The first of the warnings, if the fit cannot be trusted."""
        return () if self.trustworthy else (f"The fit did not converge: {self.estimate.diagnostics.why}.",)

    @property
    def notes(self) -> tuple[str, ...]:
        return (*self.estimate.diagnostics.notes, *self.world.notes, *self.record.notes)

    @property
    def warnings(self) -> tuple[str, ...]:
        """Why the fit failed, if it did, and then every note on it.

        Examples:
            >>> ulterior.fit(demos, world, use="f0,step_constant").warnings[0]
            "The data cannot determine 'step_constant'..."
        """
        return (*self.failure, *self.notes)

    @property
    def log_likelihood(self) -> float | None:
        """The total, in nats; None for a margin method or a simulator.

        Examples:
            >>> model.log_likelihood < 0
            True
        """
        return self.record.log_likelihood

    @property
    def certificate(self) -> dict[str, float | None]:
        """A margin method's bounds, in the units of the scaled features.

        Examples:
            >>> list(ulterior.fit(demos, world, method="max-margin").certificate)
            ['margin', 'lower_bound', 'upper_bound']
        """
        return dict(self.estimate.diagnostics.certificate)

    @property
    def rounds(self) -> pl.DataFrame | None:
        """Bounds by round, held-out scores by penalty or step, or the discount's profile likelihood.

        Examples:
            >>> ulterior.fit(demos, world, method="max-margin").rounds.columns
            ['round', 'lower', 'upper']
        """
        diagnostics = self.estimate.diagnostics
        table = diagnostics.candidates if diagnostics.rounds is None else diagnostics.rounds
        return None if table is None else table.clone()

    @property
    def is_mixture(self) -> bool:
        return bool(self.record.kinds)

    @cached_property
    def kinds(self) -> tuple[Self, ...]:
        """Each kind or intention as an ordinary fit, largest first. An ordinary fit is its own one kind.

        Examples:
            >>> [kind.weights["f0"] > 0 for kind in mixture.kinds]
            [True, False]
        """
        if self.has_random_weights:
            return (self.typical,)
        if not self.is_mixture:
            return (replace(self),)
        starts, kinds = self.record.starts, []
        tilts = np.exp(self.model.members(self.estimate.values)[1])
        for kind, (record, tilt) in enumerate(zip(self.record.kinds, tilts, strict=True)):
            if len(tilt) == len(starts.weights):  # Each kind starts as its own likely members did.
                weights = starts.weights * tilt / np.average(tilt, weights=starts.weights)
                record = replace(record, starts=starts._replace(weights=weights))
            kinds.append(replace(self, estimate=self.estimate.in_context(kind), record=record))
        return tuple(kinds)

    @property
    def has_random_weights(self) -> bool:
        return isinstance(self.model.population, Random)

    @cached_property
    def typical(self) -> Self:
        """An ordinary fit for somebody with the mean of each random weight.

        Examples:
            >>> varied.typical.policy().columns
            ['state', 'action', 'probability']
        """
        if not self.has_random_weights:
            raise InputError("Only a fit with `random` weights has a typical person.")
        record = replace(self.record, membership=None, tally=None, log_likelihood=None, by_episode=None, totals=None)
        return replace(self, estimate=self.estimate.in_context(0), record=record)

    @property
    def shares(self) -> tuple[float, ...]:
        """The share of the people that each kind has, or of the decisions that each intention has.

        Examples:
            >>> [round(share, 1) for share in mixture.shares]
            [0.7, 0.3]
        """
        if self.record.intentions is not None:
            return tuple(kind.decisions / self.record.decisions for kind in self.record.kinds)
        shares = self.model.shares(self.estimate.values, self.record.starts.weights)
        return tuple(shares.tolist()) if self.is_mixture else (1.0,)

    @property
    def membership(self) -> pl.DataFrame:
        """By episode of a mixture: the probability that it is of each kind.

        Examples:
            >>> mixture.membership.columns
            ['episode', 'kind_1', 'kind_2']
        """
        if self.record.membership is None or not self.is_mixture:
            raise InputError("Only a fit with several `kinds` has a table of membership.")
        return self.record.membership.clone()

    @property
    def candidates(self) -> pl.DataFrame | None:
        """Each number of kinds or intentions that was tried, with its BIC or its held-out score; None if none was.

        Examples:
            >>> mixture.candidates.columns
            ['kinds', 'log_likelihood', 'parameters', 'bic']
        """
        table = self.estimate.diagnostics.candidates
        return None if table is None else table.clone()

    def require_one_kind(self, what: str) -> None:
        if self.is_mixture:
            raise InputError(f"Each {self.model.population.unit} has its own {what}. Ask one of the fit's kinds.")

    def require_alike(self, what: str) -> None:
        self.require_one_kind(what)
        if self.has_random_weights:
            raise InputError(f"Each person has their own {what}. For somebody with the mean weights, ask `typical`.")
