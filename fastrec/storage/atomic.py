"""Writes a file whole or not at all."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

DRAFTS = ".fastrec-*.tmp"
_open_drafts: set[Path] = set()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A stream whose content takes the place of `path` once the block has ended well."""
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        with path.open("wb") as stream:
            yield stream
        return
    path = path.resolve()
    draft = path.with_name(DRAFTS.replace("*", uuid.uuid4().hex))
    _open_drafts.add(draft)
    try:
        with draft.open("xb") as stream:
            if path.exists():
                shutil.copymode(path, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
        _open_drafts.discard(draft)


def discard_drafts() -> None:
    """For a process that is about to end without unwinding."""
    for draft in list(_open_drafts):
        draft.unlink(missing_ok=True)
