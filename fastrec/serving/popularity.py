"""Scores an item by how many users liked it, or did so lately, whoever asks."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.training_data import TrainingData
from fastrec.kernels.device import Device
from fastrec.kernels.layout import (
    LANES,
    FloatMatrix,
    FloatVector,
    Indices,
    Link,
)
from fastrec.lazy import remembered
from fastrec.serving.codes import Ids
from fastrec.serving.history import History
from fastrec.serving.query import Query
from fastrec.serving.scorer import Change, Lists, Scorer

_HALF_LIVES = 0.0, 0.3, 0.1, 0.03, 0.01, 0.003  # that are tried, as shares of the log's span
_SAMPLE, _FEWEST = 1_000_000, 500  # ratings that choose among them
_LISTED = 20


def faded(times: FloatVector, now: float, half_life: float) -> FloatVector:
    """What is left by `now` of a weight of 1. A half-life of 0, or no time, leaves it whole."""
    left: FloatVector = np.exp2(np.fmin(times - now, 0) / (half_life or np.inf))
    return left


def best_half_life(data: TrainingData) -> float:
    """The one by which the earlier nine tenths of the likes best foresee the rest; or 0."""
    return float(data.summarised("half-life", lambda: np.array(_best_half_life(data))))


def _best_half_life(data: TrainingData) -> float:
    if (clock := data.clock_times()) is None:
        return 0.0
    ratings = data.ratings()
    some = slice(None, None, ratings.entries // _SAMPLE + 1)
    items, times = ratings.indices[some], clock[some].astype(np.float64)
    is_kept = (ratings.values[some] >= np.float32(data.scale.liked)) & ~np.isnan(times)
    if len(times := times[is_kept]) < _FEWEST:
        return 0.0
    first, cut = np.quantile(times, [0.01, 0.9])  # a few wrong dates must not stretch the span
    items, is_early = items[is_kept], times < cut
    early = items[is_early], times[is_early]
    later = np.bincount(items[~is_early], minlength=ratings.columns)

    def hits(half_life: float) -> float:
        counts = np.bincount(early[0], faded(early[1], cut, half_life), ratings.columns)
        listed = later[np.argsort(-counts, kind="stable")[:_LISTED]]
        return float(np.sum(listed / np.log2(np.arange(2, len(listed) + 2))))

    half_lives = (float(f"{share * (cut - first):.3g}") for share in _HALF_LIVES)
    tried = {half_life: hits(half_life) for half_life in half_lives}
    best = max(tried, key=tried.__getitem__)
    # Where popularity does not drift, some half-life still wins by chance.
    return best if tried[best] - tried[0] > np.sqrt(tried[best]) else 0.0


@dataclass(frozen=True, eq=False)
class RecentLikes:
    """Each item's likes, faded by some half-lives. A pair counts once, at its latest time."""

    counts: FloatMatrix  # (half-lives, items)
    half_lives: Sequence[float]
    least: float  # the lowest rating that counts
    history: History  # the ratings that were counted
    fitted: TrainingData

    @classmethod
    def of(cls, data: TrainingData, half_lives: Sequence[float], least: float) -> Self:
        """Of the ratings that `fit` saw."""
        shape = len(half_lives), len(data.items)
        likes = cls(np.zeros(shape), half_lives, least, History.of(data), data)

        def counts() -> FloatMatrix:
            if any(half_lives) and data.times and data.times.values is not None:
                likes._add(data.ratings(), data.times.values.astype(np.float64), 1)
            else:
                likes.counts[:] = data.likes(least)
            return likes.counts

        return replace(likes, counts=data.summarised(likes._name, counts))

    @property
    def _name(self) -> str:
        return f"likes from {self.least:g} faded by {[f'{each:g}' for each in self.half_lives]}"

    def _add(self, rows: Csr, times: FloatVector, sign: int) -> None:
        is_liked = rows.values >= np.float32(self.least)
        items, times = rows.indices[is_liked], times[is_liked]
        for counts, half_life in zip(self.counts, self.half_lives, strict=True):
            counts += sign * np.bincount(
                items, faded(times, self.history.now, half_life), len(counts)
            )

    def following(self, history: History, users: Indices, items: int) -> Self:
        """Once `update` has changed these users, and has brought the catalogue to this size."""
        counts = partial(self._counts_after, history, users, items)
        found = (
            self.fitted.summarised(f"updated {self._name}", counts) if history.changed else counts()
        )
        return replace(self, counts=found, history=history)

    def _counts_after(self, history: History, users: Indices, items: int) -> FloatMatrix:
        counts, before = (
            np.pad(self.counts, ((0, 0), (0, items - self.counts.shape[1]))),
            self.history,
        )
        if -np.inf < before.now < history.now:
            for row, half_life in zip(counts, self.half_lives, strict=True):
                row *= faded(np.array(before.now), history.now, half_life)
        likes = replace(self, counts=counts, history=history)
        if len(users):
            for each, sign in ((history, 1), (before, -1)):
                likes._add(each.rows(users), self._times(each, users), sign)
        counts[counts < 1e-9] = 0  # and not what rounding leaves of a like that was taken back
        return counts

    def _times(self, history: History, users: Indices) -> FloatVector:
        """A rating without a time counts as the latest that `fit` saw."""
        fit, times = history.fitted_times, history.times_of(users)
        return np.where(np.isnan(times), fit.latest if fit else np.nan, times)

    def after(self, change: Change) -> Self:
        return self.following(change.history, np.unique(change.users), len(change.data.items))


@dataclass(frozen=True, eq=False)
class PopularityScorer(Scorer):
    recent: RecentLikes
    _catalogues: dict[object, FloatMatrix] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        fitted: TrainingData,
        history: History,
        items: int,
        half_life: float,
        least: float | None = None,
    ) -> Self:
        """For any model's `history` and number of `items` as they stand."""
        least = fitted.scale.liked if least is None or fitted.implicit else least
        likes = RecentLikes.of(fitted, [half_life], least)
        return cls(likes.following(history, history.changed_rows[0], items))

    @cached_property
    def likes(self) -> FloatVector:
        return self.recent.counts[0, :].astype(np.float32)

    def apply_updates(self, change: Change) -> Self:
        return type(self)(self.recent.after(change))

    @property
    def reads_history(self) -> bool:
        return False

    def width(self, items: int) -> int:
        return LANES

    def scores(self, query: Query, device: Device) -> FloatMatrix:
        return np.broadcast_to(self.likes, (len(query), len(self.likes)))

    def score_pairs(self, query: Query, items: Ids, device: Device) -> FloatVector:
        is_counted = items.codes.view(np.uint32) < len(self.likes)
        return np.where(is_counted, self.likes.take(items.codes, mode="clip"), np.float32(0))

    def score_at(self, query: Query, rows: Indices, items: Indices, device: Device) -> FloatVector:
        return self.score_pairs(query, Ids(items), device)

    def contributions(self, query: Query, items: Indices, device: Device) -> FloatMatrix:
        return np.zeros((query.seen.entries, len(items)), np.float32)

    def dot_form(self, data: TrainingData) -> tuple[FloatMatrix, FloatMatrix]:
        likes = np.pad(self.likes, (0, len(data.items) - len(self.likes)))
        return np.ones((len(data.users), 1), np.float32), likes[:, None]

    def top_items(self, query: Query, offsets: FloatMatrix, n: int, device: Device) -> Lists:
        def catalogue() -> FloatMatrix:
            return device.catalogue(
                np.pad(self.likes, (0, offsets.shape[1] - len(self.likes)))[:, None]
            )

        ones = device.put(np.ones((len(query), LANES), np.float32))
        items = remembered(self._catalogues, (type(device), offsets.shape[1]), catalogue)
        return device.top_items(Link(), ones, items, offsets, query.masked.moved(device.put), n)
