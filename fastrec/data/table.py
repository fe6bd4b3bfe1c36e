"""A table from any source, before its columns have a meaning, and its columns of ids."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from fastrec.data.ids import BadIdError, Vocabulary
from fastrec.errors import DataError, warn
from fastrec.kernels.layout import Array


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


def read_ids(table: Table, role: str, index: int) -> tuple[Vocabulary, Array]:
    try:
        ids, codes = Vocabulary.encode(table.columns[index])
    except BadIdError as error:
        raise table.error(error.row, f"the {role} id {error.problem}") from None
    if not table.is_text:
        return ids, codes
    if integers := ids.as_integers():
        return integers, codes
    if integers := ids.as_integers(".0"):  # as tools write integers that passed through floats
        warn(f"{table.source}: every {role} id ends in .0, so they are read as whole numbers")
        return integers, codes
    for code, label in enumerate(ids.labels):
        if "\n" in label or "\r" in label:
            row = int(np.argmax(codes == code))
            raise table.error(row, f"a quote in the {role} id is not closed on its line")
    return ids, codes
