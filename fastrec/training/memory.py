"""Refuses work that would not fit in memory, before it allocates."""

from fastrec.cgroups import memory_rooms
from fastrec.errors import TooLargeError

_NEGLIGIBLE_BYTES = 100_000_000  # not worth asking the system about


def available() -> int:
    """Free bytes: the machine's, or less under a limit: a container's, a job's or `ulimit -v`."""
    import psutil

    rooms = [psutil.virtual_memory().available, *memory_rooms()]
    if hasattr(psutil, "RLIMIT_AS") and (most := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) > 0:
        rooms.append(most - psutil.Process().memory_info().vms)
    return int(min(rooms))


def require(needed: float, subject: str, remedy: str) -> None:
    """Raise `TooLargeError` unless `needed` bytes are free."""
    if needed > _NEGLIGIBLE_BYTES and needed > (free := available()):
        raise TooLargeError(
            f"{subject} needs about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB "
            f"is free; {remedy}"
        )
