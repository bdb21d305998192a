"""The tabular world, as users and the layers above see it."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Self, TypeAlias, cast

import numpy as np
import polars as pl
import scipy.sparse as sp
from numpy.typing import ArrayLike

from ...choice.base import DISCOUNT, Choice
from ...data.episodes import DemosLike, read_demos
from ...data.features import Selection
from ...data.formats import TableLike
from ...data.labels import find
from ...data.reader import Names, Reader
from ...data.tables import Table, key
from ...errors import InputError
from ...kernels.jit import Array
from ...options import Options
from ..base import BaseWorld, Behaviour, Learned, Opened, refuse_unseen_history
from ..starts import Starts
from . import drawing, sources
from .behaviour import TabularBehaviour
from .coding import Coding
from .demos import Demos, index
from .ground import refuse_turns
from .held_out import within
from .history import remembering
from .landscape import habitat
from .opening import log_in, open_in
from .process import Process
from .rebuilding import feature_tables, featured, holding, own_rules, rebuilt, with_changes, with_rules

if TYPE_CHECKING:
    import gymnasium
    from matplotlib.axes import Axes

FeatureTables: TypeAlias = "TableLike | list[TableLike] | tuple[TableLike, ...]"
LISTED = ("state", "action")  # of episodes given as a list


class World(Process):
    """A Markov decision process without its reward. Build one with a `from_…` method.

    Arrays by *pair* follow the rows of `pairs`; arrays by state follow `states`. A state with no
    actions is terminal and worth 0. With neither discount nor horizon, episodes must end by themselves.

    Attributes:
        states: The labels of the states.
        actions: The labels of the actions.
        discount: From 0 to 1, or None.
        horizon: The number of decisions in a whole episode, or None.

    Examples:
        >>> world
        World(36 states, 144 state-action pairs, discount 0.9)
    """

    def __repr__(self) -> str:
        return f"World({self.outline})"

    @classmethod
    def from_tables(
        cls,
        transitions: TableLike,
        features: "FeatureTables | None" = None,
        *,
        discount: float | None = None,
        horizon: int | None = None,
        columns: Names | None = None,
        bins: Mapping[str, float] | None = None,
        encoding: str | None = None,
    ) -> Self:
        """Build a world from tables.

        Args:
            transitions: State, action, next_state and probability.
            features: State or action or both, then one column a feature.
            discount: From 0 to 1.
            horizon: The number of decisions in a whole episode.
            columns: Your names for our columns, as {ours: yours}.
            bins: The width of the bins for each column that is a measurement.
            encoding: That of text files which are not UTF-8.

        Returns:
            The world.

        Examples:
            >>> moves = {"state": ["a", "a"], "action": ["stay", "go"], "next_state": ["a", "b"], "probability": [1, 1]}
            >>> ulterior.World.from_tables(moves)
            World(2 states, 2 state-action pairs, 1 terminal)
        """
        reader = Reader(columns, encoding=encoding)
        world = sources.from_table(cls, reader(transitions, "transitions"), Coding.of(reader, bins))
        return featured(world.timed(discount=discount, horizon=horizon), reader.each(features, "features"))

    @classmethod
    def from_arrays(
        cls,
        transitions: sources.Matrices,
        features: "ArrayLike | TableLike | None" = None,
        *,
        names: Sequence[str] | None = None,
        discount: float | None = None,
        horizon: int | None = None,
    ) -> Self:
        """Build a world from probabilities. A row of zeros is an action that is not available.

        Args:
            transitions: A NumPy array of S × A × S, a sparse matrix of (S A) × S, or a list of one S × S matrix
                an action, dense or sparse.
            features: An array of S × K or S × A × K, or a table.
            names: Those of an array's features; by default f0, f1, ….
            discount: From 0 to 1.
            horizon: The number of decisions in a whole episode.

        Returns:
            The world, whose states and actions are numbered from 0.

        Examples:
            >>> ulterior.World.from_arrays([np.eye(3), np.eye(3)[::-1]], discount=0.5)
            World(3 states, 6 state-action pairs, discount 0.5)
        """
        world = sources.from_matrices(cls, transitions)
        return world.timed(discount=discount, horizon=horizon).with_features(features, names)

    @classmethod
    def from_gymnasium(
        cls,
        env: "gymnasium.Env[int, int]",
        features: "ArrayLike | TableLike | None" = None,
        *,
        names: Sequence[str] | None = None,
        discount: float | None = None,
        horizon: int | None = None,
    ) -> Self:
        """Build a world from a toy-text environment's transition table.

        Args:
            env: An environment with a table `P` that holds all of its moves.
            features: As for `from_arrays`. Without them the only feature is its own reward, `env_reward`.
            names: Those of an array's features.
            discount: From 0 to 1.
            horizon: The number of decisions in a whole episode.

        Returns:
            The world.

        Examples:
            >>> import gymnasium
            >>> ulterior.World.from_gymnasium(gymnasium.make("FrozenLake-v1"))
            World(16 states, 44 state-action pairs, 5 terminal)
        """
        world = sources.from_toy_text(cls, env)
        return world.timed(discount=discount, horizon=horizon).with_features(features, names)

    def with_features(self, features: "ArrayLike | TableLike | None", names: Sequence[str] | None = None) -> Self:
        """The same world with other features.

        Args:
            features: A table by state, action or both, or a list of tables; or an array of S × K or S × A × K.
            names: Those of an array's features.

        Returns:
            A new world.

        Examples:
            >>> world.with_features(np.ones((36, 1)), ["one"]).feature_table().columns
            ['state', 'action', 'one']
        """
        if isinstance(features, np.ndarray) or (isinstance(features, list) and _is_numbers(features)):
            return rebuilt(self, sources.with_feature_array(self.unruled, features, names), own_rules(self))
        if names is not None:
            raise InputError("Names are for features given as an array.")
        return featured(self, Reader().each(cast("FeatureTables | None", features), "features"))

    def transition_table(self) -> pl.DataFrame:
        """The transitions as a table.

        Returns:
            State, action, next_state and probability.

        Examples:
            >>> world.transition_table().row(0)
            (0, 'north', 0, 0.1)
        """
        matrix = self.dynamics.unpooled().tocoo()
        return self.pairs[matrix.row].with_columns(next_state=self.states.gather(matrix.col), probability=matrix.data)

    def feature_table(self) -> pl.DataFrame:
        """The features as a table.

        Returns:
            State, action and every feature column, with a row for each pair.

        Examples:
            >>> world.feature_table().shape
            (144, 5)
        """
        return self.pairs.with_columns(column for source in self.sources for column in source.by_move())

    def read(self, source: DemosLike, reader: Reader, held_out: bool = False) -> Demos:
        log = log_in(self, read_demos(source, reader, "episode", LISTED))
        log = within(log, self.base) if held_out else log
        return index(log, holding(self, log))

    def _features(self, options: Options, reader: Reader) -> list[Table]:
        is_geographic = self.ground is not None and self.ground.is_geographic
        return habitat(options.take("features"), reader, self.coding, is_geographic, options.names("categories"))

    def open(self, source: DemosLike, options: Options, reader: Reader) -> Opened:
        world = featured(self, self._features(options, reader))
        motion = self.base.motion
        if motion is not None and motion.depths is not None and options.whole("horizon", 1) > motion.depths.max():
            raise InputError(
                f"This world has only the states within {motion.depths.max()} decisions. Fit from the tables."
            )
        return open_in(world, read_demos(source, reader, "episode", LISTED), options)

    @property
    def assumed_moves(self) -> pl.DataFrame | None:
        return self.base.pairs if self.base.has_moves_for_actions else None

    def neutral_effects(self) -> Array:
        # Where actions are the moves seen, a state seen less has fewer, which is no reason to value it less.
        if self.estimated == "moves":
            return -np.log(np.maximum(self.dynamics.choices[: len(self.states)], 1))
        return super().neutral_effects()

    def feature_columns(self, use: Sequence[str] | None, kind: object) -> tuple[str, ...]:
        """By default every feature column and, unless those describe the states, the bin centres and the actions."""
        columns, base = super().feature_columns(use, kind), self.base
        if self.ground is not None:
            of_cells = [name for name in columns if key(name) not in ("x", "y")]
            if not of_cells and kind != "tabular":
                of_cells = list(self.coding.widths)
            return self.ground.columns(use, of_cells)
        by_action = all(len(source.table) <= len(base.actions) < len(base.states) for source in base.sources)
        if use is not None or kind == "tabular" or not (by_action and self.coding.widths):
            return columns
        if not columns and self.estimated != "moves":
            columns = ("action",)
        return (*columns, *self.coding.widths)

    def grounding(self) -> tuple[str, ...]:
        return (self.constant,) if self.gamma == 1 and self.horizon is None and not self.endless else ()

    def for_reward(self, columns: Sequence[str], per: str | None, options: Options) -> Self:
        length = options.whole("history", least=1)
        if not length:
            if self.ground and self.past is None:
                refuse_turns(columns)
            return self
        refuse_unseen_history(columns, per is not None)
        return remembering(cast(Self, self.base), length)

    def behaviour(self, learned: Learned) -> Behaviour:
        return TabularBehaviour(self, learned)

    def changed(self, options: Options, reader: Reader) -> BaseWorld:
        self._require_change(options, "set", "features", "transitions")
        new, features = self.base, self._features(options, reader)
        if "transitions" in options:
            new = sources.from_table(World, reader(options.take("transitions"), "transitions"), self.coding)
            if not features and self.unruled.sources:
                new = rebuilt(new, featured(new, feature_tables(self)).unruled, self.base.rules)
        return with_changes(featured(new, features), options.take("set") or {})

    def adopt(self, new: BaseWorld, selection: Selection) -> BaseWorld:
        """It gets this world's history and clock and, unless it has its own, this discount and horizon."""
        new = cast(World, super().adopt(new, selection))
        if not own_rules(new):
            new = with_rules(new, own_rules(self))
        if new.discount is None and new.horizon is None:
            new = new.timed(discount=self.discount, horizon=self.horizon)
        if new.clock != self.clock:
            new = new.timed(clock=self.clock, first_step=self.first_step)
        return new if self.past is None or new.past is not None else remembering(new, self.past.length)

    def carry(self, starts: Starts, new: BaseWorld) -> Starts:
        codes = np.append(find(self.states, new.place_labels), -1)
        visited = None if starts.visited is None else np.stack([starts.visited[0], codes[starts.visited[1]]])
        return starts._replace(first=codes[starts.first], visited=visited)

    def differences(self, new: BaseWorld) -> list[str]:
        new = cast(World, new)
        changes = {"discount": (self.discount, new.discount), "horizon": (self.horizon, new.horizon)}
        return [f"The {name} changes too, from {old} to {now}." for name, (old, now) in changes.items() if old != now]

    def within(self, larger: BaseWorld, rules: tuple[Choice, Choice]) -> bool:
        if not isinstance(larger, World) or (self.horizon, self.clock) != (larger.horizon, larger.clock):
            return False
        small, large = rules
        if small.rule != large.rule or not set(small.names) <= set(large.names):
            return False
        same_discount = self.gamma == larger.gamma or DISCOUNT.name in large.names
        return same_discount and np.array_equal(self.base.dynamics.chances, larger.base.dynamics.chances)

    def shaping(self) -> sp.csr_array:
        entries = np.ones(self.moves), (np.arange(self.moves), self.state_of)
        leave = sp.csr_array(entries, (self.moves, len(self.states)))
        return (self.gamma * self.dynamics.unpooled() - leave)[:, np.unique(self.state_of)]

    @property
    def has_map(self) -> bool:
        return self.positions is not None

    def draw(self, ax: "Axes", reward: Array) -> None:
        drawing.draw(self, ax, reward)


def _is_numbers(items: list[object]) -> bool:
    return all(isinstance(item, list | tuple | np.ndarray | Real) for item in items)
