"""The form of most models: a dot product of a user's and an item's row."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.ids import distinct_integers
from fastrec.fitted import Known
from fastrec.kernels import cpu
from fastrec.kernels.device import Device
from fastrec.kernels.layout import Array, Link, catalogue_width, pad
from fastrec.scoring.codes import UNKNOWN, Ids
from fastrec.scoring.cold import ColdStart
from fastrec.scoring.folding import Prior
from fastrec.scoring.history import EMPTY, History, Row
from fastrec.scoring.scorer import Scorer, apply_link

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
        vector = self._fold_in(0, row) if len(row[0]) else self.scorer.users[UNKNOWN]
        return vector[None].astype(np.float32)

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
            self._fold_in(side, EMPTY)
            if self.fitted.features[side]:
                self._cold_start(side)
        return replace(self, scorer=self.scorer.with_room(users, items), _cache={})

    def move(self, side: int, code: int, old: Row, new: Row) -> None:
        """A fitted row moves by the difference that the new ratings make, and keeps the rest."""
        matrix = self.scorer.matrix(side)
        start = matrix[code] - self._fold_in(side, old) if len(old[0]) else 0
        matrix[code] = start + self._fold_in(side, new)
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

    def _fold_in(self, side: int, row: Row) -> Array:
        """The row of a user, or an item, with these ratings."""
        prior, scale = self._prior(side), self.fitted.scale
        if self.ranks:
            narrow = partial(prior.given_nothing_seen, self._fitted_rows(1 - side))
            prior = _remembered(self._estimates, ("ranking prior", side), narrow)
        targets = scale.preferences(row[1]) if self.ranks else scale.standardise(row[1])
        return prior.solve(self.scorer.matrix(1 - side)[row[0]], targets)

    def _unit_rows(self, side: int, count: int) -> Array:
        """Their dot products are the correlation of two ids' scores, beyond what all ids share."""
        rows = self.scorer.matrix(side)[:count] - self._prior(side).mean.astype(np.float32)
        with cpu.blas.one_blas_thread:
            rows = rows @ self._prior(1 - side).root.astype(np.float32)
        units: Array = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-6)
        return units
