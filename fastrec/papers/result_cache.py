"""Remembers each finished fit on disk, so that an interrupted experiment resumes."""

import contextlib
import json
import zlib
from collections.abc import Callable
from pathlib import Path

from fastrec import __version__
from fastrec.data.ratings import Ratings


class ResultCache:
    """A file of JSON lines. Its keys name the data and the version, so stale lines never match."""

    def __init__(self, path: Path, data: Ratings) -> None:
        # The splits depend on the order of the rows.
        order = zlib.crc32(data.user_codes.data, zlib.crc32(data.item_codes.data))
        self._path, self._prefix = path, f"{__version__} {data.digest()} {order}"
        self._results: dict[str, float] = {}
        for line in path.read_bytes().splitlines() if path.exists() else []:
            with contextlib.suppress(ValueError, TypeError):  # a line that a kill cut short
                key, result = json.loads(line)
                self._results[key] = float(result)

    def recall(self, name: str, compute: Callable[[], float]) -> float:
        """The stored result, or else `compute()`, which is then stored."""
        key = f"{self._prefix} {name}"
        if key not in self._results:
            self._results[key] = compute()
            with self._path.open("a", encoding="utf-8") as stream:
                stream.write("\n" + json.dumps([key, self._results[key]]))
        return self._results[key]
