"""What episodes with different attributes do: each context's behaviour, put together."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ...choice.base import Tally
from ...data.reader import Reader
from ...data.sources import Source
from ...errors import InputError, listing
from ...kernels.jit import Array
from ...options import Options
from ..base import BaseWorld, Behaviour, Demonstrations, Parameters, RewardLike
from ..dealing import in_turn
from ..forecasts import Forecaster, Outlook
from ..measures import Cells, Measure
from ..starts import Starts
from .contexts import alike
from .demos import VariedDemos
from .moves import VariedMoves

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Ask = Callable[[Behaviour], Forecaster]


class VariedBehaviour(Behaviour):
    world: VariedMoves

    @property
    def _rewards(self) -> Array:
        return self.learned.reward.reshape(self.world.count, -1)

    def _part(self, reward: Array, episodes: Array | None = None, shares: Array | float = 1.0) -> Behaviour:
        """The base world's behaviour, for some of the fitted episodes."""
        starts = self.learned.starts if episodes is None else self.learned.starts.take(episodes, shares)
        return self.world.base.behaviour(self.learned._replace(reward=reward, starts=starts, tally=None))

    def _only(self, what: str) -> Behaviour:
        if self.world.count > 1:
            names = self.world.attributes.frame.columns
            raise InputError(f"{what} on {listing(names)}. Say for whom, with `given={{{names[0]!r}: VALUE}}`.")
        return self._part(self._rewards[0])

    def plan(self, reward: RewardLike | None = None) -> Any:
        return self._only("The plan depends").plan(reward)

    def places(self) -> pl.DataFrame:
        return self._only("The ranking of places depends").places()

    def routes(self, by: str | None = None) -> Any:
        return self._only("Routes depend").routes(by)

    def link_rewards(self) -> pl.DataFrame:
        return self._only("Link rewards depend").link_rewards()

    def draw(self, ax: "Axes") -> None:
        """The mean reward of the fitted episodes."""
        self._part(self.world.mean_reward(self._rewards, self.learned.starts.weights)).draw(ax)

    def loops(self) -> pl.DataFrame:
        return self._part(self._rewards[0]).loops()

    def occupancy(self) -> pl.DataFrame:
        return self._only("Where the time is spent depends").occupancy()

    def draw_occupancy(self, ax: "Axes") -> None:
        self._only("Where the time is spent depends").draw_occupancy(ax)

    def facts(self) -> list[tuple[str, str | float]]:
        return self._part(self._rewards[0]).facts()

    def details(self, gaps: int) -> dict[str, object]:
        return self._part(self._rewards[0]).details(gaps)

    def policy(self) -> pl.DataFrame:
        contexts = self.world.contexts
        if not contexts.is_exact or self.world.count == 1:
            return self._only("The policy depends").policy()
        rows = zip(contexts.table.frame.iter_slices(1), self._rewards, strict=True)
        return pl.concat(row.join(self._part(reward).policy(), how="cross") for row, reward in rows)

    def simulate(self, episodes: int, seed: int | None, steps: int | None = None) -> pl.DataFrame:
        """Each takes the attributes of the fitted episode whose start it takes."""
        frame, weights = self.world.attributes.frame, self.learned.starts.weights
        groups, members = alike(frame, len(frame)), self.world.contexts.members
        contexts_of: list[list[tuple[int, float]]] = [[] for _ in weights]
        for context, (rows, shares) in enumerate(members):
            for episode, share in zip(rows.tolist(), shares.tolist(), strict=True):
                contexts_of[episode].append((context, share))

        def of_group(group: int, count: int, seed: int) -> pl.DataFrame:
            rows = groups[group]
            reward = sum(share * self._rewards[context] for context, share in contexts_of[rows[0]])
            table = self._part(np.asarray(reward), rows).simulate(count, seed, steps)
            return table.join(frame[rows[:1]], how="cross", maintain_order="left")

        return in_turn(of_group, np.array([weights[rows].sum() for rows in groups]), episodes, seed)

    def measures(self, demos: Demonstrations) -> Mapping[str, Measure]:
        assert isinstance(demos, VariedDemos)
        if not self.world.contexts.is_exact:  # Best routes jump, so they cannot be interpolated.
            return {}
        joined: dict[str, Measure] = {}
        for reward, part, (episodes, _) in zip(self._rewards, demos.parts, self.world.contexts.members, strict=True):
            for name, measure in self._part(reward).measures(part).items():
                whole = joined.setdefault(name, Measure(*np.zeros((2, len(demos.weights)))))
                whole.values[episodes], whole.weights[episodes] = measure
        return joined

    def cells(self) -> Cells:
        tally, moves, contexts = self.learned.tally, self.world.base.moves, self.world.contexts
        assert tally is not None
        if not contexts.is_exact:
            raise InputError("Counts are not predicted where the reward depends on a continuous attribute.")
        found = []
        for context, (reward, (episodes, _)) in enumerate(zip(self._rewards, contexts.members, strict=True)):
            layer, move, times = (column[tally.move // moves == context] for column in tally)
            learned = self._part(reward, episodes).learned._replace(tally=Tally(layer, move % moves, times))
            found.append(self.world.base.behaviour(learned).cells())
        move, offered, observed, predicted = map(np.concatenate, zip(*(cells[:4] for cells in found), strict=True))
        return Cells(move, offered, observed, predicted, found[0].counted, found[0].rated)

    def forecaster(self, options: Options, reader: Reader) -> Forecaster:
        return self._together(lambda behaviour: behaviour.forecaster(options, reader), options)

    def course(self, options: Options, reader: Reader, steps: int) -> Forecaster:
        return self._together(lambda behaviour: behaviour.course(options, reader, steps), options)

    def travellers(self, options: Options, reader: Reader) -> tuple[BaseWorld, Starts] | None:
        world, names = self.world, self.world.attributes.frame.columns
        table = world.base.demand_table(options.peek("demand"), reader) if "demand" in options else None
        if table is None or not any(name in table for name in names):
            return None
        if table.without(*names).other_than("origin", "destination"):
            table = table.take(np.flatnonzero(table.amounts("weight" if "weight" in table else "demand")))
        options.take("demand")
        routes = self._part(self._rewards[0]).routes(options.take("by"))
        attributes = Source(replace(table, frame=pl.DataFrame([table[name] for name in names])))
        table, demand = replace(table, frame=attributes.in_use(names, world.categories)), table.without(*names)
        origins, destinations, amounts, _ = routes.demand(demand)
        return replace(world, attributes=table), Starts(origins, destinations, amounts, routes.by)

    def _together(self, ask: Ask, options: Options) -> Forecaster:
        weights, is_given = self.learned.starts.weights, "demand" in options or "start" in options
        parts = []
        for context, episodes, shares, sign in _signed(self.world, weights):
            forecaster = ask(self._part(self._rewards[context], episodes, shares))
            share = sign * (weights[episodes] @ shares) / weights.sum()
            parts.append((context, forecaster, share, sign if forecaster.adds_up and not is_given else share))
        return _summed(parts, self.world.count)


def _signed(world: VariedMoves, weights: Array) -> Iterator[tuple[int, Array, Array, int]]:
    """Each context's episodes with the sizes of their shares: those that count for it, then those against."""
    for context, (episodes, shares) in enumerate(world.contexts.members):
        for sign in (1, -1):
            counted = sign * shares * weights[episodes] > 0
            if counted.any():
                yield context, episodes[counted], sign * shares[counted], sign


def _summed(parts: list[tuple[int, Forecaster, float, float]], count: int) -> Forecaster:
    """From each part's context and forecaster, its share of the value, and the multiple of its amounts."""
    contexts, forecasters, shares, multiples = zip(*parts, strict=True)

    def predict(reward: Array, parameters: Parameters) -> Outlook:
        rewards = reward.reshape(count, -1)
        outlooks = [ahead.predict(rewards[i], parameters) for i, ahead in zip(contexts, forecasters, strict=True)]
        values, amounts, probabilities = zip(*outlooks, strict=True)
        mixed = None if probabilities[0] is None else np.array(shares) @ np.array(probabilities)
        return Outlook(float(np.dot(shares, values)), np.array(multiples) @ np.array(amounts), mixed)

    served = float(np.dot(shares, [forecaster.served for forecaster in forecasters]))
    stranded, within = np.array(multiples) @ [(forecaster.stranded, forecaster.within) for forecaster in forecasters]
    return forecasters[0]._replace(predict=predict, served=served, stranded=stranded, within=within)
