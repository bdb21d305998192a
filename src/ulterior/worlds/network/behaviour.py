"""What travellers do on a network, under a fitted reward."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from ...choice.base import BEST
from ...choice.recursive import GAP
from ...data.labels import find
from ...data.reader import Reader
from ...data.tables import Table
from ...errors import InputError
from ...kernels.jit import Array
from ...options import Options
from ..base import Behaviour, Demonstrations, Parameters
from ..dealing import in_turn
from ..forecasts import Forecaster, Outlook
from ..measures import Cells, Measure
from .demand import Demand
from .routes import Routes
from .streets import Loops, Streets
from .trips import Trips

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class NetworkBehaviour(Behaviour):
    world: Streets

    def routes(self, by: str | None = None) -> Routes:
        return Routes(
            self.world, self.learned.reward, by=by, soft=self.learned.rule != BEST, starts=self.learned.starts
        )

    def simulate(self, episodes: int, seed: int | None, steps: int | None = None) -> pl.DataFrame:
        if steps is not None:
            raise InputError("`steps` has no effect on a network, where a trip ends at its destination.")
        routes, mixture = self.routes(), self.learned.policy
        if mixture is None:
            return routes.simulate(episodes, seed=seed)

        def by_policy(policy: int, count: int, seed: int) -> pl.DataFrame:
            return routes.under(mixture.weights[policy] @ self.learned.features.values).simulate(count, seed=seed)

        return in_turn(by_policy, mixture.shares, episodes, seed)

    def measures(self, demos: Demonstrations) -> Mapping[str, Measure]:
        """By trip: the share of its length on the best route, and on the shortest."""
        assert isinstance(demos, Trips)
        network = self.world
        shortest = Routes(network, -network.lengths_or_ones[network.link_of], by=demos.records.unit)
        routes = {"matched_share": self.routes(demos.records.unit), "shortest_path_matched_share": shortest}
        measures = {name: Measure(rule.matched_shares(demos.records), demos.weights) for name, rule in routes.items()}
        return measures | {"agreement": measures["matched_share"]} if self.learned.rule == BEST else measures

    def cells(self) -> Cells:
        """Each link, against all the trips."""
        tally, routes, size = self.learned.tally, self.routes(), len(self.world.links)
        assert tally is not None
        demand = routes.demand()
        observed = np.bincount(self.world.link_of, tally.by_move(self.world.moves)[: self.world.moves], size)
        predicted = routes.entered(routes.load(demand)[1])
        offered = np.full(size, demand.amounts.sum())
        return Cells(np.arange(size), offered, observed, predicted, "trips on a link", "share of trips using a link")

    def _routes_for(self, options: Options) -> Routes:
        by, world = options.take("by"), self.world
        if not options.peek("by_turn") or world.turning:
            return self.routes(by)
        turning = world.with_turning(True)
        learned = self.learned._replace(reward=self.learned.reward[turning.link_of])
        return NetworkBehaviour(turning, learned).routes(by)

    def _served_in(self, other: Streets, demand: Demand, by: str) -> Array:
        """By pair: whether another version of the network joins it too."""
        ends = find(self.world.labels(by), other.labels(by))[np.stack(demand[:2])]
        routes = Routes(other, np.zeros(other.moves), by=by)
        return routes.connected(*np.maximum(ends, 0)) & (ends >= 0).all(axis=0)

    def forecaster(self, options: Options, reader: Reader) -> Forecaster:
        """The value is that of the trips which the worlds `beside` this one serve too."""
        routes, by_turn = self._routes_for(options), bool(options.take("by_turn"))
        network, whole = routes.network, routes.demand(options.take("demand"), reader)
        using = network.both_ways(network.locate(options.take("using"), "link"))[0] if "using" in options else None
        demand, stranded, within = routes.served(whole)
        shares = demand.amounts / whole.amounts.sum()
        for other in options.take("beside") or ():
            if other is not self.world and len(shares):
                shares = shares * self._served_in(other, demand, routes.by)

        def predict(reward: Array, parameters: Parameters) -> Outlook:
            reward = reward if network is self.world else reward[network.link_of]
            values, flows = routes.under(reward, parameters).assign(demand, using, by_turn)
            return Outlook(float(values @ shares), flows)

        keys = pl.DataFrame({"link": network.links})
        if by_turn:
            keys = pl.DataFrame(
                {
                    name: network.links.gather(links)
                    for name, links in zip(("from_link", "to_link"), network.turns, strict=True)
                }
            )
        return Forecaster(keys, predict, True, float(shares.sum()), stranded, within)

    def details(self, gaps: int) -> dict[str, object]:
        loops, losses = self.world.loops, self.world.losses
        lost = {GAP: self.learned.parameters.get(GAP, 0.0)} if losses is None else {"lost_in_a_row": losses}
        return {"gaps": gaps, **lost, "damped_links": 0 if loops is None else len(loops.links)}

    def facts(self) -> list[tuple[str, str | float]]:
        losses = self.world.losses
        if losses is None:
            return []
        lossy = losses[1:].sum()
        shares = losses[1:] / lossy
        likeliest = np.sort(np.argsort(-shares)[:4])
        sizes = ", ".join(f"{k + 1} ({shares[k]:.0%})" for k in likeliest if shares[k] >= 0.005)
        return [("lost in a row", f"{sizes}, in the {100 * lossy:.3g}% of steps that lose any")]

    def loops(self) -> pl.DataFrame:
        network = self.world
        loops = network.loops or Loops(*np.zeros((2, 0), int), *np.zeros((2, 0)))
        table = {
            "link": network.links.gather(loops.links),
            "cluster": loops.cluster + 1,
            "fitted": loops.traversals[loops.cluster] > 0,
            "damping": loops.damping[loops.cluster],
        }
        return pl.DataFrame(table).sort("cluster", maintain_order=True)

    def link_rewards(self) -> pl.DataFrame:
        network, by_move = self.world, self.learned.reward[: self.world.moves]
        network.junctions("A table of link rewards")
        if self.learned.linear:
            reward = by_move[-len(network.links) :].copy()
        else:  # A link's worth then shows in the turns into it.
            reward = np.bincount(network.link_of, by_move) / np.bincount(network.link_of)
        table = pl.DataFrame({"link": network.links, "reward": reward})
        return table if network.lengths is None else _with_rate(table, network.lengths, "reward_per_length")

    def draw(self, ax: "Axes") -> None:
        """Per length where that is known, since a long link would otherwise look bad for being long."""
        network, table = self.world, self.link_rewards()
        if network.lengths is None and network.shapes is not None:
            name = "reward_per_km" if network.geographic else "reward_per_length"
            table = _with_rate(table, network.lines.lengths(network.geographic), name)
        network.draw_table(ax, Table("The rewards", table.rename({"reward": "reward_per_link"})), None)


def _with_rate(table: pl.DataFrame, lengths: Array, name: str) -> pl.DataFrame:
    rate = table["reward"] / np.where(lengths > 0, lengths, np.nan)
    return table.with_columns(rate.fill_nan(None).alias(name))
