"""An earlier fit, in the rows of a later one on more data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastrec.data.csr import offsets
from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.errors import DataError
from fastrec.kernels.layout import FloatArray, FloatVector, Indices
from fastrec.storage.fitted import Fitted

_DRAWS = 4  # ratings that are looked up, for each new one that is wanted


@dataclass(frozen=True, eq=False)
class WarmStart:
    fitted: Fitted
    data: TrainingData  # of the later fit
    sides: Mapping[str, Side]  # of the learned arrays that have a row for each user or item
    rows: tuple[Indices, Indices]  # each id's code in the earlier fit, or -1
    shares: tuple[FloatVector, FloatVector]  # of each id's ratings, that the earlier fit had

    @classmethod
    def of(cls, fitted: Fitted, data: TrainingData, sides: Mapping[str, Side]) -> Self:
        before = fitted.data
        rows = [before.vocabularies[side].lookup(data.vocabularies[side].labels) for side in Side]
        if rows[Side.ITEM].max() < 0:  # the users may all be new, as sessions are
            raise DataError("the warm start has none of these items; are the ids spelled alike?")
        users, items = (
            (np.append(before.counts(side), 0)[rows[side]] / data.counts(side)).clip(max=1)
            for side in Side
        )
        return cls(fitted, data, sides, (rows[0], rows[1]), (users, items))

    @property
    def trust(self) -> float:
        return float(self.fitted.learned["trust"])

    def new_pairs(self, most: int, rng: np.random.Generator) -> tuple[Indices, Indices]:
        """Up to `most`, and up to half, of the pairs that are new though both their ids are not."""
        before, now = self.fitted.data.history.local, self.data.history.local
        shares, counts = self.shares[Side.USER], self.data.counts(Side.USER)
        grown = np.flatnonzero((shares > 0) & (shares < 1)).astype(np.int32)
        if not (before and before.entries and now and len(grown)):
            return grown[:0], grown[:0]
        starts = offsets(counts[grown])
        drawn = np.sort(rng.choice(starts[-1], min(_DRAWS * most, starts[-1]), replace=False))
        users = grown[places := starts.searchsorted(drawn, "right") - 1]
        items = now.indices[now.indptr[users] + drawn - starts[places]]
        rows, columns = self.rows[Side.USER][users], self.rows[Side.ITEM][items]
        new = np.flatnonzero((columns >= 0) & (before.find(rows, columns) < 0))
        kept = rng.permutation(new)[
            : min(most, int(np.sum(counts[grown] * (1 - shares[grown]))) // 2)
        ]
        return users[kept], items[kept]

    def onto(self, name: str, fresh: FloatArray, factor: float = 1.0) -> FloatArray:
        """A copy of `fresh`, with `factor` times the earlier array of this name wherever it can.

        New ids, and any further factors or units, keep their fresh values.
        """
        start, earlier = fresh.copy(), self.fitted.learned.get(name)
        if earlier is None:
            return start
        shared = [slice(min(sizes)) for sizes in zip(earlier.shape, fresh.shape, strict=True)]
        if name in self.sides:
            shared_columns = slice(None), *shared[1:]
            known = np.flatnonzero((rows := self.rows[self.sides[name]]) >= 0)
            start[*shared_columns][known] = factor * earlier[*shared_columns][rows[known]]
        else:
            start[*shared] = factor * earlier[*shared]
        return start
