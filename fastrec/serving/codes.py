"""The user's ids as codes: known, known by their features, or unknown."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.features import Features, as_features
from fastrec.data.ids import Vocabulary
from fastrec.errors import DataError, counted
from fastrec.fitted import SIDES, TrainingData
from fastrec.kernels.layout import Array

UNKNOWN = -1


@dataclass(frozen=True, eq=False)
class Ids:
    """One side of some pairs. A code of -2 - k stands for an id with row k of `features`."""

    codes: Array
    features: Csr | None = None

    @classmethod
    def of(
        cls,
        ids: Vocabulary,
        codes: Array,
        data: TrainingData,
        side: int,
        given: Features | None = None,
    ) -> Self:
        """For the ids at `codes` in `ids`. `given` features come before those that `fit` had."""
        found = data.vocabularies[side].lookup(ids.labels)
        parts: list[Csr] = []
        for features in filter(None, (given, data.features[side])):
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
    def given(cls, ids: Any, data: TrainingData, side: int, features: Any) -> Self:
        """From a column of the user's own ids, and any features that came with them."""
        if features is not None:
            if not data.features[side]:
                raise DataError(f"the model was fitted without {SIDES[side]} features")
            features = as_features(features, SIDES[side], data.features[side])
        if (codes := data.vocabularies[side].codes_if_known(ids)) is not None:
            return cls(codes)
        return cls.of(*Vocabulary.encode(ids), data, side, features)


def paired(users: Ids, items: Ids) -> tuple[Ids, Ids]:
    """Sides of one length, where a single id is repeated."""
    lengths = len(users.codes), len(items.codes)
    if lengths[0] == lengths[1]:
        return users, items
    if 1 not in lengths:
        raise DataError(f"got {counted(lengths[0], 'user')} but {counted(lengths[1], 'item')}")
    left, right = map(np.array, np.broadcast_arrays(users.codes, items.codes))
    return Ids(left, users.features), Ids(right, items.features)
