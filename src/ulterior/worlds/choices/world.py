"""Choices with no dynamics, as the layers above see them. A table of choices is its own world."""

from dataclasses import replace
from typing import Self

import numpy as np

from ...choice.base import Choice
from ...data.episodes import DemosLike, read_demos
from ...data.expressions import nearest
from ...data.labels import Ids
from ...data.reader import Reader
from ...data.scope import with_changes
from ...data.sources import Source
from ...data.tables import Table
from ...errors import InputError
from ...options import Options
from ..base import BaseWorld, Behaviour, Learned, Opened
from ..starts import Starts
from .behaviour import ChoiceBehaviour
from .demos import Chosen, chosen_in, listed
from .sets import ChoiceSets


def has_no_dynamics(table: Table, options: Options, reader: Reader) -> bool:
    """Whether a demos table is in long format or, at discount 0, has no states."""
    if any(name in options for name in ("transitions", "bins", "next")) or len(reader.columns.get("state", ())) > 1:
        return False
    discount = options.peek("discount")
    if table.plays("chosen") and "state" not in table and discount not in (None, 0):
        raise InputError(f"{table.name} is in long format, with a column 'chosen'. That takes `discount=0`.")
    if table.plays("chosen"):
        return discount == 0 or (discount is None and "horizon" not in options)
    return discount == 0 and "state" not in table and "action" in table


class Choices(ChoiceSets):
    @classmethod
    def open_tables(cls, table: Table, options: Options, reader: Reader) -> Opened:
        options.take("discount")
        menu = None
        for other in reader.each(options.take("features"), "features"):
            menu = other if menu is None else menu.joined(other, "action")
        demos = cls._read(table, menu, options.take("available"), strict=True)
        return Opened(demos.world, lambda _: demos)

    @classmethod
    def _read(cls, table: Table, menu: Table | None, available: str | None, strict: bool = False) -> Chosen:
        found = listed(table, menu)
        episode = np.repeat(np.arange(len(found.episodes.weights)), np.diff(found.episodes.starts))
        has_column = found.table.plays("available")
        notes = (f"{table.name}: an alternative whose 'available' is 0 does not exist.",) * has_column
        if menu is None and not table.plays("chosen"):
            menu = Table("The actions", found.action.labels.to_frame("action"))
        world = cls(found.table, found.bounds, found.action, episode, has_column, available, menu, notes, strict)
        return chosen_in(world, found)

    def read(self, source: DemosLike, reader: Reader, held_out: bool = False) -> Chosen:
        """They come in a world of their own choice sets."""
        table = read_demos(source, reader, "episode", ("action",))
        menu = self.menu
        if menu is not None and table.plays("chosen"):  # A long table may bring its own values.
            menu = menu.without(*table.other_than("action"))
            menu = menu if menu.frame.width > 1 else None
        return self._read(table, menu, self.available)

    def open(self, source: DemosLike, options: Options, reader: Reader) -> Opened:
        demos = self.read(source, reader)
        return Opened(demos.world, lambda _: demos)

    def behaviour(self, learned: Learned) -> Behaviour:
        return ChoiceBehaviour(self, learned)

    def attribute(self, name: str) -> Ids:
        if name not in self.table:
            hint = nearest(name, self.table.frame.columns)
            raise InputError(f"The model keeps only the columns that `use` names, and not {name!r}. {hint}")
        ids, first_rows = (
            self.table.ids(name),
            self.bounds[np.searchsorted(self.episode, np.arange(self.episode[-1] + 1))],
        )
        by_episode = ids.codes[first_rows]
        if (ids.codes != np.repeat(by_episode, np.diff(first_rows, append=len(ids.codes)))).any():
            raise InputError(f"{name!r} changes within an episode, so it is no attribute.")
        return Ids(ids.labels, by_episode)

    def changed(self, options: Options, reader: Reader) -> Self:
        self._require_change(options, "set")
        whole = self.whole
        [source] = with_changes(whole, [Source(whole.table)], options.take("set"))
        return replace(self, table=source.table.without("action"), strict=False)

    def carry(self, starts: Starts, new: BaseWorld) -> Starts:
        if not isinstance(new, Choices) or not np.array_equal(new.episode, self.episode):
            raise InputError("Those are other episodes' choice sets. To predict them, use `score`.")
        return starts

    def within(self, larger: BaseWorld, rules: tuple[Choice, Choice]) -> bool:
        return isinstance(larger, Choices) and np.array_equal(self.first, larger.first)
