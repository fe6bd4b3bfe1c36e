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
from fastrec.serving.scorer import Change, Described, Lists, Scorer

_PAIRS_AT_ONCE = 1 << 15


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

    pair_cost, users_at_once, is_log_scale = 200, 256, True

    signals: Signals
    scaling: FloatMatrix
    layers: Layers  # in float64: BLAS sums in another order for one user, and both then round alike
    boost: float = 1.0  # of the odds of the items that have features alone

    def score_at(self, query: Query, rows: Indices, items: Indices, device: Device) -> FloatVector:
        host = cpu.device.Cpu(host_threads(device))
        scores = np.empty(len(rows), np.float32)
        for first in range(0, len(rows), _PAIRS_AT_ONCE):
            own = slice(first, first + _PAIRS_AT_ONCE)
            signals = self.signals.at(query, rows[own], items[own], device)
            scores[own] = self.layers.forward(host, as_inputs(signals, self.scaling, np.float64))[1]
        if self.boost != 1:
            scores[np.isin(items, self.signals.described)] += np.log(self.boost)
        return scores

    def width(self, items: int) -> int:
        return self.signals.members.width(items)

    def scores(self, query: Query, device: Device) -> FloatMatrix:
        rows, items = np.indices((len(query), self.signals.members.items), np.int32).reshape(2, -1)
        return self.score_at(query, rows, items, device).reshape(len(query), -1)

    def score_pairs(self, query: Query, items: Ids, device: Device) -> FloatVector:
        if not items.features:
            return super().score_pairs(query, items, device)
        # Those known by features alone get codes past the others.
        is_cold, codes = items.codes < UNKNOWN, items.codes.copy()
        cold, places = np.unique(codes[is_cold], return_inverse=True)
        added = (count := self.signals.members.items) + np.arange(len(cold), dtype=np.int32)
        codes[is_cold] = added[places]
        described = Described(added, Ids(cold, items.features), count + len(cold), self.boost)
        return self.with_items(described).score_pairs(query, Ids(codes), device)

    def top_items(self, query: Query, offsets: FloatMatrix, n: int, device: Device) -> Lists:
        rows, items = self.signals.candidates(query, offsets, n, device)
        scores = self.score_at(query, rows, items, device) + device.get(offsets)[0, items]
        order = np.lexsort((-scores, rows))
        places = np.arange(len(rows)) - rows.searchsorted(rows)
        kept = (places < n) & (scores[order] > -np.inf)
        shape, at = (len(query), n), (rows[kept], places[kept])
        lists = np.full(shape, -1, np.int32), np.full(shape, -np.inf, np.float32)
        lists[0][at], lists[1][at] = items[order[kept]], scores[order[kept]]
        return lists

    def contributions(self, query: Query, items: Indices, device: Device) -> FloatMatrix:
        """To the mean score of its members."""
        return self.signals.members.contributions(query, items, device)

    def neighbours(self, side: Side, data: TrainingData, history: History) -> Scorer:
        return self.signals.members.neighbours(side, data, history)

    def vectors(self, side: Side, ids: Ids) -> FloatMatrix:
        return self.signals.members.vectors(side, ids)

    def with_items(self, described: Described) -> Self:
        return replace(self, signals=self.signals.with_items(described), boost=described.boost)

    def apply_updates(self, change: Change) -> Self:
        return replace(self, signals=self.signals.after(change))
