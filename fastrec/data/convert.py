"""Makes `Ratings` from a table, and a table from whatever holds ratings in memory."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from fastrec.data.cells import read_numbers, read_times
from fastrec.data.ratings import Ratings
from fastrec.data.roles import Choice, find_roles
from fastrec.data.table import Table, read_ids
from fastrec.devices import side_by_side
from fastrec.errors import DataError, counted, warn
from fastrec.kernels.layout import Array

_ROLES = ("user", "item", "rating", "time")


def as_ratings(
    data: Any,
    *,
    user: Choice = None,
    item: Choice = None,
    rating: Choice = None,
    time: Choice = None,
    date_format: str | None = None,
    threads: int | None = None,
) -> Ratings:
    """Ratings from a DataFrame, a SciPy sparse matrix, or `(users, items, ratings)` arrays.

    The keywords choose a DataFrame's columns, as in `read_ratings`. `data` is never changed.
    """
    if isinstance(data, Ratings):
        return data
    choices = dict(zip(_ROLES, (user, item, rating, time), strict=True))
    return ratings_from(_table_of(data), choices, date_format, threads)


def _table_of(data: Any) -> Table:
    # Whoever holds one of these has imported its library already.
    pandas, sparse = sys.modules.get("pandas"), sys.modules.get("scipy.sparse")
    if pandas and isinstance(data, pandas.DataFrame):
        columns = [column for _, column in data.items()]
        named = any(isinstance(name, str) for name in data.columns)
        return Table(columns, list(map(str, data.columns)) if named else None, "the DataFrame")
    if isinstance(data, pa.Table):
        return Table(data.columns, data.column_names, "the table")
    if sparse and sparse.issparse(data) and data.ndim == 2:
        entries = data.tocoo()
        return Table([entries.row, entries.col, entries.data], _ROLES[:3], "the matrix")
    if isinstance(data, tuple) and 2 <= len(data) <= len(_ROLES):
        if not all(map(_is_column, data)) or len(set(map(len, data))) > 1:
            raise DataError("users, items and ratings must be flat arrays or lists of one length")
        return Table(data, _ROLES[: len(data)], "the arrays")
    raise DataError(
        "ratings must be a Ratings, a DataFrame, a SciPy sparse matrix or a tuple of arrays "
        f"(users, items, ratings), not {type(data).__name__}; read files with fastrec.read_ratings"
    )


def _is_column(column: Any) -> bool:
    flat = getattr(column, "ndim", 1) == 1
    return flat and hasattr(column, "__len__") and not isinstance(column, str | bytes | set | dict)


def ratings_from(
    table: Table, choices: Mapping[str, Choice], date_format: str | None, threads: int | None = None
) -> Ratings:
    roles = find_roles(table, choices)
    rows = len(table.columns[0])

    def read_values() -> Array:
        return (
            read_numbers(table, roles["rating"]) if "rating" in roles else np.ones(rows, np.float32)
        )

    def read_timestamps() -> tuple[Array | None, DataError | None]:
        try:
            return np.array(
                read_times(table, roles["time"], date_format)
            ) if "time" in roles else None, None
        except DataError as error:
            return None, error  # it matters only to what depends on times

    (users, user_codes), (items, item_codes), values, (timestamps, time_error) = side_by_side(
        threads,
        rows,
        lambda: read_ids(table, "user", roles["user"]),
        lambda: read_ids(table, "item", roles["item"]),
        read_values,
        read_timestamps,
    )
    ratings = Ratings(
        users=users,
        items=items,
        user_codes=user_codes,
        item_codes=item_codes,
        values=values,
        timestamps=timestamps,
        rated="rating" in roles,
        time_problem=str(time_error) if time_error else None,
    )
    if missing := int(np.count_nonzero(blank := np.isnan(values))):
        ratings = replace(ratings.take(~blank), missing=missing)
    if not len(ratings):
        raise DataError(f"there are no ratings in {table.source}")
    ratings = ratings.without_repeats()
    if time_error and (ratings.duplicates or date_format):
        raise time_error

    if missing:
        warn(f"{table.source}: left out {counted(missing, 'row')} with no rating")
    if ratings.duplicates:
        repeats = counted(ratings.duplicates, "earlier rating")
        warn(f"{table.source}: left out {repeats} of a repeated user and item")
    return ratings
