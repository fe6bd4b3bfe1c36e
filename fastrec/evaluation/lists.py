"""A table of top-N lists that some other program has made."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa

from fastrec.data.ids import Labels, Vocabulary
from fastrec.data.inputs import PathLike
from fastrec.errors import DataError
from fastrec.io.files import read_table
from fastrec.io.in_memory import table_of
from fastrec.io.names import find_id_column, plain_name, role_named
from fastrec.io.table import Table, as_arrow, read_ids
from fastrec.kernels.layout import Indices, Integers

if TYPE_CHECKING:
    import pandas as pd

type ListsLike = pd.DataFrame | pa.Table | Table
NO_USER_LISTED = (
    "no user with a relevant held-out row has a list; check that both spell their ids alike"
)
_RANK_NAMES = ("rank", "position")


def read_lists(path: PathLike, encoding: str | None = None) -> Table:
    """A file of lists, whose first row names its columns."""
    return read_table(Path(path).expanduser(), {}, header=True, encoding=encoding)


@dataclass(frozen=True, eq=False)
class ListTable:
    """A row for each listed item. No list has an item or a place twice."""

    users: Vocabulary
    items: Vocabulary
    user_codes: Indices
    item_codes: Indices
    places: Integers  # from 0

    @classmethod
    def of(cls, source: ListsLike, names: Mapping[str, str]) -> Self:
        """The columns have their usual names, or those that `names` gives for "user" and "item"."""
        table = _table(source)
        columns = {role: _column(table, role, names.get(role)) for role in ("user", "rank", "item")}
        if not len(table):
            raise DataError(f"there are no lists in {table.source}")
        users, user_codes = read_ids(table, "user", columns["user"])
        items, item_codes = read_ids(table, "item", columns["item"])
        places = _places(table, columns["rank"])
        for name, codes in (("rank", places), ("item", item_codes)):
            order = np.lexsort((codes, user_codes))
            repeats = (np.diff(user_codes[order]) == 0) & (np.diff(codes[order]) == 0)
            if repeats.any():
                raise table.error(int(order[1:][repeats].min()), f"the user has this {name} twice")
        return cls(users, items, user_codes, item_codes, places)

    def lists(self, users: Labels, catalogue: Vocabulary, k: int) -> Indices:
        """The first `k` places for each of `users`, in `catalogue`'s codes. An empty one is -1."""
        rows = Vocabulary(users).lookup(self.users.labels)[self.user_codes]
        if rows.max() < 0:
            raise DataError(NO_USER_LISTED)
        kept = (rows >= 0) & (self.places < k)
        lists = np.full((len(users), self.places[kept].max(initial=0) + 1), -1, np.int32)
        items = catalogue.lookup(self.items.labels)[self.item_codes[kept]]
        lists[rows[kept], self.places[kept]] = items
        return lists


def _table(source: ListsLike) -> Table:
    if isinstance(source, Table):
        return source
    try:
        return table_of(source)
    except DataError:
        raise DataError(
            "evaluate takes a fitted model, or a DataFrame with the columns user, rank and item, "
            f"not {type(source).__name__}"
        ) from None


def _column(table: Table, role: str, own_name: str | None) -> int:
    names = list(table.names or ())
    if role == "rank":
        found = [at for at, name in enumerate(names) if plain_name(name) in _RANK_NAMES]
    elif (at := find_id_column(names, role)) is not None:
        return at
    elif own_name in names:
        return names.index(own_name)
    else:
        found = [at for at, name in enumerate(names) if role_named(name) == role]
    if len(found) != 1:
        raise DataError(
            f"lists need one column each named user, rank and item; {table.source} has "
            f"{', '.join(names) or 'no names'}, which leaves the {role} open"
        )
    return found[0]


def _places(table: Table, column: int) -> Integers:
    """The ranks counted from 0, whether the table counts them from 0 or from 1."""
    try:
        ranks = np.asarray(as_arrow(table.columns[column]).cast(pa.float64()))
    except pa.ArrowException as error:
        raise DataError(f"the ranks in {table.source} must be whole numbers: {error}") from None
    is_rank = (ranks >= 0) & (ranks < 2**31) & (ranks == np.floor(ranks))
    if not is_rank.all():
        raise table.error(
            int(is_rank.argmin()), "the rank must be a whole number, from 1 or from 0"
        )
    return ranks.astype(np.int64) - int(ranks.min() > 0)
