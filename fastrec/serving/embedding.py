"""The form of most models: a dot product of a user's and an item's row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.ids import distinct_integers
from fastrec.devices import usable_cores
from fastrec.fitted import TrainingData, Updates
from fastrec.kernels import cpu
from fastrec.kernels.device import Device
from fastrec.kernels.layout import Array, Link, catalogue_width, pad
from fastrec.serving.codes import UNKNOWN, Ids
from fastrec.serving.cold_start import ColdStart
from fastrec.serving.factor_matrices import FactorMatrices, apply_link
from fastrec.serving.fold_in import Prior
from fastrec.serving.history import History, Row
from fastrec.serving.overlay import Overlay
from fastrec.serving.scorer import Change

_BATCH = 1000
Kept = TypeVar("Kept")


def _remembered(store: dict[Any, Any], key: Any, make: Callable[[], Kept]) -> Kept:
    if key not in store:
        store[key] = make()
    kept: Kept = store[key]
    return kept


@dataclass(frozen=True, eq=False)
class EmbeddingScorer:
    """A `FactorMatrices`, and rows for the ids that it lacks: from their features or their ratings."""

    scorer: FactorMatrices
    fitted: TrainingData
    ranks: bool
    moved: tuple[Overlay[Array], Overlay[Array]] = Overlay(), Overlay()
    _anchors: Overlay[Array] = field(default_factory=Overlay)  # see `updated`
    _growth: float = 1.0  # of the ratings since the fit
    _estimates: dict[Any, Any] = field(default_factory=dict)  # from the rows as they were fitted
    _item_cache: dict[Any, Any] = field(default_factory=dict)
    _cache: dict[Any, Any] = field(default_factory=dict)

    @property
    def width(self) -> int:
        return self.scorer.width

    def _rows(self, side: int, moved: Overlay[Array], codes: Array) -> Array:
        matrix = self.scorer.matrix(side)
        vectors: Array = matrix[codes.clip(UNKNOWN, len(matrix) - 1)]
        if found := moved.among(codes):
            places, rows, which = found
            vectors[places] = np.array(rows)[which]
        return vectors

    def vectors(self, side: int, ids: Ids) -> Array:
        vectors = self._rows(side, self.moved[side], ids.codes)
        if ids.features:
            cold = ids.codes < UNKNOWN
            features = ids.features.rows_or_empty(-2 - ids.codes[cold])
            vectors[cold] = self._cold_start(side).vectors(features)
        return vectors

    def vector_of(self, user: int) -> Array:
        if user in self.moved[0]:
            return self.moved[0][user][None]
        return self.scorer.users[user : user + 1]

    def fold_in(self, row: Row) -> Array:
        if not len(row[0]):
            return self.scorer.users[UNKNOWN:]
        return self._folding_prior(0).vectors(self._positions(0, self.moved[1], [row]))

    def score(self, device: Device, users: Ids, items: Ids, history: History) -> Array:
        scores = self.scorer.score(device, users.codes, items.codes)
        if not (users.features or items.features or any(self.moved)):
            return scores
        is_other = np.minimum(users.codes, items.codes) < UNKNOWN  # a row that `scorer` lacks
        for moved, ids in zip(self.moved, (users, items), strict=True):
            is_other |= moved.has(ids.codes)
        if len(others := np.flatnonzero(is_other)):
            left, rows = distinct_integers(users.codes[others])
            right, columns = distinct_integers(items.codes[others])
            vectors = (
                self.vectors(0, Ids(left, users.features)),
                self.vectors(1, Ids(right, items.features)),
            )
            scores[others] = FactorMatrices(*vectors, self.scorer.link).score(device, rows, columns)
        return scores

    def _all_rows(self, side: int, count: int) -> Array:
        if self.moved[side]:
            return self._rows(side, self.moved[side], np.arange(count))
        return self.scorer.matrix(side)[:count]

    def operands(
        self, device: Device, vectors: Array, seen: Csr, items: int
    ) -> tuple[Link, Array, Array | None]:
        if (key := ("catalogue", type(device))) not in self._item_cache:
            rows = self._all_rows(1, items)
            depth = 1 + int(np.flatnonzero(rows.any(axis=0)).max(initial=0))
            padding = (0, catalogue_width(items) - items), (0, 0)
            self._item_cache[key] = device.catalogue(np.pad(rows[:, :depth], padding))
        return self.scorer.link, device.put(vectors), self._item_cache[key]

    def all_scores(self, device: Device, vectors: Array, seen: Csr, items: int) -> Array:
        def columns() -> Array:
            return device.put(pad(self._all_rows(1, items).T, np.float32, catalogue_width(items)))

        right = _remembered(self._item_cache, ("columns", type(device)), columns)
        products = device.zeros((len(vectors), right.shape[1]), np.float32)
        device.matmul(device.put(vectors), right, products)
        scores = apply_link(device, self.scorer.link, device.get(products).ravel())
        return scores.reshape(products.shape)

    def similarities(self, side: int, code: int, data: TrainingData, history: History) -> Array:
        make = partial(self._unit_rows, side, len(data.vocabularies[side]))
        rows = _remembered(self._item_cache if side else self._cache, "unit rows", make)
        alike: Array = np.einsum("ij,j->i", rows, rows[code])
        return alike

    def updated(self, change: Change) -> Self:
        """Folds in the users who gave ratings, and the items that `fit` did not see.

        If users and new items were each fitted to the other, call after call, they would chase
        each other outwards. So new items are fitted to the users' anchors: their vectors as the
        fitted items alone would make them. Users are then fitted to all of their items.
        """
        count, history = len(self.fitted.items), change.history
        users, growth = np.unique(change.users).tolist(), self._growth_by(change.data)
        shifted = np.unique(change.users[change.items < count]).tolist()  # their anchors move
        touched = np.concatenate([change.items, *(history.row(user)[0] for user in shifted)])
        stale = np.unique(touched[touched >= count]).tolist()
        raters = {
            item: change.raters[item]
            for item in (stale if growth == self._growth else sorted(change.raters))
        }

        needed = np.unique(np.concatenate([change.users, *(own for own, _ in raters.values())]))
        lacking = needed[history.changed.has(needed) & ~self._anchors.has(needed)].tolist()
        anchors = self._anchors | self._folded_users(sorted({*shifted, *lacking}), history, None)
        items = self.moved[1] | self._folded_items(raters, anchors, growth)
        with_new_items = [user for user in users if history.row(user)[0][-1] >= count]
        vectors = {user: anchors[user] for user in users}
        vectors |= self._folded_users(with_new_items, history, items)
        return replace(
            self,
            moved=(self.moved[0] | vectors, items),
            _anchors=anchors,
            _growth=growth,
            _item_cache={} if raters else self._item_cache,
            _cache={},
        )

    def restored(self, updates: Updates) -> Self:
        codes = updates.user_codes.tolist(), range(len(self.fitted.items), len(updates.items))
        users, items = (
            moved
            | dict(zip(own, vectors.astype(np.float32).reshape(len(own), self.width), strict=True))
            for moved, own, vectors in zip(
                self.moved, codes, (updates.user_vectors, updates.item_vectors), strict=True
            )
        )
        return replace(self, moved=(users, items), _item_cache={}, _cache={})

    def _growth_by(self, data: TrainingData) -> float:
        """Under ranking, more ratings in all mean that more users have passed an item over.

        It rises in steps of a tenth, since each step changes every new item.
        """
        if not self.ranks:
            return 1.0
        ratio = data.item_counts[: len(self.fitted.items)].sum() / self.fitted.history.entries
        return float(1.1 ** (np.log(max(ratio, 1)) // np.log(1.1)))

    def _folded_users(
        self, users: list[int], history: History, new_items: Overlay[Array] | None
    ) -> dict[int, Array]:
        """A fitted row moves by the difference that the new ratings make, and keeps the rest."""
        prior, count, vectors = self._folding_prior(0), len(self.fitted.items), dict[int, Array]()
        for first in range(0, len(users), _BATCH):
            batch = users[first : first + _BATCH]
            old, new = list(map(history.fitted_row, batch)), list(map(history.row, batch))
            if new_items is None:
                new = [(codes[codes < count], values[codes < count]) for codes, values in new]
            before, after = np.split(self._positions(0, new_items or Overlay(), old + new), 2)
            codes = np.array(batch)
            is_fitted = (codes < len(self.fitted.users))[:, None]
            starts = np.where(is_fitted, self._rows(0, Overlay(), codes), prior.mean)
            vectors.update(zip(batch, prior.vectors(after - before, starts), strict=True))
        return vectors

    def _folded_items(
        self, raters: dict[int, Row], anchors: Overlay[Array], growth: float
    ) -> dict[int, Array]:
        items, vectors = list(raters), dict[int, Array]()
        for first in range(0, len(items), _BATCH):
            batch = items[first : first + _BATCH]
            positions = self._positions(1, anchors, [raters[item] for item in batch], 1 / growth)
            found = self._folding_prior(1).vectors(positions)
            if self.ranks:
                found *= self._folding_prior(0).left_by_zeros(found)[:, None]
            vectors.update(zip(batch, found, strict=True))
        return vectors

    def _fitted_rows(self, side: int) -> Array:
        return self.scorer.matrix(side)[: len(self.fitted.vocabularies[side])]

    def _cold_start(self, side: int) -> ColdStart:
        def make() -> ColdStart:
            features, fallback = self.fitted.feature_rows(side), self.scorer.matrix(side)[UNKNOWN]
            assert features
            return ColdStart.of(
                features, self._fitted_rows(side), self.fitted.counts(side), fallback
            )

        return _remembered(self._estimates, ("cold start", side), make)

    def _prior(self, side: int) -> Prior:
        def make() -> Prior:
            return Prior.of(self._fitted_rows(side), self.fitted.counts(side), self.scorer.link)

        return _remembered(self._estimates, ("prior", side), make)

    def _folding_prior(self, side: int) -> Prior:
        def make() -> Prior:
            others = self._fitted_rows(1 - side)
            if self.ranks:
                return self._prior(side).given_nothing_seen(others)
            return self._prior(side).with_room_for_a_bias(len(self._fitted_rows(side)), others)

        return _remembered(self._estimates, ("folding prior", side), make)

    def _positions(
        self, side: int, moved: Overlay[Array], rows: Sequence[Row], weight: float = 1.0
    ) -> Array:
        """Where ids with these ratings lie in their prior. `moved` has the other side's rows."""
        target = self.fitted.scale.preferences if self.ranks else self.fitted.scale.standardise
        rows = [(codes, target(values)) for codes, values in rows]
        return self._folding_prior(side).positions(
            partial(self._rows, 1 - side, moved), rows, weight
        )

    def _unit_rows(self, side: int, count: int) -> Array:
        """Their dot products are the correlation of two ids' scores, beyond what all ids share."""
        rows = self._all_rows(side, count) - self._prior(side).mean.astype(np.float32)
        root = self._prior(1 - side).root.astype(np.float32)
        cpu.blas.matmul(
            usable_cores(), rows, root, units := np.empty((count, root.shape[1]), np.float32)
        )
        units /= np.maximum(np.sqrt(np.einsum("ij,ij->i", units, units)), 1e-6)[:, None]
        return units
