"""Parses JSON Lines into tables of text cells. Arrow's reader would round long numbers."""

import itertools
import json
from collections.abc import Iterable, Iterator
from functools import partial

import pyarrow as pa

from fastrec.errors import DataError
from fastrec.io.formats.text import Piece
from fastrec.io.table import Table

MOST_KEYS = 1000
_parse = partial(json.loads, parse_int=str, parse_float=str, parse_constant=str)


def _numbered(piece: Piece) -> list[tuple[int, bytes]]:
    lines = enumerate(piece.content.splitlines(), piece.lines_before + 1)
    return [(number, line) for number, line in lines if line.strip()]


def _objects(text: bytes, count: int) -> list[dict[str, object]] | None:
    try:
        rows: list[dict[str, object]] = _parse(b"[" + text + b"]")
    except (ValueError, RecursionError):
        return None
    return rows if len(rows) == count and set(map(type, rows)) <= {dict} else None


def _spelled(cell: object) -> str:
    if isinstance(cell, list):
        return "|".join(map(_spelled, cell))
    text = cell if isinstance(cell, str) else "" if cell is None else json.dumps(cell)
    return text.encode(errors="backslashreplace").decode()  # JSON allows lone surrogates


def _column(cells: list[object]) -> pa.ChunkedArray:
    try:
        column = pa.array(cells, pa.string()).fill_null("")
    except (pa.ArrowException, UnicodeError):
        column = pa.array(map(_spelled, cells), pa.string())
    return pa.chunked_array([column])


def parse(pieces: Iterable[Piece], source: str) -> Iterator[Table]:
    """The columns are the keys so far, in the order in which they first came."""
    names: list[str] = []
    for piece in pieces:
        lines = [line for line in piece.content.splitlines() if line.strip()]
        if (rows := _objects(b",".join(lines), len(lines))) is None:
            bad = next(number for number, line in _numbered(piece) if _objects(line, 1) is None)
            raise DataError(f"{source}, line {bad}: JSON Lines has one whole object on each line")
        names = list(dict.fromkeys(itertools.chain(names, *rows)))
        if len(names) > MOST_KEYS:
            break
        columns = [_column([row.get(name) for row in rows]) for name in names]
        line_of = partial(_line_of, piece)
        yield Table(columns, list(map(_spelled, names)), source, line_of, may_widen=True)
    if not 2 <= len(names) <= MOST_KEYS:
        raise DataError(f"{source} has {len(names):,} keys; it needs 2 to {MOST_KEYS:,}")


def _line_of(piece: Piece, row: int) -> int:
    return _numbered(piece)[row][0]
