"""Makes a table from whatever holds ratings in memory."""

from typing import Any

import numpy as np
import pyarrow as pa

from fastrec.errors import DataError
from fastrec.io.table import Table, check_sparse, plain_columns
from fastrec.lazy import is_instance

_NAMES = ("user", "item", "value", "time")  # of a tuple's arrays; values may be of either kind


def table_of(data: Any) -> Table:
    """A table of whatever `as_ratings` was given."""
    if is_instance(data, "pandas", "DataFrame"):
        columns = [column for _, column in data.items()]
        named = any(isinstance(name, str) for name in data.columns)
        return Table(columns, list(map(str, data.columns)) if named else None, "the DataFrame")
    if is_arrow_stream(data):
        return table_of_stream(data, "the table")
    if is_instance(data, "scipy.sparse", "sparray", "spmatrix") and data.ndim == 2:
        check_sparse(data)
        entries = data.tocoo()
        return Table([entries.row, entries.col, entries.data], _NAMES[:3], "the matrix")
    if isinstance(data, np.ndarray) and data.ndim == 2 and data.shape[1] == 2:
        return Table([*data.T], _NAMES[:2], "the array")
    if isinstance(data, tuple) and 2 <= len(data) <= len(_NAMES):
        if not all(map(_is_column, data)) or len(set(map(len, data))) > 1:
            raise DataError("users, items and ratings must be flat arrays or lists of one length")
        return Table(data, _NAMES[: len(data)], "the arrays")
    raise DataError(
        "ratings must be a Ratings, a DataFrame, a table with an Arrow stream, a SciPy sparse "
        f"matrix or a tuple of arrays (users, items, ratings), not {type(data).__name__}; "
        "read files with fastrec.read_ratings"
    )


def is_arrow_stream(data: object) -> bool:
    """Whether it offers the Arrow C stream interface, as Polars frames and Arrow tables do."""
    return hasattr(type(data), "__arrow_c_stream__")


def table_of_stream(data: object, source: str) -> Table:
    try:
        table = pa.RecordBatchReader.from_stream(data).read_all()
        return Table(plain_columns(table), table.column_names, source)
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"cannot read a {type(data).__name__} as a table: {error}") from None


def _is_column(column: object) -> bool:
    flat = getattr(column, "ndim", 1) == 1
    return flat and hasattr(column, "__len__") and not isinstance(column, str | bytes | set | dict)
