"""Makes `Ratings` from a table, and a table from whatever holds ratings in memory."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from fastrec.data.csr import Csr
from fastrec.data.ratings import Ratings, RatingSet, superseded
from fastrec.errors import DataError, counted, warn
from fastrec.io.columns import read_columns
from fastrec.io.roles import ROLES, ColumnSelector
from fastrec.io.table import Table, check_sparse
from fastrec.lazy import is_instance


def as_ratings(
    data: Any,
    *,
    user: ColumnSelector = None,
    item: ColumnSelector = None,
    rating: ColumnSelector = None,
    time: ColumnSelector = None,
    date_format: str | None = None,
    threads: int | None = None,
) -> Ratings:
    """Ratings from a DataFrame, a SciPy sparse matrix, or `(users, items, ratings)` arrays.

    The keywords choose a DataFrame's columns, as in `read_ratings`. `data` is never changed.
    """
    if isinstance(data, Ratings):
        return data
    choices = dict(zip(ROLES, (user, item, rating, time), strict=True))
    return ratings_from([table_of(data)], choices, date_format, threads)


def table_of(data: Any) -> Table:
    if is_instance(data, "pandas", "DataFrame"):
        columns = [column for _, column in data.items()]
        named = any(isinstance(name, str) for name in data.columns)
        return Table(columns, list(map(str, data.columns)) if named else None, "the DataFrame")
    if isinstance(data, pa.Table):
        return Table(data.columns, data.column_names, "the table")
    if is_instance(data, "scipy.sparse", "sparray", "spmatrix") and data.ndim == 2:
        check_sparse(data)
        entries = data.tocoo()
        return Table([entries.row, entries.col, entries.data], ROLES[:3], "the matrix")
    if isinstance(data, tuple) and 2 <= len(data) <= len(ROLES):
        if not all(map(_is_column, data)) or len(set(map(len, data))) > 1:
            raise DataError("users, items and ratings must be flat arrays or lists of one length")
        return Table(data, ROLES[: len(data)], "the arrays")
    raise DataError(
        "ratings must be a Ratings, a DataFrame, a SciPy sparse matrix or a tuple of arrays "
        f"(users, items, ratings), not {type(data).__name__}; read files with fastrec.read_ratings"
    )


def _is_column(column: Any) -> bool:
    flat = getattr(column, "ndim", 1) == 1
    return flat and hasattr(column, "__len__") and not isinstance(column, str | bytes | set | dict)


def ratings_from(
    parts: Iterable[Table],
    choices: Mapping[str, ColumnSelector],
    date_format: str | None,
    threads: int | None = None,
) -> Ratings:
    columns = read_columns(parts, choices, date_format, threads)
    (users, items), times = columns.ids, columns.times
    by_user, order = Csr.sorted(columns.triples, (len(users), len(items)), threads)
    ratings = Ratings(
        users=users,
        items=items,
        by_user=by_user,
        order=order,
        timestamps=None if isinstance(times, DataError) else times,
        rated=columns.rating is not None,
        time_problem=str(times) if isinstance(times, DataError) else None,
    )
    del by_user, order
    if len(blank := np.flatnonzero(np.isnan(ratings.by_user.values))):
        ratings = ratings.without(blank).amended(missing=len(blank))
    if not len(ratings):
        raise DataError(f"there are no ratings in {columns.source}")
    if len(earlier := superseded(ratings.by_user, ratings.order, ratings.timestamps)):
        ratings = ratings.without(earlier).amended(duplicates=len(earlier))
    if isinstance(times, DataError) and (ratings.duplicates or date_format):
        raise times
    report_left_out(ratings, columns.source)
    return ratings


def report_left_out(ratings: RatingSet, source: str) -> None:
    if ratings.missing:
        warn(f"{source}: left out {counted(ratings.missing, 'row')} with no rating")
    if ratings.duplicates:
        repeats = counted(ratings.duplicates, "earlier rating")
        warn(f"{source}: left out {repeats} of a repeated user and item")
