"""The methods that predict pairs, and that say how well."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, cast, overload

import numpy as np
from numpy.typing import ArrayLike

from fastrec.data.inputs import (
    FeaturesLike,
    IdsLike,
    PairsLike,
)
from fastrec.errors import DataError
from fastrec.kernels.layout import FloatVector
from fastrec.models.methods.scikit_learn import pairs_of, rows_of
from fastrec.serving.codes import UNKNOWN
from fastrec.training.validation import HeldOut, as_held_out

if TYPE_CHECKING:
    from fastrec.models.base import Model


Unknown = Literal["fallback", "nan", "error"]


@overload
def predict(
    self: Model,
    users: IdsLike | PairsLike,
    items: IdsLike | None = None,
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
    users: IdsLike | PairsLike,
    items: IdsLike | None = None,
    *,
    user_features: FeaturesLike | None = None,
    item_features: FeaturesLike | None = None,
    unknown: Unknown = "fallback",
    clip: bool = True,
    return_std: Literal[True],
) -> tuple[FloatVector, FloatVector]: ...


def predict(
    self: Model,
    users: IdsLike | PairsLike,
    items: IdsLike | None = None,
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
        Of one length. A single id goes with every one of the others. Without `items`, `users` has
        two columns, as scikit-learn's X.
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
    ids = pairs_of(users) if items is None else (cast("IdsLike", users), items)
    pairs = predictor.pairs(ids, (user_features, item_features), unknown, self.threads)
    predictions = predictor.predict(self.open_device(), *pairs, clip)
    if unknown == "nan":
        predictions[(pairs[0].codes == UNKNOWN) | (pairs[1].codes == UNKNOWN)] = np.nan
    if not return_std:
        return predictions
    return predictions, np.where(np.isnan(predictions), np.nan, predictor.deviations(*pairs))


def score(self: Model, pairs: PairsLike, y: ArrayLike | None = None) -> float:
    """One figure for scikit-learn, where higher is better: R², or under ranking nDCG@10.

    Parameters
    ----------
    pairs : array or DataFrame
        Two columns, of users and of items: scikit-learn's X.
    y : array, optional
        Their ratings, or the weights of events. A ranking model can do without.

    Returns
    -------
    float
    """
    predictor = self.predictor
    test = as_held_out(rows_of(pairs, y), predictor.data.scale.of_events)
    if predictor.ranks:
        predictor.data.require_history("measuring lists")
    elif y is None:
        raise DataError("a rating model's score needs the ratings, y")
    held_out = HeldOut.of(test, predictor.data, self.include_seen)
    error = held_out.error(predictor, self.open_device())
    if predictor.ranks:
        return 1 - error
    variance = float(held_out.ratings.by_user.values.var(dtype=np.float64))
    return 1 - error**2 / variance if variance else float(not error)
