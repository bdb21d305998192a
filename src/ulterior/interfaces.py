"""What methods need from a kind of world. Tabular worlds and networks both provide it.

A *move* is what earns a reward: a state-action pair, or a turn into a link. Every method works on a
vector with one reward a move, and on the gradient by that vector: expert visits less planned ones.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import polars as pl

from .data.features import Featured
from .kernels.jit import Array

Progress = Callable[[str], None]


class Objective(Protocol):
    """A log-likelihood as a function of a few parameters: linear weights, then any of its own.

    `rough` is how inexact an answer may be, from 0 (exact) to about 0.1.
    """

    joint: bool  # whether a rough value is too rough to judge a step by
    noise: float  # the error of the exact information, for each decision
    own: Array  # start values of its own parameters

    def value(self, parameters: Array, rough: float = 0.0) -> float:
        """Move to these parameters; −∞ if values are not finite there."""

    def derivatives(self, rough: float = 0.0) -> tuple[Array, Array]:
        """The gradient and the information (minus the Hessian), where it last moved to."""

    def scores(self) -> Array:
        """Each episode's own gradient, after exact `derivatives`."""

    def outer_product(self) -> Array:
        """Σ g gᵀ over the smallest independent units: decisions, or trips."""


class Likelihood(Protocol):
    """The demonstrations' log-likelihood as a function of the reward vector. It starts each plan warm."""

    weights: Array

    def weigh(self, weights: Array) -> None:
        """Count each episode this many times from now on."""

    def evaluate(self, reward: Array, rough: float = 0.0) -> float:
        """Move to this reward and give the weighted total; −∞ if values are not finite."""

    def by_episode(self) -> Array:
        """Each episode's own log-likelihood, whatever its weight."""

    def gradient(self, rough: float = 0.0) -> Array:
        """The total's gradient by the reward vector."""

    def visits(self) -> Array:
        """How often the demonstrations made each move; expected counts where that was not seen."""

    def linear(self, features: Array, scale: Array, offset: Array | float) -> Objective:
        """The objective for the reward offset + (θ / scale) · features."""


class Starts(NamedTuple):
    """How the demonstrations began, for simulating more like them."""

    first: Array  # state, or origin
    last: Array  # the most decisions to take, or the destination
    weights: Array
    unit: str = "state"  # or "link", or "node"


class Demonstrations(Protocol):
    """Episodes or trips, checked against a world."""

    @property
    def world(self) -> Featured: ...

    @property
    def labels(self) -> pl.Series: ...

    @property
    def weights(self) -> Array: ...

    @property
    def decisions(self) -> Array:
        """The number in each episode."""

    @property
    def notes(self) -> tuple[str, ...]: ...

    def likelihood(self, method: str) -> Likelihood: ...

    def uniform_log_likelihood(self) -> float:
        """The log-likelihood of choosing among the available moves at random."""

    def starts(self) -> Starts: ...
