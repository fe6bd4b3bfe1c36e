"""Scores a user from their history alone, as preferences @ weights. It keeps no user vectors."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.devices import host_threads
from fastrec.kernels import cpu
from fastrec.kernels.device import Device
from fastrec.kernels.layout import (
    LANES,
    FloatMatrix,
    FloatVector,
    Indices,
    Link,
    Pattern,
    catalogue_width,
    pad,
)
from fastrec.lazy import remembered
from fastrec.serving.history import History
from fastrec.serving.neighbours import Cosines
from fastrec.serving.query import Query
from fastrec.serving.scorer import BLOCK_CELLS, Lists, Scorer, adding_up, every_pair


class Weighting(NamedTuple):
    """How a history counts. The first two are a model's settings."""

    recency: float = 0.0
    popularity_weight: float = 0.0
    blank_weight: float = 1.0  # the popularity's, for a user without fitted items

    def shares(self, data: TrainingData) -> FloatVector:
        return data.liked_shares() if self.popularity_weight else data.reach()


@dataclass(frozen=True, eq=False)
class ItemItemScorer(Scorer):
    """`ItemItem` has the equation. A user without fitted items gets their shares alone."""

    fitted: TrainingData
    weighting: Weighting
    least_weight: ClassVar[float] = 0.0  # of the shares

    @abstractmethod
    def _parts(
        self, rated: Csr, rows: Indices, items: Indices, device: Device
    ) -> list[FloatVector]:
        """Terms that add up to rated @ weights at these places, whose `rows` are rising."""

    def _preferences(self, query: Query) -> Csr:
        seen, (recency, popularity_weight, _) = query.seen, self.weighting
        values = self.fitted.scale.preferences(seen.values)
        if recency:
            values *= (1 + query.ages) ** -recency
        if popularity_weight:
            values *= 1 - popularity_weight
        return seen.with_values(values).column_range(len(self.fitted.items))

    @cached_property
    def _shares(self) -> FloatVector:
        return self.weighting.shares(self.fitted)

    def _popularity_on(self, device: Device, rated: Csr) -> FloatMatrix:
        """Each user's weight times the shares."""

        def catalogue() -> FloatMatrix:
            return device.catalogue(np.pad(self._shares, (0, width - rated.columns))[:, None])

        width = catalogue_width(rated.columns)
        weights, out = (
            self._popularity_weights(rated)[:, None],
            device.zeros((rated.shape[0], width), np.float32),
        )
        shares = remembered(self._placed_shares, type(device), catalogue)
        device.score_items(device.put(pad(weights, np.float32)), shares, out)
        return out

    @cached_property
    def _placed_shares(self) -> dict[object, FloatMatrix]:
        return {}

    @abstractmethod
    def _scores_on(self, device: Device, rated: Csr) -> FloatMatrix:
        """Of every fitted item, padded."""

    def scores_on(self, device: Device, query: Query, width: int) -> tuple[Link, FloatMatrix]:
        return Link(), self._scores_on(device, self._preferences(query))

    def scores(self, query: Query, device: Device) -> FloatMatrix:
        return device.get(self._scores_on(device, self._preferences(query)))

    def _popularity_weights(self, rated: Csr) -> FloatVector:
        is_blank = rated.indptr[1:] == rated.indptr[:-1]
        usual = np.float32(self.weighting.popularity_weight or self.least_weight)
        weights: FloatVector = np.maximum(is_blank * np.float32(self.weighting.blank_weight), usual)
        return weights

    def proposals(self, query: Query, offsets: FloatMatrix, n: int, device: Device) -> Lists:
        return self.top_items(query, offsets, n, device)

    def signals(
        self,
        query: Query,
        recencies: tuple[float, ...],
        rows: Indices,
        items: Indices,
        device: Device,
    ) -> FloatMatrix:
        """Each part of the score, for the history as each of the `recencies` weighs it."""
        count, times = len(self.fitted.items), len(recencies)
        rated, is_fitted = query.recent(self.fitted, recencies), items < count
        stacked = (rows + len(query) * np.arange(times, dtype=np.int32)[:, None]).ravel()
        parts = self._parts(rated, stacked, np.concatenate([items * is_fitted] * times), device)
        signals: FloatMatrix = np.concatenate(parts).reshape(-1, len(items)) * is_fitted
        return signals

    def _own_scores(self, rated: Csr, rows: Indices, items: Indices, device: Device) -> FloatVector:
        """rated @ weights at these places. An item that `fit` did not see has 0."""
        is_fitted = items < len(self.fitted.items)
        parts = self._parts(rated, rows, items * is_fitted, device)
        scores: FloatVector = sum(parts[1:], parts[0]) * is_fitted
        return scores

    def score_at(self, query: Query, rows: Indices, items: Indices, device: Device) -> FloatVector:
        rated = self._preferences(query)
        shares = self._shares.take(items, mode="clip") * (items < len(self._shares))
        popular = self._popularity_weights(rated)[rows] * shares
        return self._own_scores(rated, rows, items, device) + popular

    def contributions(self, query: Query, items: Indices, device: Device) -> FloatMatrix:
        """The terms of the sum, each with an equal part of the popularity's."""
        rated, found = self._preferences(query), np.zeros((query.seen.entries, len(items)))
        singly = replace(rated, indptr=np.arange(rated.entries + 1))
        size = self.users_at_once or BLOCK_CELLS // rated.columns + 1
        for first in range(0, rated.entries, size):
            some = singly.row_range(first, min(first + size, rated.entries))
            terms = self._own_scores(some, *every_pair(some.entries, items), device)
            found[first : first + some.entries] = terms.reshape(some.entries, len(items))
        return adding_up(found, self.score_at(query, *every_pair(1, items), device))

    def neighbours(self, side: Side, data: TrainingData, history: History) -> Scorer:
        """An item's weights, and for users the cosine of their sets of items."""
        if side == Side.USER:
            return Cosines(side, data, history)
        return replace(self, weighting=Weighting(blank_weight=0.0))


def pattern_of(rated: Csr, rows: Indices, items: Indices) -> Pattern:
    """Pairs with rising `rows`, with a row for each of `rated`."""
    return Pattern(rows.searchsorted(np.arange(len(rated.indptr), dtype=np.int32)), items)


@dataclass(frozen=True, eq=False)
class SparseScorer(ItemItemScorer):
    """A list reads only the weights of the user's items, and so is made on the host."""

    users_at_once = 8192
    least_weight = 1e-6  # so that popularity orders the items that have no other score

    weights: Csr
    _by_width: dict[int, tuple[FloatVector, Indices, "cpu.products.Scratch"]] = field(
        default_factory=dict
    )

    def _catalogue(self, width: int) -> tuple[FloatVector, Indices, "cpu.products.Scratch"]:
        """The shares, their order and scratch, for a catalogue that updates may have widened."""
        if (found := self._by_width.get(width)) is None:
            shares = np.pad(self._shares, (0, width - len(self._shares)))
            order = np.argsort(-shares, kind="stable").astype(np.int32)
            found = shares, order, cpu.products.Scratch(width)
            self._by_width.clear()
            self._by_width[width] = found
        return found

    def _product(self, rated: Csr) -> "cpu.products.Product":
        weights = self.weights
        return cpu.products.Product(rated.pattern, rated.values, weights.pattern, weights.values)

    def _dense_scores(self, device: Device, rated: Csr) -> FloatMatrix:
        """What the sparse part is added to."""
        return self._popularity_on(device, rated)

    def _parts(
        self, rated: Csr, rows: Indices, items: Indices, device: Device
    ) -> list[FloatVector]:
        scratch = self._catalogue(max([catalogue_width(rated.columns), *self._by_width]))[2]
        wanted, found = pattern_of(rated, rows, items), np.zeros(len(items), np.float32)
        cpu.products.add_entries(host_threads(device), self._product(rated), scratch, wanted, found)
        return [found]

    def width(self, items: int) -> int:
        return LANES

    @cached_property
    def _placed_weights(self) -> dict[object, tuple[Pattern, FloatVector]]:
        return {}

    def _scores_on(self, device: Device, rated: Csr) -> FloatMatrix:
        weights = remembered(
            self._placed_weights, type(device), lambda: self.weights.moved(device.put)
        )
        scores = self._dense_scores(device, rated)
        device.add_product(*rated.moved(device.put), *weights, scores)
        return scores

    def top_items(self, query: Query, offsets: FloatMatrix, n: int, device: Device) -> Lists:
        rated = self._preferences(query)
        shares, order, scratch = self._catalogue(offsets.shape[1])
        prior = cpu.products.Prior(self._popularity_weights(rated), shares, order)
        filters = device.get(offsets), query.highest_offset, query.masked
        product = self._product(rated)
        return cpu.products.top_items(host_threads(device), product, scratch, prior, *filters, n)
