"""Finds the separator, the title lines and the header of a delimited file from its start."""

import csv
import io
import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from fastrec.io.cells import is_blank, is_number, is_time

SPACES = " "  # any run of spaces and tabs
STAND_IN = "\x1f"  # replaces a separator that is too long for the parsers
_SEPARATORS = ("::", "\t", ";", ",", "|")
SAMPLE_ROWS = 200
_MOST_TITLE_ROWS = 50

Record = tuple[int, int, list[str]]  # a row's first line, last line and trimmed cells


@dataclass(frozen=True)
class Layout:
    separator: str
    width: int
    skipped_lines: int  # titles, comments and the header
    names: list[str] | None


def records(text: str, separator: str) -> Iterator[Record]:
    """The rows that have any content."""
    lines: Iterator[str] = io.StringIO(text, newline=None)
    if separator == SPACES:
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    elif len(separator) > 1:
        lines = (line.replace(separator, STAND_IN) for line in lines)
    delimiter = separator if len(separator) == 1 else STAND_IN
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    first = 1
    for cells in reader:
        if any(cells := [cell.strip() for cell in cells]):
            yield first, reader.line_num, cells
        first = reader.line_num + 1


def _sample(text: str, separator: str) -> list[Record]:
    return list(itertools.islice(records(text, separator), SAMPLE_ROWS))


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith(("# ", "% ", "//")) or cells[0] in ("#", "%")


def _find_separator(text: str) -> str:
    """The one that cuts most rows into the same number of cells, and into the most cells."""
    votes = {}
    for separator in (*_SEPARATORS, SPACES):
        widths = Counter(len(cells) for *_, cells in _sample(text, separator) if len(cells) > 1)
        votes[separator] = max(((rows, width) for width, rows in widths.items()), default=(0, 0))
    # Spaces are the last resort, because names and titles contain them.
    most = max(votes[separator][0] for separator in _SEPARATORS)
    if most * 3 <= votes[SPACES][0]:
        return SPACES
    close = [separator for separator in _SEPARATORS if votes[separator][0] >= 0.6 * most]
    return max(close, key=lambda separator: votes[separator][1])


def _names_its_columns(first: list[str], rest: list[list[str]]) -> bool:
    """Whether `first` is a header: words above numbers or dates, which never recur below."""

    def is_value(cell: str) -> bool:
        return is_number(cell) or is_time(cell)

    columns = list(zip(*(row for row in rest if len(row) == len(first)), strict=True))
    if not columns or any(map(is_value, first)):
        return False
    pairs = [pair for pair in zip(first, columns, strict=True) if not is_blank(pair[0])]
    return not any(name in cells for name, cells in pairs) and any(
        any(map(is_value, cells)) and all(is_value(cell) or is_blank(cell) for cell in cells)
        for _, cells in pairs
    )


def lone_column(text: str, is_name: Callable[[str], bool]) -> Layout | None:
    """The layout of a list with one cell on each line, if this is one. Spaces separate nothing."""
    separator, width, rows = STAND_IN, 1, _sample(text, STAND_IN)
    for each in _SEPARATORS:
        if 2 * len(cut := [row for row in _sample(text, each) if row[2][1:]]) >= max(len(rows), 1):
            if any(any(cells[1:]) for *_, cells in cut):
                return None
            separator, width, rows = each, len(cut[-1][2]), _sample(text, each)  # of empty columns
    for _, last, cells in rows[:_MOST_TITLE_ROWS]:
        if is_number(cells[0]):
            break
        if is_name(cells[0]):
            return Layout(separator, width, last, cells[:1] + [""] * (width - 1))
    return Layout(separator, width, 0, None)


def find_layout(
    text: str, separator: str | None, header: bool | None, is_header: Callable[[list[str]], bool]
) -> Layout | None:
    """The layout of a file that starts with `text`, or None if it has no rows of several cells."""
    separator = separator or _find_separator(text)
    rows = _sample(text, separator)
    widths = Counter(len(cells) for *_, cells in rows if len(cells) > 1)
    if not widths:
        return None
    width = max(widths, key=lambda width: (widths[width], width))

    if header is not False:
        for _, last, cells in rows[:_MOST_TITLE_ROWS]:
            if len(cells) == width and any(map(is_number, cells)):
                break
            if len(cells) == width and is_header(cells):
                return Layout(separator, width, last, cells)

    def is_title(row: Record) -> bool:
        return _is_comment(row[2]) or sum(map(bool, row[2])) == 1

    if not (rows := list(itertools.dropwhile(is_title, rows))):
        return None
    (first, last, cells), rest = rows[0], [cells for *_, cells in rows[1:]]
    if header is None:
        header = _names_its_columns(cells, rest)
    if header and len(cells) == width:
        return Layout(separator, width, last, cells)
    return Layout(separator, width, first - 1, None)
