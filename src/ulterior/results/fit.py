"""The result of a fit in a tabular world or on a network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from ..data.features import Features, Rows, Selection, encode_features
from ..data.files import FilePath
from ..data.tables import Reader, key
from ..errors import InputError, listing
from ..kernels.jit import Array
from ..methods.estimate import Estimate
from ..network.network import Network
from ..network.routes import Routes
from ..reading import AnyWorld, demonstrations
from ..rewards.terms import Effects, Neural
from ..tabular import planning
from ..tabular.likelihood import soft_planner
from ..tabular.world import World
from . import insight, scoring, storage
from .describe import describe, to_dict
from .record import Record, Score
from .summary import Shown, Summary
from .transfer import apprentice_policy, carried_effects, carried_starts, in_turn, matching
from .uncertainty import Interval, Uncertainty

LIKELIHOODS = ("causal", "maxent")


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Shown):
    """A fitted reward, its world, and the evidence for it. Tables come as Polars data frames."""

    world: AnyWorld
    method: str
    selection: Selection
    estimate: Estimate
    record: Record
    fixed: tuple[str, ...] = ()
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the user's own column names

    def __post_init__(self) -> None:
        if self.estimate.weights.shape != (len(self.selection.names),):
            raise ValueError("the weights do not match the features")
        for array in (self.estimate.weights, *self.estimate.covariances.values()):
            array.flags.writeable = False

    def _by_name(self, values: Array | None) -> dict[str, float | None]:
        values = np.full(len(self.selection.names), np.nan) if values is None else values
        return {
            name: None if np.isnan(value) else float(value)
            for name, value in zip(self.selection.names, values, strict=True)
        }

    @property
    def weights(self) -> dict[str, float]:
        """The linear part of the reward, by feature name, in the features' own units."""
        return dict(zip(self.selection.names, self.estimate.weights.tolist(), strict=True))

    def errors(self, kind: str = "hessian") -> dict[str, float | None]:
        """Standard errors: "hessian", "robust", "outer_product" or "bootstrap". None where there is none."""
        if kind not in (kinds := ("hessian", "robust", "outer_product", "bootstrap")):
            raise InputError(f"There are no {kind!r} errors. Choose from {listing(kinds)}.")
        covariance = self.estimate.covariances.get(kind)
        return self._by_name(None if covariance is None else np.sqrt(np.diag(covariance)))

    @property
    def std_errors(self) -> dict[str, float | None]:
        return self.errors("hessian")

    @property
    def robust_std_errors(self) -> dict[str, float | None]:
        """Sandwich errors, clustered by episode."""
        return self.errors("robust")

    @property
    def log_likelihood(self) -> float | None:
        """The total, in nats; None for a margin method."""
        return self.estimate.log_likelihood

    @property
    def converged(self) -> bool:
        return self.estimate.converged

    @property
    def trustworthy(self) -> bool:
        """Converged or, for `lagrangian`, ended as that method does, with its bounds stated."""
        return self.estimate.trustworthy

    @property
    def warnings(self) -> tuple[str, ...]:
        failure = [f"The fit did not converge: {self.estimate.reason}."] * (not self.trustworthy)
        return (*failure, *self.estimate.warnings, *self.world.notes, *self.record.notes)

    @property
    def certificate(self) -> dict[str, float | None]:
        """A margin method's bounds, in the units of the scaled features."""
        return dict(self.estimate.certificate)

    @property
    def rounds(self) -> pl.DataFrame | None:
        """Bounds by round, held-out scores by penalty or step, or the discount's profile likelihood."""
        return self.estimate.rounds

    @property
    def feature_counts(self) -> pl.DataFrame:
        """Feature totals for one episode on average: the expert's, and the model's."""
        expert, model = self.estimate.counts
        return pl.DataFrame(
            {"feature": pl.Series(self.selection.names, dtype=pl.String), "expert": expert, "model": model}
        )

    def uncertainty(self, level: float = 0.95, kind: str | None = None) -> Uncertainty:
        # Weights that are not whole are no frequencies, and say nothing of how many episodes there were.
        episodes = self.record.episodes if isinstance(self.record.episodes, int) else 0
        return Uncertainty.of(
            self.estimate, max(episodes, int(np.count_nonzero(self.record.starts.weights))), level, kind
        )

    def intervals(self, level: float = 0.95, kind: str | None = None) -> pl.DataFrame:
        """Each weight with its interval, which allows for estimated dynamics or an estimated discount."""
        low, high = self.uncertainty(level, kind).bounds(self.estimate.weights)
        return (
            self.feature_counts[["feature"]]
            .with_columns(weight=self.estimate.weights.copy(), low=low, high=high)
            .fill_nan(None)
        )

    def ratio(self, numerator: str, denominator: str, level: float = 0.95) -> Interval:
        """One weight in units of another, such as a left turn in minutes, with its interval."""
        pair, fixed = (map(self.selection.index, (numerator, denominator)), np.isin(self.selection.names, self.fixed))
        return self.uncertainty(level).ratio(self.estimate.weights, fixed, *pair)

    @cached_property
    def features(self) -> Features:
        return encode_features(self.world, self.selection)

    def _reward(self, values: Array, moves: Any = slice(None)) -> Array:
        reward, term = self.estimate.weights @ values, self.estimate.term
        if isinstance(term, Effects):
            return reward + term.by_move(self.world.place_of)[moves]
        return reward if term is None else reward + term(values)

    @cached_property
    def reward(self) -> Array:
        """The reward of each move, in the order of `rewards()`."""
        reward = self._reward(self.features.values)
        reward.flags.writeable = False
        return reward

    def rewards(self) -> pl.DataFrame:
        """The reward of each state and action, or of each turn."""
        return self.world.pairs.with_columns(reward=self.reward.copy())

    def places(self) -> pl.DataFrame:
        """Each state's visits and `preference`, best first: the log of Σ exp r over its actions.

        That is its reward and the worth of having its choices, so it does not favour a state for
        having been seen to lead to few others.
        """
        world, reward = self._tabular(), self.reward
        states, starts = np.unique(world.state_of, return_index=True)
        table = pl.DataFrame(
            {"state": world.states.gather(states), "preference": np.logaddexp.reduceat(reward, starts)}
        )
        if self.record.tally is not None:
            table = table.with_columns(visits=np.add.reduceat(self._frequency(), starts))
        return table.sort("preference", descending=True, maintain_order=True)

    def predict(self, features: Any) -> Array:
        """The reward for each row of a table of raw features, or for one {name: value}."""
        if isinstance(self.estimate.term, Effects):
            raise InputError("A tabular reward belongs to the world's own moves, not to features. See `rewards()`.")
        if isinstance(features, Mapping):
            features = {name: np.atleast_1d(values) for name, values in features.items()}
        return self._reward(encode_features(Rows(Reader()(features, "features")), self.selection).values)

    def on(self, world: AnyWorld) -> "Fit":
        """The same reward in another world. Features match by name; states, actions and links by label."""
        if isinstance(world, World) and self.estimate.discount is not None:
            world = replace(world, discount=self.estimate.discount[0])
        world, term = matching(self.world, world, self.selection), self.estimate.term
        term = carried_effects(term, self.world, world) if isinstance(term, Effects) else term
        record = replace(self.record, starts=carried_starts(self.record.starts, self.world, world), tally=None)
        moved = replace(self, world=world, record=record, estimate=replace(self.estimate, term=term, apprentice=None))
        moved.features  # noqa: B018 (a missing feature is named now)
        return moved

    def _tabular(self) -> World:
        if not isinstance(self.world, World):
            raise InputError("On a network the policy depends on the destination. Ask for routes or flows instead.")
        return self.world

    def plan(self, reward: Array | None = None) -> planning.Plan:
        """Values, policy and visits under the fitted reward: soft, or hard for a margin method."""
        world, reward = self._tabular(), np.array(self.reward if reward is None else reward)
        if self.method not in LIKELIHOODS:
            return planning.plan(world, reward, soft=False)
        return planning.Plan(
            world, planning.solved(soft_planner(world, self.method, int(self.record.starts.last.max())), reward)
        )

    @cached_property
    def _plan(self) -> planning.Plan:
        return self.plan()

    def policy(self) -> pl.DataFrame:
        """π(a | s); for `apprenticeship`, its mixture as one stochastic policy."""
        if (apprentice := self.estimate.apprentice) is None:
            return self._plan.table()
        return self._plan.table().with_columns(probability=apprentice_policy(apprentice, self._plan).ravel())

    def mixed_policy(self) -> pl.DataFrame:
        """For `apprenticeship`: each deterministic policy's share, and its moves where it goes."""
        if (mix := self.estimate.apprentice) is None:
            raise InputError("Only --method apprenticeship has a mixed policy.")
        steps = [pl.Series("step", mix.step)] * bool(getattr(self.world, "horizon", None))
        return pl.DataFrame(
            [
                pl.Series("policy", mix.owner),
                pl.Series("share", mix.shares[mix.owner]),
                *steps,
                *self.world.pairs[mix.move],
                pl.Series("visits", mix.visits),
            ]
        )

    def routes(self, by: str | None = None, reward: Array | None = None) -> Routes:
        """Routes, flows and destinations, between "link"s or "node"s; by default as the trips were given."""
        if not isinstance(self.world, Network):
            raise InputError("Routes and flows are for networks, and this model's world is tabular.")
        return Routes(
            self.world,
            self.reward if reward is None else reward,
            by=by,
            soft=self.method in LIKELIHOODS,
            starts=self.record.starts,
        )

    def simulate(self, episodes: int, *, seed: int | None = None) -> pl.DataFrame:
        """A demos or trips table, with starts and lengths (or destinations) drawn from the demonstrations'."""
        mix, starts = self.estimate.apprentice, self.record.starts
        if isinstance(self.world, World):
            solution = (
                self._plan.planner
                if mix is None
                else planning.following(self.world, apprentice_policy(mix, self._plan))
            )
            return planning.simulate(self.world, solution, starts, episodes, seed)
        if mix is None:
            return self.routes().simulate(episodes, seed=seed)
        return in_turn(
            lambda i, n, seed: self.routes(reward=mix.weights[i] @ self.features.values).simulate(n, seed=seed),
            mix.shares,
            episodes,
            seed,
        )

    def read(self, demos: Any, columns: Mapping[str, Any] | None = None, whole: bool = False) -> Any:
        """Demonstrations in this model's world, under its column names and bins; if `whole`, with no move left out."""
        read = demonstrations(demos, self.world, reader := Reader(columns, self.columns), held_out=not whole)
        reader.check_used()
        return read

    def log_likelihoods(self, demos: Any) -> Array:
        """By episode, for demonstrations from `read`."""
        return scoring.log_likelihoods(demos, self.method, np.array(self.reward), self.record.own)

    def score(self, demos: Any, *, columns: Mapping[str, Any] | None = None) -> Score:
        """The log-likelihood of other episodes or, for a margin method, their agreement with it."""
        demos = self.read(demos, columns)
        likelihoods = (lambda: self.log_likelihoods(demos)) if self.method in LIKELIHOODS else None
        return scoring.score(demos, self.reward, likelihoods, self.warnings[: not self.trustworthy])

    def _frequency(self) -> Array:
        tally = self.record.tally
        return np.ones(self.world.moves) if tally is None else tally.by_move(self.world.moves)

    def importance(self) -> pl.DataFrame:
        """The standard deviation in reward that each column causes, by shuffling it among the moves made."""
        return insight.importance(self.features, self._frequency(), self._reward)

    def partial_dependence(self, column: str | None = None) -> pl.DataFrame:
        """The mean reward of the moves made, with a column set to each of a range of values; or all columns."""
        names = [name for name in self.selection.columns if column is None or key(name) == key(column)]
        if not names:
            raise InputError(f"There is no column {column!r} in this fit. It has {listing(self.selection.columns)}.")
        tables = {
            name: insight.partial_dependence(self.features, self._frequency(), self._reward, name) for name in names
        }
        if column is not None:
            return tables[names[0]]
        return pl.concat(
            [table.select(feature=pl.lit(name), value="value", reward="reward") for name, table in tables.items()],
            how="vertical_relaxed",
        )

    @property
    def kind(self) -> str:
        """The kind of reward: "linear", "tabular" or "neural"."""
        return {Effects: "tabular", Neural: "neural"}.get(type(self.estimate.term), "linear")

    def summary(self) -> Summary:
        return describe(self)

    def to_dict(self) -> dict[str, Any]:
        """What `ulterior fit --json` prints."""
        return to_dict(self)

    def save(self, path: FilePath) -> None:
        """Write the model, with its world and only the feature columns that it uses."""
        storage.save(replace(self, world=self.world.keeping(self.selection)), path)
