"""Turns a sheet of an .xlsx workbook into delimited text, with a line for each of its rows."""

import csv
import io
import re
import zipfile
from functools import partial
from typing import TYPE_CHECKING

from fastrec.errors import DataError

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook

SEPARATOR = "\t"
MOST_CELLS, MOST_BYTES = 50_000_000, 1 << 30
_SEVERAL = "has several sheets; choose one with --sheet (sheet=), or --user-sheet or --item-sheet"
_EXACT = 1e15  # a spreadsheet keeps 15 digits


def _check_size(content: bytes, source: str) -> None:
    """A sheet is read as a full rectangle, which one stray cell can make huge."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise DataError(f"{source} is an archive; unpack it, or end its name in .zip")
        if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
            raise DataError(f"{source} unpacks to more than 1 GiB; save it as CSV")
        for name in archive.namelist():
            with archive.open(name) as member:
                corner = re.search(rb'dimension ref="\w+:([A-Z]+)(\d+)"', member.read(4096))
            if corner:
                letters = enumerate(reversed(corner[1]))
                columns = sum((letter - ord("A") + 1) * 26**place for place, letter in letters)
                if columns * int(corner[2]) > MOST_CELLS:
                    raise DataError(
                        f"{source} reaches to cell {corner[1].decode()}{int(corner[2])}, past the "
                        f"limit of {MOST_CELLS:,} cells; clear stray cells, or save it as CSV"
                    )


def _chosen_sheet(
    book: "CalamineWorkbook", source: str, wanted: str | int | None
) -> "CalamineSheet":
    names, read = book.sheet_names, partial(book.get_sheet_by_name, load_merged_cells=False)
    if wanted is None:
        sheets = [sheet for sheet in map(read, names) if sheet.height]
        if len(sheets) == 1:
            return sheets[0]
        problem = _SEVERAL if sheets else "is empty"
    else:
        for number, name in enumerate(names, 1):
            if str(wanted).casefold() in (name.casefold(), str(number)):
                return read(name)
        problem = f"has no sheet {wanted!r}"
    raise DataError(f"{source} {problem}; its sheets are {', '.join(map(repr, names))}")


def _spelled(cell: object, place: str) -> str:
    if not isinstance(cell, float) or not cell.is_integer():
        return re.sub(r"[\r\n]+", " ", cell) if isinstance(cell, str) else str(cell)
    if abs(cell) >= _EXACT:
        raise DataError(
            f"{place}: a spreadsheet rounds numbers as long as {cell:.0f}; store the column as text"
        )
    return str(int(cell))


def as_text(content: bytes, source: str, sheet: str | int | None) -> bytes:
    import python_calamine

    try:
        _check_size(content, source)
        book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        chosen = _chosen_sheet(book, source, sheet)
        rows = chosen.to_python()
    except DataError:
        raise
    except (python_calamine.CalamineError, ValueError) as error:
        raise DataError(f"cannot read {source}: {error}") from None
    above = (chosen.start or (0,))[0]
    text = io.StringIO("\n" * above)
    text.seek(above)
    writer = csv.writer(text, delimiter=SEPARATOR, lineterminator="\n")
    for line, row in enumerate(rows, above + 1):
        place = f"{source}, line {line}"
        writer.writerow([_spelled(cell, place) for cell in row])
    return text.getvalue().encode()
