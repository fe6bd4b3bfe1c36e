"""Scores from weights that are low-rank plus sparse."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.training_data import TrainingData
from fastrec.kernels import cpu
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
from fastrec.models.item_item.scorer import SparseScorer, Weighting
from fastrec.serving.query import Query
from fastrec.serving.scorer import Lists, Scorer, mapped_catalogue
from fastrec.storage.fitted import checked
from fastrec.storage.tensors import Tensors


@dataclass(frozen=True, eq=False, kw_only=True)
class FilterScorer(SparseScorer):
    """Adds diag(h) P Qᵀ to the sparse weights."""

    items: FloatMatrix  # each item's share of the users and then its row of Q, padded
    sources: FloatMatrix  # P, likewise
    rank: int
    history_weights: FloatVector  # h
    _on_device: dict[object, FloatMatrix] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        data: TrainingData,
        weighting: Weighting,
        weights: Csr,
        item_factors: FloatMatrix,
        history_weights: FloatVector | None = None,
        source_factors: FloatMatrix | None = None,
        mapped: Tensors | None = None,
    ) -> Self:
        """By default h is ones, and P is Q. `mapped` is what `laid_out` gave."""
        count, rank = item_factors.shape

        shape = catalogue_width(count), padded(1 + rank)

        def with_shares(name: str, factors: FloatMatrix) -> FloatMatrix:
            if mapped:
                return checked(mapped, name, shape)
            matrix = aligned_zeros(shape, np.float32)
            matrix[:count, 0], matrix[:count, 1 : 1 + rank] = weighting.shares(data), factors
            return matrix

        items = with_shares("items", item_factors)
        catalogue = mapped_catalogue(mapped, count, shape[1]) if mapped else None
        return cls(
            data,
            weighting,
            weights,
            items=items,
            sources=items if source_factors is None else with_shares("sources", source_factors),
            rank=rank,
            history_weights=np.ones(count, np.float32)
            if history_weights is None
            else history_weights,
            _on_device={} if catalogue is None else {(cpu.device.Cpu, rank): catalogue},
        )

    def laid_out(self) -> Tensors:
        arrays = {"items": self.items, "catalogue": self._items_catalogue(cpu.device.Cpu(1))}
        return arrays if self.sources is self.items else arrays | {"sources": self.sources}

    def truncated(self, rank: int, weights: Csr) -> Self:
        """With the leading columns of Q alone, and other sparse weights."""
        return replace(self, rank=rank, weights=weights)

    def _placed(self, matrix: FloatMatrix, device: Device) -> FloatMatrix:
        return remembered(
            self._on_device,
            (type(device), matrix is self.items, "rows"),
            lambda: device.put(matrix),
        )

    def _users(self, rated: Csr, device: Device) -> FloatMatrix:
        """Their vectors on the device, with 0 as the weight of the shares."""
        users = device.zeros((rated.shape[0], self.items.shape[1]), np.float32)
        weighted = device.put(rated.values * self.history_weights.take(rated.indices))
        device.spmm(
            rated.pattern.moved(device.put), weighted, self._placed(self.sources, device), users
        )
        users[:, :1] = users[:, 1 + self.rank :] = 0
        return users

    def _items_catalogue(self, device: Device) -> FloatMatrix:
        def catalogue() -> FloatMatrix:
            return device.catalogue(self.items[:, : 1 + self.rank])

        return remembered(self._on_device, (type(device), self.rank), catalogue)

    def _dense_scores(self, device: Device, rated: Csr) -> FloatMatrix:
        scores = device.zeros((rated.shape[0], len(self.items)), np.float32)
        users = self._users(rated, device)
        users[:, :1] = device.put(self._popularity_weights(rated)[:, None])
        device.score_items(users, self._items_catalogue(device), scores)
        return scores

    def _parts(
        self, rated: Csr, rows: Indices, items: Indices, device: Device
    ) -> list[FloatVector]:
        left, right = self._users(rated, device), self._placed(self.items, device)
        scores = device.zeros(rows.shape, np.float32)
        device.score_pairs(Link(), left, device.put(rows), right, device.put(items), scores)
        return [*super()._parts(rated, rows, items, device), device.get(scores)]

    def proposals(self, query: Query, offsets: FloatMatrix, n: int, device: Device) -> Lists:
        """Transitions have their best items in the sparse part, which spares a pass over all."""
        if self.sources is self.items:
            return self.top_items(query, offsets, n, device)
        return super().top_items(query, offsets, n, device)

    width, top_items = Scorer.width, Scorer.top_items  # every item has a score, so all are read
