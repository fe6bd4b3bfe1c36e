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
from fastrec.settings import Settings
from fastrec.training.shortlists import LISTED, Shortlists
from fastrec.training.validation import Trial

if TYPE_CHECKING:
    from fastrec.models.base import Model

_ODDS = 0.0, 0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 16.0, 64.0  # of share to own, at equal spreads
_CLEAR_WIN = 2.0  # times the nDCG of popularity
_SAMPLED, _FEWEST_PROBED = 10, 50_000  # a sample has one user in so many, and that many ratings
_PROBED_USERS, _MOST_USERS = 700, 4000  # whose lists are measured


def is_thin(data: TrainingData) -> bool:
    """Whether the data is small, sparse or skewed."""
    entries, top_ten = data.history.entries, int(np.sort(data.item_counts)[-10:].sum())
    return entries < 10_000 or entries < 25 * sum(data.history.shape) or top_ten > 0.2 * entries


def lower_bound(gains: FloatArray) -> FloatArray:
    """Of the sum over the users: that sum, less twice its standard error."""
    sure: FloatArray = gains.sum(axis=-1) - 2 * np.sqrt(np.square(gains).sum(axis=-1))
    return sure


def _wins_clearly(lists: Shortlists, own: FloatMatrix, data: TrainingData) -> bool:
    popular = lists.gains(data.liked_shares()[lists.items], LISTED)
    return bool(lower_bound(lists.gains(own, LISTED) - _CLEAR_WIN * popular) > 0)


def best_weight(lists: Shortlists, own: FloatMatrix, data: TrainingData) -> float:
    """The π whose gain over popularity is the surest, for a model with these scores of `lists`."""
    if _wins_clearly(lists, own, data):
        return 0.0
    shares = data.liked_shares()[lists.items]
    spreads = [lists.spread(each) for each in (own, shares)]
    odds = np.array(_ODDS) * (spreads[0] / spreads[1] if all(spreads) else 1)
    weights = (odds / (1 + odds)).clip(max=0.9999).round(6)
    gains = np.array([lists.gains((1 - each) * own + each * shares, LISTED) for each in weights])
    over_popular = lower_bound(gains - lists.gains(shares, LISTED))
    if over_popular[best := over_popular.argmax()] <= 0:
        return float(max(weights[-1], 0.999))  # the model only orders items of like popularity
    is_needless = over_popular[0] > 0 and lower_bound(gains[best] - gains[0]) <= 0
    return 0.0 if is_needless else float(weights[best])


def _tried(
    model: Model, ratings: RatingSet, split: str, most_users: int
) -> tuple[Shortlists, FloatMatrix, TrainingData] | None:
    if not (trial := Trial.for_lists(ratings, model.seed, model.include_seen, split)):
        return None
    tried = model.clone(popularity_weight=0.0).fit(trial.training)
    own = tried.predictor_for(tried.fitted.data)
    lists = Shortlists.beside_popular([own], trial.rows, model.open_device(), most_users)
    return lists, lists.scores(own, model.open_device()), trial.data


def _samples(ratings: RatingSet, whole: bool) -> Iterator[Ratings]:
    if isinstance(ratings, Ratings) and len(ratings) > _FEWEST_PROBED:
        if len(ratings) > _SAMPLED * _FEWEST_PROBED:
            yield ratings.take(ratings.user_codes % _SAMPLED == 0)
        if whole:
            yield ratings


def is_open(model: Model) -> bool:
    """Whether π is to be chosen. A model given its penalty stays as its equations have it."""
    given = model.get_params()
    return given.get("popularity_weight", 0) is None and given.get("reg") is None


def validated(self: Model, ratings: RatingSet, data: TrainingData, split: str) -> Settings:
    """π, from a first fit on most of the `ratings` where there is cause for one."""
    from fastrec.models.item_item.item_knn import ItemKNN  # which is fitted through this module

    if not (is_open(self) and self.ranks(data) and is_thin(data)):
        return {}
    # A clear win of the cheapest model spares that fit.
    probe = ItemKNN(
        recency=0.0, seed=self.seed, threads=self.threads, include_seen=self.include_seen
    )
    for sample in _samples(ratings, whole=not isinstance(self, ItemKNN)):
        if (tried := _tried(probe, sample, split, _PROBED_USERS)) and _wins_clearly(*tried):
            return {}
    tried = _tried(self, ratings, split, _MOST_USERS)
    return {"popularity_weight": best_weight(*tried)} if tried else {}
