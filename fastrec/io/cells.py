"""Turns a column into numbers or times."""

import contextlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastrec.data.kinds import means_dislike
from fastrec.data.numbering import ArrowColumn, Numbering, is_text
from fastrec.errors import DataError
from fastrec.io.table import Table, as_arrow
from fastrec.kernels import cpu
from fastrec.kernels.layout import FloatVector, Indices, Mask
from fastrec.parallel import in_chunks

_LARGEST = 1e30  # leaves float32 room for differences and sums
_MOST_SHOWN = 12  # types of event in a message
_BLANKS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "nat", "\\n")
_NUMBER = r"[-+]?(([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[-+]?[0-9]+)?|inf|infinity)"
_NUMBERS = "numbers"  # in place of a date format: the times are plain numbers
_UTC = " UTC"  # which BigQuery and others write after a time
_THOUSANDS = r"^[-+]?[1-9][0-9]{0,2},[0-9]{3}$"
_DATE = re.compile(
    r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d:\d\d|\d{8}t\d"
    r"|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-., ]+\d",
    re.IGNORECASE,
)


def is_blank(cell: str) -> bool:
    return cell.lower() in _BLANKS


def is_number(cell: str) -> bool:
    return re.fullmatch(_NUMBER, cell, re.IGNORECASE) is not None


def as_number(cell: str) -> float:
    return float(cell.replace(",", "."))


def is_time(cell: str) -> bool:
    """Whether it is a date, a year, or a number large enough to be seconds or YYYYMMDD."""
    if is_number(cell):
        number = as_number(cell)
        return 1e7 <= number < np.inf or (number.is_integer() and 1900 <= number <= 2100)
    return _DATE.search(cell) is not None


def _blanks_as_nulls(column: ArrowColumn) -> ArrowColumn:
    text = pc.utf8_trim_whitespace(column.cast(pa.large_string()))
    return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(_BLANKS)), None, text)


def spelled(column: ArrowColumn, row: int) -> str:
    """A cell of an Arrow column as text."""
    cell = column[row]
    if pa.types.is_timestamp(column.type):  # Python's own times have no nanoseconds
        cell = cell.cast(pa.timestamp("us"), safe=False)
    return str(cell.as_py()).strip()


def first_filled(column: ArrowColumn) -> str:
    """The first cell of an Arrow column that is not blank, or ""."""
    if column.type in (pa.string_view(), pa.binary(), pa.large_binary()):
        with contextlib.suppress(pa.ArrowInvalid):  # bytes that are not text
            column = column.cast(pa.large_string())
    if len(column) and not is_blank(cell := spelled(column, 0)):
        return cell
    if not is_text(column.type):
        row = pc.index(column.is_null(nan_is_null=True), False).as_py()
        return spelled(column, row) if row >= 0 else ""
    if not pc.max(pc.binary_length(column)).as_py():  # much the quickest test of an empty column
        return ""
    return next(map(str, _blanks_as_nulls(column.unique()).drop_null()), "")


@dataclass
class Commas:
    """Whether a column's commas are decimal: a cell like 4,5 proves it, and 1,250 does not."""

    are_decimal: bool = False
    doubt: DataError | None = None  # about the first cell like 1,250

    def check(self) -> None:
        if self.doubt and not self.are_decimal:
            raise self.doubt


@dataclass
class Points:
    """Doubts a count like 1.500 among counts with no point, unless one like 1.5 settles it."""

    are_decimal: bool = False
    are_everywhere: bool = True
    doubt: DataError | None = None  # about the first cell like 1.500

    def add(self, table: Table, index: int) -> None:
        if self.are_decimal or not table.is_text:
            return
        text = as_text(table, index, "weights")
        distinct = pc.utf8_trim_whitespace(text.unique()).to_pylist()
        pointed = [cell for cell in distinct if "." in cell]
        self.are_everywhere &= not any("." not in cell and is_number(cell) for cell in distinct)
        self.are_decimal = not all(re.match(_THOUSANDS, each.replace(".", ",")) for each in pointed)
        if pointed and not self.doubt:
            problem = "may have a decimal point or a thousands separator; drop it, or add a 0"
            row = pc.index(pc.match_substring(text, "."), True).as_py()
            self.doubt = table.error(row, f"the weight {pointed[0]!r} {problem}")

    def check(self) -> None:
        if self.doubt and not (self.are_decimal or self.are_everywhere):
            raise self.doubt


def _floats(column: ArrowColumn) -> FloatVector:
    return np.asarray(column.cast(pa.float64(), safe=False))


def _repeated_numbers(column: ArrowColumn, commas: Commas) -> FloatVector | None:
    """A fast path for a long column of few distinct texts, which parses each once; or None."""
    if len(column) < 4096 or not is_text(column.type) or column.null_count:
        return None
    numbering = Numbering()
    if numbering.add(column[:1024]).max() > 256:
        return None
    codes, own = numbering.add(column), Commas(commas.are_decimal)
    try:
        numbers = read_numbers(Table([numbering.distinct()], None, ""), 0, commas=own)
        own.check()
    except DataError:
        return None  # the slow path reports the line
    commas.are_decimal = own.are_decimal
    return cpu.grouping.take(1, numbers, codes, codes.view(np.float32))


def read_numbers(
    table: Table, index: int, noun: str = "rating", commas: Commas | None = None
) -> FloatVector:
    """A column as float32, with NaN for the blank cells.

    The parts of one column share `commas`, which the caller checks after the last.
    """
    column, seen = table.columns[index], commas or Commas()
    if not (isinstance(column, np.ndarray) and column.dtype.kind in "fiu"):
        column = as_arrow(column)
        if (repeated := _repeated_numbers(column, seen)) is not None:
            return repeated
        try:
            column = _floats(column)
        except pa.ArrowInvalid:
            column = _spelled_numbers(table, _blanks_as_nulls(column), noun, seen)
        except pa.ArrowNotImplementedError:
            raise DataError(f"{table.source}: {noun}s must be numbers, not {column.type}") from None
    if not commas:
        seen.check()
    given, numbers = np.asarray(column), np.empty(len(column), np.float32)

    def is_beyond(own: slice) -> bool:
        with np.errstate(over="ignore"):
            numbers[own] = given[own]
        return bool((np.abs(numbers[own]) > _LARGEST).any())

    if any(in_chunks(len(numbers), is_beyond)):
        row = int((np.abs(numbers) > _LARGEST).argmax())
        raise table.error(row, f"the {noun} {column[row]} is infinite, or past ±1e30")
    return numbers


def _spelled_numbers(table: Table, text: ArrowColumn, noun: str, commas: Commas) -> FloatVector:
    valid = pc.match_substring_regex(text, f"^{_NUMBER}$", ignore_case=True)
    if (row := pc.index(valid, False).as_py()) >= 0:
        raise table.error(row, f"the {noun} {text[row].as_py()!r} is not a number")
    with_comma = pc.match_substring(text, ",")
    grouped = pc.match_substring_regex(text, _THOUSANDS)
    commas.are_decimal |= not with_comma.equals(grouped)
    if not (commas.are_decimal or commas.doubt) and (row := pc.index(grouped, True).as_py()) >= 0:
        problem = "may have a decimal comma or a thousands separator; write it without the comma"
        commas.doubt = table.error(row, f"the {noun} {text[row].as_py()!r} {problem}")
    return _floats(pc.replace_substring(text, ",", "."))


def as_text(table: Table, index: int, noun: str) -> ArrowColumn:
    """A column as text, with "" for nulls."""
    column = as_arrow(table.columns[index])
    try:
        return (column if is_text(column.type) else column.cast(pa.large_string())).fill_null("")
    except pa.ArrowException:
        raise DataError(f"{table.source}: {noun} cannot be of type {column.type}") from None


def read_types(table: Table, index: int, weights: Mapping[str, float] | None) -> FloatVector:
    """The weight of each row's type of event. Without `weights` each counts 1."""
    numbering = Numbering()
    codes = numbering.add(as_text(table, index, "types of event"))
    names = [name.strip().casefold() for name in numbering.distinct().to_pylist()]
    for code, name in enumerate(names):
        if means_dislike(name) if weights is None else name not in weights:
            guesses = {each: -1 if means_dislike(each) else 1 for each in names[:_MOST_SHOWN]}
            pairs = (guesses | dict(weights or {})).items()
            problem = "has no weight" if weights is not None else "would count as a like"
            raise table.error(
                int(np.argmax(codes == code)),
                f"the event {name!r} {problem}; weigh every type with --event-weights "
                f"(event_weights=), such as {','.join(f'{each}={by:g}' for each, by in pairs)}",
            )
    return np.array([weights[name] if weights else 1 for name in names], np.float32)[codes]


def is_temporal(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def plain_times(column: ArrowColumn) -> FloatVector | None:
    """Times, numbers or ISO dates, which Arrow reads by itself; None for anything else."""
    if is_temporal(column.type):
        return _floats(column.cast(pa.timestamp("us"), safe=False).cast(pa.int64())) / 1e6
    if is_text(column.type):
        if len(column) and spelled(column, 0).endswith(_UTC):
            column = pc.replace_substring(column, _UTC, "")
        for kind in (pa.int64(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
            with contextlib.suppress(pa.ArrowInvalid):
                column[:1].cast(kind)  # a cast that fails on every cell is slow
                return _floats(column.cast(kind).cast(pa.int64())) / (1 if kind == "int64" else 1e6)
    with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        column[:1].cast(pa.float64(), safe=False)
        return _floats(column)
    return None


def read_times(table: Table, index: int, date_format: str | None, first: str = "") -> FloatVector:
    """A column of times as float64, with NaN for the blank cells. Dates become seconds.

    The first cell decides the format. For a later part of a column, it is given as `first`.
    """
    column = as_arrow(table.columns[index])
    own = first_filled(column)
    may_be_plain = not date_format and is_number(first or own) == is_number(own)
    if (may_be_plain or is_temporal(column.type)) and (times := plain_times(column)) is not None:
        return times
    dates = Dates(first or own, date_format)
    codes = dates.add(table, column)
    return dates.seconds()[codes]


class Dates:
    """Parses each distinct date in every format that fits `first`, as later ones may decide."""

    def __init__(self, first: str, date_format: str | None) -> None:
        self._numbering = Numbering()
        formats = [date_format] if date_format else _likely_formats(first)
        self._parsed: dict[str, list[FloatVector]] = {each: [] for each in formats}
        # The first failure of each format, and under None their first disagreement. Finding a line
        # is slow, so that waits until the error is certain.
        self._errors: dict[str | None, Callable[[], DataError]] = {}

    def add(self, table: Table, column: ArrowColumn) -> Indices:
        """Each cell's position in the result of `seconds`."""
        try:
            column = column if is_text(column.type) else column.cast(pa.large_string())
        except pa.ArrowNotImplementedError:
            raise DataError(f"{table.source}: times cannot be of type {column.type}") from None
        before, column = self._numbering.count, column.fill_null("")
        codes = self._numbering.add(column)
        new = _blanks_as_nulls(self._numbering.distinct()[before:])
        is_filled, spellings = np.asarray(new.is_valid()), new.drop_null().to_pylist()

        def note(key: str | None, is_bad: Mask, problem: str) -> None:
            if key not in self._errors and is_bad.any():
                code = int(is_bad.argmax())
                fix = "give its form with --date-format (date_format=), such as %d/%m/%Y"
                message = f"the date {new[code].as_py()!r} {problem}; {fix}"
                row = int(np.argmax(codes == before + code))
                self._errors[key] = partial(table.error, row, message)

        for pattern, parts in self._parsed.items():
            parts.append(seconds := np.full(len(new), np.nan))
            seconds[is_filled] = _seconds(spellings, pattern)
            note(pattern, is_filled & np.isnan(seconds), "cannot be read")
        latest = [parts[-1] for parts in self._parsed.values()]
        note(None, abs(latest[0] - latest[-1]) > 0, "may have the day or the month first")
        return codes

    def seconds(self) -> FloatVector:
        parsed = {pattern: np.concatenate(parts) for pattern, parts in self._parsed.items()}
        best = min(parsed, key=lambda pattern: np.isnan(parsed[pattern]).sum())
        if best in self._errors or self._errors.keys() == {None}:
            raise (self._errors.get(best) or self._errors[None])()
        return parsed[best]


def _likely_formats(example: str) -> list[str]:
    if not example or is_number(example):
        return [_NUMBERS]
    from pandas.tseries.api import guess_datetime_format

    if re.match(r"\d{4}-\d\d-\d\d", example):
        return ["ISO8601"]
    if numeric := re.fullmatch(r"\d\d?([-/.])\d\d?\1(\d\d(?:\d\d)?)( \d.*)?", example):
        mark, year, clock = numeric.groups()
        time = (guess_datetime_format(f"2000-01-13{clock or ''}") or "").removeprefix("%Y-%m-%d")
        tail = f"{mark}{'%Y' if len(year) == 4 else '%y'}{time}"
        return [f"%d{mark}%m{tail}", f"%m{mark}%d{tail}"]
    return ["mixed"]  # the year comes first or the month is a word, so no guess is involved


def _seconds(spellings: list[str], date_format: str) -> FloatVector:
    if date_format == _NUMBERS:
        return np.array([as_number(cell) if is_number(cell) else np.nan for cell in spellings])
    import pandas as pd

    if date_format == "ISO8601":
        spellings = [cell.removesuffix(_UTC) for cell in spellings]
    try:
        moments = pd.to_datetime(spellings, format=date_format, errors="coerce", utc=True)
    except ValueError as error:
        raise DataError(f"the date format {date_format!r} cannot be used: {error}") from None
    return np.asarray((moments - pd.Timestamp("1970-01-01", tz="UTC")).total_seconds())
