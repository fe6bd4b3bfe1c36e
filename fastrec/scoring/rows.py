"""The form of most models: a dot product of a user's and an item's row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.ids import distinct_integers
from fastrec.devices import usable_cores
from fastrec.fitted import Known
from fastrec.kernels import cpu
from fastrec.kernels.device import Device
from fastrec.kernels.layout import Array, Link, catalogue_width, pad
from fastrec.scoring.codes import UNKNOWN, Ids
from fastrec.scoring.cold import ColdStart
from fastrec.scoring.folding import Prior
from fastrec.scoring.history import Change, History, Row
from fastrec.scoring.scorer import Scorer, apply_link

_BATCH = 1000
Kept = TypeVar("Kept")


def _remembered(store: dict[Any, Any], key: Any, make: Callable[[], Kept]) -> Kept:
    if key not in store:
        store[key] = make()
    kept: Kept = store[key]
    return kept


@dataclass(frozen=True, eq=False)
class Rows:
    """A `Scorer`, and rows for the ids that it lacks: from their features or their ratings."""

    scorer: Scorer
    fitted: Known
    ranks: bool
    _estimates: dict[Any, Any] = field(default_factory=dict)  # from the rows as they were fitted
    _cache: dict[Any, Any] = field(default_factory=dict)

    @property
    def width(self) -> int:
        return self.scorer.width

    def vectors(self, side: int, ids: Ids) -> Array:
        vectors = self.scorer.matrix(side)[np.maximum(ids.codes, UNKNOWN)]
        if ids.features:
            cold = ids.codes < UNKNOWN
            features = ids.features.rows_or_empty(-2 - ids.codes[cold])
            vectors[cold] = self._cold_start(side).vectors(features)
        return vectors

    def vector_of(self, user: int) -> Array:
        return self.scorer.users[user : user + 1]

    def stranger(self, row: Row) -> Array:
        if not len(row[0]):
            return self.scorer.users[UNKNOWN:]
        prior = self._folding_prior(0)
        vectors: Array = prior.mean + self._positions(0, [row]) @ prior.root.T
        return vectors.astype(np.float32)

    def score(self, device: Device, users: Ids, items: Ids, history: History) -> Array:
        scores = self.scorer.score(device, users.codes, items.codes)
        if users.features or items.features:
            cold = np.flatnonzero(np.minimum(users.codes, items.codes) < UNKNOWN)
            left, rows = distinct_integers(users.codes[cold])
            right, columns = distinct_integers(items.codes[cold])
            vectors = (
                self.vectors(0, Ids(left, users.features)),
                self.vectors(1, Ids(right, items.features)),
            )
            scores[cold] = Scorer(*vectors, self.scorer.link).score(device, rows, columns)
        return scores

    def operands(
        self, device: Device, vectors: Array, seen: Csr, items: int
    ) -> tuple[Link, Array, Array | None]:
        return self.scorer.link, device.put(vectors), self.scorer.catalogue(device, items)

    def all_scores(self, device: Device, vectors: Array, seen: Csr, items: int) -> Array:
        def columns() -> Array:
            return device.put(pad(self.scorer.items[:items].T, np.float32, catalogue_width(items)))

        right = _remembered(self._cache, ("columns", type(device)), columns)
        products = device.zeros((len(vectors), right.shape[1]), np.float32)
        device.matmul(device.put(vectors), right, products)
        scores = apply_link(device, self.scorer.link, device.get(products).ravel())
        return scores.reshape(products.shape)

    def similarities(self, side: int, code: int, known: Known, history: History) -> Array:
        make = partial(self._unit_rows, side, len(known.vocabularies[side]))
        rows = _remembered(self._cache, ("unit rows", side), make)
        alike: Array = np.einsum("ij,j->i", rows, rows[code])
        return alike

    def with_room(self, users: int, items: int) -> Self:
        for side in (0, 1):  # estimate now, before any fitted row moves
            self._folding_prior(side)
            if self.fitted.features[side]:
                self._cold_start(side)
        return replace(self, scorer=self.scorer.with_room(users, items), _cache={})

    def move(self, side: int, changes: Sequence[Change]) -> None:
        """A fitted row moves by the difference that the new ratings make, and keeps the rest."""
        matrix = self.scorer.matrix(side)
        for first in range(0, len(changes), _BATCH):
            codes, old, new = zip(*changes[first : first + _BATCH], strict=True)
            before, after = np.split(self._positions(side, old + new), 2)
            had_some, prior = np.array([len(row[0]) > 0 for row in old]), self._folding_prior(side)
            starts = np.where(had_some[:, None], matrix[list(codes)], prior.mean)
            matrix[list(codes)] = starts + (after - before) @ prior.root.T
            if side:
                self.scorer.forget_items()

    def assign(self, side: int, codes: Array, vectors: Array) -> None:
        self.scorer.matrix(side)[codes] = vectors.reshape(len(codes), self.width)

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
        if not self.ranks:
            return self._prior(side)
        narrow = partial(self._prior(side).given_nothing_seen, self._fitted_rows(1 - side))
        return _remembered(self._estimates, ("ranking prior", side), narrow)

    def _positions(self, side: int, rows: Sequence[Row]) -> Array:
        """Where users, or items, with these ratings lie in their prior."""
        target = self.fitted.scale.preferences if self.ranks else self.fitted.scale.standardise
        rows = [(codes, target(values)) for codes, values in rows]
        return self._folding_prior(side).positions(self.scorer.matrix(1 - side), rows)

    def _unit_rows(self, side: int, count: int) -> Array:
        """Their dot products are the correlation of two ids' scores, beyond what all ids share."""
        rows = self.scorer.matrix(side)[:count] - self._prior(side).mean.astype(np.float32)
        root = self._prior(1 - side).root.astype(np.float32)
        cpu.blas.matmul(
            usable_cores(), rows, root, units := np.empty((count, root.shape[1]), np.float32)
        )
        units /= np.maximum(np.sqrt(np.einsum("ij,ij->i", units, units)), 1e-6)[:, None]
        return units
