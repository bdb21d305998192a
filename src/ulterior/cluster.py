"""Running tasks on a Dask cluster. Every task is a pure function, so Dask can run a lost one again anywhere."""

import threading
import uuid
import warnings
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import Any, Generic, TypeVar

from .errors import InputError, needs_extra
from .kernels import jit

with needs_extra("cluster", "A cluster"):
    from distributed import Client, Future, wait

T = TypeVar("T")
R = TypeVar("R")
Task = TypeVar("Task")
_PATIENCE = 300  # seconds without any worker, after which a fit gives up


def connect(address: str) -> Client:
    try:
        return Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}") from None


def threads(client: Client, patient: bool = False) -> list[str]:
    """The worker of each thread. If it is `patient`, it waits a while for one that was lost to come back."""
    if patient and not client.nthreads():
        with suppress(TimeoutError):
            client.wait_for_workers(1, _PATIENCE)
    workers = [worker for worker, count in sorted(client.nthreads().items()) for _ in range(count)]
    if not workers:
        raise InputError("The cluster has no workers.")
    return workers


def hold(client: Client, value: object) -> Future:
    """A future for a value. Unlike scattered data, a task's result is made again when its worker is lost."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(lambda: value, pure=False)


def _as_task(function: Callable[..., T], *arguments: object) -> T:
    """A task takes the one thread that Dask gave it."""
    with jit.one_thread():
        return function(*arguments)


def _gather(client: Client, futures: list[Future]) -> list[T]:
    while True:
        try:
            with client.as_current():  # `wait` would look for the default client.
                wait(futures, timeout=_PATIENCE)
            return client.gather(futures)
        except TimeoutError:
            threads(client)


def spread(client: Client, function: Callable[[Task], T], tasks: Iterable[Task]) -> list[T]:
    held = hold(client, function)
    return _gather(client, [client.submit(_as_task, held, task, pure=False) for task in tasks])


def _own(arguments: dict[int, Future], number: int) -> list[Future]:
    return [arguments[number]] if arguments else []


class _Step:
    """How each part is made from the one before: by a function, and perhaps an argument for each part's number."""

    def __init__(self, client: Client, function: Callable[..., Any], arguments: dict[int, Any]) -> None:
        self.key = uuid.uuid4().hex
        self.function = hold(client, function)
        self.arguments = {number: hold(client, value) for number, value in arguments.items()}
        _alive[self.key] = self

    def of(self, number: int) -> list[Any]:
        """As lists, in which Dask finds the futures."""
        return [self.key, self.function, _own(self.arguments, number)]


_alive: weakref.WeakValueDictionary[str, _Step] = weakref.WeakValueDictionary()  # on a client
_made: dict[str, dict[tuple[str, int], Any]] = {}  # on a worker, by client: each step's result for each part
_lock = threading.Lock()


def _kept_for(client: str, alive: frozenset[str]) -> dict[tuple[str, int], Any]:
    with _lock:
        kept = _made[client] = _made.pop(client, {})
        for gone in list(_made)[:-2]:
            del _made[gone]
        for slot in [slot for slot in list(kept) if slot[0] not in alive]:
            del kept[slot]
    return kept


def _on_worker(client: str, alive: frozenset[str], jobs: list[Any], use: Callable[..., T], adding: bool) -> list[T]:
    """Each job is a part's number, its steps as (key, function, arguments), and the arguments of `use`."""
    kept = _kept_for(client, alive)
    results: list[T] = []
    for number, steps, arguments in jobs:
        part = None
        for key, function, own in steps:
            if (key, number) not in kept:
                kept[key, number] = function(*own) if part is None else function(part, *own)
            part = kept[key, number]
        results.append(use(part, *arguments))
        if adding:
            results = [_added(results)]
    return results


def _added(results: Sequence[Any]) -> Any:
    """The sum of tuples of numbers or arrays, item by item; None if any is None."""
    return None if any(result is None for result in results) else tuple(map(sum, zip(*results, strict=True)))


class Parts(Generic[T]):
    """Something that lies in parts on the workers, for as long as this lives.

    A worker only caches its parts. Any other can make them again by the same steps, so none is ever sent or lost.
    """

    def __init__(self, client: Client, count: int, steps: tuple[_Step, ...], numbers: Sequence[int]) -> None:
        self.client = client
        self._count = count  # at first, which settles where each part lies
        self._steps = steps
        self._numbers = numbers  # of those that are left

    @classmethod
    def of(cls, client: Client, function: Callable[[Any], T], sources: Sequence[object]) -> "Parts[T]":
        numbers = range(len(sources))
        return cls(client, len(sources), (_Step(client, function, dict(enumerate(sources))),), numbers)

    def then(self, function: Callable[..., R], by_part: Sequence[object] | None = None) -> "Parts[R]":
        """`function(part)`, or `function(part, its own argument)`, which stays on the workers."""
        step = _Step(self.client, function, self._by_number(by_part))
        return Parts(self.client, self._count, (*self._steps, step), self._numbers)

    def only(self, places: Sequence[int]) -> "Parts[T]":
        return Parts(self.client, self._count, self._steps, [self._numbers[place] for place in places])

    def each(self, use: Callable[[T], R]) -> list[R]:
        return self._run(use, {}, adding=False)

    def total(self, use: Callable[..., R], by_part: Sequence[Future] | None = None) -> R:
        """The sum of tuples, or None if one is None. Each thread adds up its own, and sends back a single one."""
        return _added(self._run(use, self._by_number(by_part), adding=True))

    def _by_number(self, by_part: Sequence[Task] | None) -> dict[int, Task]:
        return {} if by_part is None else dict(zip(self._numbers, by_part, strict=True))

    def _run(self, use: Callable[..., R], arguments: dict[int, Future], adding: bool) -> list[R]:
        """Neighbouring parts go to one thread, and always to the same for as long as the workers live."""
        client, futures = self.client, []
        workers = threads(client, patient=True)
        task = partial(_on_worker, client.id, frozenset(_alive), use=use, adding=adding)
        for thread, numbers in groupby(self._numbers, lambda number: number * len(workers) // self._count):
            jobs = [[number, [step.of(number) for step in self._steps], _own(arguments, number)] for number in numbers]
            place = {"workers": [workers[thread]], "allow_other_workers": True}
            futures.append(client.submit(_as_task, task, jobs, pure=False, **place))
        by_thread: list[list[R]] = _gather(client, futures)
        return [result for results in by_thread for result in results]
