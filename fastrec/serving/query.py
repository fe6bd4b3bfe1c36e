"""Whom a model is asked about."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from fastrec.data.csr import Csr, keys_of, offsets
from fastrec.data.events import Events
from fastrec.data.ids import distinct_integers
from fastrec.data.training_data import TrainingData
from fastrec.kernels.layout import FloatVector, Indices, Integers, Mask, Pattern
from fastrec.serving.codes import UNKNOWN, Ids
from fastrec.serving.history import EMPTY, History, Row, matrix_of, merged


@dataclass(slots=True, eq=False)
class Query:
    """Some users, and what each has done. Their histories are fetched only if a scorer asks.

    Attributes
    ----------
    users : Ids
        Its `codes` has each user's code, which is negative for someone who is not in the model.
    include_seen : bool
        Whether their lists may repeat what they have had.
    """

    users: Ids
    history: History
    _seen: Csr | None = None
    _events: Events | None = None
    _ages: FloatVector | None = None
    _times: FloatVector | None = None
    include_seen: bool = False
    highest_offset: float = np.inf  # that `top_items` may be given; 0 lets a scorer stop early
    floor: float = -np.inf  # a score below this gains nothing from its offset
    excluded: Pattern | None = None  # rising items for each user
    _recent: dict[object, Csr] = field(default_factory=dict)  # which several scorers may ask for

    @classmethod
    def of_new_user(cls, events: Row, history: History, adds_up: bool) -> Self:
        """For someone with these items and values, oldest first.

        A repeated item has its last value, or with `adds_up` the sum of them.
        """
        seen = merged(EMPTY, (events[0][::-1], events[1][::-1]))
        if adds_up:
            seen[1][:] = np.bincount(np.searchsorted(seen[0], events[0]), events[1])
        count, nobody = history.fitted.columns, Ids(np.array([UNKNOWN], np.int32))
        is_fitted = events[0] < count
        items, ratings = events[0][is_fitted], events[1][is_fitted]
        listed = Events(np.array([0, len(items)]), 0 * items, items, ratings, ratings * np.nan)
        ages = (
            np.unique(events[0][::-1], return_index=True)[1].argsort().argsort().astype(np.float32)
        )
        return cls(nobody, history, matrix_of([seen], count), listed, ages, ages * np.nan)

    def __len__(self) -> int:
        return len(self.users.codes)

    def by_user(self, size: int, is_wanted: Mask) -> Iterator[tuple["Query", Indices, Integers]]:
        """Its distinct users, `size` at a time, if it has a user for each of some pairs.

        With each query come its wanted pairs: their rising rows in it, and their positions here.
        """
        pairs = np.flatnonzero(is_wanted)
        users, rows = distinct_integers(self.users.codes[pairs])
        order = np.argsort(rows, kind="stable")
        rows, pairs = rows[order].astype(np.int32), pairs[order]
        for first in range(0, len(users), size):
            own = slice(*np.searchsorted(rows, [first, first + size]))
            some = Ids(users[first : first + size].astype(np.int32), self.users.features)
            yield Query(some, self.history), rows[own] - first, pairs[own]

    @property
    def now(self) -> float:
        """The time of the latest rating that the model has, or -inf. It is never the clock's."""
        return self.history.now

    @property
    def seen(self) -> Csr:
        """A row of ratings for each user, also of the items that `update` has added."""
        if self._seen is None:
            self._seen = self.history.rows(self.users.codes)
        return self._seen

    @property
    def masked(self) -> Pattern:
        """What each list leaves out: the `excluded`, and unless `include_seen` the `seen`."""
        if self.include_seen:
            return self.excluded or Pattern(np.zeros(len(self) + 1, np.int64), EMPTY[0])
        if not self.excluded:
            is_quick = self._seen is None and len(self.users.codes) == 1
            return self.history.pattern(self.users.codes.item()) if is_quick else self.seen.pattern
        keys = np.concatenate([keys_of(self.seen.pattern), keys_of(self.excluded)])
        keys.sort()
        return Pattern(self.seen.indptr + self.excluded.indptr, keys.astype(np.int32))

    def leaving_one_out(self, entries: Integers) -> "Query":
        """Its one user again and again, each time without one of these entries of `seen`."""
        seen, count = self.seen, len(entries)
        kept = np.nonzero(np.arange(seen.entries) != entries[:, None])[1]
        rows = Csr(np.arange(count + 1) * (seen.entries - 1), *seen.at(kept), seen.columns)
        ages = self.ages[kept] - (self.ages[kept] > self.ages[entries].repeat(seen.entries - 1))
        users = self.users.take(np.zeros(count, np.int32))
        return Query(users, self.history, rows, _ages=ages, _times=self.times[kept])

    def ratings(self) -> Csr:
        """A row for each user, of their ratings of the items that `fit` saw."""
        return self.seen.column_range(self.history.fitted.columns)

    @property
    def times(self) -> FloatVector:
        """Of each entry of `seen`: when the user last had that item, or NaN."""
        if self._times is None:
            self._times = self.history.times_of(self.users.codes)
        return self._times

    @property
    def ages(self) -> FloatVector:
        """Of each entry of `seen`: how many of the user's others came later; a tie is a half."""
        if self._ages is None:
            # Complex numbers sort by their real part first, and so here by user and then by time.
            keys, counts = np.empty(self.seen.entries, complex), self.seen.row_counts()
            keys.real, keys.imag = np.arange(len(self)).repeat(counts), np.fmin(self.times, np.inf)
            rising = np.sort(keys)
            middles = (rising.searchsorted(keys) + rising.searchsorted(keys, "right") + 1) / 2
            self._ages = (self.seen.indptr[1:].repeat(counts) - middles).astype(np.float32)
        return self._ages

    def recent(self, fitted: TrainingData, recencies: tuple[float, ...]) -> Csr:
        """For each of `recencies`, r: the preferences for the `fitted` items times (1 + age)^-r.

        Each row has a norm of 1, and all users' for one r come before those for the next.
        """
        if recencies not in self._recent:
            seen, times = self.seen, len(recencies)
            powers = np.array(recencies, np.float32)[:, None]
            values = (fitted.scale.preferences(seen.values) * (1 + self.ages) ** -powers).ravel()
            counts = np.concatenate([seen.row_counts()] * times)
            rows = np.arange(len(counts)).repeat(counts)
            values /= np.sqrt(np.bincount(rows, values * values)[rows]) + 1e-6
            stacked = Csr(offsets(counts), np.concatenate([seen.indices] * times), values, 0)
            self._recent[recencies] = stacked.column_range(len(fitted.items))
        return self._recent[recencies]

    def events(self) -> Events:
        """`ratings` in the order in which they were given. Users are numbered as in this query."""
        if self._events is None:
            is_fitted = self.seen.indices < self.history.fitted.columns
            self._events = Events.of(self.ratings(), self.times[is_fitted])
        return self._events
