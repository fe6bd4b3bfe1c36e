"""Reads the columns that have a role, from a table that is whole or comes in parts."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastrec.data.ids import Vocabulary
from fastrec.data.kinds import weigh
from fastrec.data.ratings import Kind
from fastrec.errors import DataError
from fastrec.io import cells
from fastrec.io.guests import check_guests, without_guests
from fastrec.io.names import (
    name_of,
)
from fastrec.io.readers import CellReader, ColumnOrError, IdReader, TitleReader, cell_reader
from fastrec.io.roles import IDS, Heading, Reading, Survey, find_roles
from fastrec.io.table import Table, as_arrow, read_ids
from fastrec.kernels.layout import FloatVector, Indices
from fastrec.parallel import side_by_side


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


def _times(table: Table, index: int, date_format: str | None) -> ColumnOrError:
    try:
        return np.array(cells.read_times(table, index, date_format))
    except DataError as error:
        return error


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
    results: dict[str, ColumnOrError]  # by role
    titles: TitleReader | None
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


def _read_cells(table: Table, reading: Reading, role: str, index: int) -> ColumnOrError:
    if role == "time":
        return _times(table, index, reading.date_format)
    if role == "event":
        return cells.read_types(table, index, reading.event_weights)
    if role == "weight":
        (points := cells.Points()).add(table, index)
        points.check()
    return cells.read_numbers(table, index, role)


def _read_whole(whole: Table, reading: Reading, threads: int | None) -> Columns:
    roles = find_roles(whole, reading)
    others = [role for role in roles if role not in (*IDS, "title")]

    def read(table: Table) -> Columns:
        jobs: list[Callable[[], Any]] = [
            partial(read_ids, table, role, roles[role]) for role in IDS
        ]
        jobs += [partial(_read_cells, table, reading, role, roles[role]) for role in others]
        users, items, *results = side_by_side(threads, len(table), *jobs)
        titles = TitleReader(roles["item"], roles["title"], 0) if "title" in roles else None
        if titles:
            titles.add(table)
        by_role = dict(zip(others, results, strict=True))
        return _Found(roles, [users, items], by_role, titles, len(whole)).columns(
            whole, table, reading
        )

    try:
        return read(whole)
    except DataError:  # guests are looked for only now, as that is slow in Python objects
        if (members := without_guests(whole, roles["user"], roles["item"])) is whole:
            raise
    return read(members)


def read_columns(parts: Iterable[Table], reading: Reading, threads: int | None) -> Columns:
    """What the parts would give as one table, or an error if a column's role shows too late."""
    parts = iter(parts)
    first, *second = itertools.islice(parts, 2)
    if not second:
        return _read_whole(first, reading, threads)
    survey, width, kept, example, titles = Survey(first, reading), 0, 0, first, None
    ids: dict[str, IdReader] = {}
    # Every column that has had a role is read to the end, since the last part decides the roles.
    readers: dict[tuple[str, int], CellReader] = {}
    missed: dict[tuple[str, int], DataError] = {}
    for table in itertools.chain([first], second, parts):
        began = survey.first_cells()
        roles = survey.add(table)
        ids = ids or {role: IdReader(role, roles[role]) for role in IDS}
        for role, index in roles.items() - readers.keys() - missed.keys():
            if role in ids:
                if index != ids[role].index:
                    missed[role, index] = _too_late(table, role, index, "")
            elif role == "title":
                if not titles or titles.index != index:
                    titles = TitleReader(ids["item"].index, index, kept)
            elif index >= width or began.get(index) == "":
                readers[role, index] = cell_reader(reading, role, index, kept)
            else:
                missed[role, index] = _too_late(table, role, index, began.get(index, ""))
        members = without_guests(table, ids["user"].index, ids["item"].index)
        example = example if kept else members
        width, kept = len(table.columns), kept + len(members)
        adders: list[IdReader | CellReader | TitleReader | None] = [
            *ids.values(),
            *readers.values(),
            titles,
        ]
        jobs = [partial(each.add, members) for each in adders if each]
        try:
            if len(members):
                side_by_side(threads, len(members), *jobs)
        except DataError:
            survey.refuse_wide_sheet()  # a better message than one about an id
            raise
    pa.default_memory_pool().release_unused()
    users, items = side_by_side(
        threads, kept, *(partial(each.result, first) for each in ids.values())
    )
    counts = {ids["user"].index: len(users[0]), ids["item"].index: len(items[0])}
    survey.check(repeats=counts.get(0, kept) < kept)
    for key in roles.items():
        if key in missed:
            raise missed[key]
    results = {key[0]: each.result() for key, each in readers.items() if key in roles.items()}
    return _Found(roles, [users, items], results, titles, survey.rows).columns(
        table, example, reading
    )
