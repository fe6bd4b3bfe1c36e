"""The methods that list items."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from fastrec.cluster.tasks import spread
from fastrec.data.ids import Id, Side
from fastrec.data.inputs import (
    Client,
    FeaturesLike,
    IdsLike,
)
from fastrec.devices import open_device, thread_limit
from fastrec.kernels.layout import FloatArray, Indices
from fastrec.serving.codes import Ids, users_to_list
from fastrec.serving.predictor import Columns
from fastrec.serving.query import Query
from fastrec.serving.top_n import Ranker

if TYPE_CHECKING:
    import pandas as pd

    from fastrec.models.base import Model


def ranker(
    self: Model,
    n: int,
    popularity: float | None = None,
    candidates: IdsLike | None = None,
    exclude: IdsLike | None = None,
    include_seen: bool | None = None,
    by_features: bool = True,
) -> Ranker:
    """The model as it stands, with these arguments of `recommend`, checked."""
    predictor = self.predictor
    if by_features and candidates is not None:
        predictor = predictor.with_described(candidates)
    if popularity is None:
        popularity = 0.0 if predictor.ranks else self.usual_popularity
    if include_seen is None:
        include_seen = self.include_seen
    return Ranker.checked(predictor, n, popularity, candidates, exclude, include_seen)


def recommend(
    self: Model,
    users: IdsLike | None = None,
    n: int = 10,
    *,
    candidates: IdsLike | None = None,
    exclude: IdsLike | None = None,
    include_seen: bool | None = None,
    popularity: float | None = None,
    user_features: FeaturesLike | None = None,
    client: Client | None = None,
) -> pd.DataFrame:
    """The best items for one user, several, or all.

    Parameters
    ----------
    users : id or sequence of ids, optional
        By default, all. An unknown one gets a general list and a warning.
    n : int
        The length of a list. One that runs out of items is not filled up.
    candidates, exclude : sequence of ids, optional
        The only items that may be listed, and items that may not. Under ranking, a candidate
        may be an item that `fit` knew by its features alone.
    include_seen : bool, optional
        Whether a list may repeat what its user has had. By default, the model's setting.
    popularity : float, optional
        The score adds this × `spread_` × log(1 + the item's count) to the unclipped prediction.
        By default it is 1, 3 for `baseline`, and 0 under the ranking objective.
    user_features : DataFrame, matrix or path, optional
        For users without ratings.
    client : dask.distributed.Client, optional
        Have its workers make the lists.

    Returns
    -------
    DataFrame
        `user`, `rank`, `item`, `score`, and for a rating model `prediction`. Ties go to the
        item that is first in `item_ids_`.

    Examples
    --------
    >>> fastrec.Popular().fit((["ann", "bo", "bo"], ["tea", "tea", "jam"])).recommend("ann")
      user  rank item  score
    0  ann     1  jam    1.0
    """
    ranker = self.ranker(n, popularity, candidates, exclude, include_seen)
    blocks = list(self.recommend_blocks(users, ranker, user_features, client))
    return _frame({name: np.concatenate([each[name] for each in blocks]) for name in blocks[0]})


def recommend_blocks(
    self: Model,
    users: IdsLike | None,
    ranker: Ranker,
    features: FeaturesLike | None = None,
    client: Client | None = None,
) -> Iterator[Columns]:
    """The columns of `recommend` by `ranker`, for a block of `users` at a time."""
    device = self.open_device() if client is None else open_device("cpu", 1)
    labels, ids = users_to_list(ranker.predictor.data, users, features)
    return ranker.tables(device, labels, ids, partial(spread, client))


def recommend_array(
    self: Model,
    users: IdsLike | None = None,
    n: int = 10,
    *,
    candidates: IdsLike | None = None,
    exclude: IdsLike | None = None,
    include_seen: bool | None = None,
    popularity: float | None = None,
) -> tuple[Indices, FloatArray]:
    """`recommend` as plain arrays, for tight loops.

    Parameters
    ----------
    users, n, candidates, exclude, include_seen, popularity
        As for `recommend`.

    Returns
    -------
    positions : array of int32
        In `item_ids_`, with a row for each user. A single id gives a flat array.
    scores : array of float64
        A list that runs out ends in the position -1 and the score -inf.
    """
    ranker = self.ranker(n, popularity, candidates, exclude, include_seen, by_features=False)
    predictor, device = ranker.predictor, self.open_device()
    if not isinstance(users, Id):
        return ranker.lists(device, users_to_list(predictor.data, users)[1])
    code = predictor.data.users.code_of(users)
    user = (
        Ids(np.array((code,), np.int32)) if code >= 0 else users_to_list(predictor.data, users)[1]
    )
    items, scores = ranker.top(device, Query(user, predictor.history))
    return items[0], scores[0]


def recommend_for(
    self: Model,
    items: IdsLike | Mapping[Id, float],
    n: int = 10,
    *,
    candidates: IdsLike | None = None,
    exclude: IdsLike | None = None,
    include_seen: bool | None = None,
    popularity: float | None = None,
) -> pd.DataFrame:
    """`recommend` for someone who was not in training. The model is not changed.

    Parameters
    ----------
    items : mapping of items to ratings, or sequence of items
        Oldest first. An item in a plain sequence has the highest rating, or the usual weight
        of an event; those of a repeated item add up.
    n, candidates, exclude, include_seen, popularity
        As for `recommend`.

    Returns
    -------
    DataFrame
        As from `recommend`, without `user`.
    """
    ranker = self.ranker(n, popularity, candidates, exclude, include_seen)
    return _frame(ranker.for_new_user(self.open_device(), items))


def similar_items(self: Model, item: Id, n: int = 10) -> pd.DataFrame:
    """The items whose scores vary most like this one's.

    Parameters
    ----------
    item : id
    n : int
        How many.

    Returns
    -------
    DataFrame
        `rank`, `item` and `score`.
    """
    with thread_limit(self.threads):
        return _frame(self.predictor.neighbours(Side.ITEM, item, n))


def similar_users(self: Model, user: Id, n: int = 10) -> pd.DataFrame:
    """The users whose scores vary most like this one's.

    Parameters
    ----------
    user : id
    n : int
        How many.

    Returns
    -------
    DataFrame
        `rank`, `user` and `score`.
    """
    with thread_limit(self.threads):
        return _frame(self.predictor.neighbours(Side.USER, user, n))


def _frame(columns: Columns) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(columns, copy=False)
