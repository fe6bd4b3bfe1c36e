"""The public ways to get ratings: from a file, or from a named set's zip or folder."""

from pathlib import Path
from typing import Any

from fastrec.data.inputs import PathLike
from fastrec.data.ratings import Ratings
from fastrec.datasets import named
from fastrec.errors import DataError
from fastrec.io.convert import ratings_from
from fastrec.io.files import AnyPath, read_parts
from fastrec.io.roles import ColumnSelector

_NAMES = ", ".join(named.SETS)


def read_ratings(
    path: PathLike,
    *,
    user: ColumnSelector = None,
    item: ColumnSelector = None,
    rating: ColumnSelector = None,
    time: ColumnSelector = None,
    date_format: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    sheet: str | int | None = None,
) -> Ratings:
    """Read ratings from a file, finding its format and its columns.

    Rows without a rating, and all but the latest of a repeated pair, are left out with a warning.

    Parameters
    ----------
    path : str or path
        Delimited text or JSON Lines (gzipped or not), Parquet, .xlsx, a zip or folder with one such
        file or with a named set's files, or "-" for standard input.
    user, item, rating, time : str or int, optional
        The column for each role, by name or by number from 1; "none" says that there is no such
        column. Those that are not given are found from the names and the content.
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
    file = Path(path).expanduser()
    source: AnyPath = file
    if named.is_bundle(file):
        files = named.files_in(file)
        if (ratings := named.read_named_set(files)) is not None:
            return ratings
        if len(files) != 1:
            raise DataError(f"{path} is none of {_NAMES}; name the file that holds the ratings")
        [source] = files.values()
    choices = {"user": user, "item": item, "rating": rating, "time": time}
    parts = read_parts(
        source, choices, encoding=encoding, separator=separator, header=header, sheet=sheet
    )
    return ratings_from(parts, choices, date_format)


def load_dataset(name: PathLike, **options: Any) -> Ratings:
    """Get a named data set, with its titles and features. It is downloaded once, into a cache.

    Parameters
    ----------
    name : str or path
        "ml-100k", "ml-1m", "ml-10m" or "ml-latest-small"; or a path, such as that of your own copy
        of Book-Crossing. The environment variable FASTREC_DATA names the cache's folder.
    **options
        For a path, those of `read_ratings`.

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
        return read_ratings(named.download(key))
    raise DataError(f"there is no file {str(name)!r}, and the named sets are {_NAMES}")
