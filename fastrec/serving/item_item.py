"""EASE's form: a user's scores are their preferences times items × items weights."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.ids import distinct_integers
from fastrec.data.scale import Scale
from fastrec.fitted import TrainingData, Updates
from fastrec.kernels.device import Device
from fastrec.kernels.layout import Array, Link, aligned_zeros, catalogue_width, pad
from fastrec.serving.codes import Ids
from fastrec.serving.history import History, Row
from fastrec.serving.scorer import Change

_BLOCK_CELLS = 1 << 22
_PAIRS, _SCATTERED = 4096, 100  # at once; what a lone weight costs beside one in a row
_NO_VECTOR = np.empty((1, 0), np.float32)


@dataclass(frozen=True, eq=False)
class ItemItemScorer:
    """The ratings say all, so vectors are empty. The last row scores a user without ratings."""

    weights: Array
    scale: Scale
    _resident: dict[type, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, weights: Array, fallback: Array, scale: Scale) -> Self:
        count = len(weights)
        padded = aligned_zeros((count + 1, catalogue_width(count)), np.float32)
        padded[:-1, :count], padded[-1, :count] = weights, fallback
        return cls(padded, scale)

    @property
    def width(self) -> int:
        return int(self.weights.shape[1])

    @property
    def _count(self) -> int:
        """Of the items that have weights."""
        return len(self.weights) - 1

    def vectors(self, side: int, ids: Ids) -> Array:
        return np.empty((len(ids.codes), 0), np.float32)

    def vector_of(self, user: int) -> Array:
        return _NO_VECTOR

    def fold_in(self, row: Row) -> Array:
        return _NO_VECTOR

    def score(self, device: Device, users: Ids, items: Ids, history: History) -> Array:
        distinct, rows = distinct_integers(users.codes)
        columns = np.maximum(items.codes, -1)  # the last column is padding
        if len(rows) * _SCATTERED < len(distinct) * self.width:
            return self._scattered(users.codes, columns, history)
        order, scores = np.argsort(rows, kind="stable"), np.zeros(len(rows), np.float32)
        firsts = np.arange(0, len(distinct), size := _BLOCK_CELLS // self.width + 1)
        groups = np.split(order, np.searchsorted(rows[order], firsts[1:]))
        for first, pairs in zip(firsts, groups, strict=False):
            block = device.get(self._scores(device, history.rows(distinct[first : first + size])))
            scores[pairs] = block[rows[pairs] - first, columns[pairs]]
        return scores

    def _scattered(self, users: Array, columns: Array, history: History) -> Array:
        """For few pairs a user: only the weights that each needs, on the host."""
        scores, order = np.empty(len(users), np.float32), np.argsort(columns, kind="stable")
        for first in range(0, len(order), _PAIRS):
            pairs = order[first : first + _PAIRS]
            rated = self._preferences(history.rows(users[pairs]))
            weights = self.weights[rated.indices, np.repeat(columns[pairs], rated.row_counts())]
            scores[pairs] = np.add.reduceat(weights * rated.values, rated.indptr[:-1])
        return scores

    def operands(
        self, device: Device, vectors: Array, seen: Csr, items: int
    ) -> tuple[Link, Array, Array | None]:
        return Link(), self._scores(device, seen), None

    def all_scores(self, device: Device, vectors: Array, seen: Csr, items: int) -> Array:
        return device.get(self._scores(device, seen))

    def _preferences(self, seen: Csr) -> Csr:
        """Of the items that have weights. A user without any gets the last row's."""
        data = seen.without(np.flatnonzero(seen.indices >= self._count))
        blank = np.flatnonzero(data.row_counts() == 0)
        indptr = data.indptr + np.searchsorted(blank, np.arange(len(data.indptr)))
        indices = np.insert(data.indices, data.indptr[blank], self._count)
        values = np.insert(self.scale.preferences(data.values), data.indptr[blank], 1)
        return Csr(indptr, indices, values, len(self.weights))

    def _scores(self, device: Device, seen: Csr) -> Array:
        if type(device) not in self._resident:
            self._resident[type(device)] = device.put(self.weights)
        rated, out = self._preferences(seen), device.zeros((seen.shape[0], self.width), np.float32)
        pattern, values = rated.pattern.moved(device.put), device.put(rated.values)
        device.spmm(pattern, values, self._resident[type(device)], out)
        return out

    def similarities(self, side: int, code: int, data: TrainingData, history: History) -> Array:
        """An item's weights, and for users the cosine of what they have rated."""
        count = len(data.vocabularies[side])
        if side:
            return self.weights[code, :count] if code < self._count else np.zeros(count)
        is_own = np.zeros(len(data.items), bool)
        is_own[history.row(code)[0]] = True
        cosines, fitted = np.zeros(count), np.arange(history.fitted.shape[0])
        parts = [(fitted, history.fitted.row_range(0, len(fitted))), history.changed_rows]
        for users, rated in parts:  # the changed rows come last, and so replace the fitted ones
            shared = np.add.reduceat(is_own.take(rated.indices), rated.indptr[:-1], dtype=np.int64)
            cosines[users] = shared / np.sqrt(rated.row_counts() * is_own.sum())
        return cosines

    def updated(self, change: Change) -> Self:
        return self._widened(len(change.data.items))

    def restored(self, updates: Updates) -> Self:
        return self._widened(len(updates.items))

    def _widened(self, items: int) -> Self:
        """A new item scores 0 until the next fit."""
        if catalogue_width(items) == self.width:
            return self
        return type(self)(pad(self.weights, np.float32, catalogue_width(items)), self.scale)
