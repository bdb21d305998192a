"""A result's reward, and the behaviour that follows from it. The world does whatever differs by its kind."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Self

import numpy as np
import polars as pl

from ..choice.base import Apprentice
from ..data.formats import TableLike
from ..data.reader import Reader
from ..data.tables import key
from ..errors import InputError
from ..estimators.record import Record
from ..forks import require_unforked
from ..kernels.jit import Array
from ..models.intentions import Intentions
from ..models.population import Kinds
from ..options import Options
from ..worlds.base import BaseWorld, Behaviour, Demonstrations, Parameters, RewardLike, as_world
from ..worlds.dealing import in_turn
from ..worlds.network.routes import Routes
from ..worlds.starts import Starts
from ..worlds.tabular.planning import Plan
from ..worlds.tabular.switching import SwitchingBehaviour
from .explaining import Explaining
from .propagation import around

if TYPE_CHECKING:
    from ..worlds.simulator.spaces import Raw


class Behaving(Explaining):
    @cached_property
    def _behaviour(self) -> Behaviour:
        return self.world.behaviour(self.estimate.learned(self.record.starts, self.record.tally))

    @property
    def behaviour(self) -> Behaviour:
        require_unforked()
        self.require_one_kind("reward and behaviour")
        return self._behaviour

    @property
    def _alike(self) -> Behaviour:
        """For questions whose answer at the mean weights is not their mean answer."""
        self.require_alike("behaviour")
        return self.behaviour

    def switching_at(self, values: Array) -> tuple[Array, Parameters] | None:
        """If intentions switch: their rewards, and the chain between them."""
        model = self.model
        if not isinstance(model.population, Intentions):
            return None
        rewards = np.array([model.acting(member)[0] for member in model.by_context(values)])
        return rewards, {"chain": model.population.chain(model.population_values(values))}

    @property
    def behaviours(self) -> list[Behaviour]:
        """What forecasts are made of: one for each kind."""
        switching = self.switching_at(self.estimate.values)
        if switching is None:
            return [kind.behaviour for kind in self.kinds] if self.is_mixture else [self.behaviour]
        learned = self.kinds[0].behaviour.learned._replace(reward=switching[0], parameters=switching[1])
        return [SwitchingBehaviour(self.world, learned)]

    @property
    def reward(self) -> "Array | Raw":
        """The reward of each move, in the order of `rewards()`.

        For a simulator it is a function, `reward(observations[, actions])`, of one raw observation or a batch.

        Examples:
            >>> model.reward.shape
            (144,)
        """
        return self.behaviour.reward

    def rewards(self) -> pl.DataFrame:
        """The reward as a table.

        Returns:
            Each state and action, or each turn, with its reward; under a posterior, also its 95% interval.

        Examples:
            >>> model.rewards().columns
            ['state', 'action', 'reward']
        """
        reward = self.reward
        pairs = self.world.pairs
        table = pairs.with_columns(reward=np.array(reward))
        if self.estimate.uncertainty.posterior is not None:
            _, low, high = around(self, lambda values: self.model.acting(values)[0], 0.95)
            table = table.with_columns(low=low, high=high)
        return table.drop_nulls(pairs.columns[-1])

    def places(self) -> pl.DataFrame:
        """Rank a tabular world's states by `preference`: the log of Σ exp r over their actions.

        That is a state's reward and the worth of having its choices, so it does not favour one for having been
        seen to lead to few others.

        Returns:
            State, preference and visits, best first.

        Examples:
            >>> days = [["nest", "pond", "pond", "pond", "nest", "nest", "pond", "pond"]] * 20
            >>> ulterior.fit(days, discount=0.5, per="state").places()[0, 0]
            'pond'
        """
        return self.behaviour.places()

    def occupancy(self) -> pl.DataFrame:
        """Predicted use: the share of the time that is spent in each state of a tabular world, in the long run.

        Episodes start as the demonstrations did, and last until they end, or for 10,000 steps on average.

        Returns:
            The state's columns, and the share.

        Examples:
            >>> round(model.occupancy()["share"].sum(), 6)
            1.0
        """
        return self._alike.occupancy()

    def on(self, world: BaseWorld) -> Self:
        """The same reward in another world.

        Args:
            world: One of the same kind. Features match by name; states, actions and links by label.

        Returns:
            A whole fit, in that world.

        Examples:
            >>> model.on(ulterior.worlds.gridworld(3, features=3)).reward.shape
            (36,)
        """
        world = self.world.adopt(as_world(world), self.features.selection)
        return self.moved(world, self.world.carry(self.record.starts, world))

    def given(self, attributes: Mapping[str, float | str] | None = None, **more: float | str) -> Self:
        """The same fit for somebody in particular, which has their plan, routes and flows.

        Args:
            attributes: Their values, by name.
            **more: The same, as keywords.

        Returns:
            A whole fit, in which every episode has these attributes.

        Examples:
            >>> hurried = trips.with_columns(late=pl.col("trip") % 2)
            >>> both = ulterior.fit(hurried, network, use=[*tastes, "late*minutes"])
            >>> both.given(late=1).routes(by="node").best(0, 2)["node"].to_list()
            [0, 1, 2]
        """
        values = {**(attributes or {}), **more}
        self.refuse_membership(values)
        for name in values:
            self.world.attribute(name)
        changes = {name: _literal(value) for name, value in values.items()}
        return self.on(self.world.changed(Options(set=changes), Reader())) if values else self

    def refuse_membership(self, changed: Iterable[str]) -> None:
        population = self.model.population
        terms = population.terms if isinstance(population, Kinds) else None
        for name in changed:
            if terms is not None and key(name) in map(key, terms.mentions):
                raise InputError(f"{name!r} bears on the kinds' shares, and those stay as the fitted people had them.")

    def for_demand(self, options: Options, reader: Reader) -> tuple[Self, Options]:
        """If a table of demand says who travels: the fit for them in place of its own trips, and the other options."""
        travellers = self.kinds[0].behaviour.travellers(options, reader)
        if travellers is None:
            return self, options
        if self.model.members(self.estimate.values)[1].shape[1] > 1:
            raise InputError(
                "With `membership`, the kinds' shares are those of the fitted people. Give `demand` no attributes."
            )
        return self.moved(*travellers), options.replacing(demand=None)

    def moved(self, world: BaseWorld, starts: Starts) -> Self:
        """In a world that is ready for its reward."""
        (model, carry), uncertainty = self.model.moved(world), self.estimate.uncertainty
        model.reward.features.values  # noqa: B018 (a missing feature is named now)
        if uncertainty.posterior is not None:
            uncertainty = replace(uncertainty, posterior=carry(uncertainty.posterior))
        values = carry(self.estimate.values)
        estimate = replace(self.estimate, model=model, values=values, uncertainty=uncertainty, policy=None)
        return replace(self, estimate=estimate, record=_carried(self.record, starts))

    def meeting(self, demos: Demonstrations) -> Self:
        """In the world of some episodes, which is another if they have attributes, choices or states of their own."""
        return self if demos.world is self.world else self.moved(demos.world, demos.starts())

    def plan(self, reward: RewardLike | None = None) -> Plan:
        """Values, policy and visits in a tabular world: soft, or hard for a margin method.

        Args:
            reward: One to plan for in place of the fitted one, as for `ulterior.plan`.

        Returns:
            The plan.

        Examples:
            >>> model.plan().values.shape
            (36,)
        """
        return self._alike.plan(reward)

    def policy(self, observations: "TableLike | Array | None" = None) -> pl.DataFrame:
        """π(a | s) at each state; for `apprenticeship`, its mixture as one stochastic policy.

        Args:
            observations: For a fit to continuous logs, new states in place of the logged ones.

        Returns:
            State, action and probability, and the step if there is a horizon.

        Examples:
            >>> model.policy().columns
            ['state', 'action', 'probability']
        """
        return self._alike.policy() if observations is None else self.behaviour.policy_at(observations)

    def mixed_policy(self) -> pl.DataFrame:
        """The deterministic policies that `apprenticeship` mixes.

        Returns:
            Each policy's number and share, and its moves where it goes, with their visits.

        Examples:
            >>> ulterior.fit(demos, world, method="apprenticeship").mixed_policy().columns
            ['policy', 'share', 'state', 'action', 'visits']
        """
        mixture = self.estimate.policy
        if not isinstance(mixture, Apprentice):
            raise InputError("Only `method='apprenticeship'` has a mixed policy.")
        table = pl.DataFrame({"policy": mixture.policy, "share": mixture.shares[mixture.policy]})
        if mixture.step.any():
            table = table.with_columns(step=mixture.step)
        return table.hstack(self.world.pairs[mixture.move]).with_columns(visits=mixture.visits)

    def routes(self, by: str | None = None) -> Routes:
        """Routes, flows and destinations on a network.

        Args:
            by: Whether places are "link"s or "node"s; by default as the trips were given.

        Returns:
            The `Routes` of the fitted reward.

        Examples:
            >>> driving.routes(by="node").best(0, 2)["node"].to_list()
            [0, 1, 2]
        """
        return self._alike.routes(by)

    def simulate(self, episodes: int, *, steps: int | None = None, seed: int | None = None) -> pl.DataFrame:
        """Draw episodes or trips, with starts and lengths (or destinations) drawn from the demonstrations'.

        Args:
            episodes: How many.
            steps: In a tabular world, the most decisions in each, in place of those lengths.
            seed: Makes the draws repeatable.

        Returns:
            A demos or trips table.

        Examples:
            >>> model.simulate(4, seed=0).shape
            (60, 6)
        """
        if not isinstance(episodes, Integral) or episodes < 1:
            raise InputError("Simulate a whole number of episodes, at least 1.")
        options = Options(steps=steps, seed=seed)
        options.whole("steps", least=1)
        options.whole("seed", least=0)
        if not self.has_random_weights and len(behaviours := self.behaviours) == 1:
            return behaviours[0].simulate(episodes, seed, steps)
        fits, shares = self._members()
        return in_turn(
            lambda which, count, seed: fits[which].simulate(count, steps=steps, seed=seed), shares, episodes, seed
        )

    def _members(self) -> tuple[Sequence[Self], Array]:
        """An ordinary fit for each kind, or for each node of the random weights, and their shares."""
        if not self.has_random_weights:
            return self.kinds, np.array(self.shares)
        values = self.estimate.values
        fits = [replace(self, estimate=self.estimate.as_member(member)) for member in self.model.members(values)[0]]
        return fits, self.model.shares(values, np.ones(1))


def _literal(value: float | str) -> str:
    """As an expression has it."""
    if not isinstance(value, str):
        return repr(float(value))
    return f'"{value}"' if "'" in value else f"'{value}'"


def _carried(record: Record, starts: Starts) -> Record:
    kinds = tuple(_carried(kind, starts) for kind in record.kinds)
    return replace(record, starts=starts, tally=None, kinds=kinds)
