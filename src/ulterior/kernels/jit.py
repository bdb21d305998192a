"""How kernels are compiled, and how they share the cores."""

import functools
import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Generic, TypeVar

import numba
import numpy as np
import threadpoolctl
from numpy.typing import NDArray

Array = NDArray[Any]
Index = Any  # an integer of whichever type an array gave
Span = tuple[int, int]
F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
Task = TypeVar("Task")

# Fused multiply-adds are the only liberty taken: the kernels rely on infinities.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
# Without Numba's runtime a function cannot allocate, but neither does it count references to each array that it is
# passed. Those counts are atomic, and in a search they cost more than the work. They are slow to compile, too.
_BARE: dict[str, Any] = {**_OPTIONS, "no_cfunc_wrapper": True, "_nrt": False}
_INNER: dict[str, Any] = {**_BARE, "no_cpython_wrapper": True}


def _cached(function: F, options: dict[str, Any]) -> F:
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:
        return numba.njit(**options)(function)


def kernel(function: F) -> F:
    """Compile a function on first use, and keep it on disk where a folder is writable."""
    return _cached(function, {**_OPTIONS, "no_cfunc_wrapper": True})


def in_place(function: F) -> F:
    """The same for one that makes no array, and only writes into those that it is given."""
    return _cached(function, _BARE)


def helper(function: F) -> F:
    """Compile a function that only kernels call. It may not make or return an array."""
    return numba.njit(**_INNER)(function)


def inline(function: F) -> F:
    """Compile a helper into each of its callers, so that constant arguments fold away."""
    return numba.njit(forceinline=True, **_INNER)(function)


_thread = threading.local()


@contextmanager
def one_thread() -> Iterator[None]:
    """For a task that runs beside others, which have the other cores."""
    before, _thread.alone = getattr(_thread, "alone", False), True
    try:
        yield
    finally:
        _thread.alone = before


class PerThread(Generic[T]):
    """Working memory that each thread makes for itself, on first use. A copy or a pickle starts with none."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._local = threading.local()

    def __reduce__(self) -> tuple[type, tuple[Callable[[], T]]]:
        return PerThread, (self._make,)

    def get(self) -> T:
        if "value" not in vars(self._local):
            self._local.value = self._make()
        return self._local.value


def cores() -> int:
    """Threads to use: `ULTERIOR_THREADS`, or every core that this process may run on."""
    if getattr(_thread, "alone", False):
        return 1
    return max(1, int(os.environ.get("ULTERIOR_THREADS") or numba.config.NUMBA_DEFAULT_NUM_THREADS))


def in_parallel(function: Callable[[Task], T], tasks: Iterable[Task], worthwhile: bool = True) -> list[T]:
    """Map over tasks on a pool made for this call, which is safe under the user's threads and forks."""
    tasks = list(tasks)
    if not worthwhile or len(tasks) < 2 or cores() == 1:
        return [function(task) for task in tasks]
    pool = ThreadPoolExecutor(min(cores(), len(tasks)))
    try:
        return list(pool.map(one_thread()(function), tasks))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@functools.cache
def _thread_pools() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController()


def single_threaded_blas() -> AbstractContextManager[object]:
    """BLAS threads spin after each small product, on the very cores that the kernels need next."""
    return _thread_pools().limit(limits=1, user_api="blas")


def spans(size: int, least: int) -> list[Span]:
    """Cut a range into one piece a core, each of at least `least` items."""
    parts = max(1, min(cores(), size // least)) if size >= 2 * least else 1
    return [(size * part // parts, size * (part + 1) // parts) for part in range(parts)]


@in_place
def gather_into(result: Array, values: Array, places: Array) -> None:
    for i in range(len(places)):
        result[i] = values[places[i]]


def gather(values: Array, places: Array) -> Array:
    """values[places], without NumPy's copy of 32-bit places to 64 bits."""
    result = np.empty(len(places), values.dtype)
    in_parallel(lambda span: gather_into(result[slice(*span)], values, places[slice(*span)]), spans(len(places), 2**20))
    return result


def ranges(starts: Array, counts: Array) -> Array:
    """The ranges `starts[i] : starts[i] + counts[i]`, one after another."""
    ends = np.cumsum(counts, dtype=np.int64)
    return np.repeat(starts - ends + counts, counts) + np.arange(ends[-1] if len(ends) else 0)


def pointers(keys: Array, size: int) -> Array:
    """Where each of the keys 0 … size − 1 starts, once sorted; the last entry is their number."""
    return np.concatenate([[0], np.cumsum(np.bincount(keys, minlength=size))])


def aligned(shape: tuple[int, ...], dtype: type = np.float64) -> Array:
    """Zeros that start on a cache line, so that a row of eight is never split over two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)
