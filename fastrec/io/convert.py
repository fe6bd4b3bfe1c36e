"""Makes `Ratings` from a table."""

from collections.abc import Iterable

from fastrec.data.csr import Csr
from fastrec.data.inputs import RatingsLike
from fastrec.data.kinds import TOP_OF_SCALES, EventWeights, Tally
from fastrec.data.ratings import Kind, Ratings
from fastrec.errors import DataError
from fastrec.io.cleaning import (
    described,
    report_left_out,
    settled_kind,
    superseded,
    without_missing,
)
from fastrec.io.columns import read_columns
from fastrec.io.in_memory import table_of
from fastrec.io.roles import ColumnSelector, Heading, Reading, has_plain_counts
from fastrec.io.table import Table
from fastrec.kernels.layout import FloatVector
from fastrec.parallel import extremes


def as_ratings(
    data: RatingsLike,
    *,
    user: ColumnSelector = None,
    item: ColumnSelector = None,
    rating: ColumnSelector = None,
    weight: ColumnSelector = None,
    event: ColumnSelector = None,
    time: ColumnSelector = None,
    kind: Kind | None = None,
    event_weights: EventWeights | None = None,
    missing: float | None = None,
    date_format: str | None = None,
    threads: int | None = None,
) -> Ratings:
    """Make `Ratings` from data in memory, which is never changed.

    Rows without a user, an item or a value are left out with a warning, and so are all but the
    latest rating of a pair. Events keep their repeats.

    Parameters
    ----------
    data : DataFrame, Polars frame, Arrow stream, SciPy sparse matrix, tuple of arrays or Ratings
        A tuple holds users and items, and then any ratings and times. A matrix's row and column
        numbers are the ids.
    user, item, rating, weight, event, time : str or int, optional
        The column for each role, by name or by number from 1; "none" says that there is no such
        column. Those that are not given are found from the names and the content. `weight` holds
        plays, quantities or hours, and `event` the type of each event.
    kind : {"ratings", "events"}, optional
        By default events, unless a column is named for ratings or has values on a bounded scale.
    event_weights : mapping, optional
        A weight for every type of event, such as ``{"view": 1, "purchase": 5, "return": -5}``.
    missing : float, optional
        A value that stands for no rating, such as -1.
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
    reading = Reading.of(
        user=user,
        item=item,
        rating=rating,
        weight=weight,
        event=event,
        time=time,
        date_format=date_format,
        kind=kind,
        event_weights=event_weights,
        missing=missing,
    )
    if isinstance(data, Ratings):
        return data if kind in (None, data.kind) else _as_other_kind(data)
    return ratings_from([table_of(data)], reading, threads)


def counts_as_ratings(data: Ratings) -> Ratings:
    """For a model that only predicts ratings. Events with types, or without weights, stay."""
    return as_ratings(data, kind="ratings") if has_plain_counts(data.columns) else data


def _as_other_kind(data: Ratings) -> Ratings:
    kind: Kind = "ratings" if data.kind == "events" else "events"
    heading = Heading(dict(data.columns), data.ignored, dict(data.example))
    other = _latest(data.amended(**described(heading, kind)))
    if len(other) < len(data):
        problem = DataError(data.time_problem) if data.time_problem else None
        report_left_out(other.amended(guests=0, missing=0), "the counts, read as ratings", problem)
    return other


def _latest(data: Ratings) -> Ratings:
    """With one rating for each pair. Events keep their repeats."""
    if data.kind == "events":
        return data
    earlier = superseded(data.by_user, data.order, data.timestamps)
    return data.without(earlier).amended(duplicates=len(earlier)) if len(earlier) else data


def _tally(values: FloatVector, named: Kind | None) -> Tally | None:
    """None where it could not change the outcome, which spares ordinary ratings the count."""
    if named == "events":
        return None
    low, high = extremes(values)
    is_plain = low >= 0 and (named or 1 < high <= TOP_OF_SCALES)
    return None if is_plain else Tally.of(values)


def ratings_from(parts: Iterable[Table], reading: Reading, threads: int | None = None) -> Ratings:
    columns = without_missing(read_columns(parts, reading, threads))
    (users, items), problem = columns.ids, columns.time_problem
    if not len(users):
        guests = ": every row lacks a user or an item" * bool(
            columns.guests and not columns.missing
        )
        raise DataError(f"there are no ratings in {columns.source}{guests}")
    if problem and reading.date_format:
        raise problem
    tally = _tally(columns.triples[2], columns.kind)
    kind = settled_kind(columns.kind, tally, reading, columns.source)
    by_user, order = Csr.sorted(columns.triples, (len(users), len(items)), threads)
    ratings = Ratings(
        users=users,
        items=items,
        by_user=by_user,
        order=order,
        timestamps=columns.times,
        titles=columns.titles,
        rated=columns.value_column is not None or reading.event_weights is not None,
        guests=columns.guests,
        missing=columns.missing,
        time_problem=str(problem) if problem else None,
        **described(columns.heading, kind),
    )
    ratings = _latest(ratings)
    report_left_out(ratings, columns.source, problem)
    return ratings
