"""The workers' tasks in reading ratings: parse a piece, count its ids, and sort it into shards.

A piece is a file, or a partition of a Dask DataFrame.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from fastrec.cluster.tasks import KEEP_INPUT
from fastrec.data.csr import Csr
from fastrec.data.ids import Labels, Vocabulary
from fastrec.data.kinds import Tally
from fastrec.data.ratings import Kind
from fastrec.errors import ClusterError, DataError
from fastrec.io.cleaning import superseded, without_missing
from fastrec.io.columns import Columns, read_columns
from fastrec.io.files import FormatOptions, read_parts
from fastrec.io.in_memory import table_of
from fastrec.io.names import plain_name, role_named
from fastrec.io.roles import ColumnSelector, Heading, Reading
from fastrec.io.table import Table
from fastrec.kernels import cpu
from fastrec.kernels.layout import FloatVector, Indices, Integers, Offsets

if TYPE_CHECKING:
    import pandas as pd


class Piece(NamedTuple):
    columns: Columns
    digest: bytes


class IdCounts(NamedTuple):
    """What the driver needs to know of some pieces."""

    users: Labels
    user_counts: Integers
    items: Labels
    # Each column that values came from, with the kind that it settles, and a source that has it.
    values: dict[tuple[str | None, Kind | None], str]
    heading: Heading
    tally: Tally
    titles: dict[str, str]
    guests: int
    missing: int
    time_problem: DataError | None
    digests: list[bytes]
    latest: float  # of the times, or -inf


class Rows(NamedTuple):
    """The rows of one piece that belong to one shard."""

    users: Indices  # counted from the shard's first
    items: Indices
    values: FloatVector
    times: FloatVector | None

    def times_or_nan(self) -> FloatVector:
        return np.full(len(self.users), np.nan) if self.times is None else self.times


def _with_key(parts: Iterator[Table], key: ColumnSelector) -> Iterator[Table]:
    """One file of a folder of JSON Lines may lack the chosen key: its cells are blank there."""
    for table in parts:
        yield table
    names = list(table.names or [])
    is_name = isinstance(key, str) and key != "none" and not key.isdecimal()
    if table.may_widen and is_name and plain_name(str(key)) not in map(plain_name, names):
        empty = [pa.chunked_array([], pa.string())] * (len(names) + 1)
        yield replace(table, columns=empty, names=[*names, str(key)])


def from_file(
    reading: Reading, options: FormatOptions, drop_zeros: bool, is_alone: bool, path: Path
) -> Columns:
    parts = read_parts(path, reading.choices, **options)
    for role in () if is_alone else ("rating", "weight"):
        parts = _with_key(parts, reading.choices.get(role))
    columns = read_columns(parts, reading, None)
    if drop_zeros:
        columns.triples[2][columns.triples[2] == 0] = np.nan
    return columns


def from_frame(frame: "pd.DataFrame") -> Columns:
    return read_columns([table_of(frame)], Reading(), None)


def read[Source](parse: Callable[[Source], Columns], source: Source) -> Piece | DataError:
    """An error is returned: what it means depends on whether the piece has been read before."""
    try:
        columns = without_missing(parse(source))
    except DataError as error:
        return error
    digest = hashlib.sha256(repr((columns.value_column, columns.missing, columns.guests)).encode())
    times = [] if columns.times is None else [columns.times]
    for array in (*(ids.labels for ids in columns.ids), *columns.triples, *times):
        if array.dtype == object:
            digest.update(repr(array.tolist()).encode())
        else:
            digest.update(np.ascontiguousarray(array).data)
    return Piece(columns, digest.digest())


def count(reading: Reading, piece: Piece | DataError) -> IdCounts:
    if isinstance(piece, DataError):
        raise piece
    columns, digest = piece
    (users, items), codes = columns.ids, columns.triples[0]
    name = columns.value_column
    if name and (reading.chose("rating") or reading.chose("weight")):
        name = "chosen"  # by number, it may have another name in each file
    elif name and columns.kind:
        name = role_named(name) or name
    return IdCounts(
        users.labels,
        np.bincount(codes, minlength=len(users)),
        items.labels,
        {(name, columns.kind): columns.source} if len(codes) else {},
        columns.heading,
        Tally.of(columns.triples[2]),
        columns.titles,
        columns.guests,
        columns.missing,
        columns.time_problem,
        [digest],
        -np.inf if columns.times is None else float(np.fmax.reduce(columns.times, initial=-np.inf)),
    )


def _united(labels: list[Labels]) -> tuple[Vocabulary, Indices]:
    labels = [each for each in labels if len(each)] or labels
    if len({each.dtype for each in labels}) > 1:  # as in one file: numbers only if all are
        labels = [
            each if each.dtype == object else each.astype(str).astype(object) for each in labels
        ]
    return Vocabulary.encode(np.concatenate(labels))


def merge(*parts: IdCounts) -> IdCounts:
    users, codes = _united([part.users for part in parts])
    items, _ = _united([part.items for part in parts])
    counts = np.bincount(codes, np.concatenate([part.user_counts for part in parts]), len(users))
    return IdCounts(
        users.labels,
        counts.astype(np.int64),
        items.labels,
        {name: source for part in parts for name, source in part.values.items()},
        next((part for part in parts if part.values), parts[0]).heading,
        sum((part.tally for part in parts[1:]), parts[0].tally),
        {item: title for part in reversed(parts) for item, title in part.titles.items()},
        sum(part.guests for part in parts),
        sum(part.missing for part in parts),
        next((part.time_problem for part in parts if part.time_problem), None),
        [digest for part in parts for digest in part.digests],
        max(part.latest for part in parts),
    )


def by_shard(
    piece: Piece | DataError, name: str, digest: bytes, labels: list[Labels], firsts: Offsets
) -> list[Rows]:
    """The piece's rows for each shard, with positions in `labels` as their codes."""
    # Dask reads a piece again if its worker is lost, and ids that were not counted have no code.
    if isinstance(piece, DataError) or piece.digest != digest:
        detail = f" ({piece})" if isinstance(piece, DataError) else ""
        raise ClusterError(f"{name} has changed since it was first read{detail}; {KEEP_INPUT}")
    columns = piece.columns
    users, items = (
        cpu.grouping.take(1, Vocabulary(everyone).lookup(ids.labels), codes)
        for everyone, ids, codes in zip(labels, columns.ids, columns.triples, strict=False)
    )
    owners = np.repeat(np.arange(len(firsts) - 1, dtype=np.int32), np.diff(firsts))
    starts, order = cpu.grouping.group(1, cpu.grouping.take(1, owners, users), len(firsts) - 1)
    values, times = columns.triples[2], columns.times
    return [
        Rows(users[at] - int(first), items[at], values[at], None if times is None else times[at])
        for first, at in zip(firsts, np.split(order, starts[1:-1]), strict=False)
    ]


def shard(shape: tuple[int, int], threads: int, kind: Kind, *parts: Rows) -> Csr:
    """One shard from every piece's rows, with each pair's latest rating or all its events."""
    users, items, values, _ = zip(*parts, strict=True)
    times = None
    if kind == "ratings" and any(part.times is not None for part in parts):
        times = np.concatenate([part.times_or_nan() for part in parts])
    triples = [np.concatenate(column) for column in (users, items, values)]
    matrix, order = Csr.sorted(triples, shape, threads)
    if kind == "events":
        return matrix
    return matrix.without(earlier) if len(earlier := superseded(matrix, order, times)) else matrix
