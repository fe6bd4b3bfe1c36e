"""The rating scale, which models take out so that one set of defaults suits every scale."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.shards import Matrix
from fastrec.errors import DataError, counted, warn
from fastrec.kernels.layout import Activation, FloatArray, FloatVector, Link
from fastrec.parallel import extremes, in_chunks

WORST_PREFERENCE = -0.1  # in ranking, the target of the lowest rating or of a dislike
_SAMPLE = 20_000


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    mean: float
    spread: float  # the standard deviation, or 1 for constant ratings
    floor: float  # training treats an outlier beyond these two as if it lay on them
    ceiling: float
    unit: float | None = None  # for events only: the mean strength of a liked pair; its target is 1
    worst: float = WORST_PREFERENCE

    @classmethod
    def of(cls, matrix: Matrix, events: bool = False) -> Self:
        every = matrix.entries // _SAMPLE + 1
        samples = matrix.collect(
            lambda at: partial(_ends_and_sample, -at.entries.start % every, every)
        )
        ends, sample = map(np.concatenate, zip(*samples, strict=True))
        # By way of text, so that a float32 0.1 gives 0.1 and not 0.100000001.
        low, high = float(str(ends.min())), float(str(ends.max()))
        fences = floor, ceiling = _fences(np.sort(sample), low, high)
        mean = sum(matrix.collect(lambda _: partial(_moment, fences, None))) / matrix.entries
        mean = min(max(mean, low), high)
        span = (ceiling - floor) or 1.0  # keeps the squares within float32
        squares = sum(matrix.collect(lambda _: partial(_moment, fences, (mean, span))))
        spread = span * math.sqrt(squares / matrix.entries)
        if events and high <= 0:
            raise DataError("no user and item have a total weight above 0, so nothing is liked")
        likes = sample[sample > 0]
        unit = (float(likes.mean(dtype=np.float64)) if len(likes) else high) if events else None
        return cls(low, high, mean, spread if low < high else 1.0, floor, ceiling, unit)

    @property
    def of_events(self) -> bool:
        """Whether the values are the strengths of pairs of events, and not ratings."""
        return self.unit is not None

    @property
    def is_possible(self) -> bool:
        """Whether the fields agree with each other, as those of a damaged file may not."""
        is_ordered = -1e31 < self.low <= self.floor <= self.ceiling <= self.high < 1e31
        is_ordered &= -1 <= self.worst < 1 and (self.unit is None or 0 < self.unit < 1e31)
        return is_ordered and self.low <= self.mean <= self.high and 0 < self.spread < 1e31

    def check(self, values: FloatVector) -> None:
        """Warn of ratings a little outside the scale, and refuse those that suggest another."""
        low, high = np.float32(self.low), np.float32(self.high)
        if self.of_events or not len(outside := values[(values < low) | (values > high)]):
            return
        gaps = np.maximum(low - outside, outside - high)
        problem = (
            f"the model's scale is {low:g} to {high:g}, and {counted(len(outside), 'rating')}, "
            f"such as {outside[gaps.argmax()]:g}, lay outside it"
        )
        if gaps.max() > high - low > 0:
            raise DataError(f"{problem}; convert them to that scale, or fit again")
        warn(f"{problem}, and counted as its nearest end")

    def standardise(self, values: FloatArray) -> FloatArray:
        standard = np.empty_like(values)

        def fill(own: slice) -> None:
            part = values[own].clip(self.floor, self.ceiling, out=standard[own])
            part -= self.mean
            part /= self.spread

        in_chunks(len(values), fill)
        return standard

    @property
    def liked(self) -> float:
        """Where the top quarter of the scale starts: 4 of 1 to 5. For events, just above 0."""
        if self.of_events:
            return float(np.finfo(np.float32).tiny)
        return self.floor + 0.75 * (self.ceiling - self.floor)

    @cached_property
    def disliked(self) -> float:
        """The standardised rating below which one counts against an item: 3 of 1 to 5, or less."""
        return float(np.float32(min((self.floor + self.ceiling) / 2 - self.mean, 0) / self.spread))

    @property
    def like(self) -> float:
        """The rating, or the strength, that stands for a plain like. Its preference is 1."""
        return self.unit or self.ceiling

    def preferences(self, values: FloatArray) -> FloatArray:
        """Targets for ranking, where an unseen item has 0.

        Ratings run from `worst` to 1, and fall steeply only at the bottom of the scale: even a
        poorly rated item tells what a user picks. Events of strength s have log₂(1 + s / `unit`),
        or `worst` if s is negative.
        """
        if self.unit is not None:
            damped: FloatArray = np.log2(1 + np.maximum(values, 0) / self.unit)
            damped[values < 0] = self.worst
            return damped
        if self.floor == self.ceiling:
            return np.ones_like(values)
        span = self.ceiling - self.floor
        shares = (np.clip(values, self.floor, self.ceiling) - self.floor) / span
        fall: FloatArray = (0.2 - self.worst) * np.square(np.square(1 - shares))
        return 0.2 + 0.8 * shares - fall

    def restore(self, standard: FloatArray, clip: bool = True) -> FloatArray:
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


def _ends_and_sample(first: int, every: int, part: Csr) -> tuple[FloatVector, FloatVector]:
    return extremes(part.values), part.values[first::every]


def _moment(fences: tuple[float, float], about: tuple[float, float] | None, part: Csr) -> float:
    """The sum of the clipped values x, or with `about` = (mean, unit), of ((x - mean) / unit)²."""

    def of_chunk(own: slice) -> float:
        values = part.values[own].clip(*fences)
        if about:
            values = np.square((values - np.float32(about[0])) / np.float32(about[1]))
        return float(values.sum(dtype=np.float64))

    return sum(in_chunks(part.entries, of_chunk))


def _fences(sample: FloatVector, low: float, high: float) -> tuple[float, float]:
    """The limits for outliers: the 1st to 99th percentiles, widened by twice that on each side."""
    rarest = (len(sample) + 70) // 100
    usual_low, usual_high = float(sample[rarest]), float(sample[-1 - rarest])
    if not (span := usual_high - usual_low):
        return low, high
    return max(low, usual_low - 2 * span), min(high, usual_high + 2 * span)
