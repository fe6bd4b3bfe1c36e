"""Reads the ratings' columns of a table that comes in parts, keeping a few bytes for each row."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fastrec.data.csr import Scalar
from fastrec.data.ids import Vocabulary
from fastrec.data.kinds import weigh
from fastrec.data.numbering import ArrowColumn, Numbering, is_text
from fastrec.data.ratings import Kind
from fastrec.devices import side_by_side, usable_cores
from fastrec.errors import DataError
from fastrec.io import cells
from fastrec.io.roles import IDS, Heading, Reading, Survey, check_guests, find_roles, name_of
from fastrec.io.table import Table, as_arrow, as_spelled, read_ids
from fastrec.kernels import cpu
from fastrec.kernels.layout import FloatVector, Indices, Integers, Mask

_SMALL = 1 << 23  # whole numbers below this are counted in a table, and not hashed
_TITLE_ROWS = 10_000  # that are looked at to tell an item's titles from a review's
_Result = FloatVector | DataError  # a column, or why it cannot be read


@dataclass(frozen=True, eq=False)
class Columns:
    """The rows of a source, in its order, with codes in place of ids."""

    source: str
    ids: tuple[Vocabulary, Vocabulary]
    triples: list[NDArray[Any]]  # user codes, item codes and ratings; a list, to free each early
    heading: Heading
    kind: Kind | None  # None if the values are to decide
    titles: dict[str, str]
    guests: int  # rows left out for having no user or no item
    times: FloatVector | None
    time_problem: DataError | None  # raised only by what depends on the times
    missing: int = 0  # rows left out for having no rating

    @property
    def value_column(self) -> str | None:
        """The name of the column that the ratings or the weights came from."""
        return self.heading.columns.get("rating") or self.heading.columns.get("weight")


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
    def __init__(self, role: str, index: int, blanks: int) -> None:
        super().__init__(index, blanks)
        self._role, self._values, self._commas = role, _Growing(np.float32), cells.Commas()
        self._values.repeat(np.nan, blanks)

    def _add(self, table: Table) -> None:
        self._values.extend(cells.read_numbers(table, self._index, self._role, self._commas))

    def _result(self) -> FloatVector:
        self._commas.check()
        return self._values.release()


class _Types(_Cells):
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


class _Titles:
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


def _has_no_id(column: Any) -> Mask | None:
    """Which cells are blank, if any are."""
    if isinstance(column, pa.Array | pa.ChunkedArray):
        column = as_arrow(column)
        column = column.cast(pa.large_string()) if column.type == pa.string_view() else column
        if is_text(column.type):
            if not column.null_count and pc.min(pc.binary_length(column)).as_py() != 0:
                return None
            blank = np.asarray(pc.equal(column.fill_null(""), ""))
        elif column.null_count or pa.types.is_floating(column.type):
            blank = np.asarray(column.is_null(nan_is_null=True))
        else:
            return None
    else:
        import pandas as pd

        series = pd.Series(column, dtype=getattr(column, "dtype", object))
        blank = np.asarray(series.isna() | series.isin([""]))
    return blank if blank.any() else None


def _without_guests(table: Table, user: int, item: int) -> Table:
    """Without the rows that have no user or no item. Errors still name the right line."""
    blanks = [_has_no_id(table.columns[index]) for index in (user, item)]
    if not (found := [each for each in blanks if each is not None]):
        return table
    rows, line_of = np.flatnonzero(~np.logical_or.reduce(found)), table.line_of

    def kept(column: Any) -> Any:
        if getattr(column, "type", None) == pa.string_view():  # which Arrow cannot take from
            column = column.cast(pa.large_string())
        return column.take(rows) if hasattr(column, "take") else [column[row] for row in rows]

    return replace(
        table,
        columns=list(map(kept, table.columns)),
        line_of=line_of and (lambda row: line_of(int(rows[row]))),
        row_of=lambda row: table.row_of(int(rows[row])),
    )


def _too_late(table: Table, role: str, index: int, first: str) -> DataError:
    """The error for a column whose role shows late, at its first cell that is unlike `first`."""
    column, name = as_arrow(table.columns[index]), name_of(table, index)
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


@dataclass
class _Found:
    """The columns as they were read, before types and weights are put together."""

    roles: dict[str, int]
    ids: list[tuple[Vocabulary, Indices]]
    results: dict[str, _Result]  # by role
    titles: _Titles | None
    rows: int  # of the source, guests included

    def _take(self, role: str) -> FloatVector | None:
        if isinstance(result := self.results.pop(role, None), DataError):
            raise result
        return result

    def _values(self, missing: float | None) -> FloatVector:
        values, factors = (
            self._take("rating" if "rating" in self.roles else "weight"),
            self._take("event"),
        )
        if values is None:
            return np.ones(len(self.ids[0][1]), np.float32) if factors is None else factors
        if missing is not None:
            values[values == np.float32(missing)] = np.nan
        if factors is not None:
            weigh(values, factors)
        return values

    def columns(self, last: Table, example: Table, reading: Reading) -> Columns:
        (users, user_codes), (items, item_codes) = self.ids
        guests = self.rows - len(user_codes)
        check_guests(last, reading, self.roles, guests / max(self.rows, 1))
        titles = self.titles.result(items, item_codes) if self.titles else {}
        roles = {role: at for role, at in self.roles.items() if titles or role != "title"}
        times = self.results.get("time")
        return Columns(
            last.source,
            (users, items),
            [user_codes, item_codes, self._values(reading.missing)],
            Heading.of(last, roles, example),
            reading.kind_of(last, roles),
            titles,
            guests,
            None if isinstance(times, DataError) else times,
            times if isinstance(times, DataError) else None,
        )


def _read_cells(table: Table, reading: Reading, role: str, index: int) -> _Result:
    if role == "time":
        return _times(table, index, reading.date_format)
    if role == "event":
        return cells.read_types(table, index, reading.event_weights)
    return cells.read_numbers(table, index, role)


def _reader(reading: Reading, role: str, index: int, blanks: int) -> _Cells:
    if role == "time":
        return _Times(reading.date_format, index, blanks)
    if role == "event":
        return _Types(reading.event_weights, index, blanks)
    return _Values(role, index, blanks)


def _read_whole(whole: Table, reading: Reading, threads: int | None) -> Columns:
    roles = find_roles(whole, reading)
    others = [role for role in roles if role not in (*IDS, "title")]

    def read(table: Table) -> Columns:
        jobs: list[Callable[[], Any]] = [
            partial(read_ids, table, role, roles[role]) for role in IDS
        ]
        jobs += [partial(_read_cells, table, reading, role, roles[role]) for role in others]
        users, items, *results = side_by_side(threads, len(table), *jobs)
        titles = _Titles(roles["item"], roles["title"], 0) if "title" in roles else None
        if titles:
            titles.add(table)
        by_role = dict(zip(others, results, strict=True))
        return _Found(roles, [users, items], by_role, titles, len(whole)).columns(
            whole, table, reading
        )

    try:
        return read(whole)
    except DataError:  # guests are looked for only now, as that is slow in Python objects
        if (members := _without_guests(whole, roles["user"], roles["item"])) is whole:
            raise
    return read(members)


def read_columns(parts: Iterable[Table], reading: Reading, threads: int | None) -> Columns:
    """What the parts would give as one table, or an error if a column's role shows too late."""
    parts = iter(parts)
    first, *second = itertools.islice(parts, 2)
    if not second:
        return _read_whole(first, reading, threads)
    survey, width, kept, example, titles = Survey(first, reading), 0, 0, first, None
    ids: dict[str, _Ids] = {}
    # Every column that has had a role is read to the end, since the last part decides the roles.
    readers: dict[tuple[str, int], _Cells] = {}
    missed: dict[tuple[str, int], DataError] = {}
    for table in itertools.chain([first], second, parts):
        began = survey.first_cells()
        roles = survey.add(table)
        ids = ids or {role: _Ids(role, roles[role]) for role in IDS}
        for role, index in roles.items() - readers.keys() - missed.keys():
            if role in ids:
                if index != ids[role].index:
                    missed[role, index] = _too_late(table, role, index, "")
            elif role == "title":
                if not titles or titles.index != index:
                    titles = _Titles(ids["item"].index, index, kept)
            elif index >= width or began.get(index) == "":
                readers[role, index] = _reader(reading, role, index, kept)
            else:
                missed[role, index] = _too_late(table, role, index, began.get(index, ""))
        members = _without_guests(table, ids["user"].index, ids["item"].index)
        example = example if kept else members
        width, kept = len(table.columns), kept + len(members)
        adders: list[_Ids | _Cells | _Titles | None] = [*ids.values(), *readers.values(), titles]
        jobs = [partial(each.add, members) for each in adders if each]
        try:
            if len(members):
                side_by_side(threads, len(members), *jobs)
        except DataError:
            survey.refuse_wide_sheet()  # a better message than one about an id
            raise
    pa.default_memory_pool().release_unused()
    users, items = (each.result(first) for each in ids.values())
    counts = {ids["user"].index: len(users[0]), ids["item"].index: len(items[0])}
    survey.check(repeats=counts.get(0, kept) < kept)
    for key in roles.items():
        if key in missed:
            raise missed[key]
    results = {key[0]: each.result() for key, each in readers.items() if key in roles.items()}
    return _Found(roles, [users, items], results, titles, survey.rows).columns(
        table, example, reading
    )
