"""Parses delimited text into tables of text cells."""

import contextlib
import csv
import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from fastrec.errors import DataError, counted
from fastrec.io.formats.dialect import (
    SAMPLE_ROWS,
    SPACES,
    STAND_IN,
    Layout,
    find_layout,
    lone_column,
    records,
)
from fastrec.io.formats.text import LONGEST_ROW, Piece
from fastrec.io.table import Table

_HEAD_BYTES = 1 << 18


def parse(
    pieces: Iterable[Piece],
    source: str,
    separator: str | None,
    header: bool | None,
    is_header: Callable[[list[str]], bool],
    is_lone_name: Callable[[str], bool] | None = None,
) -> Iterator[Table]:
    """A table for each piece. The first decides the layout.

    With `is_lone_name`, which knows its header, a table may have a single column.
    """
    layout = None
    for piece in pieces:
        if layout is None and re.match(rb"\s*\d+:[ \t]*[\r\n]", piece.content):
            raise DataError(
                f"{source} has a block of rows under each id, as in '7:'; "
                "put that id in a column, so that each row has its user and its item"
            )
        try:
            if is_lone_name and not layout:
                layout = lone_column(_head(piece.content), is_lone_name)
            layout = layout or find_layout(_head(piece.content), separator, header, is_header)
            if layout is None:
                raise DataError(
                    f"{source} has no rows of two or more cells; "
                    "if its separator is unusual, give it with --separator (separator=)"
                )
            try:
                columns = _read_columns(piece.content, layout)
            except pa.ArrowInvalid as error:
                raise _explain(piece, layout, source, error) from None
        except csv.Error:
            problem = "has an open quote, or a row past the limit of 1 MB"
            raise DataError(f"{source} {problem}") from None
        yield Table(columns, layout.names, source, functools.partial(_line_of, piece, layout))
        layout = dataclasses.replace(layout, skipped_lines=0)


def _head(content: bytes) -> str:
    head = content[:_HEAD_BYTES].decode(errors="ignore")
    return head if len(content) <= _HEAD_BYTES else head[: max(map(head.rfind, "\r\n"))]


def _data_rows(piece: Piece, layout: Layout) -> Iterator[tuple[int, list[str]]]:
    """Each row with its line number, by Python's slow parser, for error messages."""
    for line, _, cells in records(piece.content.decode(), layout.separator):
        if line > layout.skipped_lines:
            yield piece.lines_before + line, cells


def _line_of(piece: Piece, layout: Layout, row: int) -> int:
    with contextlib.suppress(csv.Error):  # Python's limit on a cell's size is below Arrow's
        return next(itertools.islice(_data_rows(piece, layout), row, None), (0,))[0]
    return piece.lines_before + layout.skipped_lines + row + 1


def _is_adjacency_list(rows: list[list[str]]) -> bool:
    """Whether rows of many lengths each start with an id of their own, and hold only ids."""
    return (
        len({len(cells) for cells in rows}) > 2
        and len({cells[0] for cells in rows}) == len(rows)
        and all(re.fullmatch(r"[\w-]+", cell) for cells in rows for cell in cells)
    )


def _explain(piece: Piece, layout: Layout, source: str, error: Exception) -> DataError:
    sample = itertools.islice(_data_rows(piece, layout), SAMPLE_ROWS)
    if _is_adjacency_list([cells for _, cells in sample]):
        return DataError(
            f"{source} looks like an adjacency list, with a user and then all their items on each "
            "line; give one row for each user and item"
        )
    for line, cells in _data_rows(piece, layout):
        if len(cells) != layout.width:
            return DataError(
                f"{source}, line {line}: found {counted(len(cells), 'cell')} where other rows have "
                f"{layout.width}; check its separators and quotes"
            )
    return DataError(f"{source} cannot be parsed, or has a row past the limit of 1 MB: {error}")


def _with_one_byte_separator(body: bytes, separator: str) -> tuple[bytes, bytes]:
    delimiter = separator.encode()
    if separator == SPACES:
        body = body.replace(b"\t", b" ")
        while b"  " in body:
            body = body.replace(b"  ", b" ")
        for end in (b"\n", b"\r"):
            body = body.replace(b" " + end, end).replace(end + b" ", end)
        return body.strip(b" "), delimiter
    if len(delimiter) > 1:
        body, delimiter = body.replace(delimiter, STAND_IN.encode()), STAND_IN.encode()
    if b'"' in body and b' "' in body:  # Arrow honours a quote only right after the separator
        body = re.sub(rb"(?m)(^|" + re.escape(delimiter) + rb') +"', rb'\1"', body)
    return body, delimiter


def _read_columns(content: bytes, layout: Layout) -> list[pa.ChunkedArray]:
    skipped = re.match(rb"(?:[^\r\n]*+(?:\r\n|\r|\n|\Z)){%d}" % layout.skipped_lines, content)
    body = content[skipped.end() :] if skipped else content
    body, delimiter = _with_one_byte_separator(body, layout.separator)
    names = [str(index) for index in range(layout.width)]
    filler = delimiter.decode() + ' \t"'
    table = arrow_csv.read_csv(
        pa.BufferReader(body or b"\n"),
        arrow_csv.ReadOptions(column_names=names, block_size=LONGEST_ROW),
        arrow_csv.ParseOptions(
            delimiter=delimiter.decode(),
            newlines_in_values=b'"' in body,
            invalid_row_handler=lambda row: "error" if row.text.strip(filler) else "skip",
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    columns: list[pa.ChunkedArray] = table.columns
    if not body.isascii() or any(space != delimiter and space in body for space in (b" ", b"\t")):
        columns = [pc.utf8_trim_whitespace(column) for column in columns]
    if len(table) and pc.min(pc.binary_length(columns[0])).as_py() == 0:
        lengths = (np.asarray(pc.binary_length(column)) for column in columns)
        filled = pa.array(np.any([*lengths], axis=0))
        columns = [column.filter(filled) for column in columns]
    return columns
