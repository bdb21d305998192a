"""Trips sharded over a Dask cluster. Workers only cache what they have read, so it does not matter which has which."""

import os
import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from ... import cluster
from ...choice.base import Contest, Evaluation, Likelihood, Slope, Tally
from ...choice.losses import Expectation, LossyLikelihood
from ...choice.recursive import TripEvaluation, TripLikelihood
from ...data.design import Design
from ...data.episodes import DemosLike, read_demos
from ...data.formats import parquet_parts, read_part
from ...data.labels import encode
from ...data.reader import Reader
from ...data.tables import Table
from ...errors import InputError
from ...kernels.jit import Array, PerThread
from ...kernels.paths import Paths
from ..starts import Starts
from .streets import Streets
from .trips import OnStreets, Trips


@dataclass(frozen=True)
class _Shard:
    job: str
    number: int
    reader: Reader
    drop_invalid: bool


@dataclass(frozen=True)
class _File:
    folder: Path
    path: Path

    def read(self, rows: int | None = None) -> Table:
        return Table(str(self.path), read_part(self.folder, self.path, rows))


@dataclass
class _Kept:
    """What a worker keeps of one fit."""

    network: Streets
    trips: dict[int, tuple[bool, Trips, TripLikelihood]] = field(default_factory=dict)
    paths: dict[str, PerThread[Paths]] = field(default_factory=dict)


_kept: dict[str, _Kept] = {}
_lock = threading.Lock()


def _open(shard: _Shard, network: Streets, source: _File | Table, bridging: bool) -> tuple[Trips, TripLikelihood]:
    with _lock:
        kept = _kept.setdefault(shard.job, _Kept(network))
        for old in list(_kept)[:-2]:
            del _kept[old]
    found = kept.trips.get(shard.number)
    if found is None or found[0] != bridging:
        table = source.read() if isinstance(source, _File) else source
        trips = Trips.read(shard.reader(table, "trips"), kept.network, bridging, shard.drop_invalid)
        records = trips.records
        likelihood = TripLikelihood(records.routing, records.ways, records.pairs, records.lengths)
        # The parts that one thread works on share a factorisation's memory, and for one reward, its work.
        likelihood.paths = kept.paths.setdefault(records.unit, likelihood.paths)
        found = kept.trips[shard.number] = bridging, trips, likelihood
    return found[1:]


class _Facts(NamedTuple):
    """All that comes back of a part's trips."""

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


def _describe(shard: _Shard, network: Streets, source: _File | Table) -> _Facts:
    trips, _ = _open(shard, network, source, bridging=False)
    log_choices = trips.records.ways.log_choices
    return _Facts(
        trips.labels,
        trips.lengths,
        trips.starts(),
        log_choices,
        trips.moves_made(),
        trips.gaps,
        trips.digest,
        trips.notes,
        trips.design,
        trips.irregular,
    )


def _whole_design(parts: list[_Facts]) -> tuple[Array, Design]:
    """Each part scaled its sampling weights by its own mean, and they need one scale."""
    if any(part.design.person is not None for part in parts):
        raise InputError("A person's trips may lie on several workers, so `client` takes no column 'person'.")
    weights = np.concatenate([part.starts.weights * (part.design.scale or 1) for part in parts])
    if not any(part.design.is_weighted for part in parts):
        return weights, Design()
    frequency = np.concatenate([part.design.counts(part.starts.weights) for part in parts])
    scale = float(weights.sum() / frequency.sum())
    return weights / scale, Design(frequency, None, scale)


def _whole_notes(parts: list[_Facts]) -> tuple[str, ...]:
    shared = [note for note in parts[0].notes if all(note in part.notes for part in parts)]
    numbered = (f"Part {i}: {note}" for i, part in enumerate(parts, 1) for note in part.notes if note not in shared)
    return (*shared, *numbered)


@dataclass(frozen=True)
class _Question:
    reward: Array
    parameters: Array
    weights: Array | None  # None for the part's own, which saves sending them
    tally: bool
    losses: Array | None


class _Answer(NamedTuple):
    total: float
    slope: Slope
    by_episode: Array
    tally: Tally | None


def _evaluate(shard: _Shard, network: Streets, source: _File | Table, question: _Question) -> _Answer | None:
    likelihood: Likelihood
    trips, likelihood = _open(
        shard, network, source, bridging=len(question.parameters) > 0 or question.losses is not None
    )
    if question.losses is not None:
        records, paths = trips.records, likelihood.paths
        likelihood = LossyLikelihood(records.routing, records.stretches, records.pairs, question.losses)
        likelihood.paths = paths
    weights = trips.weights if question.weights is None else question.weights
    evaluation = likelihood.evaluate(question.reward, question.parameters, weights)
    if evaluation is None:
        return None
    tally = evaluation.tally() if question.tally else None
    return _Answer(evaluation.total, evaluation.pullback(), evaluation.by_episode, tally)


def _expected_losses(
    shard: _Shard, network: Streets, source: _File | Table, reward: Array, losses: Array
) -> tuple[Array, float]:
    trips, _ = _open(shard, network, source, bridging=True)
    return trips.expected_losses(reward)(losses)


@dataclass(frozen=True, eq=False, kw_only=True)
class ShardedTrips(OnStreets):
    """The trips stay on the workers. Only their names, ends and lengths come back."""

    client: cluster.Client
    calls: list[tuple[_Shard, cluster.Future, _File | cluster.Future]]
    parts: list[_Facts]

    @classmethod
    def read(
        cls, client: cluster.Client, source: DemosLike, network: Streets, reader: Reader, drop_invalid: bool
    ) -> Self:
        count = len(cluster.threads(client))
        sources: list[_File | cluster.Future]
        if isinstance(source, str | os.PathLike) and Path(source).is_dir():
            if reader.attributes is not None:
                raise InputError("`attributes` has no effect with `client`, where every trip has the same reward.")
            folder = Path(source).resolve()
            sources = [_File(folder, path) for path in parquet_parts(folder)]
            # The workers read with copies of the reader, so this one must see the columns for `check_used`.
            reader(_File(folder, parquet_parts(folder)[0]).read(rows=100), "trips")
        else:
            table = read_demos(source, reader, "trip", ("link",))
            reader = Reader()
            trips = table.ids("trip")
            part_of = trips.codes.astype(np.int64) * count // len(trips.labels)
            sources = [cluster.hold(client, table.take(np.flatnonzero(part_of == part))) for part in np.unique(part_of)]
        job, shared = uuid.uuid4().hex, cluster.hold(client, replace(network))
        calls = [(_Shard(job, number, reader, drop_invalid), shared, part) for number, part in enumerate(sources)]
        parts = cluster.run_in_place(client, _describe, calls)
        if len({part.starts.unit for part in parts}) > 1:
            raise InputError(f"{source}: some parts give trips as links, and others as nodes.")
        ids = encode(pl.concat([part.labels.cast(pl.String) for part in parts]))
        if len(ids.labels) < len(ids.codes):
            repeated = str(ids.labels[int(np.bincount(ids.codes).argmax())])
            raise InputError(f"{source}: trip {repeated!r} is in several parts. Keep each trip in one.")
        weights, design = _whole_design(parts)
        irregular = [part.irregular for part in parts if part.irregular is not None]
        return cls(
            world=network,
            labels=ids.labels.gather(ids.codes),
            weights=weights,
            design=design,
            notes=_whole_notes(parts),
            client=client,
            calls=calls,
            parts=parts,
            irregular=pl.concat(irregular) if irregular else None,
        )

    def _joined(self, of_part: Callable[[_Facts], Array]) -> Array:
        return np.concatenate([of_part(part) for part in self.parts])

    @cached_property
    def lengths(self) -> Array:
        return self._joined(lambda part: part.lengths)

    @property
    def gaps(self) -> int:
        return sum(part.gaps for part in self.parts)

    @property
    def digest(self) -> int:
        return sum(part.digest for part in self.parts)

    def starts(self) -> Starts:
        origins, destinations = (
            self._joined(lambda part: part.starts.first),
            self._joined(lambda part: part.starts.last),
        )
        return Starts(origins, destinations, self.weights, self.parts[0].starts.unit)

    def moves_made(self) -> Array:
        return self._joined(lambda part: part.moves_made[:: len(self.parts)])

    def uniform_log_likelihood(self) -> float:
        return float(-self.weights @ self._joined(lambda part: part.log_choices))

    def undamped(self) -> Likelihood:
        return _ShardedLikelihood(self)

    def expected_losses(self, reward: Array) -> Expectation:
        def expected(losses: Array) -> tuple[Array, float]:
            calls = [(*call, reward, losses) for call in self.calls]
            parts, totals = zip(*cluster.run_in_place(self.client, _expected_losses, calls), strict=True)
            size = max(part.shape[1] for part in parts)
            return np.sum([np.pad(part, ((0, 0), (0, size - part.shape[1]))) for part in parts], axis=0), sum(totals)

        return expected

    def contest(self, divergence: str | None) -> Contest:
        raise InputError("`client` has no effect on a margin method, unless it has `bootstrap` or `folds`.")


class _ShardedLikelihood(Likelihood):
    """The sum of the parts' likelihoods."""

    def __init__(self, trips: ShardedTrips) -> None:
        self.trips = trips
        self.cuts = np.cumsum([len(part.lengths) for part in trips.parts])[:-1]

    def _ask(self, reward: Array, parameters: Array, weights: Array, tally: bool) -> list[_Answer]:
        """Every part's answer, or none if any has no finite one."""
        trips, calls = self.trips, []
        for call, part, wanted in zip(trips.calls, trips.parts, np.split(weights, self.cuts), strict=True):
            changed = None if np.array_equal(wanted, part.starts.weights) else wanted
            calls.append((*call, _Question(reward, parameters, changed, tally, trips.losses)))
        answers = [answer for answer in cluster.run_in_place(trips.client, _evaluate, calls) if answer is not None]
        return answers if len(answers) == len(calls) else []

    def evaluate(self, reward: Array, parameters: Array, weights: Array, rough: float = 0.0) -> Evaluation | None:
        answers = self._ask(reward, parameters, weights, tally=False)
        if not answers:
            return None

        def visits() -> Array:
            tallies = [answer.tally for answer in self._ask(reward, parameters, weights, tally=True)]
            return np.sum([tally.by_move(len(reward)) for tally in tallies if tally is not None], axis=0)

        by_reward, by_parameter = zip(*(answer.slope for answer in answers), strict=True)
        return TripEvaluation(
            again=partial(self.evaluate, reward, parameters),
            weights=weights,
            total=sum(answer.total for answer in answers),
            trip_totals=lambda: np.concatenate([answer.by_episode for answer in answers]),
            slope=Slope(np.sum(by_reward, axis=0), np.sum(by_parameter, axis=0)),
            visits=visits,
        )
