"""When ratings were given, as a model keeps it so that `update` can tell old from new."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fastrec.kernels.layout import FloatVector, Integers, Offsets

_CHUNK = 1 << 20
_SAMPLED_USERS = _CHUNK // 100  # the first so many decide whether times are only places


@dataclass(frozen=True, eq=False)
class Times:
    """The time of each entry of a matrix of ratings, and the latest of them."""

    # NaN where undated; None if only the latest is known, as on a cluster.
    values: NDArray[np.uint32 | np.floating] | None
    latest: float

    @classmethod
    def of(cls, timestamps: FloatVector, order: Integers) -> Self:
        """`timestamps[order]`, in half the memory if all are whole seconds from 1970 to 2106."""
        latest, values = float(np.fmax.reduce(timestamps)), np.empty(len(order), np.uint32)
        for first in range(0, len(order), _CHUNK):
            part = timestamps.take(order[first : first + _CHUNK])
            with np.errstate(invalid="ignore"):
                values[first : first + _CHUNK] = part
            if not np.array_equal(values[first : first + _CHUNK], part):
                return cls(timestamps[order], latest)
        return cls(values, latest)

    def are_places(self, indptr: Offsets) -> bool:
        """Whether they only number each user's rows, and so are no clock that the users share."""
        counts = np.diff(indptr[:_SAMPLED_USERS])
        if self.values is None or not (is_long := counts > 1).any():
            return False
        values = self.values[: counts.sum()].astype(np.float64)
        lengths = np.maximum.reduceat(values, indptr[: len(counts)]) - values.min() + 1
        return bool(np.mean((lengths == counts)[is_long]) > 0.5)

    def only(self, entries: Integers) -> Self:
        return self if self.values is None else type(self)(self.values[entries], self.latest)

    def taken(self, entries: Integers) -> Self:
        """As `only`, with the latest of those entries, so that a split hides the future."""
        if self.values is None or not len(entries):
            return self.only(entries)
        return type(self)(values := self.values[entries], float(np.fmax.reduce(values)))
