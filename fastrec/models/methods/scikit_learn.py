"""What scikit-learn's tools ask of an estimator. Only they call the function that imports it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fastrec.data.ids import Labels
from fastrec.data.inputs import Arrays
from fastrec.errors import DataError
from fastrec.io.files import pairs_in
from fastrec.io.in_memory import table_of

if TYPE_CHECKING:
    from fastrec.models.base import Model


def pairs_of(pairs: object) -> tuple[Labels, Labels]:
    """The users and the items of a two-column X."""
    is_table = hasattr(pairs, "columns")
    rows: Any = pairs if is_table or isinstance(pairs, np.ndarray) else np.array(pairs, object)
    if (shape := np.shape(rows))[1:] != (2,):
        raise DataError(f"X needs two columns, of users and of items, and has the shape {shape}")
    return pairs_in(table_of(rows), {"user": None, "item": None})


def rows_of(pairs: object, y: ArrayLike | None) -> Arrays:
    """X and y as the arrays that `fit` takes."""
    users, items = pairs_of(pairs)
    if y is None:
        return users, items
    if (ratings := np.asarray(y)).shape not in ((len(users),), (len(users), 1)):
        raise DataError(f"y needs a rating for each of {len(users):,} rows, not {ratings.shape}")
    return users, items, ratings.ravel()


def tags(self: Model) -> Any:
    from sklearn.utils import InputTags, RegressorTags, Tags, TargetTags

    inputs = InputTags(categorical=True, string=True)
    return Tags(
        "regressor", TargetTags(required=False), None, None, RegressorTags(), input_tags=inputs
    )


def is_fitted(self: Model) -> bool:
    return "_state" in vars(self)
