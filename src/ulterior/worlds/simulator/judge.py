"""How unlike the demonstrations an agent behaves, with no true reward.

Each measure is a share of the way from the demonstrations, at 0, to random behaviour, at 1.
"""

from typing import NamedTuple

import numpy as np

from ...kernels.jit import Array
from .agent import Agent
from .rollout import Episode
from .view import View

_WAVES = 256
_SIDES = 64  # the most numbers that a final observation is compared by
_MOST_EPISODES = 200


class Traces(NamedTuple):
    """What is compared of some episodes, with a row for each."""

    time: Array  # where it was spent; the last column is the share of the horizon that came after an ending
    finals: Array
    ended: Array
    weights: Array

    @property
    def shares(self) -> Array:
        return self.weights / self.weights.sum()

    def variance(self, values: Array) -> float:
        """Of the mean of some values by episode, summed over their columns."""
        shares = self.shares
        squares = np.abs(values - shares @ values).reshape(len(shares), -1) ** 2
        return float(shares**2 @ squares.sum(axis=1) / max(1 - shares @ shares, 1e-12))

    @property
    def aim_to_end(self) -> bool:
        return bool(self.shares @ self.ended >= 0.85)


class Judge(NamedTuple):
    view: View
    horizon: int

    def traces(self, episodes: list[Episode]) -> Traces:
        episodes = episodes[:: 1 + (len(episodes) - 1) // _MOST_EPISODES]
        size, rng = len(self.view.centre), np.random.default_rng(0)
        # Random Fourier features of Gaussian kernels, from as wide as the demonstrations to four times that.
        waves = np.float32(rng.normal(size=(size, _WAVES)) / np.sqrt(size) / np.geomspace(1, 4, _WAVES))
        time = []
        for episode in episodes:
            seen = episode.observations[1 : self.horizon + 1] if len(episode.observations) > 1 else episode.observations
            angles = self.view(seen[:: 1 + len(seen) // 200]) @ waves
            mean = (np.cos(angles).mean(axis=0) + 1j * np.sin(angles).mean(axis=0)) / np.sqrt(_WAVES)
            alive = min(episode.decisions / self.horizon, 1.0) if episode.ended else 1.0
            time.append(np.append(alive * mean, 1 - alive))
        finals = self.view(np.array([episode.observations[-1] for episode in episodes])).astype(float)
        finals = finals if size <= _SIDES else finals @ rng.normal(size=(size, _SIDES))
        ended, weights = np.array([(episode.ended, episode.weight) for episode in episodes], float).T
        return Traces(np.array(time), finals, ended, weights)


class Share(NamedTuple):
    value: float
    error: float  # from the luck of the agent's episodes
    blur: float  # and from that of the demonstrations


def _between(groups: tuple[Traces, Traces, Traces], values: list[Array]) -> Share | None:
    """Of a number by episode: for the demonstrations, the agent, and random behaviour."""
    shown, tried, random = (group.shares @ own for group, own in zip(groups, values, strict=True))
    blur, error, _ = (np.sqrt(group.variance(own)) for group, own in zip(groups, values, strict=True))
    way = abs(random - shown)
    return Share(float((tried - shown) / (random - shown)), error / way, blur / way) if way > 1e-9 else None


def where(shown: Traces, tried: Traces, random: Traces) -> Share:
    """The kernel distance (MMD) between where they spend their time, less what chance alone would make it."""

    def distance(other: Traces) -> float:
        square = np.linalg.norm(other.shares @ other.time - shown.shares @ shown.time) ** 2
        return float(np.sqrt(max(square - shown.variance(shown.time) - other.variance(other.time), 0)))

    way = max(distance(random), 1e-9)
    # Chance scatters over many directions, and most of it is taken out above.
    return Share(distance(tried) / way, 0.0, np.sqrt(shown.variance(shown.time)) / way / 3)


def how_long(shown: Traces, tried: Traces, random: Traces) -> Share | None:
    """None unless random episodes are far longer or shorter than the demonstrations."""
    groups = shown, tried, random
    after = [group.time[:, -1].real for group in groups]
    return _between(groups, after) if abs(shown.shares @ after[0] - random.shares @ after[2]) >= 0.25 else None


def _strangeness(groups: tuple[Traces, Traces, Traces], grain: float) -> tuple[list[Array], float, float]:
    """By episode, how far its end lies from the other demonstrations'; and the usual figure for those and for random.

    These are Mahalanobis distances, long in any direction where the demonstrations agree, down to a `grain` of how
    far random endings scatter.
    """
    finals, offsets = groups[0].finals, groups[2].finals - groups[0].finals.mean(axis=0)
    scatter = offsets.T @ offsets / len(offsets)
    scatter += (np.trace(scatter) / len(scatter) + 1e-9) * np.eye(len(scatter))

    def distances(points: Array, among: Array) -> Array:
        points, among = points - among.mean(axis=0), among - among.mean(axis=0)
        return np.sqrt((points * np.linalg.solve(among.T @ among / len(among) + grain**2 * scatter, points.T).T).sum(1))

    own = np.concatenate([distances(finals[[i]], np.delete(finals, i, axis=0)) for i in range(len(finals))])
    found = [own, *(distances(group.finals, finals) for group in groups[1:])]
    return found, float(np.median(own)), float(np.median(found[2]))


def _never_end(shown: Traces, random: Traces) -> bool:
    return bool(max(shown.shares @ shown.ended, random.shares @ random.ended) < 0.15)


def how_ended(shown: Traces, tried: Traces, random: Traces) -> Share | None:
    """The larger of two shares: how often the end is unlike any demonstration's, and how far the mean end has moved.

    It is None unless the demonstrations and random behaviour both come to an end, or neither does.
    """
    groups, both_end = (shown, tried, random), shown.aim_to_end and random.shares @ random.ended > 0.2
    if len(shown.finals) < 3 or not (both_end or _never_end(shown, random)):
        return None
    distances, near, far = _strangeness(groups, 0.1)
    is_wrong, found = [group.ended != both_end for group in groups], []
    if far > 4 * near:
        strange = [np.clip((lengths - near) / (far - near), 0, 1) for lengths in distances]
        found.append(_between(groups, list(map(np.maximum, strange, is_wrong))))
    if both_end:
        centre = shown.finals.mean(axis=0)
        way = random.finals.mean(axis=0) - centre
        along = [(group.finals - centre) @ way / max(way @ way, 1e-12) for group in groups]
        found.append(_between(groups, [np.where(wrong, 1, part) for wrong, part in zip(is_wrong, along, strict=True)]))
    return max((share for share in found if share and share.blur < 0.5), default=None)


def imprecision(shown: Traces, tried: Traces, random: Traces) -> float | None:
    """Where nothing ends: how closely the last observation is held to the demonstrations', on a scale of logarithms."""
    if len(shown.finals) < 3 or not _never_end(shown, random):
        return None
    distances, near, far = _strangeness((shown, tried, random), 0.01)
    near = max(near, 1.0)
    return float(np.log(np.maximum(distances[1] / near, 1)).mean() / np.log(far / near)) if far > 4 * near else None


def mistakes(agent: Agent, observations: Array, actions: Array, discrete: bool) -> float:
    """How far the agent's likeliest actions are from some that were shown, over how far random ones would be."""
    outputs = agent.outputs(observations)
    if discrete:
        return float(np.mean(outputs.argmax(axis=1) != actions.argmax(axis=1)) / max(1 - 1 / actions.shape[1], 0.5))
    return float(np.mean((np.tanh(outputs[:, : actions.shape[1]]) - actions) ** 2) / (np.mean(actions**2) + 1 / 3))
