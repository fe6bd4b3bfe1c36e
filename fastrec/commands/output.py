"""Writes results as CSV in which the user's text stays text."""

import contextlib
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from fastrec.atomic import replacing
from fastrec.commands.terminal import inert
from fastrec.kernels.layout import Array

# What a spreadsheet would run. A sign or @ before a plain word or number, as in -5 or @bob, is not.
_FORMULA = r"^(\s*(?:=|[-+@].*[^\pL\pN_.-])|[\t\r])"


def _cells(column: Array, on_terminal: bool) -> Any:
    if column.dtype.kind == "f":  # more digits than float32's would be noise; NaN is left empty
        return pa.array(column.astype(np.float32), from_pandas=True)
    if column.dtype != object:
        return pa.array(column)
    text = pa.array(map(inert, column) if on_terminal else column, pa.large_string())
    return pc.replace_substring_regex(text, "(?s)" + _FORMULA, r"'\1", max_replacements=1)


def write_csv(columns: Mapping[str, Array], path: Path | None) -> None:
    """To `path`, whole or not at all, or else to standard output."""
    on_terminal = path is None and sys.stdout.isatty()
    table = pa.table({name: _cells(column, on_terminal) for name, column in columns.items()})
    needs_quotes = any(
        pc.any(pc.match_substring_regex(column, '[,;"\t\r\n]')).as_py()
        for column in table.columns
        if pa.types.is_large_string(column.type)
    )
    style = csv.WriteOptions(
        include_header=False, quoting_style="needed" if needs_quotes else "none"
    )
    with replacing(path) if path else contextlib.nullcontext(sys.stdout.buffer) as stream:
        stream.write(",".join(columns).encode() + b"\n")
        csv.write_csv(table, stream, style)
        stream.flush()
