"""Reads one column of a table that comes in parts, keeping a few bytes for each row."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fastrec.data.ids import Vocabulary
from fastrec.data.numbering import ArrowColumn, Numbering, is_text
from fastrec.devices import usable_cores
from fastrec.errors import DataError
from fastrec.io import cells
from fastrec.io.roles import Reading
from fastrec.io.table import Table, as_arrow, as_spelled, read_ids
from fastrec.kernels import cpu
from fastrec.kernels.layout import FloatVector, Indices, Integers

_SMALL = 1 << 23  # whole numbers below this are counted in a table, and not hashed
_TITLE_ROWS = 10_000  # that are looked at to tell an item's titles from a review's
ColumnOrError = FloatVector | DataError  # a column, or why it cannot be read


class _Growing[Scalar: np.generic]:
    """An array that grows in place. Joining pieces at the end would need twice the memory."""

    def __init__(self, dtype: type[Scalar]) -> None:
        self._array = np.empty(1 << 22, dtype)
        self._size = 0

    def extend(self, values: NDArray[np.generic]) -> None:
        if (size := self._size + len(values)) > len(self._array):
            self._array.flags.writeable = False  # or NumPy would fill, and so claim, the new pages
            self._array.resize(2 * size, refcheck=False)
            self._array.flags.writeable = True
        self._array[self._size : size], self._size = values, size

    def repeat(self, value: float, count: int) -> None:
        self.extend(np.broadcast_to(np.array(value, self._array.dtype), count))

    def release(self) -> NDArray[Scalar]:
        array, self._array = self._array, np.empty(0, self._array.dtype)
        array.resize(self._size, refcheck=False)
        return array


class IdReader:
    """A column of ids, which is kept as codes."""

    def __init__(self, role: str, index: int) -> None:
        self._role, self.index = role, index
        self._numbering, self._codes = Numbering(), _Growing(np.int32)
        self._unusual: list[pa.Array] = []  # chunks that are neither text nor signed integers
        self._highest: int | None = -1  # while all ids are small numbers, which are their own codes

    def add(self, table: Table) -> None:
        column, before = as_arrow(table.columns[self.index]), self._numbering.count
        if not (is_text(column.type) or pa.types.is_signed_integer(column.type)):
            self._unusual.extend(column.chunks)
            return
        if not (is_bad := column.null_count) and not self._add_small(column):
            self._codes.extend(self._numbering.add(column))
        if is_text(column.type) and len(new := self._numbering.distinct()[before:]):
            is_bad |= pc.any(pc.match_substring_regex(new, r"^$|[\r\n]")).as_py()
        if is_bad:
            read_ids(table, self._role, self.index)  # raises an error that names the line

    def _add_small(self, column: ArrowColumn) -> bool:
        if self._highest is None:
            return False
        if not is_text(column.type):
            numbers = np.asarray(column)
            if numbers.min(initial=0) >= 0 and (highest := numbers.max(initial=0)) < _SMALL:
                self._highest = max(self._highest, int(highest))
                self._codes.extend(numbers)
                return True
        earlier, self._highest, self._codes = self._codes.release(), None, _Growing(np.int32)
        self._codes.extend(self._numbering.add(pa.array(earlier)))
        return False

    def result(self, whole: Table) -> tuple[Vocabulary, Indices]:
        if self._unusual:
            table = replace(whole, columns=[pa.chunked_array(self._unusual)])
            return read_ids(table, self._role, 0)
        codes = self._codes.release()
        if self._highest is None:
            ids, ranks = Vocabulary.ordered(self._numbering.distinct())
        else:
            used = cpu.grouping.counts(usable_cores(), codes, self._highest + 1) > 0
            ids, ranks = Vocabulary(np.flatnonzero(used)), np.cumsum(used, dtype=np.int32) - 1
        cpu.grouping.take(usable_cores(), ranks, codes, codes)
        return as_spelled(ids, whole, self._role), codes


class CellReader(ABC):
    """A column of values or times. Errors wait, as later rows may show that it is neither."""

    def __init__(self, index: int, blanks: int) -> None:
        """`blanks` rows came before the column's first part."""
        self._index, self._blanks = index, blanks
        self._problem: DataError | None = None

    def add(self, table: Table) -> None:
        try:
            if not self._problem:
                self._add(table)
        except DataError as error:
            self._problem = error

    def result(self) -> ColumnOrError:
        try:
            return self._problem or self._result()
        except DataError as error:
            return error

    @abstractmethod
    def _add(self, table: Table) -> None: ...

    @abstractmethod
    def _result(self) -> FloatVector: ...


class _Values(CellReader):
    def __init__(self, role: str, index: int, blanks: int) -> None:
        super().__init__(index, blanks)
        self._role, self._values, self._commas = role, _Growing(np.float32), cells.Commas()
        self._points = cells.Points()
        self._values.repeat(np.nan, blanks)

    def _add(self, table: Table) -> None:
        self._values.extend(cells.read_numbers(table, self._index, self._role, self._commas))
        if self._role == "weight":
            self._points.add(table, self._index)

    def _result(self) -> FloatVector:
        self._commas.check()
        self._points.check()
        return self._values.release()


class _Types(CellReader):
    """A column of types of event, which is kept as their weights."""

    def __init__(self, weights: Mapping[str, float] | None, index: int, blanks: int) -> None:
        super().__init__(index, blanks)
        self._weights, self._factors = weights, _Growing(np.float32)

    def _add(self, table: Table) -> None:
        if self._blanks:
            blank = replace(table, columns=[pa.array([""])])
            self._factors.repeat(cells.read_types(blank, 0, self._weights)[0], self._blanks)
            self._blanks = 0
        self._factors.extend(cells.read_types(table, self._index, self._weights))

    def _result(self) -> FloatVector:
        return self._factors.release()


class TitleReader:
    """Keeps each item's first title, unless an item's rows disagree, as those of reviews do."""

    def __init__(self, item: int, index: int, rows: int) -> None:
        """`rows` came before the column's first part."""
        self._item, self.index, self._rows = item, index, rows
        self._items, self._repeats, self._changes = Numbering(), 0, 0
        self._firsts: list[Integers] = [np.empty(0, np.int64)]  # the row of each title
        self._titles: list[str] = []

    def add(self, table: Table) -> None:
        titles, items = as_arrow(table.columns[self.index]), as_arrow(table.columns[self._item])
        before, self._rows = self._rows, self._rows + len(table)
        if not (is_text(titles.type) or pa.types.is_string_view(titles.type)):
            return
        titles = cells.as_text(table, self.index, "titles")
        rows = np.flatnonzero(np.asarray(pc.binary_length(titles)))
        if pa.types.is_floating(items.type) or pa.types.is_string_view(items.type):
            items = items.cast(pa.large_string())
        elif not (is_text(items.type) or pa.types.is_integer(items.type)):
            items = pa.array(map(str, items.to_pylist()), pa.large_string())
        known, codes = self._items.count, self._items.add(items.take(rows))
        # Codes are given in order of first appearance, so a new item raises the highest.
        is_new = np.diff(np.maximum.accumulate(np.append(known - 1, codes))) > 0
        self._firsts.append(before + rows[is_new])
        self._titles += titles.take(rows[is_new]).to_pylist()
        again = np.flatnonzero(~is_new)[: _TITLE_ROWS - self._repeats]
        pairs = zip(codes[again].tolist(), titles.take(rows[again]).to_pylist(), strict=True)
        self._changes += sum(self._titles[code] != title for code, title in pairs)
        self._repeats += len(again)

    def result(self, items: Vocabulary, codes: Indices) -> dict[str, str]:
        if 2 * self._changes > self._repeats:
            return {}
        labels = items.labels[codes[np.concatenate(self._firsts)]].tolist()
        return dict(zip(map(str, labels), self._titles, strict=True))


class _Times(CellReader):
    """Dates such as 01/02/2024 are kept as codes to the end, since a later one may settle them."""

    def __init__(self, date_format: str | None, index: int, blanks: int) -> None:
        super().__init__(index, blanks)
        self._format, self._first = date_format, ""
        self._dates: cells.Dates | None = None

    def _add(self, table: Table) -> None:
        column = as_arrow(table.columns[self._index])
        if not self._first:
            if not (first := cells.first_filled(column)):
                self._blanks += len(table)
                return
            if not self._format and cells.plain_times(column) is None:
                self._dates = cells.Dates(first, None)
            blank = self._dates.add(table, pa.array([""]))[0] if self._dates else np.nan
            self._values: _Growing[Any] = _Growing(np.int32 if self._dates else np.float64)
            self._values.repeat(blank, self._blanks)
            self._first = first
        if self._dates:
            self._values.extend(self._dates.add(table, column))
        else:
            self._values.extend(cells.read_times(table, self._index, self._format, self._first))

    def _result(self) -> FloatVector:
        if not self._first:
            return np.full(self._blanks, np.nan)
        values = self._values.release()
        return cpu.grouping.take(1, self._dates.seconds(), values) if self._dates else values


def cell_reader(reading: Reading, role: str, index: int, blanks: int) -> CellReader:
    if role == "time":
        return _Times(reading.date_format, index, blanks)
    if role == "event":
        return _Types(reading.event_weights, index, blanks)
    return _Values(role, index, blanks)
