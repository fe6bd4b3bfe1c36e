"""The types that hold ratings."""

from __future__ import annotations

import copy
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from numpy.typing import NDArray

from fastrec.data import splits
from fastrec.data.csr import Csr, deleted, positions
from fastrec.data.events import damped
from fastrec.data.features import Features
from fastrec.data.ids import Id, Side, Vocabulary
from fastrec.data.shards import Matrix
from fastrec.data.times import Times
from fastrec.devices import usable_cores
from fastrec.errors import DataError, SettingError, counted
from fastrec.kernels import cpu
from fastrec.kernels.layout import FloatVector, Indices, Integers, Mask
from fastrec.settings import COUNT

if TYPE_CHECKING:
    import pandas as pd

    from fastrec.data.inputs import FeaturesOption

Kind = Literal["ratings", "events"]


def _checksums(part: Csr) -> str:
    arrays = part.indptr, part.indices, part.values
    return "".join(f"{zlib.crc32(array.data):08x}" for array in arrays)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RatingSet(ABC):
    """Ratings or events as a fit needs them, here or on a cluster."""

    users: Vocabulary
    items: Vocabulary
    by_user: Matrix  # the canonical order that models train on, whatever the source's order was
    titles: Mapping[str, str] = field(default_factory=dict)  # by the item id's spelling
    user_features: Features | None = None
    item_features: Features | None = None
    name: str = ""  # of the named data set, if these come from one
    kind: Kind = "ratings"  # only events may repeat a pair; their values are weights
    rated: bool = True  # whether the source had a column of ratings or of weights
    columns: Mapping[str, str] = field(default_factory=dict)  # the source's column for each role
    ignored: tuple[str, ...] = ()  # the source's columns that have no role
    example: Mapping[str, str] = field(default_factory=dict)  # a row's cell for each role
    guests: int = 0  # rows of the source left out for having no user or no item
    missing: int = 0  # rows of the source left out for having no rating
    duplicates: int = 0  # rows of the source left out for a later one with the same pair
    kept_times: Times | None = None  # in place of timestamps, once `compacted` or on a cluster

    def __len__(self) -> int:
        return self.by_user.entries

    def __repr__(self) -> str:
        return f"<Ratings: {self}>"

    def __str__(self) -> str:
        users, items = counted(len(self.users), "user"), counted(len(self.items), "item")
        return f"{counted(len(self), self.kind.removesuffix('s'))} by {users} of {items}"

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of users and of items."""
        return len(self.users), len(self.items)

    def entry_times(self) -> Times | None:
        """The times of the entries of `by_user`, if the source had any."""
        return self.kept_times

    def compacted(self) -> Self:
        """With the times only as a model keeps them, which takes half the memory."""
        return self

    @abstractmethod
    def pairs(self) -> Self:
        """One row for each user and item: a pair's events add their weights, at the latest time."""

    @abstractmethod
    def split(
        self, test: splits.Size = 0.1, seed: int = 0, *, by: str = "random"
    ) -> tuple[Self, Ratings]:
        """Training and test ratings. The test ratings are always in this process."""

    @abstractmethod
    def hold_out(self, size: splits.Size, seed: int, by: str = "random") -> tuple[Self, Ratings]:
        """As `split`, but its random draws do not depend on the order of the source's rows."""

    def strengths(self) -> Self:
        """`pairs`, as a model ranks by them: each event's weight is `damped` before the sum."""
        if self.kind == "ratings" or not self.rated:
            return self.pairs()
        return replace(self, by_user=self.by_user.converted(damped), rated=False).pairs()

    def digest(self) -> str:
        """A checksum of the ratings and features, which the order of the rows does not change."""
        tables = (each.matrix for each in (self.user_features, self.item_features) if each)
        return "".join([*self.by_user.collect(lambda _: _checksums), *map(_checksums, tables)])

    def amended(self, **changes: object) -> Self:
        """A copy with other values in these fields, which keeps the cached columns."""
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def with_titles[ItemId: Id](self, titles: Mapping[ItemId, str]) -> Self:
        """Add titles, which a model keeps and shows beside item ids.

        Parameters
        ----------
        titles : mapping
            A title for some or all item ids.

        Returns
        -------
        Ratings
        """
        return self.amended(titles={str(item): str(title) for item, title in titles.items()})

    def with_features(self, users: FeaturesOption = None, items: FeaturesOption = None) -> Self:
        """Add side information, for the models that take features.

        Parameters
        ----------
        users, items : path, DataFrame, matrix or False, optional
            Whatever `as_features` takes. None keeps that side's features, and False removes them.
            A column of titles gives one to each item that has none.

        Returns
        -------
        Ratings
        """
        from fastrec.io.features import as_features  # late, as io/ builds on these containers

        changes = {
            f"{side}_features": None if data is False else as_features(data, str(side))
            for side, data in zip(Side, (users, items), strict=True)
            if data is not None
        }
        amended = self.amended(**changes)
        if (given := changes.get("item_features")) and given.titles:
            features = given if given.width else self.item_features  # it may hold titles alone
            return amended.amended(item_features=features, titles={**given.titles, **self.titles})
        return amended


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Ratings(RatingSet):
    """Ratings or events in their source's order. Only events may repeat a user and item.

    Get one from `read_ratings`, `load_dataset` or `as_ratings`. No method changes it. The rows are
    held sorted, in 12 bytes each, and the columns in the source's order are made on first use.

    Attributes
    ----------
    users, items : Vocabulary
        The distinct ids; `len` counts them and `labels` lists them.
    user_codes, item_codes : array of int32
        Each row's positions in `users.labels` and `items.labels`.
    values : array of float32
        Each row's rating or weight; 1 where the source has neither.
    timestamps : array of float64, or None
        Each row's time, or NaN. Dates are seconds since 1970.
    kind : {"ratings", "events"}
        Only events may repeat a pair. Their values are weights, and a negative one is a dislike.
    columns, example : mapping
        For each role, the source's column and one row's cell in it.
    ignored : tuple of str
        The source's other columns.
    guests, missing, duplicates : int
        How many rows were left out for having no user or item, for having no value, and for a
        later rating of the same pair.

    Examples
    --------
    >>> data = fastrec.as_ratings((["ann", "ann", "bob"], [7, 9, 7], [4, 5, 3]))
    >>> data
    <Ratings: 3 ratings by 2 users of 2 items>
    >>> data.items.labels[data.item_codes]
    array([7, 9, 7])
    """

    by_user: Csr
    order: Integers  # the source's row of each entry of `by_user`
    timestamps: FloatVector | None = None
    time_problem: str | None = None  # why the source's times could not be read

    def _in_source_order[Scalar: np.generic](self, entries: NDArray[Scalar]) -> NDArray[Scalar]:
        column = np.empty_like(entries)
        column[self.order] = entries
        return column

    @cached_property
    def user_codes(self) -> Indices:
        """Each row's position in `users.labels`."""
        return self._in_source_order(self.by_user.entry_rows())

    @cached_property
    def item_codes(self) -> Indices:
        """Each row's position in `items.labels`."""
        return self._in_source_order(self.by_user.indices)

    @cached_property
    def values(self) -> FloatVector:
        """Each row's rating."""
        return self._in_source_order(self.by_user.values)

    @property
    def implicit(self) -> bool:
        """Whether the data only says who touched what."""
        return bool(np.all(self.by_user.values == 1))

    def entry_times(self) -> Times | None:
        return self.kept_times if self.timestamps is None else Times.of(self.timestamps, self.order)

    def compacted(self) -> Self:
        return replace(self, kept_times=self.entry_times(), timestamps=None)

    def pairs(self) -> Self:
        if self.kind == "ratings" or not len(earlier := self.by_user.repeats()):
            return self
        if (times := self.entry_times()) and times.values is not None:
            firsts = np.delete(positions(len(self)), earlier + 1)
            times = Times(np.fmax.reduceat(times.values, firsts), times.latest)
        merged = self.amended(timestamps=None).without(earlier)
        ids = {"users": self.users, "items": self.items}  # the same objects, as no id has gone
        return merged.amended(**ids, by_user=self.by_user.summed(), kept_times=times)

    def take(self, rows: Integers | Mask) -> Self:
        """Select rows.

        Parameters
        ----------
        rows : array of int or of bool
            Distinct row numbers, or a mask.

        Returns
        -------
        Ratings
            Those rows in that order, with only the ids that they use.

        Examples
        --------
        >>> data = fastrec.synthetic_ratings(50, 40, 1000)
        >>> len(data.take(np.arange(10)))
        10
        """
        try:
            taken = positions(len(self))[rows]
        except IndexError as error:
            raise DataError(f"these are not rows of {self}: {error}") from None
        places = np.full(len(self), -1, taken.dtype)
        places[taken] = positions(len(taken))
        order = cpu.grouping.take(usable_cores(), places, self.order)
        kept = np.flatnonzero(order >= 0)
        if len(kept) != len(taken):
            raise DataError("a row can be taken only once")
        part = self.by_user.only(kept)
        times = None if self.timestamps is None else self.timestamps[taken]
        kept_times = self.kept_times and self.kept_times.taken(kept)
        return self._reduced(part, order[kept], times).amended(kept_times=kept_times)

    def without(self, entries: Integers) -> Self:
        """Without the entries of `by_user` at these sorted positions. Leaner than `take`."""
        rows, order = np.sort(self.order[entries]), deleted(self.order, entries)
        numbers = np.ones(len(self), order.dtype)  # each row's, among those that stay
        numbers[rows] = 0
        numbers[0] -= 1
        cpu.grouping.take(usable_cores(), np.cumsum(numbers, out=numbers), order, order)
        del numbers
        times = None if self.timestamps is None else deleted(self.timestamps, rows)
        return self._reduced(self.by_user.without(entries), order, times)

    def _reduced(self, part: Csr, order: Integers, timestamps: FloatVector | None) -> Self:
        """Ratings of `part`, with only the ids in use. It renumbers `part.indices` in place."""
        has_user = part.row_counts() > 0
        users, items = Vocabulary(self.users.labels[has_user]), self.items.pruned(part.indices)
        by_user = Csr(part.indptr[np.append(True, has_user)], part.indices, part.values, len(items))
        reduced = replace(self, users=users, items=items, by_user=by_user, order=order)
        return reduced.amended(timestamps=timestamps, kept_times=None)

    def hold_out(self, size: splits.Size, seed: int, by: str = "random") -> tuple[Self, Self]:
        rows = self.compacted()
        if by != "last":  # where the source's order breaks ties
            rows = rows.amended(order=positions(len(self)))
        return rows.split(size, seed, by=by)

    def without_zeros(self) -> Self:
        """Leave out ratings of 0, for data such as Book-Crossing where 0 means "not rated".

        Returns
        -------
        Ratings
        """
        if not self.by_user.values.any():
            raise DataError("every rating is 0")
        return self.without(np.flatnonzero(self.by_user.values == 0))

    def core(self, k: int) -> Self:
        """Keep the largest part in which every user and item has at least `k` ratings.

        Parameters
        ----------
        k : int

        Returns
        -------
        Ratings
        """
        COUNT.check("the least count of ratings", k)
        rows, users, items = np.arange(len(self)), self.user_codes, self.item_codes
        while True:
            kept = np.minimum(np.bincount(users)[users], np.bincount(items)[items]) >= k
            if kept.all():
                break
            rows, users, items = rows[kept], users[kept], items[kept]
        if not len(rows):
            raise DataError(f"no users and items of {self} have {k} ratings among themselves")
        return self.take(rows)

    def split(
        self, test: splits.Size = 0.1, seed: int = 0, *, by: str = "random"
    ) -> tuple[Self, Self]:
        """Divide the rows into a training set and a test set.

        Parameters
        ----------
        test : float, int, str or date, default 0.1
            The fraction to hold out; or by "last" a number of rows for each user; or a date such
            as "2024-03-01", from which on all rows are held out. Without a zone it is in UTC.
        seed : int, default 0
        by : {"random", "user", "time", "last"}, default "random"
            Hold out random pairs with all their events, that share of each user's pairs, the
            latest rows, or each user's latest. Rows with equal times stay on one side of a cut in
            time. By "user" and "last", every user keeps a row for training.

        Returns
        -------
        train, test : Ratings

        Examples
        --------
        >>> data = fastrec.synthetic_ratings(50, 40, 1000)
        >>> train, test = data.split(test=0.2)
        >>> len(train), len(test)
        (800, 200)
        """
        return self._divide(self._splitter().split(test, seed, by))

    def folds(
        self, folds: int = 5, seed: int = 0, *, by: str = "random"
    ) -> Iterator[tuple[Self, Self]]:
        """Divide the rows for cross-validation. No row is tested twice.

        Parameters
        ----------
        folds : int, default 5
        seed : int, default 0
        by : {"random", "user", "time", "last"}, default "random"
            By "user", each user's pairs are spread evenly. By "time", the rows are cut into
            `folds + 1` periods, and each but the first is the test for all that came before it.
            By "last", each of a user's last `folds` rows is the test for that user's earlier ones.

        Returns
        -------
        iterator of (Ratings, Ratings)
            The training set and the test set of each fold.

        Examples
        --------
        >>> data = fastrec.synthetic_ratings(50, 40, 1000)
        >>> [len(test) for train, test in data.folds(4)]
        [250, 250, 250, 250]
        """
        return map(self._divide, self._splitter().folds(folds, seed, by))

    def _splitter(self) -> splits.Splitter:
        times = self.timestamps, self.kept_times, self.time_problem
        return splits.Splitter(self.by_user, self.order, *times)

    def _divide(self, rows: splits.Rows) -> tuple[Self, Self]:
        if not all(map(len, rows)):
            raise SettingError(f"this split of {self} leaves one side empty")
        return self.take(rows[0]), self.take(rows[1])

    def to_frame(self) -> pd.DataFrame:
        """Convert to a table, in the source's order.

        Returns
        -------
        pandas.DataFrame
            With the columns `user`, `item`, `rating` (for events, `weight`), and any `timestamp`.
        """
        import pandas as pd

        columns = {
            "user": self.users.labels[self.user_codes],
            "item": self.items.labels[self.item_codes],
            "rating" if self.kind == "ratings" else "weight": self.values,
        }
        if self.timestamps is not None:
            columns["timestamp"] = self.timestamps
        return pd.DataFrame(columns)
