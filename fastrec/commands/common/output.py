"""Writes tables, a block at a time, as CSV, JSON Lines or Parquet. The user's text stays text."""

import contextlib
import json
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import BinaryIO

import click
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from fastrec.commands.common.terminal import escaped
from fastrec.serving.predictor import Columns
from fastrec.storage.atomic import replacing

FORMATS = ("csv", "jsonl", "parquet")

# What a spreadsheet would run. A sign or @ before a plain word or number, as in -5 or @bob, is not.
_FORMULA = r"(?s)^(\s*(?:=|[-+@].*[^\pL\pN_.-])|[\t\r])"


def check_output(path: Path | None, *inputs: str | None) -> None:
    """Refuse an --out that cannot be written, or would overwrite an input, before any work."""
    if path is None:
        return
    folder, exists = path.resolve().parent, path.exists()
    if path.is_dir():
        problem = "is a folder; name a file"
    elif exists and any(each and os.path.exists(each) and path.samefile(each) for each in inputs):
        problem = "is also an input, which would be lost; name another file"
    elif not exists and not folder.is_dir():
        problem = "is in a folder that does not exist"
    elif not os.access(path if exists else folder, os.W_OK):
        problem = "cannot be written; check its permissions"
    else:
        return
    raise click.UsageError(f"--out {path} {problem}")


def _cells(column: NDArray[np.generic]) -> pa.Array:
    if column.dtype.kind == "f":  # more digits than float32's would be noise; NaN is left empty
        return pa.array(column.astype(np.float32), from_pandas=True)
    if column.dtype != object:
        return pa.array(column)
    try:
        return pa.array(column, pa.large_string())
    except pa.ArrowTypeError:  # some of the ids are numbers
        return pa.array((None if each is None else str(each) for each in column), pa.large_string())


def _table(columns: Columns) -> pa.Table:
    return pa.table({name: _cells(column) for name, column in columns.items()})


def _write_csv(blocks: Iterable[Columns], stream: BinaryIO, on_terminal: bool) -> None:
    for number, columns in enumerate(blocks):
        table, quoting = _table(columns), "none"
        for index, text in enumerate(table.columns):
            if pa.types.is_large_string(text.type):
                coded = text.combine_chunks().dictionary_encode()  # lists repeat their ids
                cells = coded.dictionary
                if on_terminal:
                    cells = pa.array(map(escaped, cells.to_pylist()), text.type)
                cells = pc.replace_substring_regex(cells, _FORMULA, r"'\1", max_replacements=1)
                if cells != coded.dictionary:
                    table = table.set_column(
                        index, table.column_names[index], cells.take(coded.indices)
                    )
                if pc.any(pc.match_substring_regex(cells, '[,;"\t\r\n]')).as_py():
                    quoting = "needed"
        if number == 0:
            stream.write(",".join(columns).encode() + b"\n")
        csv.write_csv(table, stream, csv.WriteOptions(include_header=False, quoting_style=quoting))


def _write_json_lines(blocks: Iterable[Columns], stream: BinaryIO) -> None:
    for columns in blocks:
        rows = _table(columns).to_pylist()
        stream.write("".join(json.dumps(row) + "\n" for row in rows).encode())


def _write_parquet(blocks: Iterable[Columns], stream: BinaryIO) -> None:
    from pyarrow import parquet

    tables = map(_table, blocks)
    first = next(tables)
    with parquet.ParquetWriter(stream, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def write_table(blocks: Iterable[Columns], path: Path | None, fmt: str | None = None) -> None:
    """To `path`, whole or not at all, or else to standard output. A suffix can give the format."""
    fmt = fmt or (path.suffix.lower().lstrip(".") if path else "csv")
    with replacing(path) if path else contextlib.nullcontext(sys.stdout.buffer) as stream:
        if fmt == "parquet":
            _write_parquet(blocks, stream)
        elif fmt in ("jsonl", "ndjson"):
            _write_json_lines(blocks, stream)
        else:
            _write_csv(blocks, stream, path is None and sys.stdout.isatty())
        stream.flush()


def titled(columns: Columns, titles: Mapping[str, str]) -> Columns:
    """With columns of the items' titles, if the model has any."""
    if not titles or "item" not in columns:
        return columns
    return columns | {
        name: np.array([titles.get(str(item), "") for item in columns[own].tolist()], object)
        for own, name in (("item", "title"), ("because", "because_title"))
        if own in columns
    }
