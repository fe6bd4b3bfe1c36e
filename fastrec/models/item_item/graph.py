"""The graph of items that `item-knn` and `graph-filter` learn from."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fastrec.data.csr import Csr, offsets
from fastrec.data.training_data import TrainingData
from fastrec.devices import usable_cores
from fastrec.kernels import cpu
from fastrec.kernels.layout import FloatMatrix, FloatVector, Indices
from fastrec.settings import COUNT, NON_NEGATIVE

_MOST_PAIRED = 256  # of a longer history, each item is paired with an evenly spaced sample
NEIGHBOURS = COUNT, "How many sparse weights each item keeps."
ACTIVITY_DAMPING = NON_NEGATIVE, "How little long histories count."
POPULARITY_DAMPING = NON_NEGATIVE, "How far popular items are held back."


@dataclass(frozen=True, eq=False)
class ItemGraph:
    """G = AᵀA, for A = diag(d^(-β/2)) T diag(λ^-½). Nothing here has the size of G."""

    by_user: Csr  # A
    by_item: Csr
    penalties: FloatVector  # λ
    counts: FloatVector  # of each item's ratings

    @classmethod
    def of(cls, data: TrainingData, activity_damping: float) -> Self:
        ratings, counts = data.ratings(), data.item_counts.astype(np.float32)
        activity, penalties = ratings.row_counts(), 0.7 + 0.07 * counts
        values = data.scale.preferences(ratings.values).clip(0)
        values *= np.repeat(activity.astype(np.float32) ** (-activity_damping / 2), activity)
        values *= (penalties**-0.5).take(ratings.indices)
        matrix = ratings.with_values(values)
        return cls(matrix, matrix.transposed(), penalties, counts)

    def scales(self, popularity_damping: float) -> FloatVector:
        """s = c^α λ^-½. A filter W of G weighs the history as diag(s) W diag(1 / s)."""
        scales: FloatVector = self.counts**popularity_damping * self.penalties**-0.5
        return scales

    def nearest(self, size: int, threads: int) -> Csr:
        """The `size` largest entries off the diagonal in each row of G."""
        left, right, items = self.by_item, self.by_user, len(self.counts)
        product = cpu.products.Product(left.pattern, left.values, right.pattern, right.values)
        columns, values = cpu.products.top_of_rows(threads, product, min(size, items), _MOST_PAIRED)
        return as_csr(columns, values)


def as_csr(columns: Indices, values: FloatMatrix) -> Csr:
    """A square matrix from each row's columns and values, where a column of -1 is no entry."""
    is_kept = columns >= 0
    indptr = offsets(np.count_nonzero(is_kept, axis=1))
    return Csr(indptr, columns[is_kept], values[is_kept], len(columns))


def rescaled(weights: Csr, rows: FloatVector, columns: FloatVector) -> Csr:
    """diag(rows) W diag(columns)"""
    values = weights.values * np.repeat(rows, weights.row_counts())
    values *= cpu.grouping.take(usable_cores(), columns, weights.indices)
    return weights.with_values(values)
