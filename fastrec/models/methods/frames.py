"""Columns as a DataFrame. Its constructor would take several times as long as one user's list."""

import functools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastrec.serving.predictor import Columns

if TYPE_CHECKING:
    import pandas as pd


@functools.cache
def _maker(names: tuple[str, ...]) -> Callable[[Columns], "pd.DataFrame"]:
    import pandas as pd

    if pd.__version__.startswith("2."):  # which has no public way past the constructor
        return functools.partial(pd.DataFrame, copy=False)
    from pandas.api.internals import create_dataframe_from_blocks

    index, places = pd.Index(names), [np.array([at]) for at in range(len(names))]
    text, in_arrow = pd.StringDtype("pyarrow", na_value=np.nan), pa.large_string()

    def block(column: NDArray[np.generic]) -> Any:
        """Text gets the type that the constructor would give it."""
        if column.dtype.kind == "O" and pd.api.types.infer_dtype(column) == "string":
            return pd.arrays.ArrowStringArray(pa.array(column, in_arrow), dtype=text)
        return column[None]

    def make(columns: Columns) -> "pd.DataFrame":
        blocks = [*zip(map(block, columns.values()), places, strict=True)]
        rows = pd.RangeIndex.from_range(range(len(columns[names[0]])))
        return create_dataframe_from_blocks(blocks, rows, index.view())

    return make


def frame(columns: Columns) -> "pd.DataFrame":
    return _maker(tuple(columns))(columns)


def joined(blocks: Iterable[Columns]) -> "pd.DataFrame":
    """At least one block, each below the last."""
    first, *rest = blocks
    return frame(
        {name: np.concatenate([each[name] for each in (first, *rest)]) for name in first}
        if rest
        else first
    )
