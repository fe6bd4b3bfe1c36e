"""Decides which column is the user, the item, the rating and the time."""

import re
from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from fastrec.data.cells import is_blank, is_number, is_time
from fastrec.data.table import Table, as_arrow
from fastrec.errors import DataError

Choice = str | int | None  # a column's name, its number from 1, or "none"

ROLES = ("user", "item", "rating", "time")
_SAMPLE_ROWS = 200


def _names(words: str, *suffixes: str) -> list[str]:
    return [word + suffix for suffix in suffixes or [""] for word in words.split()]


_USERS = "user uid customer member reviewer visitor client person reader account"
_ITEMS = (
    "item iid movie film product book isbn asin sku song track artist article game business "
    "anime joke title movietitle booktitle"
)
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


def is_header(cells: Sequence[str], choices: Mapping[str, Choice], keyed: bool) -> bool:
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


def find_roles(table: Table, choices: Mapping[str, Choice]) -> dict[str, int]:
    """The column of each role that has one: as chosen, else by its usual name, else by position."""
    roles = {
        role: _chosen(table, role, choice)
        for role, choice in choices.items()
        if choice is not None and (choice != "none" or role in ("user", "item"))
    }
    if len(set(roles.values())) < len(roles):
        raise DataError(f"{table.source}: one column was chosen for two purposes")
    wanted = [role for role in _USUAL_NAMES if choices.get(role) is None]
    names = [plain_name(name) for name in table.names or []]
    for role in wanted:
        for name in _USUAL_NAMES[role]:
            if name in names and names.index(name) not in roles.values():
                roles[role] = names.index(name)
                break
    _fill_by_position(table, roles, [role for role in wanted if role not in roles])
    return roles


def _chosen(table: Table, role: str, choice: str | int) -> int:
    names = list(table.names or [])
    for spell in (str, plain_name):
        spelled = [spell(name) for name in names]
        if isinstance(choice, str) and spell(choice) in spelled:
            return spelled.index(spell(choice))
    if str(choice).isdecimal() and 1 <= int(choice) <= len(table.columns):
        return int(choice) - 1
    known = ", ".join(map(repr, names)) or f"numbered 1 to {len(table.columns)}"
    raise DataError(f"{table.source} has no {role} column {choice!r}; its columns are {known}")


def _fill_by_position(table: Table, roles: dict[str, int], wanted: Sequence[str]) -> None:
    if "rating" in wanted and {"user", "item"} & set(wanted):
        _refuse_wide_sheet(table)
    free = [index for index in range(len(table.columns)) if index not in roles.values()]
    by_name = bool(roles) and table.names is not None
    if table.names and len(free) > 1 and plain_name(table.names[0]) in ("", "unnamed0", "index"):
        free = [index for index in free if index]  # the row numbers that pandas and R write
    for role in ("user", "item"):
        if role in wanted:
            if not free:
                raise DataError(f"{table.source} needs a user column and an item column")
            roles[role] = free.pop(0)
    if "rating" not in wanted and "time" not in wanted:
        return
    samples = {index: cells for index in free if (cells := _sample(table, index))}
    times = [index for index, cells in samples.items() if all(map(is_time, cells))]
    if "time" in wanted and times and not (by_name and "rating" in roles):
        roles["time"] = times[0]
    others = [index for index in samples if index not in times]
    if by_name:
        others = [index for index in others if any(map(is_number, samples[index]))]
    if "rating" in wanted and others:
        if by_name and len(others) > 1:
            raise DataError(
                f"{table.source}: several columns could be the rating; "
                "name it with --rating-column (rating=)"
            )
        roles["rating"] = others[0]


def _sample(table: Table, index: int) -> list[str]:
    """Some cells that are not blank, from all over a column."""
    column = as_arrow(table.columns[index])
    if pa.types.is_timestamp(column.type):  # Python's own times have no nanoseconds
        column = column.cast(pa.timestamp("us"), safe=False)
    cells = column[:: max(1, len(column) // _SAMPLE_ROWS)].to_pylist()
    return [text for cell in cells if not is_blank(text := str(cell).strip())]


def _looks_wide(table: Table) -> bool:
    """One column names each row once, and the others hold ratings."""
    if len(table.columns) < (3 if table.names else 4):
        return False
    samples = [_sample(table, index) for index in range(1, min(len(table.columns), 12))]
    numbers = [
        [float(cell.replace(",", ".")) for cell in each if is_number(cell)] for each in samples
    ]
    cells, first = [cell for sample in samples for cell in sample], as_arrow(table.columns[0])
    if sum(map(len, numbers)) < 0.8 * len(cells) or any(map(is_time, cells)):
        return False
    # Of two columns, the first is one of ids if its numbers go beyond any rating.
    if len(numbers) == 2 and max(numbers[0], default=0) > max([10, *numbers[1]]):
        return False
    return bool(pc.count_distinct(first).as_py() == len(first) > 1)


def _refuse_wide_sheet(table: Table) -> None:
    if _looks_wide(table):
        raise DataError(
            f"{table.source} looks like a users-by-items sheet; give one row for each rating, "
            "or name the columns with --user-column, --item-column and --rating-column"
        )
