"""How unlike two sets of episodes are, with no true reward.

It is the kernel distance (MMD) between where they spend their time. An episode that ends spends the
rest of a common horizon in the absorbing state.
"""

import numpy as np

from ..kernels.jit import Array
from .rollout import Episode
from .spaces import Scaling

_WAVES = 256
_GOOD = 0.6  # the share of the way that passes


class Judge:
    def __init__(self, scaling: Scaling, horizon: int) -> None:
        rng, size = np.random.default_rng(0), len(scaling.centre)
        self.scaling, self.horizon = scaling, horizon
        # Random Fourier features of Gaussian kernels, from as wide as the demonstrations to four times that.
        self._waves = rng.normal(size=(size, _WAVES)) / np.sqrt(size) / np.geomspace(1, 4, _WAVES)

    def profile(self, episodes: list[Episode]) -> Array:
        """Where the episodes spend their time, as one vector."""
        points = []
        for episode in episodes:
            seen = episode.observations[1 : self.horizon + 1] if len(episode.observations) > 1 else episode.observations
            alive = min(episode.decisions / self.horizon, 1.0) if episode.ended else 1.0
            waves = np.exp(1j * self.scaling(seen[:: 1 + len(seen) // 500]) @ self._waves).mean(axis=0) / np.sqrt(
                _WAVES
            )
            points.append(np.append(alive * waves, 1 - alive))
        return np.average(points, axis=0, weights=[episode.weight for episode in episodes])

    def __call__(self, episodes: list[Episode], profile: Array) -> float:
        return float(np.linalg.norm(self.profile(episodes) - profile))


def passes(distance: float, floor: float | None) -> bool:
    """Whether an agent has come far enough from random behaviour, at 1, to the other demonstrations, at `floor`."""
    return distance <= (floor or 0.0) + (1 - _GOOD) * max(1 - (floor or 0.0), 0.5)
