"""`update`"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

from fastrec.data.inputs import (
    RatingsLike,
)
from fastrec.devices import thread_limit
from fastrec.models.state import changing
from fastrec.serving.updates import updated

if TYPE_CHECKING:
    from fastrec.models.base import AnyModel


def update(self: AnyModel, new_ratings: RatingsLike) -> AnyModel:
    """Take in new ratings, users and items without training again, at once or not at all.

    Only the users who gave the ratings, and items that `fit` did not see, get new vectors.

    Parameters
    ----------
    new_ratings : Ratings, or anything that `fit` takes
        A rating replaces an earlier one of its pair. Events add to their pair's.

    Returns
    -------
    self
    """
    with changing, thread_limit(self.threads):
        state = self._require_state()
        after = updated(state.predictor, new_ratings)
        self._become(dataclasses.replace(state, updated=after))
    return self
