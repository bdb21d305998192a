"""Trips that lie in parts on a Dask cluster's workers, as the client sees them."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from ... import cluster
from ...choice.base import Contest, Likelihood
from ...choice.losses import Expectation
from ...choice.sharded import ShardedLikelihood
from ...data.design import Design
from ...data.episodes import DemosLike, Episodes, read_demos
from ...data.formats import parquet_parts
from ...data.labels import encode
from ...data.reader import Reader
from ...data.tables import Table
from ...errors import InputError
from ...kernels.jit import Array
from ..base import Demonstrations, Pilot, Summing
from ..starts import Starts
from . import workers
from .records import Records
from .streets import Streets
from .trips import OnStreets, Trips
from .workers import Facts, File


def _sources(source: DemosLike, reader: Reader, count: int) -> list[File] | list[Table]:
    """A folder's files, or else a table cut into so many parts, in order."""
    if isinstance(source, str | os.PathLike) and Path(source).is_dir():
        folder = Path(source).resolve()
        files = [File(folder, path) for path in parquet_parts(folder)]
        files[0].read(reader, rows=100)  # The workers read with copies, and this reader too must see the columns.
        return files
    table = read_demos(source, reader, "trip", ("link",))
    units = table.ids("person" if table.plays("person") else "trip")
    part_of = units.codes.astype(np.int64) * count // len(units.labels)
    return [table.take(np.flatnonzero(part_of == part)) for part in np.unique(part_of)]


def _whole_design(parts: list[Facts]) -> tuple[Array, Design]:
    """Each part scaled its sampling weights by its own mean, and numbered its own people."""
    weights = np.concatenate([part.starts.weights * (part.design.scale or 1) for part in parts])
    if all(part.design.is_plain for part in parts):
        return weights, Design()
    frequency = np.concatenate([part.design.counts(part.starts.weights) for part in parts])
    scale = float(weights.sum() / frequency.sum()) if any(part.design.is_weighted for part in parts) else None
    people = [part.design.people.cast(pl.String) for part in parts if part.design.people is not None]
    if not people:
        return weights / (scale or 1), Design(frequency, None, scale)
    if len(people) < len(parts):
        raise InputError("Some parts of the trips have a column 'person', and others have none.")
    labels, person = encode(pl.concat(people))
    return weights / (scale or 1), Design(frequency, person, scale, labels.gather(person))


def _whole_notes(parts: list[Facts]) -> tuple[str, ...]:
    shared = [note for note in parts[0].notes if all(note in part.notes for part in parts)]
    numbered = (f"Part {i}: {note}" for i, part in enumerate(parts, 1) for note in part.notes if note not in shared)
    return (*shared, *numbered)


def _whole_rows(parts: list[Facts], source: DemosLike, labels: pl.Series, weights: Array) -> Episodes | None:
    rows = [part.rows for part in parts if part.rows is not None]
    if len(rows) < len(parts):
        return None
    names = {part.table.name for part in rows}
    table = replace(
        rows[0].table,
        name=rows[0].table.name if len(names) == 1 else f"A part of {source}",
        frame=pl.concat([part.table.frame for part in rows], how="diagonal_relaxed"),
        lines=np.concatenate([part.table.lines for part in rows]),
    )
    starts = np.append(0, np.cumsum(np.concatenate([np.diff(part.starts) for part in rows])))
    return Episodes(table, "trip", labels, starts, weights)


@dataclass(frozen=True, eq=False, kw_only=True)
class ShardedTrips(OnStreets):
    """The trips stay on the workers. Only their names, ends, lengths and attributes come back."""

    parts: cluster.Parts[Trips]
    facts: list[Facts]

    @classmethod
    def read(cls, client: cluster.Client, source: DemosLike, network: Streets, reader: Reader) -> Self:
        sources = _sources(source, reader, len(cluster.threads(client)))
        # The copy leaves behind what the network has worked out, which each worker does again for itself.
        parts = cluster.Parts.of(
            client, partial(workers.read, replace(network), reader, reader.drops_invalid()), sources
        )
        facts = parts.each(workers.facts)
        if len({part.starts.unit for part in facts}) > 1:
            raise InputError(f"{source}: some parts give trips as links, and others as nodes.")
        ids = encode(pl.concat([part.labels.cast(pl.String) for part in facts]))
        if len(ids.labels) < len(ids.codes):
            repeated = str(ids.labels[int(np.bincount(ids.codes).argmax())])
            raise InputError(f"{source}: trip {repeated!r} is in several parts. Keep each trip in one.")
        if gaps := sum(part.gaps for part in facts):
            parts = parts.then(partial(workers.bridged, gaps))
        labels, (weights, design) = ids.labels.gather(ids.codes), _whole_design(facts)
        irregular = [part.irregular for part in facts if part.irregular is not None]
        return cls(
            world=network,
            labels=labels,
            weights=weights,
            design=design,
            notes=_whole_notes(facts),
            rows=_whole_rows(facts, source, labels, weights),
            irregular=pl.concat(irregular) if irregular else None,
            parts=parts,
            facts=facts,
        )

    def _joined(self, of_part: Callable[[Facts], Array]) -> Array:
        return np.concatenate([of_part(part) for part in self.facts])

    @property
    def _sizes(self) -> list[int]:
        return [len(part.lengths) for part in self.facts]

    def _split(self, by_trip: Array) -> list[Array]:
        return np.split(by_trip, np.cumsum(self._sizes)[:-1])

    @cached_property
    def _current(self) -> cluster.Parts[Trips]:
        """The parts, with these weights and in this world."""
        numbers = self._split(np.arange(len(self.weights)))
        world = {"loops": self.world.loops, "losses": self.world.losses}
        return self.parts.then(
            partial(workers.weighed, world), [(self.weights[own], self.design.take(own)) for own in numbers]
        )

    @cached_property
    def lengths(self) -> Array:
        return self._joined(lambda part: part.lengths)

    @property
    def gaps(self) -> int:
        return sum(part.gaps for part in self.facts)

    @property
    def digest(self) -> int:
        return sum(part.digest for part in self.facts)

    def starts(self) -> Starts:
        origins, destinations = (
            self._joined(lambda part: part.starts.first),
            self._joined(lambda part: part.starts.last),
        )
        return Starts(origins, destinations, self.weights, self.facts[0].starts.unit)

    def moves_made(self) -> Array:
        return self._joined(lambda part: part.moves_made[:: len(self.facts)])

    def uniform_log_likelihood(self) -> float:
        return float(-self.weights @ self._joined(lambda part: part.log_choices))

    def take(self, episodes: Array) -> Self:
        is_taken = np.zeros(len(self.weights), bool)
        is_taken[episodes] = True
        chosen = list(map(np.flatnonzero, self._split(is_taken)))
        parts = self.parts.then(Trips.take, chosen).only([number for number, own in enumerate(chosen) if len(own)])
        return replace(self._taken(episodes), parts=parts, facts=parts.each(workers.facts))

    def filled(self, rewards: Array) -> Self:
        parts = self.parts.then(partial(workers.filled, rewards))
        return replace(self, parts=parts, facts=parts.each(workers.facts))

    def undamped(self) -> Likelihood:
        return ShardedLikelihood(self._current.then(workers.undamped), self._sizes)

    def likelihood_by(self, make: Callable[[Records, Array], Likelihood], by_trip: Array) -> Likelihood:
        return ShardedLikelihood(self.parts.then(partial(workers.of_records, make), self._split(by_trip)), self._sizes)

    def pilot(self) -> Pilot | None:
        [pilot] = self._current.only([int(np.argmax(self._sizes))]).each(workers.pilot)
        return pilot and replace(pilot, world=self.world)

    def summed(self, make: Callable[[Demonstrations], Any]) -> Summing | None:
        person = self.design.person
        if person is not None and sum(len(np.unique(own)) for own in self._split(person)) > person.max() + 1:
            return None
        return self._current.then(make).total

    def expected_losses(self, reward: Array) -> Expectation:
        expectations = self._current.then(partial(Trips.expected_losses, reward=reward))

        def expected(losses: Array) -> tuple[Array, float]:
            parts, totals = zip(*expectations.each(lambda expectation: expectation(losses)), strict=True)
            size = max(part.shape[1] for part in parts)
            return np.sum([np.pad(part, ((0, 0), (0, size - part.shape[1]))) for part in parts], axis=0), sum(totals)

        return expected

    def contest(self, divergence: str | None) -> Contest:
        raise InputError("`client` has no effect on a margin method, unless it has `bootstrap` or `folds`.")
