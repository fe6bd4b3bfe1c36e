"""The limits that Linux's control groups, of version 1 or 2, put on this process."""

import contextlib
import functools
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")


def _text(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:
        return ""


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field)


def _folders(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of its ancestors, whose limits bind it too."""
    groups = {  # version 2 has one group for all controllers, under the empty name
        name: PurePosixPath(path)
        for names, path in re.findall(r"(?m)^\d+:(.*?):(.*)$", _text(_PROCESS / "cgroup"))
        for name in names.split(",")
    }
    mounts = r"(?m)^\S+ \S+ \S+ (\S+) (\S+) .* - cgroup(2?) \S* (\S+)$"
    for root, mount, is_unified, options in re.findall(mounts, _text(_PROCESS / "mountinfo")):
        if is_unified or controller in options.split(","):
            own, root = groups.get("" if is_unified else controller), _unescaped(root)
            # A container mounts only its own part of the tree.
            below = own.relative_to(root) if own and own.is_relative_to(root) else PurePosixPath()
            yield from (Path(_unescaped(mount), each) for each in (below, *below.parents))


def memory_rooms() -> Iterator[int]:
    """The bytes left under each limit. Cached files count as free, since they can be evicted."""
    for folder in _folders("memory"):
        usage = dict(re.findall(r"(\w+) (\d+)", _text(folder / "memory.stat")))
        used = int(usage.get("anon", usage.get("total_rss", 0)))
        for limit in (
            _text(folder / "memory.max"),
            _text(folder / "memory.limit_in_bytes"),
            usage.get("hierarchical_memory_limit", ""),  # also knows groups above the mount
        ):
            if limit.strip().isdigit():
                yield max(int(limit) - used, 0)


@functools.cache
def core_quota() -> int:
    """How many cores the tightest quota of processor time keeps busy. It is read once."""
    cores = sys.maxsize
    for folder in _folders("cpu"):
        files = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
        with contextlib.suppress(ValueError):  # no such files, or a quota of "max"
            quota, period = map(int, " ".join(_text(folder / file) for file in files).split())
            if quota > 0 and period > 0:
                cores = min(cores, -(-quota // period))
    return cores
