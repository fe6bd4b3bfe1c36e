"""The rating scale, which models take out so that one set of defaults suits every scale."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastrec.kernels.layout import Activation, Array, Link

_SAMPLE = 20_000


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    mean: float
    spread: float  # the standard deviation, or 1 for constant ratings
    floor: float  # training treats an outlier beyond these two as if it lay on them
    ceiling: float

    @classmethod
    def of(cls, values: Array) -> Self:
        # By way of text, so that a float32 0.1 gives 0.1 and not 0.100000001.
        low, high = float(str(values.min())), float(str(values.max()))
        floor, ceiling = _fences(values, low, high)
        if (floor, ceiling) != (low, high):
            values = np.clip(values, floor, ceiling)
        mean = min(max(float(values.mean(dtype=np.float64)), low), high)
        unit = (ceiling - floor) or 1.0  # keeps the squares within float32
        deviations = (values - np.float32(mean)) / np.float32(unit)
        spread = unit * math.sqrt(np.square(deviations, out=deviations).mean(dtype=np.float64))
        return cls(low, high, mean, spread if low < high else 1.0, floor, ceiling)

    def standardise(self, values: Array) -> Array:
        standard: Array = np.clip(values, self.floor, self.ceiling)
        standard -= self.mean
        standard /= self.spread
        return standard

    @property
    def liked(self) -> float:
        """Where the top quarter of the scale starts: 4 of 1 to 5."""
        return self.floor + 0.75 * (self.ceiling - self.floor)

    def preferences(self, values: Array) -> Array:
        """For ranking: from 0.2, so that any rating differs from none, to 1."""
        if self.floor == self.ceiling:
            return np.ones_like(values)
        share = (np.clip(values, self.floor, self.ceiling) - self.floor) / (
            self.ceiling - self.floor
        )
        preferences: Array = 0.2 + 0.8 * share
        return preferences

    def restore(self, standard: Array, clip: bool = True) -> Array:
        ratings = standard.astype(np.float64)
        ratings *= self.spread
        ratings += self.mean
        return ratings.clip(self.low, self.high, out=ratings) if clip else ratings

    def link(self, kind: Activation) -> Link:
        """`kind` mapped onto the standardised scale, with value 0 and slope 1 at a score of 0."""
        if kind == Activation.IDENTITY or self.low == self.high:
            return Link()
        below = max((self.mean - self.floor) / self.spread, 1e-3)
        above = max((self.ceiling - self.mean) / self.spread, 1e-3)
        if kind == Activation.RELU:
            return Link(kind.value, -below, 1.0, below, 1.0)
        span, logit, stretch = below + above, math.log(below / above), 1 / below + 1 / above
        if kind == Activation.SIGMOID:
            return Link(kind.value, -below, span, logit, stretch)
        return Link(kind.value, span / 2 - below, span / 2, logit / 2, stretch / 2)


def _fences(values: Array, low: float, high: float) -> tuple[float, float]:
    """Two spans beyond the range that holds all but the rarest 1% of the ratings at each end."""
    sample = np.sort(values[:: len(values) // _SAMPLE + 1])
    rarest = (len(sample) + 70) // 100
    usual_low, usual_high = float(sample[rarest]), float(sample[-1 - rarest])
    if not (span := usual_high - usual_low):
        return low, high
    return max(low, usual_low - 2 * span), min(high, usual_high + 2 * span)
