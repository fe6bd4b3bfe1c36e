"""The file of a study: Optuna's journal, with one JSON record on each line."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from fastrec.errors import SettingError
from fastrec.storage.atomic import replacing, sole_writer

_START = b'{"op_code":'  # of every record
Record = dict[str, object]


def unusable(path: object, cause: object = "it holds something else") -> SettingError:
    return SettingError(f"cannot use {path} for the study: {cause}")


class Journal:
    """A backend for `optuna.storages.JournalStorage`.

    Optuna's own fails on a half-written record, and locks with a symbolic link, which Windows
    allows only to administrators.
    """

    def __init__(self, path: Path) -> None:
        self._path = path.expanduser().resolve()
        with self._reporting(), self._path.open("a+b") as stream:
            stream.seek(0)
            if not self._path.is_file() or not _START.startswith(stream.read(len(_START))):
                raise unusable(self._path)

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise unusable(self._path, error.strerror or error) from None

    def _whole_lines(self) -> list[bytes]:
        """The lines that hold exactly one whole record. A killed writer can leave others."""
        lines = self._path.read_bytes().splitlines(keepends=True)
        return [line for line in lines if line.endswith(b"\n") and line.rfind(_START) == 0]

    def read_logs(self, log_number_from: int) -> list[Record]:
        # Windows cannot replace a file that is being read.
        with self._reporting(), sole_writer(self._path):
            return [json.loads(line) for line in self._whole_lines()[log_number_from:]]

    def append_logs(self, logs: list[Record]) -> None:
        added = [json.dumps(log, separators=(",", ":")).encode() + b"\n" for log in logs]
        with self._reporting(), replacing(self._path) as stream:
            stream.writelines(self._whole_lines() + added)
