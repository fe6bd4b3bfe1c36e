"""`predict`"""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, overload

import numpy as np

from fastrec.data.inputs import (
    FeaturesLike,
    IdsLike,
)
from fastrec.kernels.layout import FloatVector
from fastrec.serving.codes import UNKNOWN

if TYPE_CHECKING:
    from fastrec.models.base import Model


Unknown = Literal["fallback", "nan", "error"]


@overload
def predict(
    self: Model,
    users: IdsLike,
    items: IdsLike,
    *,
    user_features: FeaturesLike | None = None,
    item_features: FeaturesLike | None = None,
    unknown: Unknown = "fallback",
    clip: bool = True,
    return_std: Literal[False] = False,
) -> FloatVector: ...


@overload
def predict(
    self: Model,
    users: IdsLike,
    items: IdsLike,
    *,
    user_features: FeaturesLike | None = None,
    item_features: FeaturesLike | None = None,
    unknown: Unknown = "fallback",
    clip: bool = True,
    return_std: Literal[True],
) -> tuple[FloatVector, FloatVector]: ...


def predict(
    self: Model,
    users: IdsLike,
    items: IdsLike,
    *,
    user_features: FeaturesLike | None = None,
    item_features: FeaturesLike | None = None,
    unknown: Unknown = "fallback",
    clip: bool = True,
    return_std: bool = False,
) -> FloatVector | tuple[FloatVector, FloatVector]:
    """The rating of each user for the item beside it, or under ranking its score.

    Parameters
    ----------
    users, items : id or sequence of ids
        Of one length. A single id goes with every one of the others.
    user_features, item_features : DataFrame, matrix or path, optional
        For ids without ratings. Those that `fit` was given serve too.
    unknown : {"fallback", "nan", "error"}
        What a pair gets if an id has neither ratings nor features. The fallback comes from the
        other id alone, with one warning.
    clip : bool
        Keep to the rating scale. Ranking scores are never clipped.
    return_std : bool
        Also give how far each true rating may lie, as a standard deviation; for `bayes-mf`.

    Returns
    -------
    array of float64, or with `return_std` two of them

    Examples
    --------
    >>> model = fastrec.BiasedSVD().fit(fastrec.synthetic_ratings())
    >>> model.predict(1, [7, 9]).shape
    (2,)
    """
    predictor = self.predictor
    pairs = predictor.pairs((users, items), (user_features, item_features), unknown, self.threads)
    predictions = predictor.predict(self.open_device(), *pairs, clip)
    if unknown == "nan":
        predictions[(pairs[0].codes == UNKNOWN) | (pairs[1].codes == UNKNOWN)] = np.nan
    if not return_std:
        return predictions
    return predictions, np.where(np.isnan(predictions), np.nan, predictor.deviations(*pairs))
