"""What every kind of world provides: the world, demonstrations in it, and behaviour under a reward.

Callers never ask which kind they have. A new kind overrides the abstract methods, and then whatever else it
can do; the rest is refused here, with the reason.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np
import polars as pl
import scipy.sparse as sp
from numpy.typing import ArrayLike

from ..choice.base import Choice, Contest, Likelihood, Tally
from ..data.design import Design
from ..data.episodes import DemosLike, Episodes
from ..data.expressions import mentioned
from ..data.features import Features, Selection, reward_vector
from ..data.labels import Ids
from ..data.reader import Reader
from ..data.sources import Featured, Source
from ..data.tables import Table, key
from ..errors import InputError
from ..kernels.jit import Array
from ..kernels.perceptron import Layers
from ..options import Options
from .forecasts import Forecaster
from .measures import Cells, Measure
from .starts import Starts

if TYPE_CHECKING:
    from matplotlib.axes import Axes

RewardLike: TypeAlias = Mapping[str, float] | ArrayLike
Parameters: TypeAlias = Mapping[str, Any]  # of a choice rule, by name
NO_MAP = "A map needs a network with coordinates, or states with an x and a y."


# From a function that gives a tuple of numbers or arrays for one part: their sums, or None if any part gives None.
Summing: TypeAlias = Callable[[Callable[[Any], Any]], Any]
# From weights on the episodes, and which of how many parts this is: them in a world estimated under those weights.
Relearning: TypeAlias = Callable[[Array, int, int], "Demonstrations"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Demonstrations(ABC):
    """Episodes or trips, checked against a world."""

    world: "BaseWorld"
    labels: pl.Series
    weights: Array
    notes: tuple[str, ...] = ()
    design: Design = field(default_factory=Design)
    rows: Episodes | None = None  # their table, whose other columns may be attributes

    @property
    @abstractmethod
    def lengths(self) -> Array:
        """The number of decisions in each episode."""

    @cached_property
    def mass(self) -> float:
        return float(self.weights @ self.lengths)

    @cached_property
    def mean_weight(self) -> float:
        """Of a decision. Tolerances and penalties scale with it."""
        return self.mass / self.lengths[self.weights > 0].sum()

    @property
    def deciding_units(self) -> Array:
        """The people, or else the episodes, that have any weight and any decision."""
        return np.flatnonzero(self.design.copies(self.weights * self.lengths))

    @property
    def digest(self) -> int:
        """A checksum of the behaviour, to tell whether two models saw the same."""
        return 0

    @property
    def gaps(self) -> int:
        """Steps that no single move makes."""
        return 0

    @property
    def has_choices(self) -> bool:
        """Whether the episodes' own choices are evidence."""
        return True

    @property
    def behaving(self) -> "Demonstrations":
        """The episodes themselves, where these are comparisons between them."""
        return self

    @property
    def compared(self) -> float:
        """How many of the episodes stand for comparisons between others."""
        return 0

    def totals(self) -> sp.csr_array:
        """Episodes × moves: how often each made each, discounted."""
        raise InputError(f"Episodes have no total reward to compare {self.world.where}, with these features.")

    def weighted(self, weights: Array) -> Self:
        """The same episodes with other frequencies."""
        return replace(self, weights=weights)

    def take(self, episodes: Array) -> Self:
        """Some of the episodes, in rising order."""
        raise InputError(f"A reward cannot depend on attributes {self.world.where}.")

    def attributes(self, names: Sequence[str]) -> Table:
        """A row for each episode, with those of these columns that its table has."""
        if self.rows is None:
            raise InputError(f"Episodes have no attributes {self.world.where}.")
        return self.rows.constants([name for name in names if name in self.rows.table])

    def _taken(self, episodes: Array) -> Self:
        """With the fields of this class cut down to some episodes."""
        labels, design = self.labels.gather(episodes), self.design.take(episodes)
        return replace(self, labels=labels, weights=self.weights[episodes], design=design, rows=None)

    def finer(self) -> Self | None:
        """With more nodes, if their rewards are interpolated, or with wider corridors."""
        return None

    @property
    def tolerance(self) -> float:
        """The most by which `finer` ones may change any one episode's log-likelihood."""
        return np.inf

    def under(self, parameters: Parameters) -> Self:
        return replace(self, world=self.world.under(parameters))

    def starts(self) -> Starts:
        return Starts(np.zeros(len(self.weights), int), self.lengths, self.weights)

    def moves_made(self) -> Array:
        """A sample of the moves that the episodes made, from which the features take their scale."""
        return np.arange(0, self.world.moves, 1 + self.world.moves // 2000)

    def choice(self, rule: str) -> Choice:
        """A rule, with the parameters that these demonstrations call for."""
        return Choice(rule)

    def likelihood(self, choice: Choice) -> Likelihood:
        raise InputError(f"There is no likelihood {self.world.where}.")

    def uniform_log_likelihood(self) -> float | None:
        """The log-likelihood of choosing among the available moves at random."""
        return None

    def shortsighted(self) -> Sequence[Self]:
        """The same episodes under lower discounts, lowest first, where the likelihood has fewer peaks."""
        return ()

    def _under_discounts_below(self, discount: float) -> list[Self]:
        return [self.under({"discount": lower}) for lower in (0.5, 0.9, 0.99, 0.999) if lower < discount]

    def summed(self, make: Callable[["Demonstrations"], Any]) -> Summing | None:
        """If they lie in parts elsewhere, each with whole people: a way to add up over what `make` gives for each."""
        return None

    def pilot(self) -> "Pilot | None":
        """A far cheaper study of the same weights, if there is one."""
        return None

    def relearning(self) -> Relearning:
        return lambda weights, part, parts: self.weighted(weights)

    def in_pieces(self, count: int) -> Self:
        """With each episode cut into so many, where that can be done."""
        return self

    def unseen_share(self) -> float:
        """If a world has only the moves seen: the chance that a further step is none of them."""
        return 0.0

    @property
    def irregularities(self) -> pl.DataFrame | None:
        """Where the episodes are not what the world would make."""
        return None

    # What a first fit may show about a network. Their types are the network's own.

    def loop_finder(self) -> Any:
        """None where no loop can make the values infinite."""
        return None

    def damped(self, loops: Any) -> Self:
        raise NotImplementedError

    def revised(self, reward: Array, parameters: Parameters) -> Self | None:
        """With a better account of how their places go unrecorded, if this reward shows one."""
        return None

    @property
    def further_parameters(self) -> int:
        """How many that account and the dampings have, beyond the rule's own."""
        return 0

    def refilled(self, reward: Array) -> Self | None:
        """For a margin method: with their gaps filled by the best ways under a reward, if those are others."""
        return None

    def cloning(self, counts: Array, onward: float) -> tuple[Self, Array] | None:
        """Demonstrations and a reward whose likelihood is that of repeating moves as often as `counts` has them.

        `onward` is the share of the counted places from which an episode went on.
        """
        return None

    def contest(self, divergence: str | None) -> Contest:
        raise InputError(f"The margin methods do not run {self.world.where}.")


@dataclass(frozen=True, eq=False, kw_only=True)
class Pilot(Demonstrations):
    """A part of some demonstrations, from whose peak their fit starts. Its likelihood sees only some of the moves."""

    moves: Array
    depth: float  # how much one of its decisions says of the weights, as a share of what one of the whole's does


class Learned(NamedTuple):
    """What a world needs to know of a fit, to behave by it."""

    reward: Any  # by move or, where moves cannot be listed, a function of the world's own kind
    rule: str
    parameters: Parameters
    starts: Starts
    features: Features
    reward_of: Callable[[Array], Array]  # for the features × moves of another world
    linear: bool
    by_place: bool  # whether the reward is mainly an effect for each place
    tally: Tally | None = None
    policy: Any = None  # one that the estimator learned beside the reward, of the world's own kind


class Opened(NamedTuple):
    """The world of a fit, and its demonstrations, which are read but not yet coded.

    Their codes depend on which moves the reward tells apart, so `demos_in` takes the world in its final form.
    """

    world: "BaseWorld"
    demos_in: Callable[["BaseWorld"], Demonstrations]
    usual_reward: str = "linear"  # where there are features


class Behaviour:
    """What an agent does under a fitted reward."""

    exports: tuple[str, ...] = ("features",)  # what its reward can be a function of, the usual one first

    def __init__(self, world: "BaseWorld", learned: Learned) -> None:
        self.world = world
        self.learned = learned

    @property
    def reward(self) -> Any:
        """As users get it."""
        return self.learned.reward

    def _refusal(self, what: str) -> InputError:
        return InputError(f"{what}, and this model was fitted {self.world.where}.")

    def simulate(self, episodes: int, seed: int | None, steps: int | None = None) -> pl.DataFrame:
        raise self._refusal("Simulating needs a world that can be run")

    def measures(self, demos: Demonstrations) -> Mapping[str, Measure]:
        """How well it matches some episodes, apart from their likelihood."""
        return {}

    def overall(self, demos: Demonstrations) -> Mapping[str, float]:
        """Measures that only all of the episodes together have."""
        return {}

    def cells(self) -> Cells:
        raise self._refusal("Counts are predicted in a tabular world or on a network")

    def forecaster(self, options: Options, reader: Reader) -> Forecaster:
        raise self._refusal("A what-if needs a tabular world or a network")

    def course(self, options: Options, reader: Reader, steps: int) -> Forecaster:
        """Undiscounted, step by step, under the rows of `course_keys`."""
        raise self._refusal("Shares of actions are for a tabular world or for choices")

    def travellers(self, options: Options, reader: Reader) -> "tuple[BaseWorld, Starts] | None":
        """If a table of `demand` gives attributes: the world with those, and its rows as starts."""
        return None

    def network(self, of: str, of_features: Callable[[], Layers]) -> tuple[Any, Layers]:
        """The reward as a plain perceptron, and any lens that images pass through first."""
        return None, of_features()

    def facts(self) -> list[tuple[str, str | float]]:
        """For the printed summary."""
        return []

    def details(self, gaps: int) -> dict[str, object]:
        """For `to_dict`."""
        return {}

    def highlight(self) -> tuple[str, pl.DataFrame] | None:
        """A table that says more than the weights do, with its caption."""
        return None

    def draw(self, ax: "Axes") -> None:
        self.world.draw(ax, self.learned.reward)

    def draw_occupancy(self, ax: "Axes") -> None:
        raise self._refusal("A map of use is for a tabular world")

    # What only one kind of world does. Its own class gives the types.

    def plan(self, reward: RewardLike | None = None) -> Any:
        raise self._refusal("A plan is for a tabular world")

    def policy(self) -> pl.DataFrame:
        raise self._refusal("A table of the policy is for a tabular world")

    def policy_at(self, observations: Any) -> pl.DataFrame:
        raise self._refusal("The policy at new observations is for continuous logs")

    def places(self) -> pl.DataFrame:
        raise self._refusal("A ranking of places is for a tabular world")

    def occupancy(self) -> pl.DataFrame:
        raise self._refusal("Shares of the time are for a tabular world")

    def routes(self, by: str | None = None) -> Any:
        raise self._refusal("Routes and flows are for networks")

    def link_rewards(self) -> pl.DataFrame:
        raise self._refusal("Link rewards are for networks")

    def loops(self) -> pl.DataFrame:
        raise self._refusal("Loops are damped on networks")

    def act(self, observation: Any, rng: np.random.Generator | None, best: bool) -> Any:
        raise self._refusal("Acting on an observation is for a simulator's model, or one of continuous logs")

    def actor(self) -> Any:
        raise self._refusal("Wrapping an environment and training an agent are for a simulator's model")


class BaseWorld(Featured, ABC):
    """Moves that have features, and the way that episodes are made of them."""

    name: ClassVar[str] = "custom world"
    where: ClassVar[str] = "in a world of your own"
    units: ClassVar[tuple[str, str]] = ("move", "place")  # what `per` calls a move, and the place that it belongs to
    constant: ClassVar[str] = "constant"  # the built-in feature that is 1 for every move
    planning_bytes: ClassVar[int] = 400  # about what each reward that is fitted takes, for each move

    notes: tuple[str, ...] = ()

    @property
    @abstractmethod
    def pairs(self) -> pl.DataFrame:
        """The labels of each move."""

    @property
    @abstractmethod
    def sources(self) -> Sequence[Source]:
        """The tables of feature columns."""

    @abstractmethod
    def read(self, source: DemosLike, reader: Reader, held_out: bool = False) -> Demonstrations:
        """Episodes that are `held_out` may go where an estimated world has never been."""

    def open(self, source: DemosLike, options: Options, reader: Reader) -> Opened:
        """Begin a fit in this world, taking the options that bear on it."""
        return Opened(self, lambda final: final.read(source, reader))

    @property
    def moves(self) -> int:
        return len(self.pairs)

    @property
    def outline(self) -> str:
        return f"{self.moves:,} moves"

    @property
    def plain(self) -> "BaseWorld":
        """The world without anything that differs from episode to episode."""
        return self

    def attribute(self, name: str) -> Ids:
        """By fitted episode."""
        raise InputError(f"The reward uses no attribute {name!r}, so the model does not hold it.")

    def demand_table(self, source: object, reader: Reader) -> Table:
        raise InputError(f"`demand` has no effect {self.where}.")

    @property
    def endless(self) -> bool:
        """Whether nothing ends an episode, so that a constant reward changes no choice."""
        return False

    def effective(self, features: Array) -> Array:
        return features - features.mean(axis=1, keepdims=True) if self.endless else features

    @property
    def has_estimated_dynamics(self) -> bool:
        return False

    @property
    def hints(self) -> Mapping[str, float]:
        """Weights from which a fit may well start."""
        return {}

    @property
    def has_history(self) -> bool:
        return False

    @property
    def assumed_moves(self) -> pl.DataFrame | None:
        """A table that tells which moves it has, if held-out episodes may make others, which are then left out."""
        return None

    @property
    def place_of(self) -> Array:
        """By move: its place among `place_labels`."""
        return np.arange(self.moves)

    @property
    def place_labels(self) -> pl.Series:
        return pl.Series(np.arange(self.moves))

    def neutral_effects(self) -> Array:
        """The effect of each place about which the data say nothing."""
        return np.zeros(len(self.place_labels))

    def describe(self, move: int) -> str:
        return ", ".join(f"{name} {str(label)!r}" for name, label in self.pairs.row(move, named=True).items())

    def feature_columns(self, use: Sequence[str] | None, kind: object) -> tuple[str, ...]:
        """The columns of a fit with this kind of reward: those asked for, or the default ones."""
        if use is not None:
            return tuple(use)
        return tuple(name for source in self.sources for name in source.table.other_than("available"))

    def grounding(self) -> tuple[str, ...]:
        """The columns that keep the values finite under a reward with no features."""
        return ()

    def for_reward(self, columns: Sequence[str], per: str | None, options: Options) -> Self:
        """The world with just the moves that a reward can tell apart. `per` is the unit of its effects, if any."""
        return self

    def as_reward(self, reward: RewardLike) -> Array:
        """One reward a move, from weights by name or from an array."""
        if isinstance(reward, Mapping):
            return reward_vector(self, reward)
        try:
            values = self._by_move(np.array(reward, float))
        except InputError:
            raise
        except (TypeError, ValueError) as error:
            raise InputError(f"The reward cannot be used: {error}. Give weights by name, or {self._shapes}.") from None
        if not np.isfinite(values).all():
            raise InputError(f"The reward for {self.describe(int(np.isfinite(values).argmin()))} is not finite.")
        return values

    @property
    def _shapes(self) -> str:
        return f"an array of {self.moves} moves"

    def _by_move(self, values: Array) -> Array:
        if values.shape != (self.moves,):
            raise ValueError(f"it has shape {values.shape}")
        return values

    def behaviour(self, learned: Learned) -> Behaviour:
        return Behaviour(self, learned)

    def under(self, parameters: Parameters) -> Self:
        """The world with those of a rule's parameters that belong to it, such as the discount."""
        return self

    def changed(self, options: Options, reader: Reader) -> "BaseWorld":
        """The world after the changes of a what-if."""
        raise InputError(f"There is no what-if {self.where}.")

    def _require_change(self, options: Options, *ways: str) -> None:
        """Refuse a what-if that uses none of the ways in which this world can change."""
        if not any(way in options for way in ways):
            options.refuse_rest(self.where)
            raise InputError(f"Say what changes, with {' or '.join(f'`{way}`' for way in ways)}.")

    def congested(self, laws: Mapping[str, str], flows: Array) -> "BaseWorld":
        """With some columns set to expressions in each link's `flow`."""
        raise InputError(f"`congestion` has no effect {self.where}.")

    def adopt(self, new: "BaseWorld", selection: Selection) -> "BaseWorld":
        """Another world, made ready for a reward that was fitted in this one."""
        if new.name != self.name:
            raise InputError(f"A reward fitted {self.where} carries over only to a world of the same kind.")
        return new

    def carry(self, starts: Starts, new: "BaseWorld") -> Starts:
        """Starts as an adopted world codes them. A place that it lacks gets −1, which using them reports."""
        return starts

    def differences(self, new: "BaseWorld") -> list[str]:
        """Changes that a what-if should point out, because they are easily made by accident."""
        return []

    def same_moves(self, new: "BaseWorld") -> Array:
        """For each move of the new world, this one's with the same labels, or −1."""
        return same_rows(self.pairs, new.pairs)

    def within(self, larger: "BaseWorld", rules: tuple[Choice, Choice]) -> bool:
        """Whether behaviour here, by the first rule, is a special case of behaviour there by the second."""
        return larger is self and rules[0] == rules[1]

    def shaping(self) -> sp.csr_array:
        """Moves × potentials: the changes of reward that change no choice."""
        raise InputError(f"There is no distance between rewards {self.where}.")

    @property
    def has_map(self) -> bool:
        return False

    def draw(self, ax: "Axes", reward: Array) -> None:
        raise InputError(NO_MAP)

    def draw_table(self, ax: "Axes", table: Table, column: str | None) -> None:
        raise InputError(NO_MAP)

    def geojson(self, table: Table) -> dict[str, object]:
        raise InputError(NO_MAP)

    def attached(self, options: Options) -> Self:
        """The world with the code that a model file cannot hold."""
        return self


def common_fields(episodes: Episodes | Demonstrations) -> dict[str, Any]:
    """What all demonstrations take over from the episodes that they are made of."""
    return {"labels": episodes.labels, "weights": episodes.weights, "design": episodes.design, "notes": episodes.notes}


def as_world(given: object, advice: str = "") -> BaseWorld:
    if not isinstance(given, BaseWorld):
        raise InputError(f"The world must be a World or a Network, not a {type(given).__name__}. {advice}".strip())
    return given


def refuse_unseen_history(columns: Sequence[str], has_effects: bool) -> None:
    if not has_effects and {"revisit", "turn_angle", "cos_turn_angle"}.isdisjoint(map(key, mentioned(columns))):
        raise InputError(
            "`history` has no effect unless the reward can see it. Add `reward='tabular'`, or the feature 'revisit' "
            "to `use`."
        )


def discounted(moves: Array, lengths: Array, discount: float, size: int) -> sp.csr_array:
    """Episodes × all the moves, from those that each made in turn."""
    if not discount:
        raise InputError("At discount 0 only an episode's first decision would count towards its total.")
    bounds = np.append(0, np.cumsum(lengths))
    steps = np.arange(len(moves)) - np.repeat(bounds[:-1], lengths)
    return sp.csr_array((discount**steps, moves, bounds), (len(lengths), size))


def same_rows(old: pl.DataFrame, new: pl.DataFrame) -> Array:
    """For each row of `new`, the row of `old` with the same labels, or −1."""
    if old.equals(new):
        return np.arange(len(new))
    if old.columns != new.columns:
        raise InputError("The two worlds differ in which of their moves they tell apart.")
    before, after = (frame.select(pl.all().cast(pl.String)) for frame in (old, new))
    joined = after.join(before.with_row_index(" "), after.columns, "left", nulls_equal=True, maintain_order="left")
    return joined[" "].cast(pl.Int64).fill_null(-1).to_numpy()
