"""Shrinks a ranking model's scores towards popularity, as far as validation rows say.

A score is (1 - π) own + π share, where the share is that of the users who liked the item. On small,
sparse or skewed data, what a model learns beyond popularity may be mostly noise.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from fastrec.data.ratings import Ratings, RatingSet
from fastrec.data.training_data import TrainingData
from fastrec.kernels.layout import FloatArray, FloatMatrix
from fastrec.training.shortlists import Shortlists
from fastrec.training.validation import Trial

if TYPE_CHECKING:
    from fastrec.models.base import Model

_ODDS = 0.0, 0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 16.0, 64.0  # of share to own, at equal spreads
_CLEAR_WIN = 2.0  # times the nDCG of popularity
_LISTED = 20
_SAMPLED, _FEWEST_PROBED = 10, 50_000  # a sample has one user in so many, and that many ratings
_PROBED_USERS, _MOST_USERS = 700, 4000  # whose lists are measured


def is_thin(data: TrainingData) -> bool:
    """Whether the data is small, sparse or skewed."""
    entries, top_ten = data.history.entries, np.sort(data.item_counts)[-10:].sum()
    return entries < 10_000 or entries < 25 * sum(data.history.shape) or top_ten > 0.2 * entries


def _surplus(gains: FloatArray) -> FloatArray:
    """The sum over the users, less twice its standard error."""
    surplus: FloatArray = gains.sum(axis=-1) - 2 * np.sqrt(np.square(gains).sum(axis=-1))
    return surplus


def _wins_clearly(lists: Shortlists, own: FloatMatrix, data: TrainingData) -> bool:
    popular = lists.gains(data.liked_shares()[lists.items], _LISTED)
    return bool(_surplus(lists.gains(own, _LISTED) - _CLEAR_WIN * popular) > 0)


def best_weight(lists: Shortlists, own: FloatMatrix, data: TrainingData) -> float:
    """The π whose gain over popularity is the surest, for a model with these scores of `lists`."""
    if _wins_clearly(lists, own, data):
        return 0.0
    shares = data.liked_shares()[lists.items]
    spreads = [lists.spread(each) for each in (own, shares)]
    odds = np.array(_ODDS) * (spreads[0] / spreads[1] if all(spreads) else 1)
    weights = (odds / (1 + odds)).clip(max=0.9999).round(6)
    gains = np.array([lists.gains((1 - each) * own + each * shares, _LISTED) for each in weights])
    over_popular = _surplus(gains - lists.gains(shares, _LISTED))
    if over_popular[best := over_popular.argmax()] <= 0:
        return float(max(weights[-1], 0.999))  # the model only orders items of like popularity
    is_needless = over_popular[0] > 0 and _surplus(gains[best] - gains[0]) <= 0
    return 0.0 if is_needless else float(weights[best])


def _tried(
    model: Model, ratings: RatingSet, most_users: int
) -> tuple[Shortlists, FloatMatrix, TrainingData] | None:
    if not (trial := Trial.for_lists(ratings, model.seed, model.include_seen)):
        return None
    own = model.clone(popularity_weight=0.0).fit(trial.training).predictor
    lists = Shortlists.beside_popular(own, trial.rows, model.open_device(), most_users)
    return lists, lists.scores(own, model.open_device()), trial.data


def _samples(ratings: RatingSet, whole: bool) -> Iterator[Ratings]:
    if isinstance(ratings, Ratings) and len(ratings) > _FEWEST_PROBED:
        if len(ratings) > _SAMPLED * _FEWEST_PROBED:
            yield ratings.take(ratings.user_codes % _SAMPLED == 0)
        if whole:
            yield ratings


def popularity_weight(model: Model, ratings: RatingSet, data: TrainingData) -> float:
    """π, from a first fit on most of the `ratings` where there is cause for one."""
    from fastrec.models.item_item.item_knn import ItemKNN  # which is fitted through this module

    if not is_thin(data):
        return 0.0
    # A clear win of the cheapest model spares that fit.
    probe = ItemKNN(seed=model.seed, threads=model.threads, include_seen=model.include_seen)
    for sample in _samples(ratings, whole=not isinstance(model, ItemKNN)):
        if (tried := _tried(probe, sample, _PROBED_USERS)) and _wins_clearly(*tried):
            return 0.0
    tried = _tried(model, ratings, _MOST_USERS)
    return best_weight(*tried) if tried else 0.0
