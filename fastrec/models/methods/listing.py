"""The methods that list items for users, and that say why."""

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
from fastrec.devices import open_device
from fastrec.errors import SettingError
from fastrec.kernels.device import Device
from fastrec.kernels.layout import FloatArray, FloatMatrix, Indices
from fastrec.models.methods.frames import frame, joined
from fastrec.serving.codes import Ids, users_to_list
from fastrec.serving.filters import ItemsLike
from fastrec.serving.predictor import Columns, Predictor
from fastrec.serving.query import Query
from fastrec.serving.scorer import Lists
from fastrec.serving.top_n import Ranker
from fastrec.settings import SWITCH

if TYPE_CHECKING:
    import pandas as pd

    from fastrec.models.base import Model


def ranker(
    self: Model,
    n: int,
    popularity: float | None = None,
    candidates: ItemsLike | None = None,
    exclude: ItemsLike | None = None,
    include_seen: bool | None = None,
    explain: bool = False,
) -> Ranker:
    """The model as it stands, with these arguments of `recommend`, checked."""
    predictor = self.predictor
    weight = (
        (0.0 if predictor.ranks else self.usual_popularity) if popularity is None else popularity
    )
    if include_seen is None:
        include_seen = self.include_seen
    ranker = Ranker.checked(predictor, n, weight, candidates, exclude, include_seen)
    if popularity is None and weight:
        ranker.options.floor = predictor.data.scale.disliked
    if explain is not False:
        SWITCH.check("explain", explain)
        ranker.options.explain = bool(explain)
    return ranker


def recommend(
    self: Model,
    users: IdsLike | None = None,
    n: int = 10,
    *,
    candidates: ItemsLike | None = None,
    exclude: ItemsLike | None = None,
    include_seen: bool | None = None,
    popularity: float | None = None,
    explain: bool = False,
    user_features: FeaturesLike | None = None,
    client: Client | None = None,
) -> pd.DataFrame:
    """The best items for one user, several, or all.

    Parameters
    ----------
    users : id or sequence of ids, optional
        By default all, or all who have candidates of their own. An unknown one gets a general
        list and a warning.
    n : int
        The length of a list. One that runs out of items is not filled up.
    candidates, exclude : ids, mapping, DataFrame, Path or ItemSet, optional
        The only items that may be listed, and items that may not. A mapping from users to ids, or
        a table with the columns `user` and `item`, gives each user their own.
    include_seen : bool, optional
        Whether a list may repeat what its user has had. By default, the model's setting.
    popularity : float, optional
        The score adds this × `spread_` × log(1 + the item's count) to the unclipped prediction.
        By default it is 1, 3 for `baseline`, and 0 under the ranking objective; and an item that is
        predicted below the middle of the scale then gets none of it, so it comes after all others.
    explain : bool
        Add the column `because`: the item of the user's history that does most for each score.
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
    ranker = self.ranker(n, popularity, candidates, exclude, include_seen, explain)
    is_plain = user_features is None and client is None and not explain
    if is_plain and (one := _one_list(self, ranker, users)):
        columns = ranker.columns(*one[1])
        user = ranker.predictor.data.users.take(one[0]).repeat(len(columns["rank"]))
        return frame({"user": user, **columns})
    return joined(self.recommend_blocks(users, ranker, user_features, client))


def _one_list(model: Model, ranker: Ranker, user: IdsLike | None) -> tuple[Indices, Lists] | None:
    """The short way for a single known user, whose list takes only microseconds in all."""
    predictor = ranker.predictor
    if not isinstance(user, Id) or ranker.has_own_filters:
        return None
    if (code := predictor.data.users.code_of(user)) < 0:
        return None
    codes = np.array((code,), np.int32)
    return codes, ranker.top(model.open_device(), Query(Ids(codes), predictor.history))


def recommend_blocks(
    self: Model,
    users: IdsLike | None,
    ranker: Ranker,
    features: FeaturesLike | None = None,
    client: Client | None = None,
) -> Iterator[Columns]:
    """The columns of `recommend` by `ranker`, for a block of `users` at a time."""
    device = self.open_device() if client is None else open_device("cpu", 1)
    labels, ids = users_to_list(
        ranker.predictor.data, ranker.owners() if users is None else users, features
    )
    return ranker.tables(device, labels, ids, partial(spread, client))


def recommend_array(
    self: Model,
    users: IdsLike | None = None,
    n: int = 10,
    *,
    candidates: ItemsLike | None = None,
    exclude: ItemsLike | None = None,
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
    ranker = self.ranker(n, popularity, candidates, exclude, include_seen)
    if one := _one_list(self, ranker, users):
        return one[1][0][0], one[1][1][0]
    labels, ids = users_to_list(ranker.predictor.data, users)
    items, scores = ranker.lists(self.open_device(), ids, labels)
    return (items[0], scores[0]) if isinstance(users, Id) else (items, scores)


def recommend_for(
    self: Model,
    items: IdsLike | Mapping[Id, float],
    n: int = 10,
    *,
    candidates: ItemsLike | None = None,
    exclude: ItemsLike | None = None,
    include_seen: bool | None = None,
    popularity: float | None = None,
    explain: bool = False,
) -> pd.DataFrame:
    """`recommend` for someone who was not in training. The model is not changed.

    Parameters
    ----------
    items : mapping of items to ratings, or sequence of items
        Oldest first. An item in a plain sequence has the highest rating, or the usual weight
        of an event; those of a repeated item add up.
    n, candidates, exclude, include_seen, popularity, explain
        As for `recommend`.

    Returns
    -------
    DataFrame
        As from `recommend`, without `user`.
    """
    ranker = self.ranker(n, popularity, candidates, exclude, include_seen, explain)
    return frame(ranker.for_new_user(self.open_device(), items))


def explain(self: Model, user: Id, item: Id) -> pd.DataFrame:
    """What each item of a user's history does for an item's score: "because you watched".

    Under ranking the contributions add up to the score, and for a rating model to how far the
    unclipped prediction lies above an unknown user's. docs/serving.md says what they are in each
    model.

    Parameters
    ----------
    user, item : id

    Returns
    -------
    DataFrame
        `item` and `contribution`, the highest first.

    Examples
    --------
    >>> model = fastrec.EASE().fit(fastrec.synthetic_ratings())
    >>> bool(np.isclose(model.explain(1, 7)["contribution"].sum(), model.predict(1, 7)[0]))
    True
    """
    return frame(explanation(self.predictor, self.open_device(), user, item))


def explanation(predictor: Predictor, device: Device, user: Id, item: Id) -> Columns:
    predictor.data.require_history("explaining a known user's score")
    users, items = (
        predictor.known(side, [label]) for side, label in zip(Side, (user, item), strict=True)
    )
    query = Query(Ids(users), predictor.history)
    terms = predictor.contributions(query, items, device)[:, 0]
    order = np.argsort(-terms, kind="stable")
    return {
        "item": predictor.data.items.take(query.seen.indices[order]),
        "contribution": terms[order],
    }


def vectors(self: Model, *, popularity: float | None = None) -> tuple[FloatMatrix, FloatMatrix]:
    """Rows for users and items whose dot products are the scores of lists, for a search index.

    Biases, popularity and updates are in them. The item-to-item models, `reranker`, and a model
    with a curved output such as `pmf` have no such form.

    Parameters
    ----------
    popularity : float, optional
        As for `recommend`. With 0, a dot product is the unclipped prediction.

    Returns
    -------
    users, items : arrays of float32
        With rows as in `user_ids_` and `item_ids_`.

    Examples
    --------
    >>> model = fastrec.MF(objective="ranking").fit(fastrec.synthetic_ratings())
    >>> users, items = model.vectors()
    >>> bool(np.isclose(users[0] @ items[6], model.predict(1, 7)[0]))
    True
    """
    options = self.ranker(1, popularity).options
    if not (form := self.predictor.dot_form(options.popularity)):
        raise SettingError(
            f"this {self.name} model's score is not a dot product of two short vectors; "
            "those of mf, biased-svd, bayes-mf and the autoencoders are"
        )
    return form
