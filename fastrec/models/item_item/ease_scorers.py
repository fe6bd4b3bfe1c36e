"""EASE's scores, from its weights or from the users' system."""

from dataclasses import dataclass, field

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.ids import distinct_integers
from fastrec.devices import usable_cores
from fastrec.kernels import cpu
from fastrec.kernels.device import Device
from fastrec.kernels.layout import (
    FloatMatrix,
    FloatVector,
    Indices,
    Link,
    Pattern,
    catalogue_width,
    pad,
    padded,
)
from fastrec.lazy import cached_property, remembered
from fastrec.models.item_item.scorer import ItemItemScorer
from fastrec.serving.codes import Ids
from fastrec.serving.query import Query
from fastrec.serving.scorer import BLOCK_CELLS, Lists
from fastrec.training.memory import require

_PAIRS_PER_BATCH = 4096
_RANDOM_READ_COST = 100  # relative to a sequential read


@dataclass(frozen=True, eq=False)
class DenseScorer(ItemItemScorer):
    """The weights have a row for each fitted item, and a last one with the items' shares."""

    weights: FloatMatrix
    _on_device: dict[object, FloatMatrix] = field(default_factory=dict)

    def _row(self, item: int) -> FloatVector:
        return self.weights[item, :]

    def _preferences(self, query: Query) -> Csr:
        """With a last entry for each user, which weighs the shares."""
        rated = super()._preferences(query)
        last = np.full(len(query), rated.columns, np.int32)
        return rated.beside(
            Csr(np.arange(len(query) + 1), last, self._popularity_weights(rated), 0)
        )

    def _parts(
        self, rated: Csr, rows: Indices, items: Indices, device: Device
    ) -> list[FloatVector]:
        return [device.get(self._product(rated, device))[rows, items]]

    def _product(self, rated: Csr, device: Device) -> FloatMatrix:
        weights = remembered(self._on_device, type(device), lambda: device.put(self.weights))
        out = device.zeros((rated.shape[0], weights.shape[1]), np.float32)
        device.spmm(rated.pattern.moved(device.put), device.put(rated.values), weights, out)
        return out

    def scores(self, query: Query, device: Device) -> FloatMatrix:
        return device.get(self._product(self._preferences(query), device))

    def top_items(self, query: Query, offsets: FloatMatrix, n: int, device: Device) -> Lists:
        if offsets.shape[1] > self.weights.shape[1]:  # updates have added items
            return super().top_items(query, offsets, n, device)
        scores, seen = (
            self._product(self._preferences(query), device),
            query.masked.moved(device.put),
        )
        return device.top_items(Link(), scores, None, offsets, seen, n)

    def score_pairs(self, query: Query, items: Ids, device: Device) -> FloatVector:
        """With few pairs for each user, it reads only the weights that they need."""
        users, width = query.users, self.weights.shape[1]
        if len(query) * _RANDOM_READ_COST >= len(distinct_integers(users.codes)[0]) * width:
            return super().score_pairs(query, items, device)
        columns = items.codes.clip(-1, width - 1)  # the last column is padding
        scores, order = np.empty(len(query), np.float32), np.argsort(columns, kind="stable")
        for first in range(0, len(order), _PAIRS_PER_BATCH):
            pairs = order[first : first + _PAIRS_PER_BATCH]
            rated = self._preferences(Query(users.take(pairs), query.history))
            weights = self.weights[rated.indices, np.repeat(columns[pairs], rated.row_counts())]
            scores[pairs] = np.add.reduceat(weights * rated.values, rated.indptr[:-1])
        return scores


def user_weights(by_item: Csr, inverse: FloatMatrix, device: Device) -> FloatMatrix:
    """Tᵀ K on the device, for K = (T Tᵀ + reg I)⁻¹. It turns histories into weights of users."""
    out = device.zeros((by_item.shape[0], padded(len(inverse))), np.float32)
    operands = device.put(by_item.values), device.put(pad(inverse, np.float32)), out
    device.spmm(by_item.pattern.moved(device.put), *operands)
    return out


@dataclass(frozen=True, eq=False)
class UserSystemScorer(ItemItemScorer):
    """B = (M - diag M) / (1 - diag M), where M = Tᵀ K T is never stored."""

    inverse: FloatMatrix  # K
    by_item: Csr  # Tᵀ
    own_weights: FloatVector  # diag M
    _on_device: dict[object, tuple[FloatMatrix, Pattern, FloatVector]] = field(default_factory=dict)

    def _product(self, rated: Csr, device: Device) -> FloatMatrix:
        """rated @ B"""

        def operands() -> tuple[FloatMatrix, Pattern, FloatVector]:
            by_item = self.by_item.pattern.moved(device.put), device.put(self.by_item.values)
            return user_weights(self.by_item, self.inverse, device), *by_item

        (count, items), own = rated.shape, self.own_weights
        to_users, pattern, values = remembered(self._on_device, type(device), operands)
        alike = device.zeros((count, to_users.shape[1]), np.float32)
        device.spmm(rated.pattern.moved(device.put), device.put(rated.values), to_users, alike)
        columns = device.zeros((items, padded(count)), np.float32)
        device.spmm(pattern, values, device.put(pad(device.get(alike).T, np.float32)), columns)
        scores = np.zeros((count, catalogue_width(items)), np.float32)
        scores[:, :items] = device.get(columns)[:, :count].T
        scores[rated.entry_rows(), rated.indices] -= rated.values * own[rated.indices]
        scores[:, :items] /= 1 - own
        return scores

    def _parts(
        self, rated: Csr, rows: Indices, items: Indices, device: Device
    ) -> list[FloatVector]:
        return [self._product(rated, device)[rows, items]]

    def _rows(self, items: Indices) -> FloatMatrix:
        ones = Csr(
            np.arange(len(items) + 1), items, np.ones(len(items), np.float32), len(self.own_weights)
        )
        rows = self._product(ones, cpu.device.Cpu(usable_cores()))[:, : ones.columns]
        rows[np.arange(len(items)), items] = 0  # and not a rounding error
        return rows

    def _row(self, item: int) -> FloatVector:
        return self._rows(np.array([item], np.int32))[0, :]

    @cached_property
    def weights(self) -> FloatMatrix:
        count = len(self.own_weights)
        require(4 * count**2, f"weights_ for {count:,} items", "similar_items gives an item's best")
        weights = np.empty((count, count), np.float32)
        for items in np.array_split(np.arange(count, dtype=np.int32), count**2 // BLOCK_CELLS + 1):
            weights[items] = self._rows(items)
        weights.flags.writeable = False
        return weights

    def scores(self, query: Query, device: Device) -> FloatMatrix:
        return self._with_popularity(
            self._product(rated := self._preferences(query), device), rated
        )
