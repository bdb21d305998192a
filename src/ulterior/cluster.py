"""Running tasks on a Dask cluster. Every task is a pure function, so Dask can run a lost one again anywhere."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from itertools import cycle
from typing import TypeVar

from .errors import InputError, needs_extra
from .kernels import jit

with needs_extra("cluster", "A cluster"):
    from distributed import Client, Future, wait

T = TypeVar("T")
Task = TypeVar("Task")
_PATIENCE = 300  # seconds without any worker, after which a fit gives up


def connect(address: str) -> Client:
    try:
        return Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}") from None


def threads(client: Client) -> list[str]:
    """The worker of each thread."""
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


def run_in_place(client: Client, function: Callable[..., T], calls: Sequence[Sequence[object]]) -> list[T]:
    """Each call on the worker that had it last time, for as long as that worker lives."""
    hints = (
        [{"workers": [worker], "allow_other_workers": True} for worker in threads(client)]
        if client.nthreads()
        else [{}]
    )
    futures = [
        client.submit(_as_task, function, *arguments, pure=False, **hint)
        for arguments, hint in zip(calls, cycle(hints), strict=False)
    ]
    return _gather(client, futures)
