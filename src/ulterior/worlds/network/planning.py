"""A reward on a network, ready to plan for."""

import copy
from collections.abc import Mapping
from functools import partial
from typing import Self, TypeVar

import numpy as np

from ...errors import FitError, InputError
from ...forks import require_unforked
from ...kernels.jit import Array, PerThread
from ...kernels.paths import Pairs, Paths
from ..base import Parameters, RewardLike
from ..starts import Starts
from .streets import Streets

T = TypeVar("T")
_FORBIDDING = 40.0


def finite(result: T | None) -> T:
    if result is None:
        raise FitError("The sums over routes are infinite for this reward: going round in circles costs too little.")
    return result


class Planning:
    def __init__(
        self,
        network: Streets,
        reward: RewardLike,
        *,
        by: str | None = None,
        soft: bool = True,
        starts: Starts | None = None,
    ) -> None:
        if not isinstance(network, Streets):
            raise InputError(f"Routes need a Network, not a {type(network).__name__}.")
        self.by = by or (starts.unit if starts else "link" if network.nodes is None else "node")
        if self.by not in ("link", "node"):
            raise InputError(f"Places are given by 'link' or by 'node', not by {by!r}.")
        self.network = network.simplest_for(list(reward)) if isinstance(reward, Mapping) else network
        self.soft = soft
        self._weights = reward if isinstance(reward, Mapping) else None
        self._known: list[tuple[Array, Pairs] | None] = [None]
        self._by_default = by is None
        self._starts = starts if starts is not None and starts.unit == self.by else None
        self._routing = self.network.routing(self.by)
        self._labels = network.labels(self.by)
        self._planners = PerThread(partial(Paths, self._routing))
        self._take(reward)

    def _take(self, reward: RewardLike, parameters: Parameters | None = None) -> None:
        self.reward = self.network.as_reward(reward)
        self.reward.flags.writeable = False
        self._by_arc = self._routing.rewards(self.reward) - np.append(self.network.damping, 0.0)[self._routing.link]

    def under(self, reward: Array, parameters: Parameters | None = None) -> Self:
        """The same for another reward. The two share their working memory."""
        other = copy.copy(self)
        other._take(reward, parameters)
        return other

    def avoiding(self, links: Array) -> Self:
        """With so high a cost on some links that only those use them who have no other way."""
        other = copy.copy(self)
        other._by_arc = self._by_arc - _FORBIDDING * np.isin(self._routing.link, links)
        return other

    @property
    def _paths(self) -> Paths:
        require_unforked()
        paths = self._planners.get()
        paths.load(self._by_arc)
        return paths

    def connected(self, origins: Array, destinations: Array) -> Array:
        return self._are_joined(self._routing.pairs(origins, destinations))

    def _are_joined(self, pairs: Pairs) -> Array:
        return self._paths.connected(pairs)[pairs.of]

    def _pairs(self, origins: Array, destinations: Array) -> Pairs:
        """Checked. The last ones are kept, since an equilibrium asks for them again and again."""
        known, ends = self._known[0], np.stack([origins, destinations])
        if known is not None and np.array_equal(known[0], ends):
            return known[1]
        pairs = self._routing.pairs(origins, destinations)
        connected = self._are_joined(pairs)
        if not connected.all():
            here, there = (str(self._labels[int(ends[connected.argmin()])]) for ends in (origins, destinations))
            raise InputError(f"No route leads from {self.by} {here!r} to {self.by} {there!r}.")
        self._known[0] = ends, pairs
        return pairs
