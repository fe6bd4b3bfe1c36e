"""Opens a file, a gzipped file, a member of a zip or standard input as a table."""

import contextlib
import gzip
import io
import sys
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

import pyarrow as pa

from fastrec.data import delimited
from fastrec.data.roles import Choice, is_header
from fastrec.data.table import Table
from fastrec.errors import DataError

AnyPath = Path | zipfile.Path

MOST_UNPACKED_BYTES = 8 << 30
_CHUNK_BYTES = 1 << 24
_GZIP, _PARQUET, _ZIP = b"\x1f\x8b", b"PAR1", b"PK\x03\x04"


@contextlib.contextmanager
def reading(source: object) -> Iterator[None]:
    """Reports a failure to read `source` as a `DataError`."""
    try:
        yield
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, pa.ArrowException) as error:
        reason = getattr(error, "strerror", None) or error
        raise DataError(f"cannot read {source}: {reason}") from None


def _unpack(stream: IO[bytes] | gzip.GzipFile, source: object) -> bytes:
    content = io.BytesIO()
    while content.write(stream.read(_CHUNK_BYTES)):
        if content.tell() > MOST_UNPACKED_BYTES:
            limit = f"{MOST_UNPACKED_BYTES / 2**30:g} GiB"
            raise DataError(f"{source} unpacks to more than {limit}; convert it to Parquet")
    return content.getvalue()


def read_bytes(path: AnyPath) -> bytes:
    if isinstance(path, zipfile.Path):
        with path.open("rb") as member:
            content = _unpack(member, path)
    else:
        content = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
    if content.startswith(_GZIP):
        return _unpack(gzip.GzipFile(fileobj=io.BytesIO(content)), path)
    return content


def read_table(
    path: AnyPath,
    choices: Mapping[str, Choice],
    *,
    encoding: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    keyed: bool = False,
) -> Table:
    """A `keyed` table has one column of ids, and the other columns may have any names."""
    source = "standard input" if str(path) == "-" else str(path)
    with reading(source):
        content = read_bytes(path)
        if content.startswith(_PARQUET) and content.endswith(_PARQUET):
            from pyarrow import parquet

            table = parquet.ParquetFile(pa.BufferReader(content)).read()
            return Table(table.columns, table.column_names, source)
    if content.startswith(_ZIP):
        raise DataError(f"{source} is a workbook or an archive; save the table as CSV or Parquet")
    if content[:64].lstrip().startswith((b'{"', b"[{")):
        raise DataError(f"{source} is JSON; save the table as CSV or Parquet")
    return delimited.parse(
        content,
        source,
        encoding=encoding,
        separator=separator,
        header=header,
        is_header=lambda cells: is_header(cells, choices, keyed),
    )
