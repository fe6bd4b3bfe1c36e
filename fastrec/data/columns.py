"""Reads the ratings' columns of a table that comes in parts, keeping a few bytes for each row."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastrec.data.cells import plain_times, read_numbers, read_times
from fastrec.data.ids import Vocabulary
from fastrec.data.numbering import Numbering, is_text
from fastrec.data.roles import Choice, find_roles
from fastrec.data.table import Table, as_spelled, read_ids
from fastrec.devices import side_by_side, usable_cores
from fastrec.errors import DataError
from fastrec.kernels import cpu
from fastrec.kernels.layout import Array

_SMALL = 1 << 23


@dataclass(frozen=True, eq=False)
class Columns:
    source: str
    ids: tuple[Vocabulary, Vocabulary]
    triples: list[Array]  # user codes, item codes and ratings; a list, so that they can be let go
    times: Array | DataError | None  # an error matters only to what depends on times
    rated: bool


class _Growing:
    """An array that grows in place. Joining pieces at the end would need twice the memory."""

    def __init__(self, dtype: type) -> None:
        self._array: Array = np.empty(1 << 22, dtype)
        self._size = 0

    def extend(self, values: Array) -> None:
        if (size := self._size + len(values)) > len(self._array):
            self._array.flags.writeable = False  # or NumPy would fill, and so claim, the new pages
            self._array.resize(2 * size, refcheck=False)
            self._array.flags.writeable = True
        self._array[self._size : size], self._size = values, size

    def release(self) -> Array:
        array, self._array = self._array, np.empty(0)
        array.resize(self._size, refcheck=False)
        return array


class _Ids:
    def __init__(self, role: str, index: int) -> None:
        self._role, self._index = role, index
        self._numbering, self._codes = Numbering(), _Growing(np.int32)
        self._unusual: list[Any] = []
        self._highest: int | None = -1  # while all ids are small numbers, which are their own codes

    def add(self, table: Table) -> None:
        column, before = table.columns[self._index], self._numbering.count
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if not (is_text(column.type) or pa.types.is_signed_integer(column.type)):
            self._unusual.extend(column.chunks)
            return
        if not (is_bad := column.null_count) and not self._add_small(column):
            self._codes.extend(self._numbering.add(column))
        if is_text(column.type) and len(new := self._numbering.distinct()[before:]):
            is_bad |= pc.any(pc.match_substring_regex(new, r"^$|[\r\n]")).as_py()
        if is_bad:
            read_ids(table, self._role, self._index)  # which names the line

    def _add_small(self, column: Any) -> bool:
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

    def result(self, whole: Table) -> tuple[Vocabulary, Array]:
        if self._unusual:
            return read_ids(
                replace(whole, columns=[pa.chunked_array(self._unusual)]), self._role, 0
            )
        codes = self._codes.release()
        if self._highest is None:
            ids, ranks = Vocabulary.ordered(self._numbering.distinct())
        else:
            used = cpu.grouping.counts(usable_cores(), codes, self._highest + 1) > 0
            ids, ranks = Vocabulary(np.flatnonzero(used)), np.cumsum(used, dtype=np.int32) - 1
        cpu.grouping.take(usable_cores(), ranks, codes, codes)
        return as_spelled(ids, whole, self._role), codes


class _Times:
    """Dates such as 01/02/2024 are kept as text to the end, since a later one may settle them."""

    def __init__(self, index: int, date_format: str | None, first: Table) -> None:
        self._index, self._format = index, date_format
        column = first.columns[index]
        self._waits = is_text(column.type) and not date_format and plain_times(column) is None
        self._numbering, self._values = (
            Numbering(),
            _Growing(np.int32 if self._waits else np.float64),
        )
        self._problem: DataError | None = None

    def add(self, table: Table) -> None:
        if self._waits:
            self._values.extend(self._numbering.add(table.columns[self._index].fill_null("")))
        elif not self._problem:
            times = _times(table, self._index, self._format)
            if isinstance(times, DataError):
                self._problem = times
            else:
                self._values.extend(times)

    def result(self, whole: Table) -> Array | DataError:
        values = self._values.release()
        if not self._waits:
            return self._problem or values
        spellings = replace(whole, columns=[self._numbering.distinct()], line_of=None)
        spellings = replace(spellings, row_of=lambda code: int(np.argmax(values == code)))
        times = _times(spellings, 0, None)
        return times if isinstance(times, DataError) else cpu.grouping.take(1, times, values)


def _times(table: Table, index: int, date_format: str | None) -> Array | DataError:
    try:
        return np.array(read_times(table, index, date_format))
    except DataError as error:
        return error


def _values(table: Table, index: int | None) -> Array:
    return np.ones(len(table), np.float32) if index is None else read_numbers(table, index)


def read_columns(
    parts: Iterable[Table],
    choices: Mapping[str, Choice],
    date_format: str | None,
    threads: int | None,
) -> Columns:
    """The first part decides which column is which."""
    parts = iter(parts)
    first, *second = itertools.islice(parts, 2)
    roles = find_roles(first, choices)
    rating, time = roles.get("rating"), roles.get("time")
    if second:
        ids = [_Ids(role, roles[role]) for role in ("user", "item")]
        dates = None if time is None else _Times(time, date_format, first)
        growing = _Growing(np.float32)
        for table in itertools.chain([first], second, parts):
            *_, numbers = side_by_side(
                threads,
                len(table),
                *(partial(each.add, table) for each in (*ids, dates) if each),
                partial(_values, table, rating),
            )
            growing.extend(numbers)
        pa.default_memory_pool().release_unused()
        users, items = (each.result(first) for each in ids)
        values, times = growing.release(), dates.result(first) if dates else None
    else:
        users, items, values, times = side_by_side(
            threads,
            len(first),
            partial(read_ids, first, "user", roles["user"]),
            partial(read_ids, first, "item", roles["item"]),
            partial(_values, first, rating),
            lambda: None if time is None else _times(first, time, date_format),
        )
    triples = [users[1], items[1], values]
    return Columns(first.source, (users[0], items[0]), triples, times, rating is not None)
