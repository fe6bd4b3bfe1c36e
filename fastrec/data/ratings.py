"""The types that hold ratings."""

from __future__ import annotations

import copy
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastrec.data import splits
from fastrec.data.csr import Csr, deleted, positions
from fastrec.data.features import Features, as_features
from fastrec.data.ids import Vocabulary
from fastrec.data.shards import Matrix
from fastrec.data.times import Times
from fastrec.devices import usable_cores
from fastrec.errors import DataError, SettingError, counted
from fastrec.kernels import cpu
from fastrec.kernels.layout import Array
from fastrec.lazy import cached_property
from fastrec.settings import COUNT, FRACTION, SEED, one_of, whole

if TYPE_CHECKING:
    import pandas as pd

_CHUNK = 1 << 20
SPLIT_KINDS = ("random", "user", "time")


def _generator(seed: int, by: str) -> np.random.Generator:
    SEED.check("seed", seed)
    one_of(*SPLIT_KINDS).check("by", by)
    return np.random.default_rng(seed)


def superseded(by_user: Csr, order: Array, timestamps: Array | None) -> Array:
    """The entries whose pair has a later rating; among equals in time, the last is the latest."""
    repeats = by_user.repeats()
    if timestamps is None or not len(repeats):
        return repeats
    entries = np.union1d(repeats, repeats + 1)
    is_earlier = np.isin(entries, repeats)
    pairs: Array = np.cumsum(~is_earlier) - ~is_earlier
    times = np.nan_to_num(timestamps[order[entries]], nan=-np.inf)
    return np.sort(entries[np.lexsort((times, pairs))][is_earlier])


def _checksums(part: Csr) -> str:
    arrays = part.indptr, part.indices, part.values
    return "".join(f"{zlib.crc32(array.data):08x}" for array in arrays)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RatingSet(ABC):
    """Ratings as a fit needs them, here or on a cluster: at most one for each user and item."""

    users: Vocabulary
    items: Vocabulary
    by_user: Matrix  # the canonical order that models train on, whatever the source's order was
    titles: Mapping[str, str] = field(default_factory=dict)  # by the item id's spelling
    user_features: Features | None = None
    item_features: Features | None = None
    name: str = ""  # of the named set that these come from
    rated: bool = True  # whether the source had a rating column
    missing: int = 0  # rows of the source left out for having no rating
    duplicates: int = 0  # rows of the source left out for a later one with the same pair
    kept_times: Times | None = None  # for ratings that have let their timestamps go

    def __len__(self) -> int:
        return self.by_user.entries

    def __repr__(self) -> str:
        return f"<Ratings: {self}>"

    def __str__(self) -> str:
        users, items = counted(len(self.users), "user"), counted(len(self.items), "item")
        return f"{counted(len(self), 'rating')} by {users} of {items}"

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.users), len(self.items)

    def entry_times(self) -> Times | None:
        """The times of the entries of `by_user`, if the source had any."""
        return self.kept_times

    def compacted(self) -> Self:
        """With the times only as a model keeps them, which takes half the memory."""
        return self

    @abstractmethod
    def hold_out(self, share: float, seed: int) -> tuple[Self, Ratings]:
        """A random split that does not depend on the order of the source's rows."""

    def digest(self) -> str:
        """Tells other ratings or features from these, whatever the order of the rows."""
        tables = (each.matrix for each in (self.user_features, self.item_features) if each)
        return "".join([*self.by_user.collect(lambda _: _checksums), *map(_checksums, tables)])

    def amended(self, **changes: Any) -> Self:
        """With other titles, features or name."""
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def with_titles(self, titles: Mapping[Any, str]) -> Self:
        """With a title for some or all item ids. A model keeps them."""
        return self.amended(titles={str(item): str(title) for item, title in titles.items()})

    def with_features(self, users: Any = None, items: Any = None) -> Self:
        """With features for the models that take them. None keeps a side's; False removes them."""
        changes = {
            f"{role}_features": None if data is False else as_features(data, role)
            for role, data in (("user", users), ("item", items))
            if data is not None
        }
        return self.amended(**changes)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Ratings(RatingSet):
    """Ratings in their source's order, at most one for each user and item.

    Get one from `read_ratings`, `load_dataset` or `as_ratings`. They are held sorted, in 12 bytes
    each, and the columns in the source's order are made on first use.
    """

    by_user: Csr
    order: Array  # the source's row of each entry of `by_user`
    timestamps: Array | None = None  # float64, in the source's order; dates are seconds since 1970
    time_problem: str | None = None  # why the source's times could not be read

    def _in_source_order(self, entries: Array) -> Array:
        column = np.empty_like(entries)
        column[self.order] = entries
        return column

    @cached_property
    def user_codes(self) -> Array:
        """int32 positions in `users`."""
        return self._in_source_order(self.by_user.entry_rows())

    @cached_property
    def item_codes(self) -> Array:
        return self._in_source_order(self.by_user.indices)

    @cached_property
    def values(self) -> Array:
        """float32."""
        return self._in_source_order(self.by_user.values)

    @property
    def implicit(self) -> bool:
        """Whether the data only says who touched what."""
        return bool(np.all(self.by_user.values == 1))

    def entry_times(self) -> Times | None:
        return self.kept_times if self.timestamps is None else Times.of(self.timestamps, self.order)

    def compacted(self) -> Self:
        return replace(self, kept_times=self.entry_times(), timestamps=None)

    def codes_in(self, users: Vocabulary, items: Vocabulary) -> tuple[Array, Array]:
        """Each row's user and item in the codes of other vocabularies, or -1."""
        user_codes = users.lookup(self.users.labels)[self.user_codes]
        return user_codes, items.lookup(self.items.labels)[self.item_codes]

    def take(self, rows: Array) -> Self:
        """The rows with these distinct numbers, or under this mask, and only the ids they use."""
        try:
            rows = positions(len(self))[rows]
        except IndexError as error:
            raise DataError(f"these are not rows of {self}: {error}") from None
        places = np.full(len(self), -1, rows.dtype)
        places[rows] = positions(len(rows))
        order = cpu.grouping.take(usable_cores(), places, self.order)
        kept = np.flatnonzero(order >= 0)
        if len(kept) != len(rows):
            raise DataError("a row can be taken only once")
        part = self.by_user.only(kept)
        times = None if self.timestamps is None else self.timestamps[rows]
        kept_times = self.kept_times and self.kept_times.only(kept)
        return self._reduced(part, order[kept], times).amended(kept_times=kept_times)

    def without(self, entries: Array) -> Self:
        """Less these rising entries of `by_user`. It needs less memory than `take`."""
        rows, order = np.sort(self.order[entries]), deleted(self.order, entries)
        for part in np.array_split(order, len(order) // _CHUNK + 1):
            part -= np.searchsorted(rows, part)
        times = None if self.timestamps is None else deleted(self.timestamps, rows)
        return self._reduced(self.by_user.without(entries), order, times)

    def _reduced(self, part: Csr, order: Array, timestamps: Array | None) -> Self:
        """With only the ids that `part`, whose arrays are its own, still uses."""
        has_user, has_item = part.row_counts() > 0, part.column_counts() > 0
        codes = np.cumsum(has_item, dtype=np.int32) - 1
        cpu.grouping.take(usable_cores(), codes, part.indices, part.indices)
        users, items = (
            Vocabulary(self.users.labels[has_user]),
            Vocabulary(self.items.labels[has_item]),
        )
        by_user = Csr(part.indptr[np.append(True, has_user)], part.indices, part.values, len(items))
        return replace(
            self,
            users=users,
            items=items,
            by_user=by_user,
            order=order,
            timestamps=timestamps,
            kept_times=None,
        )

    def hold_out(self, share: float, seed: int) -> tuple[Self, Self]:
        return self.compacted().amended(order=positions(len(self))).split(share, seed)

    def without_zeros(self) -> Self:
        """For data in which 0 means "not rated", such as Book-Crossing."""
        if not self.by_user.values.any():
            raise DataError("every rating is 0")
        return self.without(np.flatnonzero(self.by_user.values == 0))

    def core(self, k: int) -> Self:
        """The largest part in which every user and every item has at least `k` ratings."""
        COUNT.check("the least count of ratings", k)
        rows, users, items = np.arange(len(self)), self.user_codes, self.item_codes
        while not (
            kept := np.minimum(np.bincount(users)[users], np.bincount(items)[items]) >= k
        ).all():
            rows, users, items = rows[kept], users[kept], items[kept]
        if not len(rows):
            raise DataError(f"no users and items of {self} have {k} ratings among themselves")
        return self.take(rows)

    def split(self, test: float = 0.1, seed: int = 0, *, by: str = "random") -> tuple[Self, Self]:
        """Training and test ratings, with the fraction `test` held out.

        `by` holds out "random" rows, that share of each "user"'s rows, or the latest in "time".
        """
        FRACTION.check("test", test)
        rng = _generator(seed, by)
        if by == "user":
            rows = splits.shuffled_by_user(self.user_codes, len(self.users), rng)
            return self._divide(splits.holdout_by_user(rows, test, rng))
        order = self._by_time() if by == "time" else rng.permutation(len(self))
        return self._divide(splits.holdout(order, test))

    def folds(
        self, folds: int = 5, seed: int = 0, *, by: str = "random"
    ) -> Iterator[tuple[Self, Self]]:
        """Training and test ratings for each fold. Every row is tested once.

        By "user", each user's rows are spread evenly. By "time", the rows are cut into one more
        stretch than `folds`, and each but the first is tested on all that came before it.
        """
        whole(2, max(len(self), 2)).check("folds", folds)
        rng = _generator(seed, by)
        if by == "time":
            return map(self._divide, splits.expanding_window(self._by_time(), folds))
        if by == "user":
            order = splits.shuffled_by_user(self.user_codes, len(self.users), rng).values
        else:
            order = rng.permutation(len(self))
        return map(self._divide, splits.kfold(order, folds))

    def _divide(self, rows: splits.Rows) -> tuple[Self, Self]:
        if not all(map(len, rows)):
            raise SettingError(f"this split of {self} leaves one side empty")
        return self.take(rows[0]), self.take(rows[1])

    def _by_time(self) -> Array:
        if self.timestamps is None:
            raise DataError(self.time_problem or "a split by time needs a column of times")
        if undated := int(np.isnan(self.timestamps).sum()):
            raise DataError(f"a split by time is impossible with {counted(undated, 'undated row')}")
        if self.timestamps.min() == self.timestamps.max():
            raise DataError("a split by time is impossible: every rating has the same time")
        return np.argsort(self.timestamps, kind="stable")

    def to_frame(self) -> pd.DataFrame:
        """Columns `user`, `item`, `rating`, and `timestamp` if there are times."""
        import pandas as pd

        columns = {
            "user": self.users.labels[self.user_codes],
            "item": self.items.labels[self.item_codes],
            "rating": self.values,
        }
        if self.timestamps is not None:
            columns["timestamp"] = self.timestamps
        return pd.DataFrame(columns)
