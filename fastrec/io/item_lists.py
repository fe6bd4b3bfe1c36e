"""Reads candidates or exclusions from a table: a column of items, or one of users beside it."""

import os
from collections.abc import Collection
from dataclasses import replace

import pyarrow.compute as pc

from fastrec.data.ids import Id, Vocabulary
from fastrec.errors import DataError
from fastrec.io.files import read_list
from fastrec.io.in_memory import is_arrow_stream, table_of
from fastrec.io.names import USUAL_NAMES, first_named, listed_columns, plain_name
from fastrec.io.table import Table, read_ids
from fastrec.kernels.layout import Indices

Owners = tuple[Vocabulary, Indices]  # the distinct users, and the one of each item
_ITEM_NAMES = *USUAL_NAMES["item"], "items", "id", "ids"
_OWNER_NAMES = *USUAL_NAMES["user"], "source"  # the second as in a table of similar items


def is_table(source: object) -> bool:
    """A path or a frame. Text is an id, and so are the cells of a Series."""
    return isinstance(source, os.PathLike) or (
        hasattr(source, "columns") and (is_arrow_stream(source) or hasattr(source, "iloc"))
    )


def items_in(source: object, encoding: str | None = None) -> tuple[Collection[Id], Owners | None]:
    """The item of each row, and whose it is if the table says so."""
    if isinstance(source, os.PathLike):
        table = read_list(
            source, lambda cell: plain_name(cell) in _ITEM_NAMES + _OWNER_NAMES, encoding
        )
    else:
        table = table_of(source)
    if table.is_text and not (len(table) or table.names):  # as a failed export leaves it
        raise DataError(f"{table.source} is empty; for no items, give it just the header `item`")
    if not len(table):
        return [], None
    user, item = _columns(table := _without_blank_columns(table))
    items, codes = read_ids(table, "item", item)
    return items.labels[codes], None if user is None else read_ids(table, "user", user)


def _without_blank_columns(table: Table) -> Table:
    """Those that a spreadsheet has saved beside the others."""
    if not table.is_text:
        return table
    kept = [
        at
        for at, cells in enumerate(table.columns)
        if (table.names and table.names[at]) or pc.max(pc.binary_length(cells)).as_py()
    ]
    names = table.names and [table.names[at] for at in kept]
    return replace(table, columns=[table.columns[at] for at in kept], names=names)


def _columns(table: Table) -> tuple[int | None, int]:
    columns = range(len(table.columns))
    if len(columns) == 1 and first_named(table, USUAL_NAMES["user"], columns) is None:
        return None, 0
    if not table.names and len(columns) == 2:
        return 0, 1
    user, item = (first_named(table, names, columns) for names in (_OWNER_NAMES, _ITEM_NAMES))
    if user is None or item is None:
        raise DataError(
            f"{table.source} has the columns {listed_columns(table, columns)}; give the column of "
            "items alone, for everyone, or name two of them user and item"
        )
    return user, item
