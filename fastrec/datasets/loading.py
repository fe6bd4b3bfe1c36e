"""The public ways to get ratings: from a file, or from a named set's zip or folder."""

from pathlib import Path
from typing import Any

from fastrec.data.inputs import PathLike
from fastrec.data.kinds import EventWeights
from fastrec.data.ratings import Kind, Ratings
from fastrec.datasets import named
from fastrec.errors import DataError
from fastrec.io.convert import as_ratings, ratings_from
from fastrec.io.files import AnyPath, read_parts
from fastrec.io.roles import ColumnSelector, Reading

_NAMES = ", ".join(named.SETS)


def read_ratings(
    path: PathLike,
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
    encoding: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    sheet: str | int | None = None,
) -> Ratings:
    """Read ratings or events from a file, finding its format and its columns.

    Rows without a user, an item or a value are left out with a warning, and so are all but the
    latest rating of a pair. Events keep their repeats.

    Parameters
    ----------
    path : str or path
        Delimited text or JSON Lines (gzipped or not), Parquet, .xlsx, SciPy's .npz or .mtx, a zip
        or folder with one such file or with a named set's files, or "-" for standard input.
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
    encoding : str, optional
        By default UTF-8, or what a byte-order mark says.
    separator : str, optional
        What separates the cells of delimited text.
    header : bool, optional
        Whether a row names the columns.
    sheet : str or int, optional
        Which sheet of a workbook to read, by name or by number from 1.

    Returns
    -------
    Ratings

    Raises
    ------
    DataError
        If the file cannot be read, or is ambiguous. The message names the line or the option.

    Examples
    --------
    >>> fastrec.read_ratings("ratings.csv", user="CustomerID", time="none")  # doctest: +SKIP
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
    file = Path(path).expanduser()
    source: AnyPath = file
    if named.is_bundle(file):
        files = named.files_in(file)
        if (ratings := named.read_named_set(files)) is not None:
            return as_ratings(ratings, kind=kind)
        if len(files) != 1:
            raise DataError(f"{path} is none of {_NAMES}; name the file that holds the ratings")
        [source] = files.values()
    parts = read_parts(
        source, reading.choices, encoding=encoding, separator=separator, header=header, sheet=sheet
    )
    return ratings_from(parts, reading)


def load_dataset(name: PathLike, **options: Any) -> Ratings:
    """Get a named data set, with its titles and features. It is downloaded once, into a cache.

    Parameters
    ----------
    name : str or path
        "ml-100k", "ml-1m", "ml-10m" or "ml-latest-small"; or a path, such as that of your own copy
        of Book-Crossing. The environment variable FASTREC_DATA names the cache's folder.
    **options
        Those of `read_ratings`; a named set takes only `kind`.

    Returns
    -------
    Ratings

    Examples
    --------
    >>> fastrec.load_dataset("ml-100k")  # doctest: +SKIP
    <Ratings: 100,000 ratings by 943 users of 1,682 items>
    """
    if name == "-" or Path(name).expanduser().exists():
        return read_ratings(name, **options)
    if (key := str(name).lower()) in named.SETS:
        return read_ratings(named.download(key), kind=options.get("kind"))
    raise DataError(f"there is no file {str(name)!r}, and the named sets are {_NAMES}")
