"""A re-ranker's candidates, and what it is told about each."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self, cast

import numpy as np

from fastrec.data.csr import find_keys, keys_of, pair_keys
from fastrec.data.ratings import RatingSet
from fastrec.data.training_data import TrainingData
from fastrec.kernels.device import Device
from fastrec.kernels.layout import FloatMatrix, FloatVector, Indices
from fastrec.serving.history import EMPTY
from fastrec.serving.popularity import PopularityScorer, RecentLikes, faded
from fastrec.serving.query import Query
from fastrec.serving.scorer import Change, Described, HasSignals, ListsByFeatures, Scorer
from fastrec.serving.weighted_sum import WeightedSumScorer
from fastrec.settings import chosen

HALF_LIVES = 0.3, 0.08, 0.02, 0.005  # as shares of the log's span
_RECENCIES = 0.0, 0.5, 1.2, 4.0  # each weighs the history once, for an item-to-item member
_MORE = 3  # popularity and the user's own history each propose this many times a member's items
_FEW_ITEMS = 300  # up to which every item is a candidate
_OF_ITEMS, _OF_HISTORY = len(HALF_LIVES) + 2, len(HALF_LIVES) + 9  # how many signals there are
POPULARITY = 0  # the signal that is the plain count


def plain_sum(count: int) -> FloatVector:
    """Weights for so many signals, before any training: the members' alike, and some popularity."""
    weights, first = np.zeros(count, np.float32), _OF_ITEMS + _OF_HISTORY
    weights[first:], weights[POPULARITY] = 2 / (count - first), 0.2
    return weights


def _span(data: TrainingData) -> float:
    """From the first of the times to the last, but for a few wrong ones; 0 without any."""
    if (clock := data.clock_times()) is None:
        return 0.0
    sample = clock[:: data.history.entries // 100_000 + 1].astype(np.float64)
    dated = sample[~np.isnan(sample)]
    return float(np.diff(np.quantile(dated, [0.01, 0.99]))[0]) if len(dated) else 0.0


def repeat_rates(data: TrainingData, ratings: RatingSet) -> FloatVector:
    """The share of each item's users who came back to it, from the `ratings` that `data` is of."""
    again = (log := chosen(ratings.by_user.local)).repeats()
    firsts = again[np.diff(again, prepend=-2) > 1]
    counts = np.bincount(log.indices[firsts], minlength=len(data.items))
    usual = len(firsts) / data.history.entries
    return ((counts + 10 * usual) / (data.item_counts + 10)).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Signals:
    """All of them come from one model's history and members, so none can see past its `now`."""

    members: WeightedSumScorer
    likes: RecentLikes  # plain, and then by `HALF_LIVES`
    repeat_rates: FloatVector
    shortlist: int  # how many items each member proposes
    is_ordered: bool  # whether the order of a history counts
    described: Indices = field(default_factory=lambda: EMPTY[0])  # items with features alone

    @classmethod
    def of(
        cls,
        data: TrainingData,
        members: list[Scorer],
        rates: FloatVector,
        shortlist: int,
        is_ordered: bool,
    ) -> Self:
        span = float(data.summarised("span", lambda: np.array(_span(data))))
        half_lives = [0.0, *(span * share for share in HALF_LIVES)]
        together = WeightedSumScorer(
            members, [1 / len(members)] * len(members), len(data.items), None
        )
        return cls(
            together,
            RecentLikes.of(data, half_lives, data.scale.liked),
            rates,
            shortlist,
            is_ordered,
        )

    def after(self, change: Change) -> Self:
        return replace(
            self,
            members=self.members.apply_updates(change),
            likes=self.likes.after(change),
            described=self.described[change.data.item_counts[self.described] == 0],
        )

    def with_items(self, described: Described) -> Self:
        """The network was fitted to the members' own scores, so theirs are not boosted."""
        members = self.members.with_items(replace(described, boost=1.0))
        return replace(self, members=members, described=np.union1d(self.described, described.codes))

    @cached_property
    def _of_items(self) -> FloatMatrix:
        """Counts are relative to their mean, so that a network serves a longer log than its own."""
        counts = self.likes.counts
        table = np.zeros((_OF_ITEMS, self.members.items), np.float32)
        means = counts.sum(axis=1, keepdims=True) / len(self.repeat_rates)  # for a fitted item
        table[:-1, : counts.shape[1]] = counts / (means + 1e-9)
        table[-1, : len(self.repeat_rates)] = self.repeat_rates
        return table

    @cached_property
    def _popular(self) -> Scorer:
        recent = self._of_items[2:4].sum(axis=0, keepdims=True)
        return PopularityScorer(replace(self.likes, counts=recent))

    def candidates(
        self, query: Query, offsets: FloatMatrix, n: int, device: Device
    ) -> tuple[Indices, Indices]:
        """Rising rows of `query` and their items: the members' best, the popular, their own."""
        items = self.members.items
        size = items if items <= _FEW_ITEMS else min(max(n, self.shortlist), items)
        proposers = (getattr(each, "proposals", each.top_items) for each in self.members.scorers)
        lists = [propose(query, offsets, size, device)[0] for propose in proposers]
        lists.append(self._popular.top_items(query, offsets, min(_MORE * size, items), device)[0])
        if len(self.described):  # which would never be among the best of all items
            own = np.full(offsets.shape, -np.inf, np.float32)
            own[0, self.described] = device.get(offsets)[0, self.described]
            readers = (each for each in self.members.scorers if isinstance(each, ListsByFeatures))
            lists += [each.top_items(query, device.put(own), size, device)[0] for each in readers]
        rows, found = np.arange(len(query)), np.concatenate(lists, axis=1)
        keys = pair_keys(rows[:, None], found)[found >= 0]
        if query.include_seen:
            had = keys_of(query.seen.pattern)[query.ages < _MORE * size]
            keys = np.concatenate([keys, had[~find_keys(keys_of(query.masked), had)[1]]])
        keys.sort()
        keys = keys[np.diff(keys, prepend=-1) > 0]
        return (keys >> 32).astype(np.int32), keys.astype(np.int32)

    def _of_history(self, query: Query, rows: Indices, items: Indices) -> FloatMatrix:
        """What the user did with this item, and with all items."""
        seen, half_lives = query.seen, self.likes.half_lives
        counts, strengths = seen.row_counts(), seen.values.clip(0)
        users = np.arange(len(query)).repeat(counts)
        fades = np.array([faded(query.times, query.now, each) for each in half_lives[:-1]])
        lateness = self.is_ordered / (1 + query.ages)
        is_returned, is_had = seen.values <= 0, np.ones(seen.entries, bool)
        of_pairs = np.vstack([fades * strengths, fades[1], lateness, is_returned, is_had])
        places, is_own = find_keys(pair_keys(users, seen.indices), pair_keys(rows, items))
        signals = np.zeros((_OF_HISTORY, len(rows)), np.float32)
        signals[: len(of_pairs), is_own] = of_pairs[:, places[is_own]]
        summed = strengths, fades[2], fades[3], lateness**2
        strength, *lately = (np.bincount(users, each, len(query)) for each in summed)
        of_users = np.array([counts, strength / np.maximum(counts, 1), *lately])
        signals[len(of_pairs) :] = of_users[:, rows]
        return signals

    def _of_member(
        self, member: Scorer, query: Query, rows: Indices, items: Indices, device: Device
    ) -> FloatMatrix:
        if hasattr(member, "signals"):  # `isinstance` with a protocol takes longer than the signals
            recencies = _RECENCIES if self.is_ordered else _RECENCIES[:1]
            return cast(HasSignals, member).signals(query, recencies, rows, items, device)
        return member.score_at(query, rows, items, device)[None]

    def at(self, query: Query, rows: Indices, items: Indices, device: Device) -> FloatMatrix:
        """A row for each signal: the items', the history's, and last the members'."""
        scores = (
            self._of_member(each, query, rows, items, device) for each in self.members.scorers
        )
        return np.concatenate(
            [self._of_items[:, items], self._of_history(query, rows, items), *scores]
        )
