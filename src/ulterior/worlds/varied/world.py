"""A world whose reward depends on attributes of the episodes, as the layers above see it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np
import scipy.sparse as sp

from ...data.episodes import DemosLike, Episodes
from ...data.expressions import parse
from ...data.features import Selection, read_items
from ...data.labels import Ids
from ...data.reader import Reader
from ...data.scope import with_changes
from ...data.sources import NEXT, Rows, Source
from ...data.tables import Table, key
from ...errors import InputError
from ...kernels.jit import Array
from ...options import Options
from ..base import BaseWorld, Behaviour, Demonstrations, Learned
from ..starts import Starts
from .behaviour import VariedBehaviour
from .contexts import settled_pieces
from .demos import VariedDemos
from .moves import VariedMoves

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_WHOLE_TABLES = ("features", "transitions", "close", "change", "links")


class Varied(VariedMoves):
    def read(self, source: DemosLike, reader: Reader, held_out: bool = False) -> Demonstrations:
        """They come in a world of their own attributes."""
        whole = self.base.read(source, reader, held_out)
        assert whole.rows is not None
        attributes = _attributes(whole.rows, self.attributes.frame.columns, self.categories)
        return VariedDemos.of(whole, replace(self, base=whole.world, attributes=attributes))

    def behaviour(self, learned: Learned) -> Behaviour:
        return VariedBehaviour(self, learned)

    def attribute(self, name: str) -> Ids:
        return self.attributes.ids(name) if name in self.attributes else super().attribute(name)

    def changed(self, options: Options, reader: Reader) -> BaseWorld:
        changes = options.take("set") or {}
        of_people = {name: text for name, text in changes.items() if name in self.attributes}
        rest = {name: text for name, text in changes.items() if name not in of_people}
        for name, text in rest.items():
            personal = [
                mention for mention in (() if callable(text) else parse(str(text)).names) if mention in self.attributes
            ]
            if personal:
                raise InputError(
                    f"`set`: {name!r} is the same for everybody, so it cannot depend on the attribute {personal[0]!r}. "
                    "Change it for all, and see each group's answer with `group` or `given`."
                )
        world, rows = self, Rows(self.attributes)
        if rest or not of_people or any(name in options for name in _WHOLE_TABLES):
            world = self.over(self.base.changed(options.replacing(set=rest or None), reader))
        return replace(world, attributes=with_changes(rows, rows.sources, of_people)[0].table) if of_people else world

    def adopt(self, new: BaseWorld, selection: Selection) -> BaseWorld:
        base = self.base.adopt(new.base if isinstance(new, Varied) else new, selection)
        return (new if isinstance(new, Varied) else self).over(base)

    def carry(self, starts: Starts, new: BaseWorld) -> Starts:
        if len(cast(Varied, new).attributes) != len(starts.weights):
            raise InputError("That world has the attributes of other episodes. Give the world without them.")
        return super().carry(starts, new)

    def shaping(self) -> sp.csr_array:
        if self.count > 1:
            raise InputError(
                "There is no distance between rewards that depend on attributes. Say for whom, with `given`."
            )
        return self.base.shaping()

    def draw(self, ax: "Axes", reward: Array) -> None:
        self.base.draw(ax, reward.reshape(self.count, -1).mean(axis=0))


def _attributes(episodes: Episodes, names: Sequence[str], categories: Sequence[str]) -> Table:
    table = episodes.constants(names)
    return replace(table, frame=Source(table).in_use(names, categories))


def _refuse_two_meanings(episodes: Episodes, source: Source, name: str) -> None:
    """A log may repeat a feature of the world. Values that the world never has are something else."""
    if not episodes.table.plays(name) or episodes.changes(name).any():
        return
    ours, theirs = source.table.ids(name, optional=True), episodes.table.take(episodes.first).ids(name, optional=True)
    numbers = [ids.labels.cast(float, strict=False).to_numpy() for ids in (ours, theirs)]
    if np.isnan(numbers[1]).any():
        is_same = theirs.labels.cast(str).is_in(ours.labels.cast(str).implode()).all()
    else:
        is_same = bool(np.isin(numbers[1].astype(np.float32), numbers[0].astype(np.float32)).all())
    if not is_same:
        raise InputError(
            f"Both {source.table.name} and {episodes.table.name} have a column {name!r}, with different values. For "
            f"the first, give `columns={{{name!r}: ''}}`; for the second, rename it."
        )


def with_attributes(demos: Demonstrations, items: Sequence[str], categories: Sequence[str]) -> Demonstrations:
    """The same demonstrations, in a world that has whichever of their columns the items need."""
    world, episodes = demos.world, demos.rows
    if episodes is None:
        return demos
    selection = read_items([*world.column_names, *episodes.table.frame.columns], items)
    selection = replace(selection, categories=tuple(map(key, categories)))
    known, names = set(map(key, world.column_names)), []
    for name in selection.mentions:
        if key(name) in known:
            for source in world.sources:
                if name in source.table:
                    _refuse_two_meanings(episodes, source, name)
        elif name in episodes.table and key(name).removeprefix(NEXT) not in known:
            names.append(name)
    if not names:
        return demos
    attributes = _attributes(episodes, names, selection.categories)
    return VariedDemos.of(demos, Varied(world, attributes, settled_pieces(selection, attributes), selection.categories))
