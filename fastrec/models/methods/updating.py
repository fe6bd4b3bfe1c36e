"""The methods that change a fitted model without training it again."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

from fastrec.data.inputs import (
    FeaturesLike,
    IdsLike,
    RatingsLike,
)
from fastrec.devices import thread_limit
from fastrec.errors import SettingError
from fastrec.models import forgetting
from fastrec.models.state import changing
from fastrec.serving.described import with_item_features
from fastrec.serving.updates import updated

if TYPE_CHECKING:
    from fastrec.models.base import Model


def update[AnyModel: Model](
    self: AnyModel,
    new_ratings: RatingsLike | None = None,
    *,
    item_features: FeaturesLike | None = None,
) -> AnyModel:
    """Take in new ratings, users and items without training again, at once or not at all.

    Only the users who gave the ratings, and items that `fit` did not see, get new vectors.

    Parameters
    ----------
    new_ratings : Ratings, or anything that `fit` takes, optional
        A rating replaces an earlier one of its pair. Events add to their pair's.
    item_features : DataFrame, matrix or path, optional
        Items to list before anyone has rated them, for a model that was fitted with item features.
        Rows of the items that `fit` saw ratings of wait for the next fit.

    Returns
    -------
    self
    """
    if new_ratings is None and item_features is None:
        raise SettingError("update needs ratings, item features, or both")
    with changing, thread_limit(self.threads):
        state = self._require_state()
        state.fitted.data.require_history("an update")
        after = state.predictor if new_ratings is None else updated(state.predictor, new_ratings)
        if item_features is not None:
            after = with_item_features(after, item_features)
        self._become(dataclasses.replace(state, updated=after))
    return self


def forget[AnyModel: Model](self: AnyModel, users: IdsLike) -> AnyModel:
    """Remove users: their ids, ratings, features and vectors. It happens at once or not at all.

    What the items' vectors or weights have learned from them stays until a fit without
    `warm_start`. It copies the model, so remove many users in one call.

    Parameters
    ----------
    users : id or sequence of ids

    Returns
    -------
    self

    Examples
    --------
    >>> fastrec.Popular().fit((["ann", "bo"], ["tea", "tea"])).forget("ann").user_ids_.tolist()
    ['bo']
    """
    with changing, thread_limit(self.threads):
        return self._adopt(forgetting.without_users(self, users))
