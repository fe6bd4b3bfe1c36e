"""What users did, in the order in which they did it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fastrec.data.csr import Csr
from fastrec.kernels.layout import FloatVector, Indices, Offsets


@dataclass(frozen=True, eq=False)
class Events:
    """Each user's events, oldest first. A user may have an item more than once.

    Attributes
    ----------
    indptr : array of int64
        The events of user u are at `indptr[u]:indptr[u + 1]`.
    users, items : array of int32
        Each event's user and item, as positions in `TrainingData.users` and `.items`.
    weights : array of float32
        The rating, or 1 in data without ratings.
    times : array of float64
        NaN for an undated event. Those come last.
    """

    indptr: Offsets
    users: Indices
    items: Indices
    weights: FloatVector
    times: FloatVector

    @classmethod
    def of(cls, matrix: Csr, times: NDArray[np.number] | None) -> Self:
        """An event for each entry. Those with equal times, or none, keep their order."""
        users = matrix.entry_rows()
        dated = np.full(len(users), np.nan) if times is None else times.astype(np.float64)
        order = np.lexsort((dated, users))
        return cls(matrix.indptr, users, *matrix.at(order), dated[order])
