"""What an estimator needs from a choice rule: a likelihood, or a contest against best responses.

A *move* is what earns a reward: a state-action pair, or a turn into a link. Everything here works on a vector
with one reward a move, and on the gradient by that vector: expert visits less planned ones.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Literal, NamedTuple, Protocol

import numpy as np
import scipy.sparse as sp

from ..data.tables import Table
from ..kernels.jit import Array

Peaks = Literal["one", "perhaps several", "often several", "unknown"]
LIKELIHOODS = ("causal", "maxent")
BEST = "best"  # the rule of the margin methods, whose agents never err


class Parameter(NamedTuple):
    """A parameter of a choice rule."""

    name: str
    start: float
    scale: float = 1.0  # how many of its typical changes make 1
    is_share: bool = True  # whether it lies between 0 and 1


DISCOUNT = Parameter("discount", 0.5)


class Choice(NamedTuple):
    """A rule, and those of its parameters that are to be estimated."""

    rule: str
    parameters: tuple[Parameter, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(parameter.name for parameter in self.parameters)


class Slope(NamedTuple):
    """A gradient."""

    by_reward: Array
    by_parameter: Array


class Tally(NamedTuple):
    """How often each move was made, by the decisions left to go where the policy depends on those."""

    layer: Array
    move: Array
    times: Array

    @classmethod
    def of(cls, by_move: Array) -> "Tally":
        made = np.flatnonzero(by_move)
        return cls(np.zeros_like(made), made, by_move[made])

    def by_move(self, moves: int) -> Array:
        return np.bincount(self.move, self.times, moves)


class Evaluation(ABC):
    """The log-likelihood under one reward. It is a value: later evaluations do not change its answers."""

    weights: Array  # by episode
    total: float  # Σ weights · by_episode

    @property
    @abstractmethod
    def by_episode(self) -> Array:
        """Each episode's log-likelihood, whatever its weight."""

    @property
    def shares(self) -> Array:
        """The log-likelihood of each independent choice: a decision, or else a whole episode."""
        return self.by_episode

    @abstractmethod
    def pullback(self, weights: Array | None = None, rough: float = 0.0) -> Slope:
        """The gradient of `total`, or of Σ weights · `shares`.

        Here and elsewhere, `rough` is how inexact an answer may be, from 0 (exact) to about 0.1.
        """

    @abstractmethod
    def reweighted(self, weights: Array) -> "Evaluation":
        """The same, with other weights on the episodes."""

    @abstractmethod
    def tally(self) -> Tally:
        """The moves that the demonstrations made; expected counts where that was not seen."""

    def distinct_shares(self) -> tuple[Array, Array]:
        """`shares` with equal choices merged, and the weight of each."""
        return self.by_episode, self.weights


class ByDecision(Evaluation):
    """For a dataclass whose log-likelihood has a term for each decision."""

    terms: Array

    @property
    @abstractmethod
    def episode(self) -> Array:
        """Of each decision."""

    def __post_init__(self) -> None:
        self.counts = self.weights[self.episode]
        self.total = float(self.counts @ self.terms)

    @cached_property
    def by_episode(self) -> Array:
        return np.bincount(self.episode, self.terms, len(self.weights))

    @property
    def shares(self) -> Array:
        return self.terms

    def distinct_shares(self) -> tuple[Array, Array]:
        return self.terms, self.counts


class Derivatives(NamedTuple):
    """Of a total, by a few parameters. Rough ones have only the first two."""

    gradient: Array
    information: Array  # minus the Hessian
    scores: Array | None = None  # episodes × parameters: each one's gradient
    outer_product: Array | None = None  # Σ g gᵀ over the shares
    drift: Array | None = None  # episodes × parameters: what each adds to the gradient through estimated dynamics


class Expansion(Protocol):
    """A likelihood along a few fixed directions of the reward, with exact second derivatives."""

    joint: bool  # whether a rough value is too rough to judge a step by

    def evaluate(self, point: Array, weights: Array, rough: float) -> Evaluation | None: ...

    def gradient(self, evaluation: Evaluation, rough: float) -> Array: ...

    def derivatives(self, point: Array, evaluation: Evaluation, rough: float) -> Derivatives: ...


class Likelihood(ABC):
    """Some demonstrations' log-likelihood, as a function of the reward vector and the rule's parameters."""

    peaks: Peaks = "one"  # as a function of a linear reward
    is_precise = False  # whether its gradient is right to the last digits, with no iteration's tolerance in it

    @abstractmethod
    def evaluate(self, reward: Array, parameters: Array, weights: Array, rough: float = 0.0) -> Evaluation | None:
        """None if the values are not finite. Weights that are all 0 say that no gradient is wanted."""

    def expansion(self, directions: Array, scale: Array, offset: Array | float) -> Expansion | None:
        """For the reward offset + (point / scale) · directions. Without one, derivatives come from differences."""
        return None


class Response(NamedTuple):
    """The best policy against a reward or, where values are infinite, the cycles that make them so."""

    visits: sp.csr_array  # a row a decision or one for all, which add up; if not `bounded`, a row a cycle
    divergence: Array  # the policy's, or each cycle's
    bounded: bool = True

    @property
    def by_move(self) -> Array:
        return np.bincount(self.visits.indices, self.visits.data, self.visits.shape[1])


class Contest(Protocol):
    """The expert against a planner that answers each reward with its best policy."""

    expert: Array  # discounted visits to each move, for one episode on average

    def respond(self, reward: Array, tolerance: float = 0.0, enough: float = np.inf) -> Response:
        """The policy with the most reward plus divergence from the expert, well within a relative `tolerance`.

        Any policy that has `enough` will do as well, if one is at hand.
        """

    def rivals(self, table: Table) -> dict[str, Array]:
        """The visits of the user's own policies, by name."""


class Apprentice(NamedTuple):
    """A mixture of deterministic policies: each episode follows one of them, drawn by `shares`."""

    shares: Array
    weights: Array  # policies × features: what each is the best response to
    policy: Array  # the rest lists their visits: whose, at which decision, to which move, how many
    step: Array
    move: Array
    visits: Array
