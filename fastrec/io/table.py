"""A table from any source, before its columns have a meaning, and its columns of ids."""

import copy
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from fastrec.data.ids import BadIdError, Vocabulary
from fastrec.data.numbering import ArrowColumn
from fastrec.errors import DataError, warn
from fastrec.kernels.layout import Indices

if TYPE_CHECKING:
    from scipy.sparse import sparray, spmatrix


@dataclass(frozen=True)
class Table:
    columns: Sequence[Any]  # Arrow, NumPy or pandas columns, or lists
    names: Sequence[str] | None
    source: str
    line_of: Callable[[int], int] | None = None  # for text files: a row's line number
    row_of: Callable[[int], int] = int  # a row's number in the whole source
    may_widen: bool = False  # a later part may have more columns, which are blank in this one
    matrix: "sparray | spmatrix | None" = (
        None  # for a file that holds one; its entries are the rows
    )

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    @classmethod
    def joined(cls, parts: Sequence["Table"]) -> "Table":
        if len(parts) == 1:
            return parts[0]
        last, starts = parts[-1], np.cumsum([0, *map(len, parts)])

        def line_of(row: int) -> int:
            number = int(np.searchsorted(starts, row, "right")) - 1
            return (parts[number].line_of or int)(row - starts[number])

        def chunks(part: Table, at: int) -> Sequence[pa.Array]:
            is_there = at < len(part.columns)
            return list(part.columns[at].chunks) if is_there else [pa.repeat("", len(part))]

        columns = [
            pa.chunked_array([chunk for part in parts for chunk in chunks(part, at)], each.type)
            for at, each in enumerate(last.columns)
        ]
        return cls(columns, last.names, last.source, last.line_of and line_of)

    @property
    def is_text(self) -> bool:
        return self.line_of is not None

    def error(self, row: int, problem: str) -> DataError:
        place = f"line {self.line_of(row)}" if self.line_of else f"row {self.row_of(row)} (from 0)"
        return DataError(f"{self.source}, {place}: {problem}")


def _without_views(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _without_views(kind.value_type), kind.ordered)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.large_list(_without_views(kind.value_type))
    return pa.large_string() if pa.types.is_string_view(kind) else kind


def plain_columns(table: pa.Table) -> list[pa.ChunkedArray]:
    """With ordinary text in place of Polars's string views, which few of Arrow's functions take."""
    return [
        column.cast(_without_views(column.type)) if "string_view" in str(column.type) else column
        for column in table.columns
    ]


def as_arrow(cells: Collection[object]) -> ArrowColumn:
    """The column as one Arrow type. A mix of types becomes text."""
    try:
        is_arrow = isinstance(cells, pa.Array | pa.ChunkedArray)
        column: ArrowColumn = cells if is_arrow else pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        column = pa.array([None if cell is None else str(cell) for cell in cells], pa.string())
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def read_ids(table: Table, role: str, index: int) -> tuple[Vocabulary, Indices]:
    try:
        ids, codes = Vocabulary.encode(table.columns[index])
    except BadIdError as error:
        raise table.error(error.row, f"the {role} id {error.problem}") from None
    if table.is_text and "\n" in "".join(ids.labels).replace("\r", "\n"):
        broken = [code for code, label in enumerate(ids.labels) if len(label.splitlines()) > 1]
        row = int(np.argmax(np.isin(codes, broken)))
        raise table.error(row, f"a quote in the {role} id is not closed on its line")
    return as_spelled(ids, table, role), codes


def as_spelled(ids: Vocabulary, table: Table, role: str) -> Vocabulary:
    """A text file's ids are whole numbers if all of them are spelled so."""
    if not table.is_text:
        return ids
    if integers := ids.as_integers():
        return integers
    if integers := ids.as_integers(".0"):  # as tools write integers that passed through floats
        warn(f"{table.source}: every {role} id ends in .0, so they are read as whole numbers")
    return integers or ids


def check_sparse(matrix: "sparray | spmatrix") -> None:
    """Refuse indices that are out of bounds, which neither SciPy nor the kernels check."""
    if hasattr(matrix, "check_format"):
        try:
            copy.copy(matrix).check_format(full_check=True)
            if np.any(np.diff(matrix.indptr) < 0):  # SciPy skips this if there are no entries
                raise ValueError("indptr must not decrease")
        except ValueError as error:
            raise DataError(f"this is not a valid sparse matrix: {error}") from None
