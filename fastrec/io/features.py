"""Reads features of users or items from a file, a DataFrame or a matrix."""

import os
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import numpy as np

from fastrec.data.csr import Csr, positions
from fastrec.data.features import Column, Features
from fastrec.data.ids import Vocabulary
from fastrec.data.inputs import FeaturesLike
from fastrec.data.numbering import is_text
from fastrec.errors import DataError, warn
from fastrec.io.cells import as_text
from fastrec.io.encoding import encode, fit_column
from fastrec.io.files import FormatOptions, read_table
from fastrec.io.in_memory import is_arrow_stream, table_of_stream
from fastrec.io.names import TITLES, find_id_column, plain_name
from fastrec.io.table import Table, as_arrow, check_sparse, read_ids
from fastrec.kernels.layout import FloatVector
from fastrec.lazy import is_instance

if TYPE_CHECKING:
    import pandas as pd

MOST_FEATURES = 100_000
MOST_EMPTY_ROWS = 10_000_000  # of a matrix in a file, whose shape costs memory but no bytes


def _key(name: str) -> str:
    """A column's name, as it is matched to the one that fit was given."""
    return plain_name(unicodedata.normalize("NFKC", name))


def encode_features(table: Table, role: str, id_column: int, columns: Sequence[Column]) -> Features:
    """The table's features under this encoding, with the ids that are in `id_column`."""
    ids, codes = read_ids(table, role, id_column)
    if len(ids) < len(codes):
        row = int(np.setdiff1d(positions(len(codes)), np.unique(codes, return_index=True)[1])[0])
        raise table.error(row, f"the {role} {str(ids.labels[codes[row]])!r} has a second row")
    names = [_key(name) for name in _names(table)]
    parts, width = [(codes[:0], codes[:0], np.empty(0, np.float32))], 0
    for column in columns:
        if _key(column.name) not in names:
            raise DataError(f"{table.source} lacks the column {column.name!r} that fit was given")
        rows, slots, values = encode(column, table, names.index(_key(column.name)))
        parts.append((codes[rows], (slots + width).astype(np.int32), values.astype(np.float32)))
        width += column.width
    rows, slots, values = map(np.concatenate, zip(*parts, strict=True))
    return Features(ids, Csr.sorted([rows, slots, values], (len(ids), _limited(width)))[0], columns)


def _limited(width: int) -> int:
    if width > MOST_FEATURES:
        raise DataError(
            f"{width:,} features are past the limit of {MOST_FEATURES:,}; leave some out"
        )
    return width


def _names(table: Table) -> list[str]:
    return list(table.names or (f"column {number + 1}" for number in range(len(table.columns))))


def as_features(
    data: FeaturesLike, role: str, like: Features | None = None, **options: Unpack[FormatOptions]
) -> Features:
    """Encode side information about users or items as sparse vectors.

    Parameters
    ----------
    data : path, DataFrame or matrix
        A file, a Polars frame or an Arrow table with a column of ids; a DataFrame indexed by id; or
        a matrix of numbers whose row numbers are the ids. Items take their titles from a column
        called `title` or `name`.
    role : {"user", "item"}
        Whose features these are.
    like : Features, optional
        Features whose encoding to use. By default an encoding is fitted to the data.
    **options
        For a file: `encoding`, `separator`, `header` and `sheet`, as in `read_ratings`.

    Returns
    -------
    Features
        For `Ratings.with_features`, or a model's `user_features` and `item_features`.

    Examples
    --------
    >>> features = fastrec.as_features(np.array([[1, 0], [1, 2], [0, 2]]), "item")
    >>> len(features.ids), features.width
    (3, 2)
    """
    if isinstance(data, Features):
        if like and (list(data.columns), data.width) != (list(like.columns), like.width):
            raise DataError(f"these {role} features are encoded unlike those that fit was given")
        return data
    if isinstance(data, str | os.PathLike):
        table = read_table(Path(data).expanduser(), {}, keyed=True, **options)
        if table.matrix is not None:
            if table.matrix.shape[0] > len(table) + MOST_EMPTY_ROWS:
                raise DataError(f"{table.source} has more than {MOST_EMPTY_ROWS:,} empty rows")
            return _from_matrix(table.matrix, role, like)
        id_column = find_id_column(table.names or [], role) or 0
        if options.get("header") is False:
            _warn_of_header(table, role)
    elif is_instance(data, "pandas", "DataFrame", "Series"):
        table, id_column = _table_of_frame(data, role)
    elif is_arrow_stream(data):
        table = table_of_stream(data, f"the {role} features")
        id_column = find_id_column(table.names or [], role) or 0
    else:
        return _from_matrix(data, role, like)
    if like and not like.columns:
        raise DataError(f"fit was given the {role} features as a matrix; give these as one too")
    title = _title_column(table, id_column) if role == "item" else None
    columns = like.columns if like else _fit_columns(table, id_column, title)
    features = encode_features(table, role, id_column, columns)
    if title is None:
        return features
    ids, codes = read_ids(table, role, id_column)
    titles = zip(
        ids.labels[codes].tolist(), as_text(table, title, "titles").to_pylist(), strict=True
    )
    return replace(features, titles={str(item): text for item, text in titles if text})


def _warn_of_header(table: Table, role: str) -> None:
    """--no-header may have been meant for the ratings alone."""
    first_row = [str(column[0]) for column in table.columns if len(column)]
    if table.is_text and find_id_column(first_row, role) is not None:
        warn(f"{table.source} seems to have a header, but --no-header (header=) makes it a row")


def _title_column(table: Table, id_column: int) -> int | None:
    places = {_key(name): at for at, name in enumerate(_names(table)) if at != id_column}
    found = (places[name] for name in (*TITLES, "name") if name in places)
    return next((at for at in found if is_text(as_arrow(table.columns[at]).type)), None)


def _table_of_frame(frame: "pd.DataFrame", role: str) -> tuple[Table, int]:
    frame = frame if frame.ndim == 2 else frame.to_frame()
    names, source = list(map(str, frame.columns)), f"the {role} features"
    columns = [column for _, column in frame.items()]
    # An unnamed index of integers beside a column named for the id only counts rows.
    counts_rows = frame.index.name is None and frame.index.dtype.kind == "i"
    if counts_rows and (at := find_id_column(names, role)) is not None:
        # A repeated `artist_id` is a feature, but a repeated `item_id` is a mistake to report.
        is_plainly_named = plain_name(names[at]) in (role, f"{role}id", "id")
        if is_plainly_named or columns[at].is_unique:
            return Table(columns, names, source), at
    return Table([frame.index, *columns], [" ", *names], source), 0


def _fit_columns(table: Table, id_column: int, title: int | None) -> list[Column]:
    names = _names(table)
    wanted = [index for index in range(len(names)) if index != id_column]
    fitted = {index: fit_column(table, index, names[index]) for index in wanted}
    columns = [column for column in fitted.values() if column]
    if len({_key(column.name) for column in columns}) < len(columns):
        raise DataError(f"{table.source}: two columns have the same name")
    left_out = ", ".join(
        repr(names[index]) for index in wanted if not fitted[index] and index != title
    )
    if not columns and (title is None or not len(table)):
        raise DataError(
            f"{table.source} has no column whose values some rows share and others do not"
        )
    if left_out:
        warn(f"{table.source}: left out {left_out}, as unique to each row or alike in all")
    return columns


def _from_matrix(data: FeaturesLike, role: str, like: Features | None) -> Features:
    check_sparse(data)
    try:
        matrix = Csr.from_scipy(data)
    except (TypeError, ValueError, IndexError):
        problem = f"{role} features must be a file, a DataFrame or a matrix of numbers"
        raise DataError(problem) from None
    if np.isinf(matrix.values).any():
        raise DataError(f"the {role} features have an infinite value")
    matrix = matrix.only(np.flatnonzero(np.nan_to_num(matrix.values)))
    rows, width = matrix.shape
    if like is None:
        sums = np.bincount(matrix.indices, np.abs(matrix.values), _limited(width))
        counts = np.bincount(matrix.indices, minlength=width)
        scales: FloatVector = np.where(counts > 0, sums / np.maximum(counts, 1), 1).astype(
            np.float32
        )
    elif like.scales is not None and width == like.width:
        scales = like.scales
    else:
        raise DataError(f"these {role} features do not have the columns that fit was given")
    values = np.clip(matrix.values / scales[matrix.indices], -4, 4)
    return Features(Vocabulary(np.arange(rows)), matrix.with_values(values), [], scales)
