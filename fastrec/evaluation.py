"""How well a model predicts ratings that it has not seen."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastrec.data.convert import as_ratings
from fastrec.errors import DataError
from fastrec.fitted import Known
from fastrec.kernels.layout import Array
from fastrec.predictor import UNKNOWN, Ids

if TYPE_CHECKING:
    from fastrec.models.base import Model


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Ratings in the codes of a model's training data."""

    users: Ids
    items: Ids
    values: Array

    @classmethod
    def of(cls, data: Any, known: Known) -> Self:
        ratings = as_ratings(data)
        if ratings.implicit:
            raise DataError("the held-out data has no ratings to compare with: all values are 1")
        users = Ids.of(ratings.users, ratings.user_codes, known, 0)
        items = Ids.of(ratings.items, ratings.item_codes, known, 1)
        if np.all(users.codes == UNKNOWN) and np.all(items.codes == UNKNOWN):
            raise DataError(
                "no user and no item of the held-out ratings is in the training data; "
                "check that both spell their ids alike and have their columns in the same order"
            )
        return cls(users, items, ratings.values)

    def measure(self, predictions: Array) -> dict[str, float]:
        errors = predictions - self.values
        users, items = self.users.codes < 0, self.items.codes < 0
        return {
            "rmse": float(np.sqrt(np.mean(errors**2))),
            "mae": float(np.mean(np.abs(errors))),
            "rows": len(errors),
            "unseen": int(np.count_nonzero(users | items)),
            "unseen_users": int(np.count_nonzero(users)),
            "unseen_items": int(np.count_nonzero(items)),
        }


def evaluate(model: Model, test: Any) -> dict[str, float]:
    """`rmse` and `mae` over all `rows` of `test`, which may be anything that `fit` takes.

    `unseen` counts the rows whose user or item was not in training, and `unseen_users` and
    `unseen_items` each kind. They are scored by their features or the fallback, and count too.
    """
    held_out = HeldOut.of(test, model.fitted.known)
    return held_out.measure(model.predict_ids(held_out.users, held_out.items))
