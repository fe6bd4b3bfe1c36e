"""Scores from weights that are low-rank plus sparse."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.training_data import TrainingData
from fastrec.kernels.device import Device
from fastrec.kernels.layout import (
    FloatMatrix,
    FloatVector,
    Indices,
    Link,
    aligned_zeros,
    catalogue_width,
    padded,
)
from fastrec.lazy import remembered
from fastrec.models.item_item.scorer import SparseScorer, item_shares
from fastrec.serving.scorer import Scorer


@dataclass(frozen=True, eq=False, kw_only=True)
class FilterScorer(SparseScorer):
    """Adds diag(h) Q Qᵀ to the sparse weights."""

    items: FloatMatrix  # each item's share of the users and then its row of Q, padded
    rank: int
    history_weights: FloatVector  # h
    _on_device: dict[object, FloatMatrix] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        data: TrainingData,
        popularity_weight: float,
        weights: Csr,
        item_factors: FloatMatrix,
        history_weights: FloatVector,
    ) -> Self:
        count, rank = item_factors.shape
        items = aligned_zeros((catalogue_width(count), padded(1 + rank)), np.float32)
        items[:count, 0] = item_shares(data, popularity_weight)
        items[:count, 1 : 1 + rank] = item_factors
        return cls(
            data,
            popularity_weight,
            weights,
            items=items,
            rank=rank,
            history_weights=history_weights,
        )

    def truncated(self, rank: int, weights: Csr) -> Self:
        """With the leading columns of Q alone, and other sparse weights."""
        return replace(self, rank=rank, weights=weights)

    def _vectors(self, rated: Csr, device: Device) -> tuple[FloatMatrix, FloatMatrix]:
        """Of these users and of all items, on the device."""
        items = remembered(self._on_device, type(device), lambda: device.put(self.items))
        users = device.zeros((rated.shape[0], items.shape[1]), np.float32)
        weighted = rated.values * self.history_weights.take(rated.indices)
        device.spmm(rated.pattern.moved(device.put), device.put(weighted), items, users)
        users[:, :1] = device.put(self._popularity_weights(rated)[:, None])
        users[:, 1 + self.rank :] = 0
        return users, items

    def _row(self, item: int) -> FloatVector:
        factors = self.items[: len(self.history_weights), 1 : 1 + self.rank]
        own = factors[item] * self.history_weights[item]
        row: FloatVector = super()._row(item) + np.einsum("ij,j->i", factors, own)
        return row

    def _dense_scores(self, rated: Csr, device: Device) -> FloatMatrix:
        def catalogue() -> FloatMatrix:
            return device.catalogue(self.items[:, : 1 + self.rank])

        items = remembered(self._on_device, (type(device), self.rank), catalogue)
        scores = device.zeros((rated.shape[0], len(self.items)), np.float32)
        device.score_items(self._vectors(rated, device)[0], items, scores)
        return device.get(scores)

    def _dense_pairs(
        self, rated: Csr, rows: Indices, items: Indices, device: Device
    ) -> FloatVector:
        left, right = self._vectors(rated, device)
        scores = device.zeros(rows.shape, np.float32)
        device.score_pairs(Link(), left, device.put(rows), right, device.put(items), scores)
        return device.get(scores)

    width, top_items = Scorer.width, Scorer.top_items  # every item has a score, so all are read
