"""Continuous logs, as the layers above see them. A log is its own world."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Self

import numpy as np

from ...choice.base import Choice
from ...data.episodes import DemosLike, group, read_demos
from ...data.expressions import mentioned, nearest
from ...data.reader import Reader
from ...data.sources import is_category
from ...data.tables import Table, key
from ...errors import InputError, listing
from ...options import Options, as_mapping, split_names
from ..base import BaseWorld, Behaviour, Learned, Opened
from ..starts import Starts
from ..tabular.coding import Coding
from .behaviour import ContinuousBehaviour
from .log import Log, Logged, observation_columns
from .regression import ENDED, UNKNOWN, Regression
from .states import MOST_ANCHORS, Columns, States
from .tuning import chosen

MOST_COLUMNS, MOST_LEVELS, MOST_ACTIONS = 100, 100, 50
OBSERVED_DISCOUNT = 0.9


def is_continuous(table: Table, options: Options, reader: Reader) -> bool:
    if "continuous" in options:
        return True
    is_binned = any(key(name) != "action" for name in as_mapping(options.peek("bins"), "bins", "column: width"))
    return "obs_0" in table and not ("state" in table or "state" in reader.columns or is_binned or "chosen" in table)


def _columns(table: Table, options: Options, reader: Reader, read: Sequence[str]) -> Columns:
    """A column that the reward or a condition has `read` is part of the state too."""
    continuous = list(options.names("continuous") or observation_columns(table))
    for name in continuous:
        if name not in table:
            raise InputError(f"`continuous`: {table.name} has no column {name!r}. {nearest(name, table.frame.columns)}")
    named = reader.columns.get("state", ())
    discrete = list(named) if len(named) > 1 else ["state"] * table.plays("state")
    categories = set(map(key, split_names(options.peek("categories"))))
    for name in read:
        if name in table and key(name) not in map(key, ("action", *continuous, *discrete)):
            (discrete if key(name) in categories or is_category(table, name) else continuous).append(name)
    continuous = list(dict.fromkeys(table[name].name for name in continuous))
    levels = {
        table[name].name: tuple(sorted(table.levels(name).labels))
        for name in discrete
        if key(name) not in map(key, continuous)
    }
    if len(continuous) > MOST_COLUMNS:
        raise InputError(f"There are {len(continuous):,} continuous columns, and the limit is {MOST_COLUMNS}.")
    if sum(map(len, levels.values())) > MOST_LEVELS:
        raise InputError(
            f"The discrete columns {listing(levels)} have over {MOST_LEVELS} values between them. Name those that "
            "are measurements in `continuous`."
        )
    return Columns(tuple(continuous), levels)


def _action_width(table: Table, options: Options, reader: Reader) -> float | None:
    if "action" not in table:
        raise InputError(
            f"{table.name} needs one column 'action', of discrete actions or of a measurement to bin. "
            "Without one, give `env`, or cut the states into cells with `bins`."
        )
    coding = Coding.of(reader, options.take("bins"))
    if coding.widths:
        raise InputError(
            f"Beside continuous columns, `bins` is for the action. Name {listing(coding.widths)} in `continuous`."
        )
    return coding.action_width


def _discount(options: Options) -> float:
    """Bare observations are for predicting and acting, on which the discount has little bearing."""
    discount = options.take("discount")
    if discount is None and "continuous" not in options and "use" not in options:
        return OBSERVED_DISCOUNT
    if not isinstance(discount, Real) or not 0 <= float(discount) < 1:
        raise InputError("Continuous logs need a number from 0 to below 1 as their discount, such as `discount=0.95`.")
    return float(discount)


class Continuous(States):
    @classmethod
    def open_table(cls, table: Table, options: Options, reader: Reader) -> Opened:
        available, use = options.take("available"), split_names(options.peek("use"))
        read = mentioned([*use, available or ""])
        columns, width = _columns(table, options, reader, read), _action_width(table, options, reader)
        discount = _discount(options)
        logged = Logged.of(group(table, "episode"), columns, width)
        actions = logged.action.labels
        if not 2 <= len(actions) <= MOST_ACTIONS:
            raise InputError(
                f"{table.name} has {len(actions):,} different actions, and there must be from 2 to {MOST_ACTIONS}. "
                "Cut a measurement with `bins={'action': WIDTH}`."
            )
        steps = logged.steps(actions)
        unfollowed = np.bincount(steps.action, steps.following != UNKNOWN, len(actions)) == 0
        if discount and unfollowed.any():
            raise InputError(
                f"{table.name} never shows what follows the actions {listing(actions.filter(unfollowed))}."
            )

        inputs = columns.inputs(logged.table)
        owners = [*columns.continuous, *(name for name, levels in columns.levels.items() for _ in levels)]
        rewarded = np.array([not use or key(name) in map(key, read) for name in owners])
        # An episode that is repeated must count as one with a `frequency` does, and not be held out from itself.
        steps, episode = logged.distinct(steps)
        basis, penalty = chosen(inputs, len(columns.continuous), steps, episode, rewarded)
        values = basis(inputs)
        regression = Regression.fit(basis, penalty, values, steps, len(actions), discount)
        anchors = steps.take(np.sort(np.random.default_rng(0).permutation(len(steps.row))[:MOST_ANCHORS]))
        has_endings = bool((steps.following == ENDED).any())
        parts = actions, width, discount, regression, anchors.row, anchors.weight, has_endings, available
        world = cls(logged.table, columns, *parts, taken=np.bincount(steps.action, minlength=len(actions)))
        vars(world)["values"] = values
        return Opened(world, logged.inside, "linear" if "continuous" in options or use else "neural")  # type: ignore[arg-type]

    def read(self, source: DemosLike, reader: Reader, held_out: bool = False) -> Log:
        """They come in a world of their own states, which plans as this one does."""
        table = read_demos(source, reader, "episode", ("state", "action"))
        logged = Logged.of(group(table, "episode"), self.columns, self.action_width)
        return logged.inside(self.before_anchors(logged.table))

    def open(self, source: DemosLike, options: Options, reader: Reader) -> Opened:
        raise InputError("A continuous log is its own world. Fit other episodes with `continuous`.")

    def feature_columns(self, use: Sequence[str] | None, kind: object) -> tuple[str, ...]:
        """By default, each action but the commonest, alone and times each column; and each column and its square."""
        if kind == "tabular":
            raise InputError(
                "Each continuous state is seen once, so it can have no effect of its own. Try `reward='neural'`."
            )
        if use is not None:
            return tuple(use)
        quoted = {name: name if name.isidentifier() else f"`{name}`" for name in self.columns.names}
        factors = [quoted[name] for name in self.columns.continuous]
        factors += [
            f"({quoted[name]}=={level!r})" for name, levels in self.columns.levels.items() for level in levels[1:]
        ]
        assert self.taken is not None
        others = {f"action=={str(action)!r}": count for action, count in zip(self.actions, self.taken, strict=True)}
        del others[max(others, key=others.__getitem__)]
        # A rare action's few cases would be predicted perfectly, by weights that run off to infinity.
        common = [item for item, count in others.items() if count >= 5 * len(factors) or kind == "neural"]
        by_action = [*others, *(f"({item})*{factor}" for item in common for factor in factors)]
        powers = ("",) if kind == "neural" else ("", "**2")
        by_state = [f"{quoted[name]}{power}" for name in self.columns.continuous for power in powers]
        return (*by_action, *(by_state if self.discount else ()))

    def behaviour(self, learned: Learned) -> Behaviour:
        return ContinuousBehaviour(self, learned)

    def changed(self, options: Options, reader: Reader) -> Self:
        self._require_change(options, "set")
        changed = replace(self, changes=(*self.changes, options.take("set")))
        vars(changed).update(values=self.values, projection=self.projection)
        return changed

    def differences(self, new: BaseWorld) -> list[str]:
        return ["`set` changes a column as the reward reads it. The state itself moves as it did in the log."]

    def carry(self, starts: Starts, new: BaseWorld) -> Starts:
        if not isinstance(new, Continuous) or new.table is not self.table:
            raise InputError("Those are other episodes' states. To predict them, use `score`.")
        return starts

    def within(self, larger: BaseWorld, rules: tuple[Choice, Choice]) -> bool:
        if not isinstance(larger, Continuous):
            return False
        return (self.discount, self.columns, self.available) == (larger.discount, larger.columns, larger.available)
