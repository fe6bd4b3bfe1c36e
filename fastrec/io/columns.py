"""Reads the ratings' columns of a table that comes in parts, keeping a few bytes for each row."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fastrec.data.csr import Scalar
from fastrec.data.ids import Vocabulary
from fastrec.data.numbering import ArrowColumn, Numbering, is_text
from fastrec.devices import side_by_side, usable_cores
from fastrec.errors import DataError
from fastrec.io import cells
from fastrec.io.roles import Choices, Survey, find_roles
from fastrec.io.table import Table, as_arrow, as_spelled, read_ids
from fastrec.kernels import cpu
from fastrec.kernels.layout import FloatVector, Indices

_SMALL = 1 << 23  # whole numbers below this are counted in a table, and not hashed
_Result = FloatVector | DataError  # a column, or why it cannot be read


@dataclass(frozen=True, eq=False)
class Columns:
    """The rows of a source, in its order, with codes in place of ids."""

    source: str
    ids: tuple[Vocabulary, Vocabulary]
    triples: list[NDArray[Any]]  # user codes, item codes and ratings; a list, to free each early
    rating: str | None  # how --rating-column would name the column that the ratings came from
    times: FloatVector | None
    time_problem: DataError | None  # raised only by what depends on the times
    missing: int = 0  # rows left out for having no rating


class _Growing(Generic[Scalar]):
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


class _Ids:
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


class _Cells(ABC):
    """A column of ratings or times. Errors wait, as later rows may show that it is neither."""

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

    def result(self) -> _Result:
        try:
            return self._problem or self._result()
        except DataError as error:
            return error

    @abstractmethod
    def _add(self, table: Table) -> None: ...

    @abstractmethod
    def _result(self) -> FloatVector: ...


class _Values(_Cells):
    def __init__(self, index: int, blanks: int) -> None:
        super().__init__(index, blanks)
        self._values, self._commas = _Growing(np.float32), cells.Commas()
        self._values.repeat(np.nan, blanks)

    def _add(self, table: Table) -> None:
        self._values.extend(cells.read_numbers(table, self._index, commas=self._commas))

    def _result(self) -> FloatVector:
        self._commas.check()
        return self._values.release()


class _Times(_Cells):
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


def _times(table: Table, index: int, date_format: str | None) -> _Result:
    try:
        return np.array(cells.read_times(table, index, date_format))
    except DataError as error:
        return error


def _values(table: Table, index: int | None) -> FloatVector:
    return np.ones(len(table), np.float32) if index is None else cells.read_numbers(table, index)


def _name(table: Table, index: int | None) -> str | None:
    if index is None:
        return None
    return (table.names[index] if table.names else "") or str(index + 1)


def _too_late(table: Table, role: str, index: int, first: str) -> DataError:
    """The error for a column whose role shows late, at its first cell that is unlike `first`."""
    column, name = as_arrow(table.columns[index]), _name(table, index)
    texts = (cells.spelled(column, row) for row in range(len(column)))
    kind = cells.is_time(first), cells.is_number(first)
    unlike = (
        row
        for row, cell in enumerate(texts)
        if not cells.is_blank(cell) and (cells.is_time(cell), cells.is_number(cell)) != kind
    )
    return table.error(
        next(unlike, 0),
        f"only from here on does column {name!r} look like the {role}, and its earlier cells were "
        f"passed over; name the {role}'s column with --{role}-column ({role}=)",
    )


def _or_problem(times: _Result | None) -> tuple[FloatVector | None, DataError | None]:
    return (None, times) if isinstance(times, DataError) else (times, None)


def _read_whole(
    table: Table, choices: Choices, date_format: str | None, threads: int | None
) -> Columns:
    roles = find_roles(table, choices)
    rating, time = roles.get("rating"), roles.get("time")
    users, items, values, times = side_by_side(
        threads,
        len(table),
        partial(read_ids, table, "user", roles["user"]),
        partial(read_ids, table, "item", roles["item"]),
        partial(_values, table, rating),
        lambda: None if time is None else _times(table, time, date_format),
    )
    triples, name = [users[1], items[1], values], _name(table, rating)
    return Columns(table.source, (users[0], items[0]), triples, name, *_or_problem(times))


def read_columns(
    parts: Iterable[Table], choices: Choices, date_format: str | None, threads: int | None
) -> Columns:
    """What the parts would give as one table, or an error if a column's role shows too late."""
    parts = iter(parts)
    first, *second = itertools.islice(parts, 2)
    if not second:
        return _read_whole(first, choices, date_format, threads)
    survey, width = Survey(first, choices), 0
    ids: dict[str, _Ids] = {}
    # Every column that has had a role is read to the end, since the last part decides the roles.
    readers: dict[tuple[str, int], _Cells] = {}
    missed: dict[tuple[str, int], DataError] = {}
    for table in itertools.chain([first], second, parts):
        before, began = survey.rows, survey.first_cells()
        roles = survey.add(table)
        ids = ids or {role: _Ids(role, roles[role]) for role in ("user", "item")}
        for role, index in roles.items() - readers.keys() - missed.keys():
            if role in ids:
                if index != ids[role].index:
                    missed[role, index] = _too_late(table, role, index, "")
            elif index >= width or began.get(index) == "":
                kind = _Values if role == "rating" else partial(_Times, date_format)
                readers[role, index] = kind(index, before)
            else:
                missed[role, index] = _too_late(table, role, index, began.get(index, ""))
        width = len(table.columns)
        jobs = [partial(each.add, table) for each in ids.values()]
        jobs += [partial(each.add, table) for each in readers.values()]
        try:
            side_by_side(threads, len(table), *jobs)
        except DataError:
            survey.refuse_wide_sheet()  # a better message than one about a missing id
            raise
    pa.default_memory_pool().release_unused()
    users, items = (each.result(first) for each in ids.values())
    counts = {ids["user"].index: len(users[0]), ids["item"].index: len(items[0])}
    survey.check(repeats=counts.get(0, survey.rows) < survey.rows)
    for key in roles.items():
        if key in missed:
            raise missed[key]
    results = {key[0]: each.result() for key, each in readers.items() if key in roles.items()}
    values = results["rating"] if "rating" in roles else np.ones(survey.rows, np.float32)
    if isinstance(values, DataError):
        raise values
    triples, rating = [users[1], items[1], values], _name(table, roles.get("rating"))
    times, problem = _or_problem(results.get("time"))
    return Columns(first.source, (users[0], items[0]), triples, rating, times, problem)
