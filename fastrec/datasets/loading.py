"""The public ways to get ratings: from a file, or from a named set's zip or folder."""

import os
from pathlib import Path
from typing import Any

from fastrec.data.ratings import Ratings
from fastrec.datasets import named
from fastrec.errors import DataError
from fastrec.io.convert import ratings_from
from fastrec.io.files import read_parts
from fastrec.io.roles import ColumnSelector

_NAMES = ", ".join(named.SETS)


def read_ratings(
    path: str | os.PathLike[str],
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
    """Read delimited text or JSON Lines (gzipped or not), Parquet, .xlsx, or a named set's files.

    `user`, `item`, `rating` and `time` choose columns by name or by number from 1; "none" says
    that there is no such column. Whatever is left as None is found from the file.
    """
    file = Path(path).expanduser()
    source: Any = file
    if named.is_bundle(file):
        files = named.files_in(file)
        if (ratings := named.read_named_set(files)) is not None:
            return ratings
        if len(files) != 1:
            raise DataError(f"{path} is none of {_NAMES}; name the file that holds the ratings")
        [source] = files.values()
    choices = {"user": user, "item": item, "rating": rating, "time": time}
    options = {"encoding": encoding, "separator": separator, "header": header, "sheet": sheet}
    return ratings_from(read_parts(source, choices, **options), choices, date_format)


def load_dataset(name: str | os.PathLike[str], **options: Any) -> Ratings:
    """A named set, downloaded once. Also takes a path, with the options of `read_ratings`."""
    if name == "-" or Path(name).expanduser().exists():
        return read_ratings(name, **options)
    if (key := str(name).lower()) in named.SETS:
        return read_ratings(named.download(key))
    raise DataError(f"there is no file {str(name)!r}, and the named sets are {_NAMES}")
