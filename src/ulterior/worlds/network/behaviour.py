"""What travellers do on a network, under a fitted reward."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from ...choice.base import BEST
from ...choice.recursive import GAP
from ...data.reader import Reader
from ...data.tables import Table
from ...errors import InputError
from ...kernels.jit import Array
from ...options import Options
from ..base import Behaviour, Cells, Demonstrations, Forecaster, Measure, Outlook, Parameters, in_turn
from .routes import Routes
from .streets import Streets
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
        best = Routes(network, self.learned.reward, by=demos.records.unit)
        lengths = np.ones(len(network.links)) if network.lengths is None else network.lengths
        routes = {"matched_share": best, "shortest_path_matched_share": best.under(-lengths[network.link_of])}
        measures = {name: Measure(rule.matched_shares(demos.records), demos.weights) for name, rule in routes.items()}
        return measures | {"agreement": measures["matched_share"]} if self.learned.rule == BEST else measures

    def cells(self) -> Cells:
        """Each link, against all the trips."""
        tally, routes, size = self.learned.tally, self.routes(), len(self.world.links)
        assert tally is not None
        demand = routes.demand()
        observed = np.bincount(self.world.link_of[tally.move], tally.times, size)
        _, predicted = routes.assign(demand)
        offered = np.full(size, demand.amounts.sum())
        return Cells(np.arange(size), offered, observed, predicted, "trips on a link", "share of trips using a link")

    def forecaster(self, options: Options, reader: Reader) -> Forecaster:
        routes = self.routes(options.take("by"))
        demand = routes.demand(options.take("demand"), reader)

        def predict(reward: Array, parameters: Parameters) -> Outlook:
            values, flows = routes.under(reward).link_flows(demand)
            return Outlook(float(np.average(values, weights=demand.amounts)), flows)

        return Forecaster(pl.DataFrame({"link": self.world.links}), predict, adds_up=True)

    def details(self, gaps: int) -> dict[str, object]:
        return {"gaps": gaps, GAP: self.learned.parameters.get(GAP, 0.0)}

    def link_rewards(self) -> pl.DataFrame:
        network, by_move = self.world, self.learned.reward
        network.junctions("A table of link rewards")
        if self.learned.linear:
            reward = by_move[-len(network.links) :].copy()
        else:  # A link's worth then shows in the turns into it.
            reward = np.bincount(network.link_of, by_move) / np.bincount(network.link_of)
        table = pl.DataFrame({"link": network.links, "reward": reward})
        if network.lengths is None:
            return table
        per_length = reward / np.where(network.lengths > 0, network.lengths, np.nan)
        return table.with_columns(reward_per_length=per_length).fill_nan(None)

    def draw(self, ax: "Axes") -> None:
        self.world.draw_table(ax, Table("The rewards", self.link_rewards()), None)
