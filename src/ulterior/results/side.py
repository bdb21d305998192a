"""One world's outlook, as a function of the model's named parameters."""

from collections.abc import Callable, Mapping, Sequence
from typing import Self

import numpy as np

from ..choice.base import LIKELIHOODS
from ..data.reader import Reader
from ..kernels.jit import Array
from ..options import Options
from ..worlds.base import BaseWorld, Behaviour, Forecaster, Outlook
from ..worlds.network.congestion import check_laws, settle
from ..worlds.network.demand import notes_on
from .behaving import Behaving

Ask = Callable[[Behaviour], Forecaster]


class Side:
    """Values are in the reward's own units, or in those of the weight in the slot `units`."""

    congestion: Mapping[str, str] | None = None
    flows: Array  # by link, at the last equilibrium
    gap = 0.0
    _loaders: Sequence[Forecaster]  # of all the traffic, by link

    def __init__(self, fit: Behaving, ask: Ask, units: int | None = None) -> None:
        self.fit = fit
        self.units = units
        self.forecasters = [ask(kind.behaviour) for kind in fit.kinds]
        self.keys = self.forecasters[0].keys
        self.stranded = self.forecasters[0].stranded

    @classmethod
    def of(cls, fit: Behaving, options: Options, reader: Reader, units: int | None = None) -> Self:
        """Of visits or flows."""
        side = cls(fit, lambda behaviour: behaviour.forecaster(options, reader), units)
        if "congestion" in options and side.forecasters[0].adds_up:
            side.congestion, whole = options.take("congestion"), options.replacing(using=None, by_turn=None)
            check_laws(
                options.take("congestion"), fit.features.selection.mentions, fit.model.choice.rule in LIKELIHOODS
            )
            is_whole = "using" not in options and "by_turn" not in options
            side._loaders = (
                side.forecasters if is_whole else [kind.behaviour.forecaster(whole, reader) for kind in fit.kinds]
            )
            side.flows = np.zeros(len(side._loaders[0].keys))
        return side

    @property
    def notes(self) -> list[str]:
        return notes_on(self.stranded, self.forecasters[0].within)

    def _mixed(self, forecasters: Sequence[Forecaster], values: Array, world: BaseWorld | None) -> Outlook:
        model = self.fit.model
        rewards, shares = model.reward_values(values), model.shares(values)
        kinds = []
        for forecaster, own, choice in zip(forecasters, rewards, model.choice_values(values), strict=True):
            reward, moved = (model.reward, own) if world is None else model.reward.on(world, own)
            kinds.append(forecaster.predict(reward.by_move(moved), choice))
        value, amounts, probabilities = zip(*kinds, strict=True)
        worth = shares if self.units is None else shares / np.abs(rewards[:, self.units])
        mixed = None if probabilities[0] is None else shares @ np.array(probabilities)
        return Outlook(float(worth @ value) / (forecasters[0].served or np.nan), shares @ np.array(amounts), mixed)

    def outlook(self, named_values: Array) -> Outlook:
        values, laws, world = self.fit.estimate.values.copy(), self.congestion, self.fit.world
        values[self.fit.model.named.positions] = named_values
        if laws is None:
            return self._mixed(self.forecasters, values, None)
        self.flows, self.gap = settle(
            lambda flows: self._mixed(self._loaders, values, world.congested(laws, flows)).amounts, self.flows
        )
        return self._mixed(self.forecasters, values, world.congested(laws, self.flows))
