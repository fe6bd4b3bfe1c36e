"""Tells ratings from counts by their values, and weighs events by their type."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Self

import numpy as np

from fastrec.errors import SettingError
from fastrec.kernels.layout import FloatVector, Integers

EventWeights = Mapping[str, float] | Mapping[int, float] | str

TOP_OF_SCALES = 10  # values from 0 to this are never taken for counts, unless all are 1
_CHUNK, _BINS = 1 << 18, 1 << 16
_FEW = 10  # so few values may all be 1, or have one -1, by chance
_AGAINST = re.compile(
    r"dislik|unlik|unfollow|unsubscrib|unfav|return|remov|refund|cancel|delet|downvot|reject"
    r"|thumbs?.?down|not.?(interested|recommended)|^(down|hated?|negative)$",
    re.IGNORECASE,
)


def means_dislike(word: str) -> bool:
    return _AGAINST.search(word) is not None


def parse_event_weights(weights: EventWeights) -> dict[str, float]:
    """By each type's spelling in lower case. Text is as the flag takes it."""
    try:
        if isinstance(weights, str):
            pairs = (each.rsplit("=", 1) for each in weights.split(","))
            weights = {name: float(weight) for name, weight in pairs}
        if all(isinstance(each, Real) and abs(each) < 1e6 for each in weights.values()):
            return {str(name).strip().casefold(): float(each) for name, each in weights.items()}
    except (ValueError, AttributeError):
        pass
    raise SettingError(
        "--event-weights (event_weights=) must give each type a number within a million of 0, "
        f"such as view=1,purchase=5, not {weights!r}"
    )


def weigh(values: FloatVector, factors: FloatVector) -> None:
    """Multiply in place. A blank counts 1, and a return of -2 items stays negative."""
    for first in range(0, len(values), _CHUNK):
        part, by = values[first : first + _CHUNK], factors[first : first + _CHUNK]
        part[np.isnan(part)] = 1
        np.abs(part, out=part, where=by < 0)
        part *= by


@dataclass(frozen=True, eq=False)
class Tally:
    """How often each value occurs, to 8 bits of precision. The tallies of parts add up."""

    counts: Integers  # by the upper half of the float32

    @classmethod
    def of(cls, values: FloatVector) -> Self:
        counts = np.zeros(_BINS, np.int64)
        for first in range(0, len(values), _CHUNK):
            bits = values[first : first + _CHUNK].view(np.uint32)
            counts += np.bincount(bits >> 16, minlength=_BINS)
        return cls(counts)

    def __add__(self, other: Self) -> Self:
        return type(self)(self.counts + other.counts)

    def _distinct(self) -> tuple[FloatVector, Integers]:
        """The values that occur, of which the positive ones ascend, and their counts."""
        bins = np.flatnonzero(self.counts)
        return (bins.astype(np.uint32) << 16).view(np.float32), self.counts[bins]

    def are_counts(self) -> bool:
        """Whether they have a long tail, or are all 1. A scale with a stray value has neither."""
        values, counts = self._distinct()
        if values.tolist() == [1]:
            return bool(counts[0] >= _FEW)
        if counts[values < 0].sum() > 0.05 * counts.sum() or (values > TOP_OF_SCALES).sum() < 2:
            return False
        values, counts = values[values > 0], counts[values > 0]
        ends = np.cumsum(counts)
        ranks = [math.floor(share * (ends[-1] - 1)) for share in (0.5, 0.99)]
        median, high = values[np.searchsorted(ends, ranks, "right")].tolist()
        mostly_once = values[0] == 1 and counts[0] > 0.4 * ends[-1]
        return bool(mostly_once or (high > TOP_OF_SCALES and high >= 4 * median))

    def has_stray_minus_one(self) -> bool:
        """Whether -1 lies below a scale that is otherwise not negative, as "not rated" does."""
        values, counts = self._distinct()
        if values[values < 0].tolist() != [-1] or (values > 0).sum() < 2 or values.max() < 3:
            return False
        return bool(counts[values < 0][0] > 1 or counts.sum() > _FEW)
