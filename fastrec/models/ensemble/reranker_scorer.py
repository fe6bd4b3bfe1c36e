"""Retrieves candidates, and orders them by a network over their signals."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.devices import host_threads
from fastrec.kernels import cpu
from fastrec.kernels.device import Device
from fastrec.kernels.layout import FloatMatrix, FloatVector, Indices, padded
from fastrec.models.ensemble.network import Layers
from fastrec.models.ensemble.signals import Signals
from fastrec.serving.codes import UNKNOWN, Ids
from fastrec.serving.history import History
from fastrec.serving.query import Query
from fastrec.serving.scorer import Change, Lists, Scorer

_PAIRS_AT_ONCE, _USERS_AT_ONCE = 1 << 15, 256


def as_inputs(
    signals: FloatMatrix, scaling: FloatMatrix, dtype: type[np.floating] = np.float32
) -> FloatMatrix:
    """sign(x) log(1 + |x| / unit) - centre, with a padded row for each pair.

    `scaling` has the signals' units, and then their centres.
    """
    damped = np.copysign(np.log(1 + np.abs(signals) / scaling[0, :, None]), signals)
    inputs = np.zeros((signals.shape[1], padded(len(signals))), dtype)
    inputs[:, : len(signals)] = (damped - scaling[1, :, None]).T
    return inputs


@dataclass(frozen=True, eq=False)
class RerankerScorer(Scorer):
    """A pair's score does not depend on the other candidates, so filters change no score."""

    signals: Signals
    scaling: FloatMatrix
    layers: Layers  # in float64: BLAS sums in another order for one user, and both then round alike

    def _at(self, query: Query, rows: Indices, items: Indices, device: Device) -> FloatVector:
        host = cpu.device.Cpu(host_threads(device))
        scores = np.empty(len(rows), np.float32)
        for first in range(0, len(rows), _PAIRS_AT_ONCE):
            own = slice(first, first + _PAIRS_AT_ONCE)
            signals = self.signals.at(query, rows[own], items[own], device)
            scores[own] = self.layers.forward(host, as_inputs(signals, self.scaling, np.float64))[1]
        return scores

    def width(self, items: int) -> int:
        return self.signals.members.width(items)

    def scores(self, query: Query, device: Device) -> FloatMatrix:
        rows, items = np.indices((len(query), self.signals.members.items), np.int32).reshape(2, -1)
        return self._at(query, rows, items, device).reshape(len(query), -1)

    def score_pairs(self, query: Query, items: Ids, device: Device) -> FloatVector:
        if items.features:  # those known by features alone get codes past the others
            is_cold, codes = items.codes < UNKNOWN, items.codes.copy()
            cold, places = np.unique(codes[is_cold], return_inverse=True)
            codes[is_cold] = self.signals.members.items + places
            return self.with_items(Ids(cold, items.features)).score_pairs(query, Ids(codes), device)
        scores = np.zeros(len(query), np.float32)
        for some, rows, pairs in query.by_user(_USERS_AT_ONCE, items.codes >= 0):
            scores[pairs] = self._at(some, rows, items.codes[pairs], device)
        return scores

    def top_items(self, query: Query, offsets: FloatMatrix, n: int, device: Device) -> Lists:
        rows, items = self.signals.candidates(query, offsets, n, device)
        scores = self._at(query, rows, items, device) + device.get(offsets)[0, items]
        order = np.lexsort((-scores, rows))
        places = np.arange(len(rows)) - rows.searchsorted(rows)
        kept = (places < n) & (scores[order] > -np.inf)
        shape, at = (len(query), n), (rows[kept], places[kept])
        lists = np.full(shape, -1, np.int32), np.full(shape, -np.inf, np.float32)
        lists[0][at], lists[1][at] = items[order[kept]], scores[order[kept]]
        return lists

    def similarities(
        self, side: Side, code: int, data: TrainingData, history: History
    ) -> FloatVector:
        return self.signals.members.similarities(side, code, data, history)

    def vectors(self, side: Side, ids: Ids) -> FloatMatrix:
        return self.signals.members.vectors(side, ids)

    def with_items(self, items: Ids) -> Self:
        members = self.signals.members.with_items(items)
        return replace(self, signals=replace(self.signals, members=members))

    def apply_updates(self, change: Change) -> Self:
        return replace(self, signals=self.signals.after(change))
