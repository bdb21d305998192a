"""How much memory this process has, and refusing a job that needs more."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from .errors import InputError


def group_limits(membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> Iterator[int]:
    """The memory limits of this process's control group and of every group above it, in versions 1 and 2."""
    lines = membership.read_text().splitlines() if membership.exists() else []
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if not controllers:
            top, name = root, "memory.max"
        elif "memory" in controllers.split(","):
            top, name = root / "memory", "memory.limit_in_bytes"
        else:
            continue
        relative = Path(group.lstrip("/"))
        for folder in (relative, *relative.parents):
            # A container sees only its own part of the tree, and a group with no limit says "max".
            with suppress(OSError, ValueError):
                yield int((top / folder / name).read_text())


def memory_limit() -> int:
    """Bytes that this process may use: the least of the machine's, a container's and its own limit."""
    import psutil

    limits = [psutil.virtual_memory().total, *group_limits()]
    if sys.platform != "win32":
        import resource

        limits.append(resource.getrlimit(resource.RLIMIT_DATA)[0])
        addresses = resource.getrlimit(resource.RLIMIT_AS)[0]
        if addresses > 0:  # Libraries and threads reserve over a gigabyte of those, which no array can then have.
            held = psutil.Process().memory_info()
            limits.append(max(addresses - (held.vms - held.rss), 1))
    return min(limit for limit in limits if limit > 0)


def require_memory(size: float, job: str, remedy: str) -> None:
    """Refuse a job of `size` bytes before it starts, if it would take over half of the memory."""
    if size <= 1e8:
        return
    limit = memory_limit() / 2
    if size > limit:
        raise InputError(
            f"{job} would need about {size / 1e9:,.1f} GB, and {limit / 1e9:,.1f} GB "
            f"(half of the memory) is the limit. {remedy}"
        )
