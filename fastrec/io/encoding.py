"""Turns columns of categories, lists and numbers into sparse vectors, the same way every time."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastrec.data.features import Column
from fastrec.data.ids import is_uuid
from fastrec.errors import warn
from fastrec.io.cells import is_blank, is_number, is_temporal, read_numbers, read_times
from fastrec.io.table import Table, as_arrow
from fastrec.kernels.layout import FloatVector, Integers

MOST_CATEGORIES = 10_000  # for one column; the rarest beyond that are ignored
Entries = tuple[Integers, Integers, FloatVector]  # rows, columns and values


def encode(column: Column, table: Table, index: int) -> Entries:
    """The entries of column `index` of `table` under the encoding `column`."""
    if column.kind == "categories":
        rows, slots = _slots(column, _as_text(table.columns[index]))
        return rows, slots, np.ones(len(rows))
    numbers = _as_numbers(table, index)
    missing = np.isnan(numbers)
    if column.kind == "bands":
        rows = np.flatnonzero(~missing)
        return rows, np.searchsorted(column.values, numbers[rows], "right"), np.ones(len(rows))
    scaled = np.where(missing, 1, np.clip((numbers - column.values[0]) / column.values[1], -4, 4))
    rows = np.flatnonzero(scaled)
    return rows, missing[rows].astype(np.int64), scaled[rows]


def _slots(column: Column, text: pa.Array) -> tuple[Integers, Integers]:
    distinct, slot_of = text.unique(), {word: slot for slot, word in enumerate(column.values)}
    slots = [
        sorted({slot_of[word] for word in words if word in slot_of})
        for words in (
            _words(cell, column.separator, column.normalised) for cell in distinct.to_pylist()
        )
    ]
    lists = pa.array(slots, pa.list_(pa.int32())).take(pc.index_in(text, distinct))
    return np.asarray(pc.list_parent_indices(lists)), np.asarray(pc.list_flatten(lists))


def _as_text(cells: Collection[object]) -> pa.Array:
    """A list becomes its parts joined by `|`, and a missing cell becomes empty."""
    column = as_arrow(cells)
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        column = pc.binary_join(column.cast(pa.list_(pa.string())), "|")
    if is_uuid(column.type):
        column = pa.array(
            [each and str(each) for each in column.cast(pa.uuid()).to_pylist()], pa.string()
        )
    text = column.cast(pa.string()).fill_null("")
    return text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text


def _as_numbers(table: Table, index: int) -> FloatVector:
    if is_temporal(as_arrow(table.columns[index]).type):
        return read_times(table, index, None)
    return read_numbers(table, index, "feature").astype(np.float64)


def _words(cell: str, separator: str, normalised: bool = True) -> list[str]:
    if normalised:  # Unicode's caseless match: decompose, fold the case, and compose again
        cell = unicodedata.normalize("NFKC", unicodedata.normalize("NFKD", cell).casefold())
    else:
        cell = cell.casefold()
    words = (word.strip() for word in (cell.split(separator) if separator else [cell]))
    return [word for word in words if word]  # `none` and `NA` may well be categories


def _counted_words(cells: dict[str, int], separator: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for cell, count in cells.items():
        for word in _words(cell, separator):
            counts[word] += count
    return counts


def _counted_cells(column: Collection[object]) -> dict[str, int]:
    cells, counts = (field.to_pylist() for field in _as_text(column).value_counts().flatten())
    return {cell: count for cell, count in zip(cells, counts, strict=True) if cell.strip()}


def commonest(name: str, column: Collection[object], most: int, separator: str = "") -> Column:
    """Categories for the `most` frequent words of a column."""
    counts = _counted_words(_counted_cells(column), separator)
    kept = sorted(counts, key=lambda word: (-counts[word], word))[:most]
    return Column(name, "categories", sorted(kept), separator)


def _check_stray_text(table: Table, index: int, name: str, cells: dict[str, int]) -> None:
    """A few words among numbers are mistakes, unless the numbers could be codes like postcodes."""
    numbers = [cell for cell in cells if is_number(cell.strip())]
    words = [cell for cell in cells if not (is_number(cell.strip()) or is_blank(cell.strip()))]
    if 3 * sum(map(cells.__getitem__, words)) > sum(map(cells.__getitem__, numbers)):
        return
    row = pc.index(_as_text(table.columns[index]), words[0]).as_py()
    error = table.error(row, f"{words[0]!r} is not a number, as most of the column {name!r} is")
    if words[0].startswith("#") or any("." in cell for cell in numbers):
        raise error
    warn(f"{error}, so the column is read as categories")


def fit_column(table: Table, index: int, name: str) -> Column | None:
    """An encoding that suits the column's content, or None if all rows are alike or unique."""
    column = as_arrow(table.columns[index])
    cells = _counted_cells(column)
    declared = str(getattr(table.columns[index], "dtype", "")) == "category"
    declared |= isinstance(getattr(table.columns[index], "type", None), pa.DictionaryType)
    filled = [cell.strip() for cell in cells if not is_blank(cell.strip())]
    if not filled:
        return None
    if is_temporal(column.type) or (not declared and all(map(is_number, filled))):
        return _fit_number(name, _as_numbers(table, index))
    if not declared:
        _check_stray_text(table, index, name, cells)
    # A comma or a semicolon separates only if there are no more parts than whole cells.
    if any("|" in cell for cell in cells):
        separator = "|"
    else:
        marks = [mark for mark in ",;" if any(mark in cell for cell in cells)]
        separator = min([*marks, ""], key=lambda mark: len(_counted_words(cells, mark)))
    counts = _counted_words(cells, separator)
    if sum(count for count in counts.values() if count > 1) <= 0.1 * counts.total():
        return None
    return commonest(name, column, MOST_CATEGORIES, separator)


def _fit_number(name: str, numbers: FloatVector) -> Column | None:
    present = numbers[~np.isnan(numbers)]
    if len(present) > 2 and len(np.unique(present)) == len(present) and not np.any(present % 1):
        numbers_the_rows = np.ptp(present) == len(present) - 1
        if numbers_the_rows or re.search(r"(?:^|[\W_])(?i:id)$|I[dD]$", name):
            return None
    if np.ptp(present) == 0 and len(present) == len(numbers):
        return None
    if np.count_nonzero(present) * 2 <= len(present):  # mostly zeros: keep them zeros
        size = np.abs(present).sum() / max(np.count_nonzero(present), 1)
        return Column(name, "number", [0.0, float(size) or 1.0])
    # The median and quantiles, so that one wild value does not flatten the others.
    low, centre, high = np.quantile(present, [0.1, 0.5, 0.9])
    return Column(name, "number", [float(centre), float((high - low) / 2 or np.ptp(present) or 1)])
