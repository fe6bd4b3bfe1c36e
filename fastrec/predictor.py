"""From the user's ids to ratings, for ids that are known, known by their features, or unknown."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np

from fastrec.cold import ColdStart
from fastrec.data.csr import Csr
from fastrec.data.features import Features, as_features
from fastrec.data.ids import Vocabulary, as_id_column, distinct_integers
from fastrec.errors import DataError, UnknownIdError, counted, warn
from fastrec.fitted import SIDES, Known
from fastrec.folding import Prior
from fastrec.history import EMPTY, History, Row, merged
from fastrec.kernels.device import Device
from fastrec.kernels.layout import Array
from fastrec.scoring import ItemWeights, Scorer

UNKNOWN = -1
Kept = TypeVar("Kept")


@dataclass(frozen=True, eq=False)
class Ids:
    """One side of some pairs. A code of -2 - k stands for an id with row k of `features`."""

    codes: Array
    features: Csr | None = None

    @classmethod
    def of(
        cls, ids: Vocabulary, codes: Array, known: Known, side: int, given: Features | None = None
    ) -> Self:
        """For the ids at `codes` in `ids`. `given` features come before those that `fit` had."""
        found = known.vocabularies[side].lookup(ids.labels)
        parts: list[Csr] = []
        for features in filter(None, (given, known.features[side])):
            if len(new := np.flatnonzero(found == UNKNOWN)):
                rows = features.ids.lookup(ids.labels[new])
                first = sum(part.shape[0] for part in parts)
                found[new[rows >= 0]] = -2 - first - np.arange(np.count_nonzero(rows >= 0))
                parts.append(features.matrix.rows_or_empty(rows[rows >= 0]))
        return cls(
            found.take(codes), Csr.stacked(parts) if found.min(initial=0) < UNKNOWN else None
        )

    def take(self, rows: Array | slice) -> Self:
        return type(self)(self.codes[rows], self.features)

    @classmethod
    def given(cls, ids: Any, known: Known, side: int, features: Any) -> Self:
        """From a column of the user's own ids, and any features that came with them."""
        if features is not None:
            if not known.features[side]:
                raise DataError(f"the model was fitted without {SIDES[side]} features")
            features = as_features(features, SIDES[side], known.features[side])
        return cls.of(*Vocabulary.encode(ids), known, side, features)


def paired(users: Ids, items: Ids) -> tuple[Ids, Ids]:
    """Sides of one length, where a single id is repeated."""
    lengths = len(users.codes), len(items.codes)
    if lengths[0] == lengths[1]:
        return users, items
    if 1 not in lengths:
        raise DataError(f"got {counted(lengths[0], 'user')} but {counted(lengths[1], 'item')}")
    left, right = map(np.array, np.broadcast_arrays(users.codes, items.codes))
    return Ids(left, users.features), Ids(right, items.features)


@dataclass(frozen=True, eq=False)
class Predictor:
    """A fitted model as it stands, after any updates."""

    fitted: Known
    known: Known  # with the ids and item counts of now
    scorer: Scorer | ItemWeights
    ranks: bool
    history: History
    raters: dict[int, Row] = field(default_factory=dict)  # of the items that `fit` did not see
    _lasting: dict[Any, Any] = field(default_factory=dict)  # what updates leave true
    _cache: dict[Any, Any] = field(default_factory=dict)

    def succeeded_by(self, known: Known, scorer: Scorer | ItemWeights) -> Self:
        """What is estimated from the fitted vectors is estimated now, before any of them moves."""
        for side in (0, 1) if isinstance(self.scorer, Scorer) else ():
            self.fold_in(side, EMPTY)
            if self.fitted.features[side]:
                self._cold_start(side)
        return replace(self, known=known, scorer=scorer, _cache={})

    def cached(self, key: Any, make: Callable[[], Kept], lasting: bool = False) -> Kept:
        store = self._lasting if lasting else self._cache
        if key not in store:
            store[key] = make()
        kept: Kept = store[key]
        return kept

    def restore(self, scores: Array, clip: bool = True) -> Array:
        return scores.astype(np.float64) if self.ranks else self.known.scale.restore(scores, clip)

    def targets(self, ratings: Array) -> Array:
        scale = self.known.scale
        return scale.preferences(ratings) if self.ranks else scale.standardise(ratings)

    def predict(self, device: Device, users: Ids, items: Ids, clip: bool = True) -> Array:
        if isinstance(self.scorer, ItemWeights):
            return self._predict_from_history(device, users.codes, items.codes)
        scores = self.scorer.score(device, users.codes, items.codes)
        if users.features or items.features:
            cold = np.flatnonzero(np.minimum(users.codes, items.codes) < UNKNOWN)
            left, rows = distinct_integers(users.codes[cold])
            right, columns = distinct_integers(items.codes[cold])
            vectors = (
                self._vectors(0, Ids(left, users.features)),
                self._vectors(1, Ids(right, items.features)),
            )
            scores[cold] = Scorer(*vectors, self.scorer.link).score(device, rows, columns)
        return self.restore(scores, clip)

    def _predict_from_history(self, device: Device, users: Array, items: Array) -> Array:
        distinct, rows = distinct_integers(users)
        order, scores = np.argsort(rows, kind="stable"), np.zeros(len(rows))
        firsts = np.arange(0, len(distinct), size := (1 << 22) // self.scorer.width + 1)
        groups = np.split(order, np.searchsorted(rows[order], firsts[1:]))
        for first, pairs in zip(firsts, groups, strict=False):
            seen = self.history.rows(distinct[first : first + size])
            block, _ = self.operands(device, None, seen)
            scores[pairs] = device.get(block)[rows[pairs] - first, items[pairs]]  # -1 is padding
        return scores

    def _matrix(self, side: int) -> Array:
        assert isinstance(self.scorer, Scorer)
        return self.scorer.matrix(side)

    def _vectors(self, side: int, ids: Ids) -> Array:
        vectors = self._matrix(side)[np.maximum(ids.codes, UNKNOWN)]
        if ids.features:
            cold = ids.codes < UNKNOWN
            features = ids.features.rows_or_empty(-2 - ids.codes[cold])
            vectors[cold] = self._cold_start(side).vectors(features)
        return vectors

    def user_vectors(self, users: Ids) -> Array | None:
        return self._vectors(0, users) if isinstance(self.scorer, Scorer) else None

    def one_user(self, code: int) -> tuple[Array | None, Csr]:
        """`user_vectors` and `history.rows` for one known user, in a microsecond or two."""
        items, values = self.history.row(code)
        vectors = self.scorer.users[code : code + 1] if isinstance(self.scorer, Scorer) else None
        return vectors, Csr(np.array((0, len(items)), np.int64), items, values, 0)

    def operands(
        self, device: Device, vectors: Array | None, seen: Csr
    ) -> tuple[Array, Array | None]:
        """`left` and `catalogue` for `Device.top_items`."""
        if isinstance(self.scorer, ItemWeights):
            return self.scorer.scores(device, seen.with_values(self.targets(seen.values))), None
        assert vectors is not None
        return device.put(vectors), self.scorer.catalogue(device, len(self.known.items))

    def _fitted_vectors(self, side: int) -> Array:
        return self._matrix(side)[: len(self.fitted.vocabularies[side])]

    def _cold_start(self, side: int) -> ColdStart:
        def make() -> ColdStart:
            features, fallback = self.fitted.feature_rows(side), self._matrix(side)[-1]
            assert features
            return ColdStart.of(
                features, self._fitted_vectors(side), self.fitted.counts(side), fallback
            )

        return self.cached(("cold start", side), make, lasting=True)

    def prior(self, side: int) -> Prior:
        def make() -> Prior:
            return Prior.of(self._fitted_vectors(side), self.fitted.counts(side), self.scorer.link)

        return self.cached(("prior", side), make, lasting=True)

    def fold_in(self, side: int, row: Row) -> Array:
        """The scoring row of a user, or an item, with these ratings."""
        prior = self.prior(side)
        if self.ranks:
            narrow = partial(prior.given_nothing_seen, self._fitted_vectors(1 - side))
            prior = self.cached(("ranking prior", side), narrow, lasting=True)
        return prior.solve(self._matrix(1 - side)[row[0]], self.targets(row[1]))

    def stranger(self, row: Row) -> Array | None:
        """`user_vectors` for someone with these ratings."""
        if isinstance(self.scorer, ItemWeights):
            return None
        vector = self.fold_in(0, row) if len(row[0]) else self._matrix(0)[UNKNOWN]
        return vector[None].astype(np.float32)

    def row_of(self, items: Any) -> Row:
        """From a mapping of items to ratings, or a list of liked items."""
        rated, scale = isinstance(items, Mapping), self.known.scale
        codes = self.known.items.lookup(as_id_column(items))
        try:
            values = np.array(
                [*items.values()] if rated else [scale.ceiling] * len(codes), np.float32
            )
        except (TypeError, ValueError):
            values = np.array(np.nan)
        if values.shape != codes.shape or not np.isfinite(values).all():
            raise DataError("each item's rating must be a finite number")
        if unseen := int(np.count_nonzero(codes < 0)):
            if unseen == len(codes):
                raise UnknownIdError("none of these items was in training")
            warn(f"ignored {counted(unseen, 'item')} unseen in training")
        return merged(EMPTY, (codes[codes >= 0][::-1], values[codes >= 0][::-1]))
