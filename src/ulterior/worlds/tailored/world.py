"""A network on which each trip plans for itself, as the layers above see it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, cast

import scipy.sparse as sp

from ...choice.base import Choice
from ...data.episodes import DemosLike
from ...data.expressions import mentioned, parse
from ...data.features import Selection, finite_weight, read_items
from ...data.reader import Reader
from ...data.tables import key
from ...errors import InputError
from ...kernels.jit import Array
from ...options import Options
from ..base import BaseWorld, Behaviour, Demonstrations, Learned
from ..network.streets import Streets
from ..network.trips import OnStreets, Trips
from .ends import is_own
from .moves import TailoredMoves, uses_link_size
from .routes import TailoredBehaviour
from .trips import TailoredTrips

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Tailored(TailoredMoves):
    def read(self, source: DemosLike, reader: Reader, held_out: bool = False) -> Demonstrations:
        """They come in a world of their own, so that their corridors are checked."""
        return TailoredTrips.of(cast(Trips, self.base.read(source, reader, held_out)), replace(self))

    def behaviour(self, learned: Learned) -> Behaviour:
        return TailoredBehaviour(self, learned)

    @property
    def mentions(self) -> list[str]:
        """The network's columns that it needs, whatever the reward's are."""
        names = mentioned([*self.own, *self.nests, *self.common.mentions, *(self.sized_from or ())])
        return [*names, *(key(name).removeprefix("destination_") for name in names)]

    def changed(self, options: Options, reader: Reader) -> BaseWorld:
        return self.over(self.base.changed(options, reader))

    def adopt(self, new: BaseWorld, selection: Selection) -> BaseWorld:
        same = isinstance(new, Tailored) and (new.own, new.nests, new.guide) == (self.own, self.nests, self.guide)
        return (cast(Tailored, new) if same else self).over(self.base.adopt(new.plain, selection))

    def within(self, larger: BaseWorld, rules: tuple[Choice, Choice]) -> bool:
        return (
            isinstance(larger, Tailored)
            and set(self.nests) <= set(larger.nests)
            and self.sized_from in (None, larger.sized_from)
            and self.base.within(larger.base, rules)
        )

    def shaping(self) -> sp.csr_array:
        raise InputError("There is no distance between rewards that differ from trip to trip, or are nested.")

    def draw(self, ax: "Axes", reward: Array) -> None:
        self.base.draw(ax, reward[: self.base.moves])


class Tailoring(NamedTuple):
    """What a fit's options ask for."""

    own: tuple[str, ...]
    nests: tuple[str, ...]
    common: tuple[str, ...]  # the items of the plain model: those that the network alone settles
    sized_from: Mapping[str, float] | None

    @classmethod
    def of(cls, world: BaseWorld, items: Sequence[str], options: Options) -> "Tailoring | None":
        if not isinstance(world, Streets):
            return None
        selection, known = read_items(world.column_names, items), set(map(key, world.column_names))
        own, common = [], []
        for item, column in zip(items, selection.columns, strict=True):
            others = [name for name in selection.mentioned_by(column) if key(name) not in known]
            foreign = [name for name in others if not is_own(name, world)]
            if not others:
                common.append(item)
            elif not foreign:
                own.append(selection.formulas.get(column, column))
            elif len(foreign) < len(others):
                raise InputError(f"{item!r} depends on the trip's ends, so it cannot also depend on {foreign[0]!r}.")
        if len(set(map(key, options.names("nest")))) < len(options.names("nest")):
            raise InputError("`nest` names a feature twice.")
        nests = read_items(world.column_names, options.names("nest"))
        texts = tuple(
            nests.formulas.get(column, column if column.isidentifier() else f"`{column}`") for column in nests.columns
        )
        if not own and not texts:
            return None
        if any(not parse(text).names for text in texts) or world.constant in map(key, mentioned(texts)):
            raise InputError("`nest` takes no constant, which would only rescale the weights.")
        sized_from = options.take("link_size_from") if uses_link_size(own) else None
        if sized_from is not None:
            if not isinstance(sized_from, Mapping) or not sized_from:
                raise InputError("`link_size_from` takes {feature: weight}.")
            sized_from = {name: finite_weight(name, weight) for name, weight in sized_from.items()}
        return cls(tuple(own), texts, tuple(common) or world.grounding(), sized_from)

    def ready(self, world: BaseWorld) -> BaseWorld:
        """With its turns, if the base weights need them. So does a nest, which is that of the link just driven."""
        network = cast(Streets, world)
        needs_turns = self.nests or network.simplest_for(list(self.sized_from or ())).turning
        return network.with_turning(True) if needs_turns else network

    def applied(self, trips: Demonstrations, plain: Selection, guide: Mapping[str, float]) -> TailoredTrips:
        """To the trips of the plain fit, whose weights are the `guide`."""
        assert isinstance(trips, OnStreets)
        sized_from = dict(self.sized_from or guide) if uses_link_size(self.own) else None
        return TailoredTrips.of(trips, Tailored(trips.world, self.own, self.nests, plain, guide, sized_from))
