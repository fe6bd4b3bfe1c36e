"""Scores an item by how many users liked it, whoever asks."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from fastrec.data.training_data import TrainingData, likes_in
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
from fastrec.serving.codes import Ids
from fastrec.serving.history import History
from fastrec.serving.query import Query
from fastrec.serving.scorer import Change, Lists, Scorer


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
        scorer = cls(replace(data, history=history.fitted).likes(least), least, fitted)
        return scorer._following(history, history.changed_rows[0], len(data.items))

    def _following(self, history: History, users: Indices, items: int) -> Self:
        likes = np.pad(self.likes, (0, items - len(self.likes)))
        if len(users):
            likes += likes_in(items, self.least, history.rows(users))
            likes -= likes_in(items, self.least, self.history.rows(users))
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
