"""What methods need from a kind of world. Tabular worlds and networks both provide it.

A *move* is what earns a reward: a state-action pair, or a turn into a link. Every method works on a
vector with one reward a move, and on the gradient by that vector: expert visits less planned ones.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
import polars as pl
import scipy.sparse as sp

from .data.features import Featured
from .data.tables import Table
from .errors import InputError
from .kernels.jit import Array

Progress = Callable[[str], None]


def quiet(_: str) -> None:
    """Progress that nobody watches."""


class Objective(Protocol):
    """A log-likelihood as a function of a few parameters: linear weights, then any of its own.

    `rough` is how inexact an answer may be, from 0 (exact) to about 0.1.
    """

    joint: bool  # whether a rough value is too rough to judge a step by
    noise: float  # the error of the exact information, for each decision
    own: Array  # start values of its own parameters

    def value(self, parameters: Array, rough: float = 0.0) -> float:
        """Move to these parameters; −∞ if values are not finite there."""

    def gradient(self, rough: float = 0.0) -> Array: ...

    def derivatives(self, rough: float = 0.0) -> tuple[Array, Array]:
        """The gradient and the information (minus the Hessian), where it last moved to."""

    def scores(self) -> Array:
        """Each episode's own gradient, after exact `derivatives`."""

    def outer_product(self) -> Array:
        """Σ g gᵀ over the smallest independent units: decisions, or trips."""


class Tally(NamedTuple):
    """How often each move was made, by the decisions left to go where the policy depends on those."""

    layer: Array
    move: Array
    times: Array

    def by_move(self, moves: int) -> Array:
        return np.bincount(self.move, self.times, moves)


class Likelihood(Protocol):
    """The demonstrations' log-likelihood as a function of the reward vector. It starts each plan warm."""

    weights: Array
    own: Array  # its own parameters, such as the odds of a gap

    def weigh(self, weights: Array) -> None:
        """Count each episode this many times from now on."""

    def evaluate(self, reward: Array, rough: float = 0.0) -> float:
        """Move to this reward and give the weighted total; −∞ if values are not finite."""

    def by_episode(self) -> Array:
        """Each episode's own log-likelihood, whatever its weight."""

    def gradient(self, rough: float = 0.0) -> Array:
        """The total's gradient by the reward vector."""

    def tally(self) -> Tally:
        """The moves that the demonstrations made; expected counts where that was not seen."""

    def linear(self, features: Array, scale: Array, offset: Array | float) -> Objective:
        """The objective for the reward offset + (θ / scale) · features."""


class Response(NamedTuple):
    """The best policy against a reward or, where values are infinite, the cycles that make them so."""

    visits: sp.csr_array  # a row a decision or one for all, which add up; if not `bounded`, a row a cycle
    divergence: Array  # the policy's, or each cycle's
    bounded: bool = True


class Contest(Protocol):
    """The expert against a planner that answers each reward with its best policy."""

    expert: Array  # discounted visits to each move, for one episode on average

    def respond(self, reward: Array, tolerance: float = 0.0, enough: float = np.inf) -> Response:
        """The policy with the most reward plus divergence from the expert, well within a relative `tolerance`.

        Any policy that has `enough` will do as well, if one is at hand.
        """

    def rivals(self, table: Table) -> tuple[list[str], Array]:
        """The names and the visits of the user's own policies."""


class Starts(NamedTuple):
    """How the demonstrations began, for simulating more like them."""

    first: Array  # state, or origin
    last: Array  # the most decisions to take, or the destination
    weights: Array
    unit: str = "state"  # or "link", or "node"

    def checked(self) -> "Starts":
        if min(self.first.min(), self.last.min()) < 0:
            raise InputError(
                "Some demonstrations start or end at a place that this world lacks. Give a start, or a demand table."
            )
        return self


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

    @property
    def digest(self) -> int:
        """A checksum of the behaviour, to tell whether two models saw the same."""

    def likelihood(self, method: str) -> Likelihood: ...

    def contest(self, divergence: str | None) -> Contest: ...

    def weighted(self, weights: Array) -> "Demonstrations":
        """The same episodes with other frequencies."""

    def uniform_log_likelihood(self) -> float:
        """The log-likelihood of choosing among the available moves at random."""

    def starts(self) -> Starts: ...


def mean_weight(demos: Demonstrations) -> float:
    """A decision's mean weight. Tolerances and penalties scale with it."""
    return float(demos.weights @ demos.decisions / demos.decisions.sum())
