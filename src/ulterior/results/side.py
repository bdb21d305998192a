"""One world's outlook, as a function of the model's parameters."""

from collections.abc import Callable, Mapping, Sequence
from itertools import cycle
from typing import Self

import numpy as np

from ..choice.base import LIKELIHOODS
from ..data.reader import Reader
from ..kernels.jit import Array
from ..options import Options
from ..worlds.base import BaseWorld, Behaviour
from ..worlds.forecasts import Forecaster, Outlook
from ..worlds.network.congestion import check_laws, settle
from ..worlds.network.demand import notes_on
from .behaving import Behaving

Ask = Callable[[Behaviour], Forecaster]


class Side:
    """Values are in the reward's own units, or in those of the weight in the slot `units`."""

    congestion: Mapping[str, str] | None = None
    flows: Array  # by link, at the last equilibrium
    gap = 0.0
    # From the values of the fit that this one was moved from, to its own.
    carry: Callable[[Array], Array] = staticmethod(np.asarray)
    _loaders: Sequence[Forecaster]  # of all the traffic, by link

    def __init__(self, fit: Behaving, ask: Ask, units: int | None = None) -> None:
        self.fit = fit
        self.units = units
        self.forecasters = list(map(ask, fit.behaviours))
        self.keys = self.forecasters[0].keys
        self.stranded = self.forecasters[0].stranded

    @classmethod
    def of(cls, fit: Behaving, options: Options, reader: Reader, units: int | None = None) -> Self:
        """Of visits or flows."""
        side = cls(fit, lambda behaviour: behaviour.forecaster(options, reader), units)
        if "congestion" in options and side.forecasters[0].adds_up:
            laws = options.take("congestion")
            check_laws(laws, fit.features.selection.mentions, fit.model.choice.rule in LIKELIHOODS)
            side.congestion = laws
            whole = options.replacing(using=None, by_turn=None)
            is_whole = "using" not in options and "by_turn" not in options
            side._loaders = side.forecasters if is_whole else [own.forecaster(whole, reader) for own in fit.behaviours]
            side.flows = np.zeros(len(side._loaders[0].keys))
        return side

    @property
    def notes(self) -> list[str]:
        return notes_on(self.stranded, self.forecasters[0].within)

    def _mixed(self, forecasters: Sequence[Forecaster], values: Array, world: BaseWorld | None) -> Outlook:
        model, switching = self.fit.model, self.fit.switching_at(values)
        if switching is not None:
            return forecasters[0].predict(*switching)
        members, shares = model.members(values)[0], model.shares(values, self.fit.record.starts.weights)
        outlooks = []
        for forecaster, member in zip(cycle(forecasters), members):  # One serves all of the nodes of random weights.
            reward, rule = model.acting(member)
            if world is not None:
                moved, own = model.reward.on(world, member[: model.reward_size])
                reward = moved.by_move(own)
            outlooks.append(forecaster.predict(reward, rule))
        value, amounts, probabilities = zip(*outlooks, strict=True)
        worth = shares if self.units is None else shares / np.abs(members[:, self.units])
        mixed = None if probabilities[0] is None else shares @ np.array(probabilities)
        return Outlook(float(worth @ value) / (forecasters[0].served or np.nan), shares @ np.array(amounts), mixed)

    def outlook(self, values: Array) -> Outlook:
        values, laws, world = self.carry(values), self.congestion, self.fit.world
        if laws is None:
            return self._mixed(self.forecasters, values, None)
        self.flows, self.gap = settle(
            lambda flows: self._mixed(self._loaders, values, world.congested(laws, flows)).amounts, self.flows
        )
        return self._mixed(self.forecasters, values, world.congested(laws, self.flows))
