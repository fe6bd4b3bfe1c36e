"""Columns as a DataFrame. Its constructor would take several times as long as one user's list."""

import functools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from fastrec.serving.predictor import Columns

if TYPE_CHECKING:
    import pandas as pd

_TEXT = pa.large_string()


@functools.cache
def _maker(names: tuple[str, ...], kinds: tuple[str, ...]) -> Callable[[Columns], "pd.DataFrame"]:
    import pandas as pd

    if pd.__version__.startswith("2."):  # which has no public way past the constructor
        return functools.partial(pd.DataFrame, copy=False)
    from pandas.api.internals import create_dataframe_from_blocks

    index, is_text = pd.Index(names), pd.api.types.infer_dtype
    text = functools.partial(pd.arrays.ArrowStringArray, dtype=pd.StringDtype("pyarrow", np.nan))
    # Numbers of one type share a block, and each column of objects has its own.
    groups: dict[object, list[int]] = {}
    for at, kind in enumerate(kinds):
        groups.setdefault(at if kind == "O" else kind, []).append(at)
    layout = [([names[at] for at in own], np.array(own)) for own in groups.values()]

    def make(columns: Columns) -> "pd.DataFrame":
        blocks = []
        for own, places in layout:
            first = columns[own[0]]
            if first.dtype.char == "O" and is_text(first) == "string":  # as the constructor would
                blocks.append((text(pa.array(first, _TEXT, from_pandas=False)), places))
            else:
                blocks.append((np.array([columns[name] for name in own]), places))
        rows = pd.RangeIndex.from_range(range(len(first)))
        return create_dataframe_from_blocks(blocks, rows, index.view())

    return make


def frame(columns: Columns) -> "pd.DataFrame":
    return _maker(tuple(columns), tuple([each.dtype.char for each in columns.values()]))(columns)


def joined(blocks: Iterable[Columns]) -> "pd.DataFrame":
    """At least one block, each below the last."""
    first, *rest = blocks
    return frame(
        {name: np.concatenate([each[name] for each in (first, *rest)]) for name in first}
        if rest
        else first
    )
