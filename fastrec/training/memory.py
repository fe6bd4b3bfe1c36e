"""Refuses work that would not fit in memory, before it allocates."""

from fastrec.cgroups import memory_rooms
from fastrec.errors import TooLargeError

_ALWAYS_THERE = 100_000_000  # bytes that are not worth asking the system about


def available() -> int:
    """Bytes: the machine's, or less under the limit of a container, a batch job or `ulimit -v`."""
    import psutil

    rooms = [psutil.virtual_memory().available, *memory_rooms()]
    if hasattr(psutil, "RLIMIT_AS") and (most := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) > 0:
        rooms.append(most - psutil.Process().memory_info().vms)
    return int(min(rooms))


def require(needed: float, subject: str, remedy: str) -> None:
    if needed > _ALWAYS_THERE and needed > (free := available()):
        raise TooLargeError(
            f"{subject} needs about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB "
            f"is free; {remedy}"
        )
