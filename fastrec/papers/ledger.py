"""Remembers each finished fit on disk, so that an interrupted experiment resumes."""

import contextlib
import hashlib
import json
from collections.abc import Callable
from pathlib import Path

from fastrec import __version__
from fastrec.data.ratings import Ratings


class Ledger:
    """A file of JSON lines. Its keys name the data and the version, so stale lines never match."""

    def __init__(self, path: Path, data: Ratings) -> None:
        digest = hashlib.sha256(__version__.encode())
        tables = [each.matrix for each in (data.user_features, data.item_features) if each]
        parts = (
            array for matrix in tables for array in (matrix.indptr, matrix.indices, matrix.values)
        )
        for array in (data.user_codes, data.item_codes, data.values, *parts):
            digest.update(array.data)
        self._path, self._prefix = path, digest.hexdigest()[:16]
        self._results: dict[str, float] = {}
        for line in path.read_bytes().splitlines() if path.exists() else []:
            with contextlib.suppress(ValueError, TypeError):  # a line that a kill cut short
                key, result = json.loads(line)
                self._results[key] = float(result)

    def recall(self, name: str, compute: Callable[[], float]) -> float:
        key = f"{self._prefix} {name}"
        if key not in self._results:
            self._results[key] = compute()
            with self._path.open("a", encoding="utf-8") as stream:
                stream.write("\n" + json.dumps([key, self._results[key]]))
        return self._results[key]
