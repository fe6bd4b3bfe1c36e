"""Ways to divide rows between training and test. Each gives row numbers."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime
from itertools import pairwise
from typing import TypeGuard

import numpy as np
from numpy.typing import NDArray

from fastrec.data.csr import Csr, positions
from fastrec.data.times import Times
from fastrec.devices import usable_cores
from fastrec.errors import DataError, SettingError, counted
from fastrec.kernels import cpu
from fastrec.kernels.layout import FloatVector, Indices, Integers, Mask, Offsets
from fastrec.settings import COUNT, FRACTION, SEED, one_of, whole

KINDS = ("random", "user", "time", "last")
ORDERED = ("time", "last")  # the kinds that hold out what came later
KIND = one_of(*KINDS)
Rows = tuple[Integers, Integers]  # of the training set and of the test set
# What to hold out: a fraction, a number of rows of each user, or the date from which on.
type Size = float | str | date | np.datetime64


def usual_size(by: str) -> float:
    return 1 if by == "last" else 0.1


def is_date(size: object) -> bool:
    """Whether it is meant as a date. Text must start with the year, so that nothing is guessed."""
    if isinstance(size, str):
        return re.match(r"\d{4}-\d\d?(-|$)", size) is not None
    return isinstance(size, date | np.datetime64)


def is_size(value: object) -> TypeGuard[Size]:
    return isinstance(value, int | float | np.number) or is_date(value)


def _seconds(name: str, size: Size) -> float:
    """A date in seconds since 1970. One without a zone is in UTC, as the readers take it."""
    try:
        moment = datetime.fromisoformat(str(size))
    except ValueError:
        examples = "2024-03-01 or 2024-03-01T18:30"
        raise SettingError(f"{name} must be a date such as {examples}, not {size!r}") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def checked_kind(name: str, size: Size, by: str) -> str:
    """The kind of split, which for a date is "time". `name` is what errors call the `size`."""
    KIND.check("the kind of split", by)
    if by == "last":
        if not COUNT.accepts(size):
            raise SettingError(
                f"{name} must be a whole number of rows for each user, such as 1, in a split by "
                f"'last', not {size!r}"
            )
    elif is_date(size):
        if by == "user":
            raise SettingError(f"{name} must be a fraction in a split by 'user', not a date")
        _seconds(name, size)
        return "time"
    elif not FRACTION.accepts(size):
        raise SettingError(
            f"{name} must be {FRACTION.description}, a date such as 2024-03-01, or with "
            f"--split last a number of rows for each user, not {size!r}"
        )
    return by


def as_number(size: Size) -> float:
    """A checked size that is no date."""
    assert not isinstance(size, str | date | np.datetime64)
    return size


@dataclass(frozen=True, eq=False)
class _Pairs:
    """What a random split deals out, numbered by first row. Without repeats they are the rows."""

    users: Indices | None  # of each pair, if the split is by user
    count: int
    of_rows: Integers | None  # each row's pair, if some have several

    def rows(self, train: Integers, test: Integers) -> Rows:
        """The rows of these pairs, which are all that there are."""
        if self.of_rows is None:
            return train, test
        is_test = np.zeros(self.count, bool)
        is_test[test] = True
        is_test = is_test[self.of_rows]
        return np.flatnonzero(~is_test), np.flatnonzero(is_test)


@dataclass(frozen=True, eq=False)
class Splitter:
    """Divides the rows of a `Ratings`, whose fields these are."""

    by_user: Csr
    order: Integers
    timestamps: FloatVector | None
    kept_times: Times | None
    time_problem: str | None

    def split(self, test: Size, seed: int, by: str) -> Rows:
        by, rng = checked_kind("test", test, by), _generator(seed)
        if by == "time":
            return self._cut_in_time(test)
        size = as_number(test)
        if by == "last":
            ages = self._ages()
            is_test = (ages >= 0) & (ages < size)
            return _marked(~is_test, is_test)
        pairs = self._pairs(by)
        if pairs.users is None:
            return pairs.rows(*holdout(rng.permutation(pairs.count), size))
        indptr, shuffled = self._grouped(pairs.users, rng.permutation(positions(pairs.count)))
        return pairs.rows(*holdout_by_user(shuffled, indptr, size, rng))

    def folds(self, folds: int, seed: int, by: str) -> Iterator[Rows]:
        KIND.check("the kind of split", by)
        whole(2, max(self.by_user.entries, 2)).check("folds", folds)
        rng = _generator(seed)
        if by == "time":
            return expanding_window(*self._in_time_order(), folds)
        if by == "last":
            ages = self._ages()
            if ages.max() < folds - 1:
                raise SettingError(f"{folds} folds by 'last' need a user with {folds + 1} rows")
            return (_marked((ages < 0) | (ages > age), ages == age) for age in range(folds)[::-1])
        pairs = self._pairs(by)
        if pairs.users is None:
            order: Integers = rng.permutation(pairs.count)
        else:
            _, order = self._grouped(pairs.users, rng.permutation(positions(pairs.count)))
        return (pairs.rows(*fold) for fold in kfold(order, folds))

    def _by_row[Scalar: np.generic](self, entries: NDArray[Scalar]) -> NDArray[Scalar]:
        column = np.empty_like(entries)
        column[self.order] = entries
        return column

    def _grouped(self, users: Indices, order: Integers) -> tuple[Offsets, Integers]:
        """`order` grouped by user and otherwise kept, and where each user's part starts."""
        threads = usable_cores()
        indptr, places = cpu.grouping.group(threads, users[order], self.by_user.shape[0])
        return indptr, cpu.grouping.take(threads, order, places)

    def _pairs(self, by: str) -> _Pairs:
        count = self.by_user.entries
        users = self._by_row(self.by_user.entry_rows()) if by == "user" else None
        if not len(earlier := self.by_user.repeats()):
            return _Pairs(users, count, None)
        starts = np.delete(positions(count), earlier + 1)
        first_rows = np.minimum.reduceat(self.order, starts)
        is_first = np.zeros(count, bool)
        is_first[first_rows] = True
        numbers = np.cumsum(is_first, dtype=starts.dtype)[first_rows] - 1
        of_rows = self._by_row(np.repeat(numbers, np.diff(starts, append=count)))
        return _Pairs(None if users is None else users[is_first], len(starts), of_rows)

    def _times(self, split: str) -> NDArray[np.number]:
        """Each row's. `split` is what errors call the split."""
        if self.timestamps is not None:
            times: NDArray[np.number] = self.timestamps
        elif self.kept_times and self.kept_times.values is not None:
            times = self._by_row(self.kept_times.values)
        else:
            fix = "name it with --time-column (time=)"
            raise DataError(self.time_problem or f"{split} needs a column of times; {fix}")
        if undated := int(np.isnan(times).sum()):
            raise DataError(f"{split} is impossible with {counted(undated, 'undated row')}")
        return times

    def _in_time_order(self) -> tuple[Integers, NDArray[np.number]]:
        """The rows, and their times."""
        times = self._times("a split by time")
        if times.min() == times.max():
            raise DataError("a split by time is impossible: every row has the same time")
        order = np.argsort(times, kind="stable")
        return order, times[order]

    def _cut_in_time(self, test: Size) -> Rows:
        order, times = self._in_time_order()
        if is_date(test):
            cut = int(np.searchsorted(times, _seconds("test", test)))
            if not 0 < cut < len(order):
                span = f"from {_spelled(float(times[0]))} to {_spelled(float(times[-1]))}"
                raise SettingError(f"a cut at {test} leaves one side empty: the times run {span}")
        elif not (cut := _first_at_time_of(int((1 - as_number(test)) * len(order)), times)):
            raise SettingError(
                f"holding out {test} by time leaves no rows for training, since rows with the "
                "same time stay together; hold out less"
            )
        return order[:cut], order[cut:]

    def _ages(self) -> Integers:
        """How many of its user's rows come after each row; -1 for a user's first, which trains."""
        by_time = np.argsort(self._times("a split by 'last'"), kind="stable")
        users = self._by_row(self.by_user.entry_rows())
        indptr, rows = self._grouped(users, by_time.astype(self.order.dtype))
        ages = np.empty_like(rows)
        ages[rows] = np.repeat(indptr[1:] - 1, np.diff(indptr)) - positions(len(rows))
        ages[rows[indptr[:-1]]] = -1
        return ages


def _generator(seed: int) -> np.random.Generator:
    SEED.check("seed", seed)
    return np.random.default_rng(seed)


def _marked(train: Mask, test: Mask) -> Rows:
    return np.flatnonzero(train), np.flatnonzero(test)


def _spelled(seconds: float) -> str:
    try:
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M}"
    except (OverflowError, OSError, ValueError):  # such as milliseconds
        return f"{seconds:.15g} (as seconds since 1970)"


def _first_at_time_of(place: int, times: NDArray[np.number]) -> int:
    """Moves a cut in rising `times` back, so that equal times stay on one side."""
    return int(np.searchsorted(times, times[place])) if place < len(times) else place


def holdout(order: Integers, test: float) -> Rows:
    first_test = int((1 - test) * len(order))
    return order[:first_test], order[first_test:]


def holdout_by_user(rows: Integers, indptr: Offsets, test: float, rng: np.random.Generator) -> Rows:
    """The share `test` of each user's `rows`, rounded at random, but never all of them."""
    counts = np.diff(indptr)
    held = np.minimum((test * counts + rng.random(len(counts))).astype(np.int64), counts - 1)
    is_test = np.arange(len(rows)) < np.repeat(indptr[:-1] + held, counts)
    return np.sort(rows[~is_test]), np.sort(rows[is_test])


def kfold(order: Integers, folds: int) -> Iterator[Rows]:
    """Rows are dealt in turn, so neighbours in `order` are spread over the folds."""
    for fold in range(folds):
        yield np.sort(np.delete(order, np.s_[fold::folds])), np.sort(order[fold::folds])


def expanding_window(order: Integers, times: NDArray[np.number], folds: int) -> Iterator[Rows]:
    """Each test is the next stretch of `order`, and its training is all that came before."""
    cuts = [_first_at_time_of(len(order) * part // (folds + 1), times) for part in range(folds + 2)]
    if len(set(cuts)) < len(cuts):
        raise SettingError(
            f"{folds} folds by time leave one empty, since rows with the same time stay together; "
            "lower --folds (folds=)"
        )
    return ((order[:start], order[start:stop]) for start, stop in pairwise(cuts[1:]))
