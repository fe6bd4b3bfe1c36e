"""Whom a model is asked about."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.events import Events
from fastrec.data.ids import distinct_integers
from fastrec.kernels.layout import Indices, Integers, Mask, Pattern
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
    include_seen: bool = False
    highest_offset: float = np.inf  # that `top_items` may be given; 0 lets a scorer stop early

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
        return cls(nobody, history, matrix_of([seen], count), listed)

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
        """The items that each user's list leaves out: those `seen`, unless `include_seen`."""
        if self.include_seen:
            return Pattern(np.zeros(len(self) + 1, np.int64), EMPTY[0])
        return self.seen.pattern

    def ratings(self) -> Csr:
        """A row for each user, of their ratings of the items that `fit` saw."""
        return self.seen.column_range(self.history.fitted.columns)

    def events(self) -> Events:
        """`ratings` in the order in which they were given. Users are numbered as in this query."""
        if self._events is None:
            times = np.concatenate([*map(self.history.times, self.users.codes.tolist())])
            is_fitted = self.seen.indices < self.history.fitted.columns
            self._events = Events.of(self.ratings(), times[is_fitted])
        return self._events
