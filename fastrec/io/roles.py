"""Decides which column is the user, the item, the rating or weight, the event and the time."""

import collections
import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc

from fastrec.data.kinds import EventWeights, means_dislike, parse_event_weights
from fastrec.data.ratings import Kind
from fastrec.errors import DataError, SettingError
from fastrec.io.cells import as_number, first_filled, is_blank, is_number, is_time, spelled
from fastrec.io.names import (
    NEUTRAL_NAMES,
    NOT_A_MEASURE,
    NOT_AN_ID,
    OPINION_NAME,
    ROW_NUMBER_NAMES,
    TIME_NAME,
    USUAL_NAMES,
    column_flag,
    find_id_column,
    first_named,
    listed_columns,
    name_of,
    plain_name,
    role_named,
    title_names,
)
from fastrec.io.table import Table, as_arrow
from fastrec.settings import one_of

ColumnSelector = str | int | None  # a column's name, its number from 1, or "none"
Choices = Mapping[str, ColumnSelector]  # by role

IDS = ("user", "item")
ROLES = (*IDS, "rating", "weight", "event", "time")
_SAMPLE_ROWS = 200
_WIDE_COLUMNS = 12  # how many are sampled to recognise a users-by-items sheet
_MOST_OPINIONS = 12  # distinct words in a column that may say who liked what
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:.*)?")


@dataclass(frozen=True)
class Reading:
    """What the user has said about the meaning of a table."""

    choices: Choices = field(default_factory=dict)
    date_format: str | None = None
    kind: Kind | None = None
    event_weights: Mapping[str, float] | None = None
    missing: float | None = None  # the value that stands for none

    @classmethod
    def of(
        cls,
        *,
        date_format: str | None = None,
        kind: Kind | None = None,
        event_weights: EventWeights | None = None,
        missing: float | None = None,
        **choices: ColumnSelector,
    ) -> Self:
        """From the keywords of `read_ratings`, which it checks."""
        if kind is not None:
            one_of("ratings", "events").check("kind", kind)
        if not (missing is None or is_number(str(missing))):
            raise SettingError(f"--missing (missing=) must be a number, not {missing!r}")
        weights = None if event_weights is None else parse_event_weights(event_weights)
        reading = cls(choices, date_format, kind, weights, missing and float(missing))
        if reading.chose("rating") and reading.chose("weight"):
            raise SettingError(
                "give one of --rating-column (rating=) and --weight-column (weight=)"
            )
        return reading

    def chose(self, role: str) -> bool:
        return self.choices.get(role) not in (None, "none")

    @property
    def stated_kind(self) -> Kind | None:
        """The kind that was given, or that follows from the other options."""
        if self.kind:
            return self.kind
        if self.chose("weight") or self.chose("event") or self.event_weights is not None:
            return "events"
        return "ratings" if self.chose("rating") else None

    def kind_of(self, table: Table, roles: Mapping[str, int]) -> Kind | None:
        """The kind that the options and the names settle. None leaves it to the values."""
        if self.stated_kind or "rating" not in roles:
            return self.stated_kind or "events"
        name = name_of(table, roles["rating"])
        is_named = role_named(name) == "rating" and plain_name(name) not in NEUTRAL_NAMES
        return "ratings" if is_named else None


class Heading(NamedTuple):
    """How a table was understood, for the user to check."""

    columns: dict[str, str]  # by role
    ignored: tuple[str, ...]
    example: dict[str, str]  # one row's cells, by role

    @classmethod
    def of(cls, table: Table, roles: Mapping[str, int], example: Table) -> Self:
        """`example` is the part whose first row is shown."""
        used = {role: roles[role] for role in (*ROLES, "title") if role in roles}
        others = (index for index in range(len(table.columns)) if index not in used.values())
        shown = {role: at for role, at in used.items() if at < len(example.columns)}
        return cls(
            {role: name_of(table, index) for role, index in used.items()},
            tuple(name_of(table, index) for index in others),
            {role: _first_cell(example, index) for role, index in shown.items()},
        )


def has_plain_counts(columns: Mapping[str, str]) -> bool:
    """Whether events with these roles have weights that could also be predicted as ratings."""
    return "weight" in columns and "event" not in columns


def _first_cell(table: Table, index: int) -> str:
    column: Any = table.columns[index]
    first = column[:1] if hasattr(column, "chunks") else list(itertools.islice(column, 1))
    return spelled(as_arrow(first), 0) if len(first) else ""


def is_header(cells: Sequence[str], choices: Choices, keyed: bool) -> bool:
    """Whether a row has the usual or the chosen names of the columns that a table needs."""
    if keyed:
        return any(find_id_column(cells, role) is not None for role in ("user", "item"))
    return sum(cell in choices.values() or bool(role_named(cell)) for cell in cells) >= 2


def find_roles(table: Table, reading: Reading) -> dict[str, int]:
    """The column of each role that has one: as chosen, else by its usual name, else by position."""
    survey = Survey(table, reading)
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

    def is_mostly_empty(self) -> bool:
        return 2 * sum(map(is_blank, self._cells.values())) > len(self._cells)


class Survey:
    """Finds the roles of a table that comes in parts, as they would be found in the whole."""

    def __init__(self, first: Table, reading: Reading) -> None:
        self._first, self._reading, self.rows = first, reading, 0
        self._samples: dict[int, _Sample] = collections.defaultdict(_Sample)
        self._wide = range(0)
        self._absent: list[DataError] = []  # for chosen JSON keys not yet seen
        self._doubts: list[str] = []  # what the rows so far leave open

    def add(self, table: Table) -> dict[str, int]:
        """The roles, going by the rows so far. `check` raises what later rows could undo."""
        self._doubts, choices = [], self._reading.choices
        roles = self._named(table)
        free = [index for index in range(len(table.columns)) if index not in roles.values()]
        by_name = bool(roles) and table.names is not None
        if table.names and len(free) > 1 and plain_name(table.names[0]) in ROW_NUMBER_NAMES:
            free = [index for index in free if index]
        placed = [role for role in IDS if role not in roles]
        for role in placed:
            roles[role] = self._placed(table, role, free)
        rival = self._keep_one_kind(table, roles)
        is_open = not roles.keys() & {"rating", "weight", "event"}
        wants_value = is_open and choices.get("rating") is None and choices.get("weight") is None
        wants_time = "time" not in roles and choices.get("time") is None
        wants_words = (
            "rating" not in roles and "event" not in roles and choices.get("event") is None
        )
        wants_words &= by_name and self._reading.kind != "ratings"
        self._add_title(table, roles, free)

        names = {index: plain_name(name_of(table, index)) for index in free}
        free = [index for index in free if not NOT_A_MEASURE.fullmatch(names[index])]
        # Beside named values, a time must show itself by its name or its first cell.
        dated = [at for at in free if is_open or not by_name or self._is_dated(names[at], at)]
        dated = sorted(dated * wants_time, key=lambda at: not TIME_NAME.fullmatch(names[at]))
        self._wide = range(1, min(len(table.columns), _WIDE_COLUMNS) * bool(placed and wants_value))
        for index in {*free * (wants_value or wants_words), *dated, *self._wide, *rival}:
            self._samples[index].add(table.columns[index], self.rows)
        self.rows += len(table)

        known = (index for index in free if index in self._samples)
        samples = {index: cells for index in known if (cells := self._samples[index].filled())}
        times = [index for index, cells in samples.items() if all(map(is_time, cells))]
        if found := [index for index in dated if index in times]:
            roles["time"] = found[0]
        others = [index for index in samples if index not in times]
        numbers = [index for index in others if any(map(is_number, samples[index]))]
        if wants_value:
            unnamed = [at for at in (numbers if by_name else others) if not role_named(names[at])]
            self._add_value(table, roles, unnamed[: None if by_name else 1])
        if wants_words and "rating" not in roles:
            self._doubt_words(table, {at: samples[at] for at in others if at not in numbers})
        if any(self._samples[index].is_mostly_empty() for index in rival):
            self._doubts.append(
                "most rows have an event and no rating; say which to read with --kind ratings, "
                "or --rating-column none (kind=, rating=)"
            )
        if self._reading.event_weights is not None and "event" not in roles:
            self._doubts.append(
                f"no column is known to hold the types; name it with {column_flag('event')}"
            )
        return roles

    def _named(self, table: Table) -> dict[str, int]:
        roles, self._absent, choices = {}, [], self._reading.choices
        for role, choice in choices.items():
            if choice is not None and (choice != "none" or role in IDS):
                try:
                    roles[role] = _chosen(table, role, choice)
                except DataError as error:
                    if role in IDS or not table.may_widen:
                        raise
                    self._absent.append(error)
        if len(set(roles.values())) < len(roles):
            raise DataError(f"{table.source}: one column was chosen for two purposes")
        for role in ROLES:
            # In `user,event,rating` the events are the items.
            first = 2 * (role == "event" and not roles.keys() >= set(IDS))
            free = (at for at in range(first, len(table.columns)) if at not in roles.values())
            at = first_named(table, USUAL_NAMES[role], free)
            if choices.get(role) is None and at is not None:
                roles[role] = at
        return roles

    def _placed(self, table: Table, role: str, free: list[int]) -> int:
        """The first free column, which it takes from `free`."""
        if not free:
            raise DataError(f"{table.source} needs a user column and an item column")
        index, name = free[0], name_of(table, free[0])
        is_misnamed = len(free) > 1 and NOT_AN_ID.fullmatch(plain_name(name))
        if is_misnamed or _ISO_DATE.fullmatch(_first_cell(self._first, index)):
            self._doubts.append(
                f"no column is named for the {role}, and column {name!r} does not look like it; "
                f"name one of {listed_columns(table, free)} with {column_flag(role)}"
            )
        return free.pop(0)

    def _keep_one_kind(self, table: Table, roles: dict[str, int]) -> list[int]:
        """Leaves a rating, or a weight and an event. Returns a rating that displaced an event."""
        reading, kind = self._reading, self._reading.stated_kind
        if reading.chose("rating") or reading.chose("weight"):
            roles.pop("weight" if reading.chose("rating") else "rating", None)
        if kind is None and "rating" in roles:
            is_neutral = plain_name(name_of(table, roles["rating"])) in NEUTRAL_NAMES
            if not (is_neutral and roles.keys() & {"weight", "event"}):
                roles.pop("weight", None)
                return [roles["rating"]] * (roles.pop("event", None) is not None)
            kind = "events"
        if kind == "events" and "rating" in roles:
            index = roles.pop("rating")
            if reading.choices.get("weight") is None:
                roles.setdefault("weight", index)
        if kind == "ratings":
            if "weight" in roles:
                roles.setdefault("rating", roles.pop("weight"))
            if not reading.chose("event") and reading.event_weights is None:
                roles.pop("event", None)
        return []

    def _add_title(self, table: Table, roles: dict[str, int], free: list[int]) -> None:
        names = title_names(name_of(table, roles["item"]))
        if (index := first_named(table, names, free)) is not None:
            roles["title"] = free.pop(free.index(index))

    def _is_dated(self, name: str, index: int) -> bool:
        first = _first_cell(self._first, index) if index < len(self._first.columns) else ""
        return bool(TIME_NAME.fullmatch(name) or _ISO_DATE.fullmatch(first))

    def _add_value(self, table: Table, roles: dict[str, int], candidates: list[int]) -> None:
        if not candidates:
            return
        roles["rating"], listed = candidates[0], listed_columns(table, candidates)
        fix = (
            f"with {column_flag('rating')} or {column_flag('weight')}, or give --rating-column none"
        )
        if len(candidates) > 1:
            self._doubts.append(f"the columns {listed} could each be the rating; name one {fix}")
        elif not any(map(is_number, self._samples[candidates[0]].filled())):
            self._doubts.append(
                f"column {listed} holds words and not ratings; if they are types of event, name it "
                f"with {column_flag('event')}, or else give --rating-column none"
            )
        elif self._samples[candidates[0]].is_mostly_empty():
            self._doubts.append(
                f"column {listed} could be the rating but is mostly empty; name it {fix}"
            )

    def _doubt_words(self, table: Table, samples: Mapping[int, list[str]]) -> None:
        """To ignore a column of likes and dislikes would make a like of every dislike."""
        for index, cells in samples.items():
            words, name = sorted({cell.casefold() for cell in cells}), name_of(table, index)
            is_opinion = len(table.columns) == 3 or OPINION_NAME.search(name.casefold())
            noes = ("no", "n", "false", "bad") if is_opinion else ()
            against = [word for word in words if means_dislike(word) or word in noes]
            if against and len(words) <= _MOST_OPINIONS and len(max(words, key=len)) < 20:
                weights = ",".join(f"{word}={-1 if word in against else 1}" for word in words)
                self._doubts.append(
                    f"column {name!r} seems to say who disliked what; read it with "
                    f"{column_flag('event')} and --event-weights {weights}, "
                    "or give --event-column none"
                )

    def first_cells(self) -> dict[int, str]:
        """The first cell that is not blank, or "", of each column whose role is in question."""
        return {index: sample.first for index, sample in self._samples.items()}

    def check(self, repeats: bool = False) -> None:
        """After the last part. `repeats`: the first column is known to have a cell twice."""
        for error in self._absent:
            raise error
        self.refuse_wide_sheet(repeats)
        for doubt in self._doubts:
            raise DataError(f"{self._first.source}: {doubt}")

    def refuse_wide_sheet(self, repeats: bool = False) -> None:
        if self._looks_wide(repeats):
            raise DataError(
                f"{self._first.source} looks like a users-by-items sheet; give one row for each "
                "rating, or name the columns with --user-column, --item-column and --rating-column"
            )

    def _looks_wide(self, repeats: bool) -> bool:
        """Whether all columns but the first hold ratings, and the first two are no pairs of ids."""
        if len(self._wide) < (2 if self._first.names else 3):
            return False
        samples = [self._samples[index].filled() for index in self._wide]
        numbers = [[as_number(cell) for cell in each if is_number(cell)] for each in samples]
        cells = [cell for sample in samples for cell in sample]
        if sum(map(len, numbers)) < 0.8 * len(cells) or any(map(is_time, cells)):
            return False
        if len(numbers) > 2 and not all(number.is_integer() for number in numbers[0]):
            return True
        # Of two columns, the first is one of ids if its numbers go beyond any rating.
        if repeats or (len(numbers) == 2 and max(numbers[0], default=0) > max([10, *numbers[1]])):
            return False
        first = as_arrow(self._first.columns[0])
        first = first.cast(pa.binary(16)) if first.type == pa.uuid() else first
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
