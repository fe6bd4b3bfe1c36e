"""Turns a column into numbers or times."""

import contextlib
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastrec.data.numbering import Numbering, is_text
from fastrec.data.table import Table, as_arrow
from fastrec.errors import DataError
from fastrec.kernels import cpu
from fastrec.kernels.layout import Array

_LARGEST = 1e30  # leaves float32 room for differences and sums
_BLANKS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "nat", "\\n")
_NUMBER = r"[-+]?(([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[-+]?[0-9]+)?|inf|infinity)"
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


def is_time(cell: str) -> bool:
    """A date, a year, or a number so large that it counts seconds or spells a day."""
    if is_number(cell):
        number = float(cell.replace(",", "."))
        return 1e7 <= number < np.inf or (number.is_integer() and 1900 <= number <= 2100)
    return _DATE.search(cell) is not None


def _without_blanks(column: Any) -> Any:
    text = pc.utf8_trim_whitespace(column.cast(pa.large_string()))
    return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(_BLANKS)), None, text)


def _floats(column: Any) -> Array:
    return np.asarray(column.cast(pa.float64(), safe=False))


def _repeated_numbers(column: Any) -> Array | None:
    """A long column of a few clean spellings, as ratings are, by parsing each of them once."""
    if len(column) < 4096 or not is_text(column.type) or column.null_count:
        return None
    numbering = Numbering()
    if numbering.add(column[:1024]).max() > 256:
        return None
    codes = numbering.add(column)
    try:
        numbers = read_numbers(Table([numbering.distinct()], None, ""), 0)
    except DataError:
        return None  # the whole column knows the line
    return cpu.grouping.take(1, numbers, codes, codes.view(np.float32))


def read_numbers(table: Table, index: int, noun: str = "rating") -> Array:
    """A column as float32, with NaN for the blank cells."""
    column = table.columns[index]
    if not (isinstance(column, np.ndarray) and column.dtype.kind in "fiu"):
        column = as_arrow(column)
        if (repeated := _repeated_numbers(column)) is not None:
            return repeated
        try:
            column = _floats(column)
        except pa.ArrowInvalid:
            column = _spelled_numbers(table, _without_blanks(column), noun)
        except pa.ArrowNotImplementedError:
            raise DataError(f"{table.source}: {noun}s must be numbers, not {column.type}") from None
    with np.errstate(over="ignore"):
        numbers = np.array(column, np.float32)
    if (beyond := np.abs(numbers) > _LARGEST).any():
        row = int(beyond.argmax())
        raise table.error(row, f"the {noun} {column[row]} is infinite, or past ±1e30")
    return numbers


def _spelled_numbers(table: Table, text: Any, noun: str) -> Array:
    valid = pc.match_substring_regex(text, f"^{_NUMBER}$", ignore_case=True)
    if (row := pc.index(valid, False).as_py()) >= 0:
        raise table.error(row, f"the {noun} {text[row].as_py()!r} is not a number")
    # 4,5 shows that commas are decimal. With only the likes of 1,250, nothing does.
    with_comma = pc.match_substring(text, ",")
    grouped = pc.match_substring_regex(text, _THOUSANDS)
    if (row := pc.index(grouped, True).as_py()) >= 0 and with_comma.equals(grouped):
        problem = "may have a decimal comma or a thousands separator; write it without the comma"
        raise table.error(row, f"the {noun} {text[row].as_py()!r} {problem}")
    return _floats(pc.replace_substring(text, ",", "."))


def plain_times(column: Any) -> Array | None:
    """Numbers or ISO dates, which Arrow reads by itself; None for anything else."""
    if is_text(column.type):
        for kind in (pa.int64(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
            with contextlib.suppress(pa.ArrowInvalid):
                column[:1].cast(kind)  # a cast that fails on every cell is slow
                return _floats(column.cast(kind).cast(pa.int64())) / (1 if kind == "int64" else 1e6)
    with contextlib.suppress(pa.ArrowInvalid):
        column[:1].cast(pa.float64(), safe=False)
        return _floats(column)
    return None


def read_times(table: Table, index: int, date_format: str | None) -> Array:
    """A column of times as float64, with NaN for the blank cells. Dates become seconds."""
    column = as_arrow(table.columns[index])
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return _floats(column.cast(pa.timestamp("us"), safe=False).cast(pa.int64())) / 1e6
    try:
        times = None if date_format else plain_times(column)
        return _dates(table, column, date_format) if times is None else times
    except pa.ArrowNotImplementedError:
        raise DataError(f"{table.source}: times cannot be of type {column.type}") from None


def _dates(table: Table, column: Any, date_format: str | None) -> Array:
    text = _without_blanks(column)
    distinct = text.unique().drop_null()
    spellings = distinct.to_pylist()
    if date_format is None and all(map(is_number, spellings)):
        return _floats(pc.replace_substring(text, ",", "."))
    formats = [date_format] if date_format else _likely_formats(spellings[0])
    readings = [_seconds(spellings, candidate) for candidate in formats]
    whole = [reading for reading in readings if not np.isnan(reading).any()]
    if not whole:
        doubtful = np.isnan(min(readings, key=lambda reading: np.isnan(reading).sum()))
        problem = "cannot be read"
    else:
        doubtful, problem = whole[0] != whole[-1], "may have the day or the month first"
    if doubtful.any():
        cell = spellings[doubtful.argmax()]
        fix = "give its form with --date-format (date_format=), such as %d/%m/%Y"
        raise table.error(pc.index(text, cell).as_py(), f"the date {cell!r} {problem}; {fix}")
    return np.asarray(pa.array(whole[0]).take(pc.index_in(text, distinct)))


def _likely_formats(example: str) -> list[str]:
    from pandas.tseries.api import guess_datetime_format

    if re.match(r"\d{4}-\d\d-\d\d", example):
        return ["ISO8601"]
    if numeric := re.fullmatch(r"\d\d?([-/.])\d\d?\1(\d\d(?:\d\d)?)( \d.*)?", example):
        mark, year, clock = numeric.groups()
        time = (guess_datetime_format(f"2000-01-13{clock or ''}") or "").removeprefix("%Y-%m-%d")
        tail = f"{mark}{'%Y' if len(year) == 4 else '%y'}{time}"
        return [f"%d{mark}%m{tail}", f"%m{mark}%d{tail}"]
    return ["mixed"]  # the year comes first or the month is a word, so no guess is involved


def _seconds(spellings: list[str], date_format: str) -> Array:
    import pandas as pd

    try:
        moments = pd.to_datetime(spellings, format=date_format, errors="coerce", utc=True)
    except ValueError as error:
        raise DataError(f"the date format {date_format!r} cannot be used: {error}") from None
    return np.asarray((moments - pd.Timestamp("1970-01-01", tz="UTC")).total_seconds())
