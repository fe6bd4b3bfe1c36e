"""What users did, in the order in which they did it."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fastrec.data.csr import Csr, positions
from fastrec.devices import usable_cores
from fastrec.kernels import cpu
from fastrec.kernels.layout import FloatArray, FloatVector, Indices, Offsets


def damped(weights: FloatArray) -> FloatArray:
    """How many plain events each weight is worth: 1 for 1, 2 for 15 and 3 for 511, signs kept.

    Coming back says more about a user than ordering in bulk does.
    """
    counts: FloatArray = np.sign(weights) * np.sqrt(np.log1p(np.abs(weights)) / math.log(2))
    return counts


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
        The event's weight, or the rating.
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
        order, (distinct, ranks) = positions(len(users)), np.unique(dated, return_inverse=True)
        keys = ranks.astype(order.dtype)
        cpu.grouping.sort_rows(usable_cores(), matrix.indptr, keys, order, len(distinct))
        return cls(matrix.indptr, users, *matrix.at(order), dated[order])
