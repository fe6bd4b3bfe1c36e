"""Makes `Ratings` from a table."""

from collections.abc import Iterable

from fastrec.data.csr import Csr
from fastrec.data.inputs import RatingsLike
from fastrec.data.ratings import Ratings
from fastrec.errors import DataError
from fastrec.io.cleaning import report_left_out, superseded, without_missing
from fastrec.io.columns import read_columns
from fastrec.io.in_memory import table_of
from fastrec.io.roles import ROLES, Choices, ColumnSelector
from fastrec.io.table import Table


def as_ratings(
    data: RatingsLike,
    *,
    user: ColumnSelector = None,
    item: ColumnSelector = None,
    rating: ColumnSelector = None,
    time: ColumnSelector = None,
    date_format: str | None = None,
    threads: int | None = None,
) -> Ratings:
    """Make `Ratings` from data in memory, which is never changed.

    Rows without a rating, and all but the latest of a repeated pair, are left out with a warning.

    Parameters
    ----------
    data : DataFrame, Arrow table, SciPy sparse matrix, tuple of arrays or Ratings
        A tuple holds users and items, and then any ratings and times. A matrix's row and column
        numbers are the ids.
    user, item, rating, time : str or int, optional
        The column for each role, by name or by number from 1; "none" says that there is no such
        column. Those that are not given are found from the names and the content.
    date_format : str, optional
        The `strptime` format of the times, such as "%d/%m/%Y", where it cannot be found.
    threads : int, optional
        By default, one for each core.

    Returns
    -------
    Ratings

    Examples
    --------
    >>> fastrec.as_ratings((["ann", "ann", "bob"], [7, 9, 7], [4, 5, 3]))
    <Ratings: 3 ratings by 2 users of 2 items>
    """
    if isinstance(data, Ratings):
        return data
    choices = dict(zip(ROLES, (user, item, rating, time), strict=True))
    return ratings_from([table_of(data)], choices, date_format, threads)


def ratings_from(
    parts: Iterable[Table], choices: Choices, date_format: str | None, threads: int | None = None
) -> Ratings:
    columns = without_missing(read_columns(parts, choices, date_format, threads))
    (users, items), problem = columns.ids, columns.time_problem
    if not len(users):
        raise DataError(f"there are no ratings in {columns.source}")
    if problem and date_format:
        raise problem
    by_user, order = Csr.sorted(columns.triples, (len(users), len(items)), threads)
    ratings = Ratings(
        users=users,
        items=items,
        by_user=by_user,
        order=order,
        timestamps=columns.times,
        rated=columns.rating is not None,
        missing=columns.missing,
        time_problem=str(problem) if problem else None,
    )
    if len(earlier := superseded(by_user, order, columns.times)):
        ratings = ratings.without(earlier).amended(duplicates=len(earlier))
    report_left_out(ratings, columns.source, problem)
    return ratings
