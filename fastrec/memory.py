"""Refuses work that would not fit in memory, before it allocates."""

import contextlib
from pathlib import Path

from fastrec.errors import TooLargeError

_ALWAYS_THERE = 100_000_000  # bytes that are not worth asking the system about
_CONTAINERS = (
    ("/sys/fs/cgroup", "memory.max", "anon"),
    ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"),
)


def available() -> int:
    """Bytes: the machine's, or less under a container's limit or `ulimit -v`."""
    import psutil

    rooms = [psutil.virtual_memory().available]
    for folder, limit, used in _CONTAINERS:
        with contextlib.suppress(OSError, ValueError, KeyError):
            usage = dict(map(str.split, Path(folder, "memory.stat").read_text().splitlines()))
            rooms.append(int(Path(folder, limit).read_text()) - int(usage[used]))
    if hasattr(psutil, "RLIMIT_AS") and (most := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) > 0:
        rooms.append(most - psutil.Process().memory_info().vms)
    return int(min(rooms))


def require(needed: float, subject: str, remedy: str) -> None:
    if needed > _ALWAYS_THERE and needed > (free := available()):
        raise TooLargeError(
            f"{subject} needs about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB "
            f"is free; {remedy}"
        )
