"""When ratings were given, as a model keeps it so that `update` can tell old from new."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fastrec.kernels.layout import FloatVector, Integers

_CHUNK = 1 << 20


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

    def only(self, entries: Integers) -> Self:
        return self if self.values is None else type(self)(self.values[entries], self.latest)

    def taken(self, entries: Integers) -> Self:
        """As `only`, with the latest of those entries, so that a split hides the future."""
        if self.values is None or not len(entries):
            return self.only(entries)
        return type(self)(values := self.values[entries], float(np.fmax.reduce(values)))
