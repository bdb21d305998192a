"""Finding the clusters of short links in which a route could go round almost for ever."""

import numpy as np
import scipy.sparse as sp

from ...choice.ways import Routing
from ...data.lookup import find_sorted
from ...kernels.jit import Array
from ...kernels.paths import Paths

_ROUNDS = 4  # of inverse iteration


class LoopFinder:
    """Rewards are by move, and `link_of` gives each move's link. There may be several contexts, one after another."""

    def __init__(self, routing: Routing, link_of: Array, links: int) -> None:
        self.routing, self.link_of, self.links = routing, link_of, links
        self.paths = Paths(routing)

    def _weights(self, reward: Array) -> Array:
        return self.routing.rewards(reward.reshape(-1, self.routing.moves).max(axis=0))

    def heights(self, reward: Array, radius: float) -> tuple[Array, Array] | None:
        """By link: the peak of a cluster whose loops return over `radius` of their weight, and the share of that
        peak's circling that it has, or 0. None if there is no such cluster.

        Near such a cluster, both eigenvectors of M are soon brought out by solving with I − M again and again.
        """
        routing, rewards = self.routing, self._weights(reward)
        weights = np.exp(np.minimum(rewards, 50))
        if np.bincount(routing.tail, weights * (routing.link >= 0)).max() < radius:
            return None
        self.paths.load(rewards)
        forward, backward = [np.ones(routing.size)], [np.ones(routing.size)]
        for powers in (forward, backward):
            for _ in range(_ROUNDS):
                power = self.paths.resolved(powers[-1], transposed=powers is backward)
                if power is None or (power / powers[-1]).max() * (1 - radius) < 1:  # Collatz and Wielandt's bound.
                    return None
                powers.append(power)
        ahead, behind = forward[-1], backward[-1]
        growth = np.minimum(ahead / forward[-2], behind / backward[-2])
        through = behind[routing.tail] * weights * ahead[routing.head] * (routing.link >= 0)
        peak_of = self._peaks(ahead * behind)
        height = np.zeros(routing.size)
        np.maximum.at(height, peak_of[routing.head], through)
        peak = peak_of[routing.head]
        arcs = np.flatnonzero((growth[peak] * (1 - radius) > 1) & (through > 0))
        if not len(arcs):
            return None
        peaks, shares = np.full(self.links, -1), np.zeros(self.links)
        peaks[routing.link[arcs]] = peak[arcs]
        np.maximum.at(shares, routing.link[arcs], through[arcs] / height[peak[arcs]])
        return peaks, shares

    def _peaks(self, heights: Array) -> Array:
        """By vertex: where climbing to ever higher neighbours ends."""
        routing = self.routing
        rank = np.empty(routing.size, np.int64)
        order = np.argsort(heights, kind="stable")
        rank[order] = np.arange(routing.size)
        best = rank.copy()
        np.maximum.at(best, routing.tail, rank[routing.head])
        np.maximum.at(best, routing.head, rank[routing.tail])
        peak = order[best]
        while not np.array_equal(peak, higher := peak[peak]):
            peak = higher
        return peak

    def joined(self, is_damped: Array) -> Array:
        """By link: its cluster, from 0, or −1. Those of one cluster can each be reached from the others."""
        from scipy.sparse.csgraph import connected_components

        routing = self.routing
        arcs = self._inside(is_damped)
        graph = sp.csr_array((np.ones(len(arcs)), (routing.tail[arcs], routing.head[arcs])), (routing.size,) * 2)
        _, part = connected_components(graph, connection="strong")
        arcs = arcs[part[routing.tail[arcs]] == part[routing.head[arcs]]]
        cluster = np.full(self.links, -1)
        cluster[routing.link[arcs]] = np.unique(part[routing.head[arcs]], return_inverse=True)[1]
        return cluster

    def _inside(self, is_damped: Array) -> Array:
        return np.flatnonzero(np.append(is_damped, False)[self.routing.link])

    def log_radii(self, reward: Array, cluster: Array) -> Array:
        """By cluster: the logarithm of M's leading eigenvalue within it, by the power method."""
        routing, count = self.routing, cluster.max() + 1
        arcs = self._inside(cluster >= 0)
        vertices, head = np.unique(routing.head[arcs], return_inverse=True)
        owner = np.empty(len(vertices), np.int64)
        owner[head] = cluster[routing.link[arcs]]
        tail = find_sorted(routing.tail[arcs], vertices)
        kept = (tail >= 0) & (owner[tail] == owner[head])
        weights = np.exp(np.minimum(self._weights(reward)[arcs[kept]], 50))
        matrix, vector = sp.csr_array((weights, (tail[kept], head[kept])), (len(vertices),) * 2), np.ones(len(vertices))
        for _ in range(60):
            vector = matrix @ vector + vector / 2  # The shift stills a cycle's oscillation.
            sizes = np.bincount(owner, vector, count)
            vector /= sizes[owner]
        return np.log(np.maximum(sizes - 0.5, 1e-9))
