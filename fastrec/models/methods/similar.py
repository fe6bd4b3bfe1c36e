"""The methods that list an item's or a user's neighbours."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from fastrec.data.ids import Id, Side, as_id_column
from fastrec.data.inputs import IdsLike
from fastrec.devices import thread_limit
from fastrec.models.methods.frames import joined
from fastrec.serving.codes import Ids
from fastrec.serving.filters import ItemsLike
from fastrec.serving.predictor import Columns
from fastrec.serving.top_n import Ranker

if TYPE_CHECKING:
    import pandas as pd

    from fastrec.models.base import Model


def similar_items(
    self: Model,
    item: IdsLike | None = None,
    n: int = 10,
    *,
    candidates: ItemsLike | None = None,
    exclude: ItemsLike | None = None,
) -> pd.DataFrame:
    """The items whose scores vary most like those of one item, of several, or of each.

    Parameters
    ----------
    item : id or sequence of ids, optional
        By default all, or all that have candidates of their own.
    n : int
        How many for each.
    candidates, exclude : ids, mapping, DataFrame, Path or ItemSet, optional
        As for `recommend`. A mapping's keys, or a table's column `source`, are the items asked for.

    Returns
    -------
    DataFrame
        `rank`, `item` and `score`. Unless `item` is a single id, `source` comes first.

    Examples
    --------
    >>> model = fastrec.ItemKNN().fit((["ann", "ann", "bo"], ["tea", "jam", "tea"]))
    >>> model.similar_items(["tea", "jam"], n=1)[["source", "item"]]
      source item
    0    tea  jam
    1    jam  tea
    """
    return joined(neighbour_blocks(self, Side.ITEM, item, n, candidates, exclude))


def similar_users(self: Model, user: IdsLike | None = None, n: int = 10) -> pd.DataFrame:
    """The users whose scores vary most like those of one user, of several, or of each.

    Parameters
    ----------
    user : id or sequence of ids, optional
        By default, all.
    n : int
        How many for each.

    Returns
    -------
    DataFrame
        `rank`, `user` and `score`. Unless `user` is a single id, `source` comes first.
    """
    return joined(neighbour_blocks(self, Side.USER, user, n))


def neighbour_blocks(
    model: Model,
    side: Side,
    sources: IdsLike | None,
    n: int,
    candidates: ItemsLike | None = None,
    exclude: ItemsLike | None = None,
) -> Iterator[Columns]:
    """The columns of those two, for a block of `sources` at a time."""
    predictor = model.predictor
    with thread_limit(model.threads):
        ranker = Ranker.checked(predictor.neighbours(side), n, 0.0, candidates, exclude, False)
    ids, asked = predictor.data.vocabularies[side], ranker.owners() if sources is None else sources
    if asked is None:
        codes = np.arange(len(ids), dtype=np.int32)
    else:
        codes = predictor.known(side, as_id_column(asked))
    for block in ranker.tables(model.open_device(), ids.take(codes), Ids(codes)):
        source = {} if isinstance(sources, Id) else {"source": block["user"]}
        yield source | {"rank": block["rank"], str(side): block["item"], "score": block["score"]}
