"""Top-N lists, in blocks of users so that memory does not grow with users × items."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastrec.cluster.tasks import spread
from fastrec.data.csr import Csr
from fastrec.kernels.device import Device
from fastrec.kernels.layout import Array, catalogue_width
from fastrec.serving.codes import Ids
from fastrec.serving.predictor import Predictor
from fastrec.serving.weighted_sum import WeightedSumScorer

_BLOCK_WORK = 1 << 33  # multiply-adds between chances to press Ctrl-C
_BLOCK_CELLS = 1 << 22  # of a block's vectors, and of its results


@dataclass(frozen=True)
class RecommendOptions:
    """Which items may be listed, and how they are ordered."""

    n: int
    popularity: float
    candidates: Array | None = None  # codes
    excluded: Array | None = None


@dataclass(frozen=True, eq=False)
class Ranker:
    predictor: Predictor
    choice: RecommendOptions

    def _offsets(self, device: Device) -> Array:
        """What each item adds to its standardised score; -inf if it may not be listed."""
        choice = self.choice
        is_usual = choice.candidates is None and choice.excluded is None
        key = type(device), choice.popularity
        latest = self.predictor.offsets
        if is_usual and (offsets := latest.get(key)) is not None:
            return offsets
        counts = self.predictor.data.item_counts
        row = np.full((1, catalogue_width(len(counts))), -np.inf, np.float32)
        allowed: Any = slice(len(counts)) if choice.candidates is None else choice.candidates
        row[0, allowed] = choice.popularity * np.log1p(counts[allowed])
        if choice.excluded is not None:
            row[0, choice.excluded] = -np.inf
        offsets = device.put(row)
        if is_usual:
            latest.clear()
            latest[key] = offsets
        return offsets

    def top(self, device: Device, vectors: Array, seen: Csr) -> tuple[Array, Array]:
        """Item codes and scores for one block. A list that runs out ends in -1 and -inf."""
        predictor = self.predictor
        operands = predictor.form.operands(device, vectors, seen, len(predictor.data.items))
        pattern = seen.pattern.moved(device.put)
        n = min(self.choice.n, len(predictor.data.items))
        offsets = self._offsets(device)
        items, scores = device.top_items(*operands, offsets, pattern, n)
        return items, predictor.restore(scores, clip=False)

    def blocks(
        self, device: Device, users: Ids, client: Any = None
    ) -> Iterator[tuple[slice, Array, Array]]:
        predictor = self.predictor
        width, items = predictor.form.width, len(predictor.data.items)
        by_time = _BLOCK_WORK // (items * min(width, 256))
        scores = (
            items if isinstance(predictor.form, WeightedSumScorer) else min(self.choice.n, items)
        )
        size = 1 + min(by_time, _BLOCK_CELLS // (width + scores))
        parts = [slice(first, first + size) for first in range(0, len(users.codes), size)]
        jobs = (
            (device, users.take(part), predictor.history.rows(users.codes[part])) for part in parts
        )
        for part, block in zip(parts, spread(client, Ranker._top_of, self, jobs), strict=True):
            yield part, *block

    def _top_of(self, device: Device, users: Ids, seen: Csr) -> tuple[Array, Array]:
        return self.top(device, self.predictor.form.vectors(0, users), seen)

    def lists(self, device: Device, users: Ids) -> tuple[Array, Array]:
        shape = len(users.codes), min(self.choice.n, len(self.predictor.data.items))
        items, scores = np.empty(shape, np.int32), np.empty(shape)
        for part, *block in self.blocks(device, users):
            items[part], scores[part] = block
        return items, scores
