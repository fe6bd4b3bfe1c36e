"""Opens a file, a gzipped file, a member of a zip or standard input as a table, part by part."""

import contextlib
import gzip
import io
import itertools
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import IO, Any, TypedDict, Unpack

import pyarrow as pa

from fastrec.data.ids import Labels
from fastrec.data.inputs import PathLike
from fastrec.errors import DataError, SettingError
from fastrec.io.formats import delimited, json_lines, matrices, text, workbooks
from fastrec.io.roles import (
    IDS,
    ROLES,
    Choices,
    ColumnSelector,
    Heading,
    Reading,
    find_roles,
    is_header,
)
from fastrec.io.table import Table, plain_columns, read_ids

AnyPath = Path | zipfile.Path
MOST_UNPACKED_BYTES = 8 << 30
PART_BYTES, PART_ROWS = 1 << 23, 1 << 20
_GZIP, _PARQUET, _ZIP, _OLD_WORKBOOK = b"\x1f\x8b", b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


class FormatOptions(TypedDict, total=False):
    """How to parse a file, as in `read_ratings`."""

    encoding: str | None
    separator: str | None
    header: bool | None
    sheet: str | int | None


@contextlib.contextmanager
def reading(source: object) -> Iterator[None]:
    """Reports a failure to read `source` as a `DataError`."""
    try:
        yield
    except (
        OSError,
        EOFError,
        RuntimeError,  # a zip with a password, or packed in an unknown way
        UnicodeError,
        zlib.error,
        zipfile.BadZipFile,
        pa.ArrowException,
    ) as error:
        reason = getattr(error, "strerror", None) or error
        raise DataError(f"cannot read {source}: {reason}") from None


def _blocks(path: AnyPath) -> Generator[bytes, None, None]:
    with contextlib.ExitStack() as stack:
        stream: Any = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
        is_packed, size = isinstance(path, zipfile.Path), 0
        if not hasattr(stream, "peek"):
            stream = io.BufferedReader(stream)
        if stream.peek(2).startswith(_GZIP):
            stream, is_packed = gzip.GzipFile(fileobj=stream), True
        while block := stream.read(PART_BYTES):
            if is_packed and (size := size + len(block)) > MOST_UNPACKED_BYTES:
                limit = f"{MOST_UNPACKED_BYTES / 2**30:g} GiB"
                raise DataError(f"{path} unpacks to more than {limit}; unpack it first")
            yield block


def read_bytes(path: AnyPath) -> bytes:
    return b"".join(_blocks(path))


def _parquet(file: Path | IO[bytes], source: str) -> Iterator[Table]:
    from pyarrow import parquet

    with parquet.ParquetFile(file, pre_buffer=False) as opened:
        names, first = opened.schema_arrow.names, 0
        batches = opened.iter_batches(PART_ROWS) if opened.metadata.num_rows else [opened.read()]
        for batch in batches:
            batch.validate(full=True)
            yield Table(plain_columns(pa.table(batch)), names, source, row_of=first.__add__)
            first += len(batch)
        if first != opened.metadata.num_rows:
            raise DataError(f"{source} is damaged: it does not have the rows that it lists")


def _parts(
    path: AnyPath,
    choices: Choices,
    keyed: bool,
    is_lone_name: Callable[[str], bool] | None = None,
    *,
    encoding: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    sheet: str | int | None = None,
) -> Iterator[Table]:
    source = "standard input" if str(path) == "-" else str(path)
    if separator in ('"', "\n", "\r"):
        raise SettingError(f"--separator (separator=) cannot be {separator!r}")
    with reading(source), contextlib.closing(_blocks(path)) as opened:
        start = next(opened, b"")
        blocks: Iterator[bytes] = itertools.chain([start], opened)
        if start.startswith(_PARQUET) and (start.endswith(_PARQUET) or b"\0" in start):
            is_file = isinstance(path, Path) and path.is_file() and path.suffix != ".gz"
            yield from _parquet(Path(source) if is_file else io.BytesIO(b"".join(blocks)), source)
            return
        if start.startswith(_OLD_WORKBOOK):
            raise DataError(f"{source} is an old or a locked workbook; save it as .xlsx or CSV")
        if start.startswith(_ZIP):
            if matrices.is_npz(content := b"".join(blocks)):
                yield matrices.parse_npz(content, source, MOST_UNPACKED_BYTES)
                return
            blocks = iter([workbooks.as_text(content, source, sheet)])
            encoding, separator = "utf-8", workbooks.SEPARATOR
        first = next(rest := text.pieces(blocks, source, encoding))
        pieces = itertools.chain([first], rest)
        if re.match(rb"\s*\[\s*[{[]", first.content):
            raise DataError(f"{source} is one JSON list; save it as JSON Lines, CSV or Parquet")
        if re.match(rb'\s*\{\s*"', first.content):
            yield from json_lines.parse(pieces, source)
        elif first.content.startswith(matrices.MARKET):
            yield matrices.parse_market(b"".join(piece.content for piece in pieces), source)
        else:
            has_names = partial(is_header, choices=choices, keyed=keyed)
            yield from delimited.parse(pieces, source, separator, header, has_names, is_lone_name)


def read_parts(
    path: AnyPath, choices: Choices, keyed: bool = False, **options: Unpack[FormatOptions]
) -> Iterator[Table]:
    """At least one table. The next is read while the caller works on this one.

    `keyed` is for features: one column has ids, and the others may have any names.
    """
    parts = _parts(path, choices, keyed, **options)
    if not (isinstance(path, Path) and path.is_file() and path.stat().st_size > PART_BYTES):
        yield from parts  # a pipe may never answer, and Ctrl-C cannot stop another thread
        return
    pool = ThreadPoolExecutor(1)
    try:
        ahead = pool.submit(next, parts, None)
        while (part := ahead.result()) is not None:
            ahead = pool.submit(next, parts, None)
            yield part
    finally:
        pool.shutdown(
            wait=False
        )  # garbage collection may end this generator in the pool's own thread


def read_table(
    path: AnyPath, choices: Choices, keyed: bool = False, **options: Unpack[FormatOptions]
) -> Table:
    return Table.joined(list(read_parts(path, choices, keyed, **options)))


def read_list(path: PathLike, is_name: Callable[[str], bool], encoding: str | None) -> Table:
    """`read_table`, where a single column will do. `is_name` knows such a column's header."""
    return Table.joined(list(_parts(Path(path).expanduser(), {}, True, is_name, encoding=encoding)))


def pairs_in(
    table: Table, choices: Choices, tell: Callable[[Heading], None] | None = None
) -> tuple[Labels, Labels]:
    roles = find_roles(table, Reading({**dict.fromkeys(ROLES, "none"), **choices}))
    if tell:
        tell(Heading.of(table, {role: roles[role] for role in IDS}, table))
    users, items = (read_ids(table, role, roles[role]) for role in IDS)
    return users[0].labels[users[1]], items[0].labels[items[1]]


def read_pairs(
    path: PathLike,
    *,
    user: ColumnSelector = None,
    item: ColumnSelector = None,
    tell: Callable[[Heading], None] | None = None,
    **options: Unpack[FormatOptions],
) -> tuple[Labels, Labels]:
    """The user and the item of every row, repeats included. `tell` hears which columns."""
    choices: Choices = {**dict.fromkeys(ROLES, "none"), "user": user, "item": item}
    return pairs_in(read_table(Path(path).expanduser(), choices, **options), choices, tell)
