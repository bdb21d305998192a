"""What a cluster's workers do with their parts of the trips."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from ...choice.base import Likelihood
from ...choice.losses import LossyLikelihood
from ...choice.recursive import TripLikelihood
from ...data.design import Design
from ...data.episodes import Episodes, read_demos
from ...data.formats import read_part
from ...data.reader import Reader
from ...data.tables import Table
from ...kernels.jit import Array
from ..base import Pilot
from ..starts import Starts
from .records import Records
from .streets import Streets
from .trips import Trips


@dataclass(frozen=True)
class File:
    folder: Path
    path: Path

    def read(self, reader: Reader, rows: int | None = None) -> Table:
        return read_demos(Table(str(self.path), read_part(self.folder, self.path, rows)), reader, "trip", ())


class Facts(NamedTuple):
    """What comes back of a part's trips, once."""

    labels: pl.Series
    lengths: Array
    starts: Starts
    log_choices: Array
    moves_made: Array
    gaps: int
    digest: int
    notes: tuple[str, ...]
    design: Design
    irregular: pl.DataFrame | None
    rows: Episodes | None


def read(network: Streets, reader: Reader, drop_invalid: bool, source: File | Table) -> Trips:
    table = source.read(reader) if isinstance(source, File) else source
    return Trips.read(table, network, drop_invalid=drop_invalid)


def _attribute_rows(episodes: Episodes) -> Episodes | None:
    """Each trip's first row, without its place. A row more shows each column that changes to be no attribute."""
    columns = episodes.table.other_than("trip", "link", "node", "step")
    if not columns:
        return None
    changes = [np.flatnonzero(episodes.changes(column))[:1] for column in columns]
    rows = np.union1d(episodes.first, np.concatenate(changes))
    table = episodes.table.take(rows).without("trip", "link", "node")
    if "step" not in table:
        table = table.with_columns(
            step=pl.Series(rows - episodes.first[np.searchsorted(episodes.first, rows, "right") - 1])
        )
    return replace(episodes, table=table, starts=np.searchsorted(rows, episodes.starts), steps=None)


def facts(trips: Trips) -> Facts:
    return Facts(
        trips.labels,
        trips.lengths,
        trips.starts(),
        trips.records.ways.log_choices,
        trips.moves_made(),
        trips.gaps,
        trips.digest,
        trips.notes,
        trips.design,
        trips.irregular,
        trips.rows and _attribute_rows(trips.rows),
    )


def bridged(gaps: int, trips: Trips) -> Trips:
    """Modelled as all the trips are, though these may have no gap."""
    records = trips.records
    if records.ways.bridges is None:
        records = Records.of(records.network, records.unit, records.bounds, records.places, bridging=True)
    return replace(trips, records=replace(records, ways=records.ways._replace(gaps=gaps)))


def weighed(world: dict[str, Any], trips: Trips, own: tuple[Array, Design]) -> Trips:
    """With the weights that they have among all trips, and with what a first fit has learned of their world."""
    return replace(trips, world=trips.world.alike(**world), weights=own[0], design=own[1])


def undamped(trips: Trips) -> Likelihood:
    """The parts that one thread works on share a factorisation's memory and, for one reward, its work."""
    likelihood = trips.undamped()
    assert isinstance(likelihood, TripLikelihood | LossyLikelihood)
    _ = likelihood.routing.plan  # Now, while the others make theirs, and not after one has run the pilot.
    likelihood.paths = vars(likelihood.routing).setdefault("_shared_paths", likelihood.paths)
    return likelihood


def of_records(make: Callable[[Records, Array], Likelihood], trips: Trips, by_trip: Array) -> Likelihood:
    return trips.likelihood_by(make, by_trip)


def filled(rewards: Array, trips: Trips) -> Trips:
    own = trips.records
    records = Records.of(own.network, own.unit, own.bounds, own.places)  # with their own gaps alone
    return replace(trips, records=records.filled(rewards) if records.ways.gaps else records)


def pilot(trips: Trips) -> Pilot | None:
    """Without the network, which the client has."""
    found = trips.pilot()
    return found and replace(found, world=None)  # type: ignore[arg-type]
