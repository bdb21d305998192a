"""The objective of a model with several kinds."""

import numpy as np
from scipy.linalg import block_diag
from scipy.special import log_softmax

from ..kernels.jit import Array
from .crowd import Mixed, Mixing, evaluated, log_prior_of
from .model import Model
from .objective import Evaluated, Objective
from .population import Kinds


class MixtureObjective(Mixing):
    """A point is each kind's, and then the log-odds of all kinds but the first, by standardised trait."""

    def __init__(self, model: Model, single: Objective) -> None:
        super().__init__(model, single)
        assert isinstance(model.population, Kinds)
        self.count, traits = model.population.count, model.population.traits
        self.objectives = [self.unweighted() for _ in range(self.count)]
        self.traits, self._standardising = np.ones((1, 1)), None
        if traits is not None:
            spreads = np.append(1, traits[:, 1:].std(axis=0))
            self._standardising = np.diag(1 / spreads)
            self._standardising[0, 1:] = -traits[:, 1:].mean(axis=0) / spreads[1:]
            self.traits = traits @ self._standardising

    def point(self, kinds: Array | list[Array], odds: Array) -> Array:
        """From odds for all kinds, the first included."""
        return np.concatenate([*kinds, *(odds[1:] - odds[0])])

    def split(self, point: Array) -> tuple[Array, Array]:
        """Kinds × coordinates, and kinds × traits."""
        kinds, odds = np.split(point, [self.count * self.width])
        return kinds.reshape(self.count, -1), np.append(np.zeros(self.traits.shape[1]), odds).reshape(self.count, -1)

    def layout(self, point: Array) -> tuple[Array, Array]:
        kinds, odds = self.split(point)
        return kinds, log_softmax(odds @ self.traits.T, axis=0)

    @property
    def curved(self) -> Array:
        return self.count * self.width + np.arange((self.count - 1) * self.traits.shape[1])

    def _share_slopes(self, point: Array) -> Array:
        shares = np.exp(self.layout(point)[1])
        by_odds = np.eye(self.count)[:, None, 1:] - shares[1:].T
        return (by_odds[..., None] * self.traits[:, None]).reshape(self.count, len(self.traits), -1)

    def _pulls(self, point: Array, by_member: Array) -> Array:
        return np.append(by_member, np.zeros(len(self.curved)))

    def values(self, point: Array) -> Array:
        kinds, odds = self.split(point)
        own = np.exp(self.layout(point)[1]) if self._standardising is None else odds @ self._standardising.T
        return np.concatenate([*map(self.single.values, kinds), *own[1:]])

    @property
    def prior_information(self) -> Array:
        return block_diag(*[self.single.prior_information] * self.count, np.zeros((len(self.curved),) * 2))

    def at(self, point: Array, rough: float = 0.0) -> Mixed | None:
        points, odds = self.split(point)
        if not all(map(self.single.is_in_range, points)):
            return None
        kinds = evaluated(self.objectives, points)
        return None if kinds is None else self.combine(kinds, odds)

    def combine(self, kinds: list[Evaluated], odds: Array) -> Mixed:
        point = self.point([kind.point for kind in kinds], odds)
        return self.mixed(point, self.objectives, kinds, log_prior_of(kinds))

    def best_odds(self, position: Mixed) -> Array:
        """The odds after a step towards the memberships, by a bound on their curvature that cannot overshoot."""
        mass, (_, odds) = self._mass(position) + 1e-12, self.split(position.point)
        if self._standardising is None:
            return np.log(mass.sum(axis=1, keepdims=True))
        weights = mass.sum(axis=0)
        inverse = 2 * np.linalg.pinv(self.traits.T * weights @ self.traits)
        for _ in range(5):
            shares = np.exp(log_softmax(odds @ self.traits.T, axis=0))
            odds = odds + (mass - shares * weights) @ self.traits @ inverse
        return odds

    def in_order(self, position: Mixed) -> Array:
        """The same point with the largest kind first."""
        kinds, odds = self.split(position.point)
        order = np.argsort(-self._mass(position).sum(axis=1), kind="stable")
        return self.point(kinds[order], odds[order])
