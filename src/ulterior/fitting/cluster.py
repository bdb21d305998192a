"""Trips sharded over a Dask cluster.

Every task is a pure function of its arguments. Workers only cache what they have read and analysed,
so Dask can run a lost task again anywhere, and the answer does not depend on where it ran.
"""

import os
import threading
import uuid
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ..data.labels import encode
from ..data.tables import Reader, Table, parquet_parts
from ..errors import InputError, needs_extra
from ..interfaces import Contest, Likelihood, Objective, Starts, Tally
from ..kernels import jit
from ..kernels.jit import Array
from ..network.formats import standard_names
from ..network.likelihood import Differenced, TripLikelihood
from ..network.network import Network
from ..network.trips import read_trips
from ..reading import demos_table

with needs_extra("cluster", "A cluster"):
    import distributed

_PATIENCE = 300  # seconds without any worker, after which a fit gives up
_cache: dict[str, dict[Any, Any]] = {}  # on a worker: the latest fits' networks and likelihoods
_lock = threading.Lock()


def connect(address: str) -> Any:
    try:
        return distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}") from None


def _as_task(function: Callable[..., Any], *arguments: Any) -> Any:
    """A task takes the one thread that Dask gave it."""
    with jit.one_thread():
        return function(*arguments)


def _gather(client: Any, futures: list[Any]) -> list[Any]:
    while True:
        try:
            distributed.wait(futures, timeout=_PATIENCE)
            return client.gather(futures)
        except TimeoutError:
            if not client.nthreads():
                raise InputError("The cluster has no workers.") from None


def spread(client: Any, function: Callable[[Any], Any], tasks: Iterable[Any]) -> list[Any]:
    held = _hold(client, function)
    return _gather(client, [client.submit(_as_task, held, task, pure=False) for task in tasks])


def _hold(client: Any, value: Any) -> Any:
    """A future for a value. Unlike scattered data, a task's result is made again when its worker is lost."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(lambda: value, pure=False)


def _likelihood(job: str, network: Network, part: int, source: Any, reader: Reader, bridging: bool) -> TripLikelihood:
    with _lock:
        kept = _cache.setdefault(job, {"network": network})
        for old in list(_cache)[:-2]:
            del _cache[old]
    if (part, bridging) not in kept:
        kept.pop((part, not bridging), None)
        kept[part, bridging] = TripLikelihood(read_trips(reader(source, "trips"), kept["network"], bridging))
    # The parts that one thread works on share a factorisation's memory, and for one reward, its work.
    likelihood = kept[part, bridging]
    likelihood.paths = kept.setdefault((threading.get_ident(), likelihood.trips.unit), likelihood.paths)
    return likelihood


def _describe(*place: Any) -> dict[str, Any]:
    trips = _likelihood(*place).trips
    facts = {
        name: getattr(trips, name)
        for name in ("labels", "weights", "decisions", "gaps", "digest", "log_choices", "notes")
    }
    return facts | {"starts": trips.starts()}


def _evaluate(*arguments: Any) -> Any:
    *place, tally, reward, own, weights = arguments
    likelihood = _likelihood(*place)
    likelihood.own = own
    if (weights := likelihood.trips.weights if weights is None else weights) is not likelihood.weights:
        likelihood.weigh(weights)
    if not np.isfinite(total := likelihood.evaluate(reward)):
        return None
    return (
        total,
        likelihood.gradient(),
        likelihood.own_gradient,
        likelihood.by_episode(),
        likelihood.tally() if tally else None,
    )


@dataclass(frozen=True, eq=False)
class ShardedTrips:
    """The trips stay on the workers. Only their names, ends and lengths come back."""

    client: Any
    world: Network
    places: list[tuple[Any, ...]]  # by part: the arguments of `_likelihood`, less the last
    parts: list[dict[str, Any]]
    weights: Array

    @classmethod
    def read(cls, client: Any, source: Any, network: Network, reader: Reader) -> "ShardedTrips":
        if not (threads := sum(client.nthreads().values())):
            raise InputError("The cluster has no workers.")
        sources: list[Any]
        if isinstance(source, str | os.PathLike) and Path(source).is_dir():
            sources = [path.resolve() for path in parquet_parts(source)]
            # The workers read with copies of the reader, so this one must see the columns for `check_used`.
            reader(Table(str(sources[0]), pl.read_parquet(sources[0], n_rows=100, glob=False)), "trips")
        else:
            table = standard_names(demos_table(source, reader, trips=True))
            trips = table.ids("trip")
            part_of, reader = trips.codes.astype(np.int64) * threads // len(trips.labels), Reader()
            sources = [_hold(client, table.take(np.flatnonzero(part_of == part))) for part in np.unique(part_of)]
        job, shared = uuid.uuid4().hex, _hold(client, replace(network))
        places = [(job, shared, part, own, reader) for part, own in enumerate(sources)]
        parts = _run(client, _describe, places, lambda _: (False,))
        sharded = cls(client, network, places, parts, np.concatenate([part["weights"] for part in parts]))
        if len({part["starts"].unit for part in parts}) > 1:
            raise InputError(f"{source}: some parts give trips as links, and others as nodes.")
        if (repeated := sharded.labels.is_duplicated()).any():
            raise InputError(
                f"{source}: trip {str(sharded.labels[repeated.arg_max() or 0])!r} is in several "
                "parts. Keep each trip in one."
            )
        return sharded

    def _joined(self, name: str) -> Array:
        return np.concatenate([part[name] for part in self.parts])

    @cached_property
    def labels(self) -> pl.Series:
        labels, codes = encode(pl.concat([part["labels"].cast(pl.String) for part in self.parts]))
        return labels.gather(codes)

    @cached_property
    def decisions(self) -> Array:
        return self._joined("decisions")

    @property
    def gaps(self) -> int:
        return sum(part["gaps"] for part in self.parts)

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(f"Part {i + 1}: {note}" for i, part in enumerate(self.parts) for note in part["notes"])

    @property
    def digest(self) -> int:
        return sum(part["digest"] for part in self.parts)

    def likelihood(self, method: str) -> Likelihood:
        return ShardedLikelihood(self)

    def contest(self, divergence: str | None) -> Contest:
        raise InputError("The margin methods do not run on sharded trips.")

    def weighted(self, weights: Array) -> "ShardedTrips":
        return replace(self, weights=weights)

    def uniform_log_likelihood(self) -> float:
        return float(-self.weights @ self._joined("log_choices"))

    def starts(self) -> Starts:
        first, last, _, units = zip(*(part["starts"] for part in self.parts), strict=True)
        return Starts(np.concatenate(first), np.concatenate(last), self.weights, units[0])


def _run(
    client: Any, function: Callable[..., Any], places: list[tuple[Any, ...]], more: Callable[[int], tuple[Any, ...]]
) -> list[Any]:
    """One task a part, each on the worker that had it last time for as long as that worker lives."""
    workers = [worker for worker, threads in sorted(client.nthreads().items()) for _ in range(threads)] or [None]
    hints = ({"workers": [worker], "allow_other_workers": True} if worker else {} for worker in workers * len(places))
    return _gather(
        client,
        [
            client.submit(_as_task, function, *place, *more(i), pure=False, **hint)
            for i, (place, hint) in enumerate(zip(places, hints, strict=False))
        ],
    )


class ShardedLikelihood:
    """The sum of the parts' likelihoods."""

    def __init__(self, trips: ShardedTrips) -> None:
        self.trips, self._cuts = trips, np.cumsum([len(part["weights"]) for part in trips.parts])[:-1]
        self.own = np.log([trips.gaps / (np.maximum(trips.decisions - 1, 0).sum() + 1)] if trips.gaps else [])
        self.weigh(trips.weights)

    def weigh(self, weights: Array) -> None:
        self.weights, parts = weights, zip(np.split(weights, self._cuts), self.trips.parts, strict=True)
        self._changed = [None if np.array_equal(own, part["weights"]) else own for own, part in parts]

    def _ask(self, tally: bool) -> list[Any]:
        trips = self.trips
        return _run(
            trips.client,
            _evaluate,
            trips.places,
            lambda i: (trips.gaps > 0, tally, self._reward, self.own, self._changed[i]),
        )

    def evaluate(self, reward: Array, rough: float = 0.0) -> float:
        self._reward = reward
        if None in (answers := self._ask(False)):
            return -np.inf
        totals, gradients, own, by_episode, _ = zip(*answers, strict=True)
        self._gradient, self.own_gradient, self._by_episode = (
            np.sum(gradients, axis=0),
            np.sum(own, axis=0),
            np.concatenate(by_episode),
        )
        return float(sum(totals))

    def by_episode(self) -> Array:
        return self._by_episode

    def gradient(self, rough: float = 0.0) -> Array:
        return self._gradient

    def tally(self) -> Tally:
        _, move, count = map(np.concatenate, zip(*(answer[-1] for answer in self._ask(True)), strict=True))
        made = np.flatnonzero(counts := np.bincount(move, count))
        return Tally(0 * made, made, counts[made])

    def linear(self, features: Array, scale: Array, offset: Array | float) -> Objective:
        return Differenced(self, features, scale, offset)
