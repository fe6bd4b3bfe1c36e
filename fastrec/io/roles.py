"""Decides which column is the user, the item, the rating and the time."""

import collections
import re
from collections.abc import Collection, Mapping, Sequence

import pyarrow.compute as pc

from fastrec.errors import DataError
from fastrec.io.cells import as_number, first_filled, is_blank, is_number, is_time, spelled
from fastrec.io.table import Table, as_arrow

ColumnSelector = str | int | None  # a column's name, its number from 1, or "none"
Choices = Mapping[str, ColumnSelector]  # by role

ROLES = ("user", "item", "rating", "time")
_SAMPLE_ROWS = 200
_WIDE_COLUMNS = 12  # how many are sampled to recognise a users-by-items sheet


def _names(words: str, *suffixes: str) -> list[str]:
    return [word + suffix for suffix in suffixes or [""] for word in words.split()]


_USERS = "user uid customer member reviewer visitor client person reader account"
_ITEMS = (
    "item iid movie film product book isbn asin sku song track artist article game business "
    "anime joke title movietitle booktitle"
)
_ROW_NUMBER_NAMES = ("", "unnamed0", "index")  # of the first column that pandas and R write
# In order of preference, as `plain_name` spells them.
_USUAL_NAMES = {
    "user": _names(_USERS, "id", "", "name"),
    "item": _names(_ITEMS, "id", "", "name"),
    "rating": _names("rating ratings bookrating userrating score stars overall grade vote value"),
    "time": _names("timestamp time date datetime ts ratedat createdat unixreviewtime day year"),
}


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def role_named(name: str) -> str | None:
    return next((role for role, names in _USUAL_NAMES.items() if plain_name(name) in names), None)


def is_header(cells: Sequence[str], choices: Choices, keyed: bool) -> bool:
    """Whether a row has the usual or the chosen names of the columns that a table needs."""
    if keyed:
        return any(find_id_column(cells, role) is not None for role in ("user", "item"))
    return sum(cell in choices.values() or bool(role_named(cell)) for cell in cells) >= 2


def find_id_column(names: Sequence[str], role: str) -> int | None:
    """The column of a feature table that is named for the id. `artist` or `title` is a feature."""
    plain = [plain_name(name) for name in names]
    first, *others = (name for name in _USUAL_NAMES[role] if name.endswith("id"))
    usual = first, role, "id", *others, *(("isbn", "asin", "sku") if role == "item" else ())
    return next((plain.index(name) for name in usual if name in plain), None)


def find_roles(table: Table, choices: Choices) -> dict[str, int]:
    """The column of each role that has one: as chosen, else by its usual name, else by position."""
    survey = Survey(table, choices)
    roles = survey.add(table)
    survey.check()
    return roles


class _Sample:
    """Some cells from all over a column, which are the same however it is cut into parts."""

    def __init__(self) -> None:
        self._cells: dict[int, str] = {}
        self.first = ""  # the first cell that is not blank

    def add(self, cells: Collection[object], start: int) -> None:
        column, stop = as_arrow(cells), start + len(cells)
        step = 1 << (stop // (2 * _SAMPLE_ROWS)).bit_length()  # a multiple of earlier steps
        self._cells = {
            row: self._cells.get(row, "") if row < start else spelled(column, row - start)
            for row in range(0, stop, step)
        }
        self.first = self.first or first_filled(column)

    def filled(self) -> list[str]:
        """Empty only if the whole column is blank."""
        cells = [cell for cell in self._cells.values() if not is_blank(cell)]
        return cells or [self.first] * bool(self.first)


class Survey:
    """Finds the roles of a table that comes in parts, as they would be found in the whole."""

    def __init__(self, first: Table, choices: Choices) -> None:
        self._first, self._choices, self.rows = first, choices, 0
        self._samples: dict[int, _Sample] = collections.defaultdict(_Sample)
        self._wide, self._is_ambiguous = range(0), False
        self._absent: list[DataError] = []  # for chosen JSON keys not yet seen

    def add(self, table: Table) -> dict[str, int]:
        """The roles, going by the rows so far. `check` raises what later rows could undo."""
        roles = self._named(table)
        wanted = [role for role in ROLES if self._choices.get(role) is None and role not in roles]
        free = [index for index in range(len(table.columns)) if index not in roles.values()]
        by_name = bool(roles) and table.names is not None
        if table.names and len(free) > 1 and plain_name(table.names[0]) in _ROW_NUMBER_NAMES:
            free = [index for index in free if index]
        for role in ("user", "item"):
            if role in wanted:
                if not free:
                    raise DataError(f"{table.source} needs a user column and an item column")
                roles[role] = free.pop(0)
        if "rating" not in wanted and ("time" not in wanted or (by_name and "rating" in roles)):
            free = []
        may_be_wide = "rating" in wanted and ("user" in wanted or "item" in wanted)
        self._wide = range(1, min(len(table.columns), _WIDE_COLUMNS) if may_be_wide else 0)
        for index in {*free, *self._wide}:
            self._samples[index].add(table.columns[index], self.rows)
        self.rows += len(table)

        samples = {index: cells for index in free if (cells := self._samples[index].filled())}
        times = [index for index, cells in samples.items() if all(map(is_time, cells))]
        if "time" in wanted and times:
            roles["time"] = times[0]
        others = [index for index in samples if index not in times]
        if by_name:
            others = [index for index in others if any(map(is_number, samples[index]))]
        self._is_ambiguous = "rating" in wanted and by_name and len(others) > 1
        if "rating" in wanted and others:
            roles["rating"] = others[0]
        return roles

    def _named(self, table: Table) -> dict[str, int]:
        roles, self._absent = {}, []
        for role, choice in self._choices.items():
            is_id = role in ("user", "item")
            if choice is not None and (choice != "none" or is_id):
                try:
                    roles[role] = _chosen(table, role, choice)
                except DataError as error:
                    if is_id or not table.may_widen:
                        raise
                    self._absent.append(error)
        if len(set(roles.values())) < len(roles):
            raise DataError(f"{table.source}: one column was chosen for two purposes")
        names = [plain_name(name) for name in table.names or []]
        for role in ROLES:
            for name in _USUAL_NAMES[role] if self._choices.get(role) is None else ():
                if name in names and names.index(name) not in roles.values():
                    roles[role] = names.index(name)
                    break
        return roles

    def first_cells(self) -> dict[int, str]:
        """The first cell that is not blank, or "", of each column whose role is in question."""
        return {index: sample.first for index, sample in self._samples.items()}

    def check(self, repeats: bool = False) -> None:
        """After the last part. `repeats`: the first column is known to have a cell twice."""
        for error in self._absent:
            raise error
        if not repeats:
            self.refuse_wide_sheet()
        if self._is_ambiguous:
            raise DataError(
                f"{self._first.source}: several columns could be the rating; "
                "name it with --rating-column (rating=)"
            )

    def refuse_wide_sheet(self) -> None:
        if self._looks_wide():
            raise DataError(
                f"{self._first.source} looks like a users-by-items sheet; give one row for each "
                "rating, or name the columns with --user-column, --item-column and --rating-column"
            )

    def _looks_wide(self) -> bool:
        """Whether the first column has each id once, and the others hold ratings."""
        if len(self._wide) < (2 if self._first.names else 3):
            return False
        samples = [self._samples[index].filled() for index in self._wide]
        numbers = [[as_number(cell) for cell in each if is_number(cell)] for each in samples]
        cells = [cell for sample in samples for cell in sample]
        if sum(map(len, numbers)) < 0.8 * len(cells) or any(map(is_time, cells)):
            return False
        # Of two columns, the first is one of ids if its numbers go beyond any rating.
        if len(numbers) == 2 and max(numbers[0], default=0) > max([10, *numbers[1]]):
            return False
        first = as_arrow(self._first.columns[0])
        return bool(pc.count_distinct(first).as_py() == len(first) and self.rows > 1)


def _chosen(table: Table, role: str, choice: str | int) -> int:
    names = list(table.names or [])
    for spell in (str, plain_name):
        spellings = [spell(name) for name in names]
        if isinstance(choice, str) and spell(choice) in spellings:
            return spellings.index(spell(choice))
    if str(choice).isdecimal() and 1 <= int(choice) <= len(table.columns):
        return int(choice) - 1
    known = ", ".join(map(repr, names)) or f"numbered 1 to {len(table.columns)}"
    raise DataError(f"{table.source} has no {role} column {choice!r}; its columns are {known}")
