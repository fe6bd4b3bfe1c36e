"""Writes a file whole or not at all, and one writer at a time."""

import contextlib
import hashlib
import os
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from fastrec.storage.locks import lock

_PREFIX, _LOCK, _DRAFT = ".fastrec-", ".lock", ".tmp"
_holders: dict[Path, tuple[int, int]] = {}  # the process and thread of each lock held here


def _is_stream(path: Path) -> bool:
    """A pipe or a device, which must not be replaced."""
    return path.exists() and not path.is_file()


def _lock_file(path: Path) -> Path:
    # A hash, because the name may already be as long as the system allows.
    name = hashlib.sha256(os.fsencode(path.resolve().name.casefold())).hexdigest()[:32]
    return path.resolve().with_name(f"{_PREFIX}{name}{_LOCK}")


@contextlib.contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Other threads and processes wait to replace `path` until the block ends. Blocks may nest."""
    file, holder = _lock_file(path), (os.getpid(), threading.get_ident())
    if _is_stream(path) or _holders.get(file) == holder:
        yield
        return
    with lock(file):
        try:
            _holders[file] = holder
            yield
        finally:
            _holders.pop(file, None)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A stream whose content takes the place of `path` once the block has ended well."""
    if _is_stream(path):
        with path.open("wb") as stream:
            yield stream
        return
    path, draft = path.resolve(), _lock_file(path).with_suffix(_DRAFT)
    with sole_writer(path):
        try:
            draft.unlink(missing_ok=True)
            remove_abandoned_drafts(path.parent)
            with draft.open("xb") as stream:
                if path.exists():
                    shutil.copymode(path, draft)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def remove_abandoned_drafts(folder: Path) -> None:
    """A killed writer leaves its draft, with the ratings in it, and a lock that nobody holds."""
    found = (each for each in folder.glob(f"{_PREFIX}*") if each.suffix in (_LOCK, _DRAFT))
    for file in {each.with_suffix(_LOCK) for each in found} - _holders.keys():
        with contextlib.suppress(OSError), lock(file, wait=False) as is_abandoned:
            if is_abandoned:
                file.with_suffix(_DRAFT).unlink(missing_ok=True)


def discard_drafts() -> None:
    """For a process that is about to end without unwinding."""
    for file in list(_holders):
        for each in (file.with_suffix(_DRAFT), file):
            with contextlib.suppress(OSError):  # Windows keeps an open file, until the next save
                each.unlink()
