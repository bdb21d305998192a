"""What can go wrong, in terms a user can act on."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


class InputError(ValueError):
    """The data or the options cannot be used. The message says where, and what to change."""


class FitError(RuntimeError):
    """The input is valid, but no trustworthy answer exists or could be found."""


class FitWarning(UserWarning):
    """A fit ended without reaching a trustworthy optimum."""


def listing(names: Iterable[object], most: int = 12) -> str:
    """Quote names for a message, cutting a long list short."""
    quoted = [repr(str(name)) for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most:,} more" if len(quoted) > most else "")


def memory_limit() -> float:
    """Bytes that this process may use: the least of the machine's, a container's and its own limit."""
    if os.name != "posix":
        return 2.0**35
    import resource

    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    container = Path("/sys/fs/cgroup/memory.max")
    if container.exists() and (text := container.read_text().strip()).isdigit():
        limits.append(int(text))
    return min(limit for limit in limits if limit > 0)


def require_memory(size: float, job: str, remedy: str) -> None:
    """Refuse a job of `size` bytes before it starts, if it would take over half of the memory."""
    if size > 1e8 and size > (limit := memory_limit() / 2):
        raise InputError(
            f"{job} would need about {size / 1e9:,.1f} GB, and {limit / 1e9:,.1f} GB "
            f"(half of the memory) is the limit. {remedy}"
        )


@contextmanager
def needs_extra(extra: str, job: str) -> Iterator[None]:
    """Turn a failed import into the command that mends it."""
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"{job} needs the extra {extra!r} ({error.name or error} is missing). "
            f'Install it from the project\'s folder with: pip install ".[{extra}]"'
        ) from None
