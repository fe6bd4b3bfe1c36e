"""Lock files that the system releases when their holder dies, and that leave nothing behind.

The library filelock leaves its files, and importing it would add a tenth to a short command.
"""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_POLL_SECONDS = 0.01

if sys.platform == "win32":

    def _open(path: str, flags: int) -> int:
        return os.open(path, flags | os.O_EXCL | os.O_TEMPORARY)  # it exists only while it is open

    def _claim(file: BinaryIO, path: Path, wait: bool) -> bool:
        return True

else:
    import fcntl

    def _open(path: str, flags: int) -> int:
        return os.open(path, flags | os.O_NOFOLLOW, 0o666)

    def _claim(file: BinaryIO, path: Path, wait: bool) -> bool:
        with contextlib.suppress(OSError):  # so that whoever else writes to the folder can wait
            os.fchmod(file.fileno(), 0o666)
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return os.path.samestat(os.fstat(file.fileno()), path.stat())
        except (BlockingIOError, FileNotFoundError):  # held, or just removed by its last holder
            return False
        except OSError:  # a file system without locks must still take a save
            return wait


@contextlib.contextmanager
def lock(path: Path, *, wait: bool = True) -> Iterator[bool]:
    """Hold the lock file `path`. Without `wait`, gives False if someone else may hold it."""
    while True:
        try:
            file = open(path, "ab", opener=_open)  # noqa: SIM115
        except FileExistsError:
            pass
        else:
            with file:
                if _claim(file, path, wait):
                    try:
                        yield True
                    finally:
                        with contextlib.suppress(OSError):
                            path.unlink()
                    return
        if not wait:
            yield False
            return
        time.sleep(_POLL_SECONDS)
