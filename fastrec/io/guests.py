"""Leaves out guests: the rows of a log that have no user or no item."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastrec.data.numbering import is_text
from fastrec.errors import DataError
from fastrec.io.names import column_flag, listed_columns, name_of, role_named
from fastrec.io.roles import IDS, Reading
from fastrec.io.table import Table, as_arrow
from fastrec.kernels.layout import Mask


def _has_no_id(column: Any) -> Mask | None:
    """Which cells are blank, if any are."""
    if isinstance(column, pa.Array | pa.ChunkedArray):
        column = as_arrow(column)
        column = column.cast(pa.large_string()) if column.type == pa.string_view() else column
        if is_text(column.type):
            if not column.null_count and pc.min(pc.binary_length(column)).as_py() != 0:
                return None
            blank = np.asarray(pc.equal(column.fill_null(""), ""))
        elif column.null_count or pa.types.is_floating(column.type):
            blank = np.asarray(column.is_null(nan_is_null=True))
        else:
            return None
    else:
        import pandas as pd

        series = pd.Series(column, dtype=getattr(column, "dtype", object))
        blank = np.asarray(series.isna() | series.isin([""]))
    return blank if blank.any() else None


def without_guests(table: Table, user: int, item: int) -> Table:
    """Without the rows that have no user or no item. Errors still name the right line."""
    blanks = [_has_no_id(table.columns[index]) for index in (user, item)]
    if not (found := [each for each in blanks if each is not None]):
        return table
    rows, line_of = np.flatnonzero(~np.logical_or.reduce(found)), table.line_of

    def kept(column: Any) -> Any:
        if getattr(column, "type", None) == pa.string_view():  # which Arrow cannot take from
            column = column.cast(pa.large_string())
        return column.take(rows) if hasattr(column, "take") else [column[row] for row in rows]

    return replace(
        table,
        columns=list(map(kept, table.columns)),
        line_of=line_of and (lambda row: line_of(int(rows[row]))),
        row_of=lambda row: table.row_of(int(rows[row])),
    )


def check_guests(table: Table, reading: Reading, roles: Mapping[str, int], share: float) -> None:
    """Refuse ids by position if `share` of the rows, which lack one, are most of them."""
    for role in IDS if share > 0.5 else ():
        if not reading.chose(role) and role_named(name := name_of(table, roles[role])) != role:
            raise DataError(
                f"{table.source}: most rows have no user or no item, so column {name!r} may not be "
                f"the {role}; name one of {listed_columns(table, range(len(table.columns)))} with "
                f"{column_flag(role)}"
            )
