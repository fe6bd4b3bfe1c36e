"""The same list for everyone: the yardstick that a personal list must beat."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.training_data import TrainingData
from fastrec.kernels.device import Device
from fastrec.kernels.layout import (
    LANES,
    FloatMatrix,
    FloatVector,
    Indices,
    Link,
    Offsets,
    catalogue_width,
)
from fastrec.lazy import remembered
from fastrec.models.base import Model
from fastrec.models.state import Learned
from fastrec.serving.codes import Ids
from fastrec.serving.history import History
from fastrec.serving.query import Query
from fastrec.serving.scorer import Change, Lists, Scorer
from fastrec.storage.fitted import Dense, Parts, Shapes
from fastrec.training.objectives import ranking_only


class Popular(Model):
    """Each item's score is the number of users who liked it.

        s_ui = |{v : r_vi is in the top quarter of the scale}|

    For events, every pair with a strength above 0 counts. `update` keeps the counts current.

    Parameters
    ----------
    objective : {"ranking"}
        It only ranks.
    epochs, patience, seed, threads, device, include_seen
        As in `Model`.

    Attributes
    ----------
    likes_ : array of int64
        Each item's count when it was fitted.
    """

    name = "popular"
    takes_cluster = True

    objective: str = ranking_only()

    likes_ = Learned[Offsets]()

    def _learn(self, data: TrainingData) -> Parts:
        return {"likes": _likes_in(History(data.history), len(data.items), data.scale.liked)}

    def _shapes(self, data: TrainingData) -> Shapes:
        return {"likes": Dense((len(data.items),), np.int64)}

    def _scorer(self, data: TrainingData, learned: Parts) -> Scorer:
        return PopularityScorer(learned["likes"], data.scale.liked, History(data.history))


def _likes(items: int, least: float, ratings: Csr) -> Offsets:
    return np.bincount(ratings.indices[ratings.values >= np.float32(least)], minlength=items)


def _likes_in(history: History, items: int, least: float) -> Offsets:
    """Of the ratings that `fit` saw."""
    counts: Offsets = np.sum(
        history.fitted.collect(lambda _: partial(_likes, items, least)), axis=0
    )
    return counts


@dataclass(frozen=True, eq=False)
class PopularityScorer(Scorer):
    likes: Offsets
    least: float  # the lowest rating that counts
    history: History  # the ratings that were counted
    _catalogues: dict[object, FloatMatrix] = field(default_factory=dict)

    @classmethod
    def of(cls, data: TrainingData, history: History, least: float) -> Self:
        """For any model's ratings as they stand."""
        least, fitted = data.scale.liked if data.implicit else least, History(history.fitted)
        scorer = cls(_likes_in(fitted, len(data.items), least), least, fitted)
        return scorer._following(history, history.changed_rows[0], len(data.items))

    def _following(self, history: History, users: Indices, items: int) -> Self:
        likes = np.pad(self.likes, (0, items - len(self.likes)))
        if len(users):
            likes += _likes(items, self.least, history.rows(users))
            likes -= _likes(items, self.least, self.history.rows(users))
        return replace(self, likes=likes, history=history, _catalogues={})

    def apply_updates(self, change: Change) -> Self:
        return self._following(change.history, np.unique(change.users), len(change.data.items))

    def width(self, items: int) -> int:
        return LANES

    def scores(self, query: Query, device: Device) -> FloatMatrix:
        return np.broadcast_to(self.likes.astype(np.float32), (len(query), len(self.likes)))

    def score_pairs(self, query: Query, items: Ids, device: Device) -> FloatVector:
        return np.where(items.codes < 0, 0, self.likes[items.codes.clip(0)]).astype(np.float32)

    def top_items(self, query: Query, offsets: FloatMatrix, n: int, device: Device) -> Lists:
        def catalogue() -> FloatMatrix:
            padding = catalogue_width(len(self.likes)) - len(self.likes)
            return device.catalogue(np.pad(self.likes, (0, padding)).astype(np.float32)[:, None])

        ones, seen = (
            device.put(np.ones((len(query), LANES), np.float32)),
            query.masked.moved(device.put),
        )
        items = remembered(self._catalogues, type(device), catalogue)
        return device.top_items(Link(), ones, items, offsets, seen, n)
