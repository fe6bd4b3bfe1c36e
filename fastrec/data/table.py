"""A table from any source, before its columns have a meaning."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from fastrec.errors import DataError


@dataclass(frozen=True)
class Table:
    columns: Sequence[Any]  # Arrow, NumPy or pandas columns, or lists
    names: Sequence[str] | None
    source: str
    line_of: Callable[[int], int] | None = None  # for text files: a row's line number

    @property
    def is_text(self) -> bool:
        return self.line_of is not None

    def error(self, row: int, problem: str) -> DataError:
        place = f"line {self.line_of(row)}" if self.line_of else f"row {row} (from 0)"
        return DataError(f"{self.source}, {place}: {problem}")


def as_arrow(column: Any) -> Any:
    """The column as one Arrow type. A mix of types becomes text."""
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        try:
            column = pa.array(column, from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError):
            column = pa.array([None if cell is None else str(cell) for cell in column], pa.string())
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
