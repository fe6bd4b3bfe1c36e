"""The user's own ids, and the row numbers (codes) that stand for them.

An id is text, a whole number or a UUID, and is identified by its spelling: 7 is "7", but not "007".
"""

import contextlib
import itertools
import re
from collections.abc import Collection, Iterable, Mapping
from enum import IntEnum
from functools import cached_property
from typing import Self, cast
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fastrec.data.numbering import ArrowColumn, Numbering, is_text, order_of
from fastrec.devices import usable_cores
from fastrec.errors import DataError
from fastrec.kernels import cpu
from fastrec.kernels.layout import Indices, Integers
from fastrec.parallel import extremes, in_chunks

_INTEGER = "(0|-?[1-9][0-9]{0,17})"
_SLICE = 32768  # ids handed to Arrow at once
_HANDFUL = 2000  # so few ids are quicker to look up one by one
_MOST_IN_TABLE = 1 << 20
_PLAIN_TYPES = {str, int, UUID, np.str_, np.int32, np.int64}
_SURROGATE = re.compile("[\ud800-\udfff]")  # what undecodable bytes leave in text


Id = str | int | np.integer | UUID
Labels = NDArray[np.int64 | np.object_]  # ids; the objects are str, int or UUID


class Side(IntEnum):
    """Users or items: an axis of the ratings, and a position in any pair that has one of each."""

    USER = 0
    ITEM = 1

    def __str__(self) -> str:
        return self.name.lower()

    @property
    def other(self) -> "Side":
        return Side(1 - self)


class BadIdError(DataError):
    def __init__(self, row: int, problem: str) -> None:
        super().__init__(row, problem)
        self.row, self.problem = row, problem

    def __str__(self) -> str:
        return f"the id at position {self.row} {self.problem}"


class Vocabulary:
    """Distinct ids. An id's position is its code."""

    def __init__(self, labels: Labels) -> None:
        self.labels = labels

    def __len__(self) -> int:
        return len(self.labels)

    def __reduce__(self) -> tuple[type["Vocabulary"], tuple[Labels]]:
        return type(self), (self.labels,)  # without the index, which an update may be extending

    @classmethod
    def encode(cls, ids: Collection[Id]) -> tuple[Self, Indices]:
        """The distinct `ids` in an order that does not depend on theirs, and each id's code."""
        labels, codes = _distinct(ids)
        return cls(labels), codes

    @classmethod
    def ordered(cls, distinct: pa.Array) -> tuple[Self, Indices]:
        """`encode` for an Arrow array without repeats."""
        labels, codes = _ordered(distinct)
        return cls(labels), codes

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {str(label): code for code, label in enumerate(self.labels.tolist())}

    @cached_property
    def are_rising(self) -> bool:
        """Whether they are whole numbers that a binary search can find."""
        labels = self.labels
        return (
            labels.dtype == np.int64
            and len(labels) > 0
            and bool(np.greater(labels[1:], labels[:-1]).all())
        )

    def lookup(self, ids: Collection[Id]) -> Indices:
        """The code of each id, or -1."""
        if (codes := self._codes_of_few(ids)) is not None:
            return codes
        labels, codes = _distinct(ids)
        return self._codes_of_distinct(labels).take(codes)

    def _codes_of_distinct(self, labels: Labels) -> Indices:
        if self.are_rising and labels.dtype == np.int64:
            return self._codes_of_numbers(labels)
        if _SLICE < len(self) < 20 * len(labels):  # Arrow's table is quicker to make than a dict
            with contextlib.suppress(pa.ArrowException, OverflowError):  # text mixed with numbers
                own, asked = pa.array(self.labels), pa.array(labels)
                if own.type == asked.type:
                    return np.asarray(pc.index_in(asked, own).fill_null(-1))
        return self._codes_by_spelling(map(str, labels.tolist()))

    @cached_property
    def _table(self) -> Indices | None:
        """For small rising numbers: the code of each number less one, with -1 at both ends."""
        labels = self.labels.view(np.int64)
        if not 0 <= labels[0] <= labels[-1] < _MOST_IN_TABLE:
            return None
        table = np.full(labels[-1] + 3, -1, np.int32)
        table[labels + 1] = np.arange(len(labels))
        return table

    def _codes_of_numbers(self, ids: Labels | Integers) -> Indices:
        if (table := self._table) is None:
            return searched(self.labels, ids)
        return table.take(np.add(ids, 1, dtype=np.int64), mode="clip")

    def _codes_by_spelling(self, ids: Iterable[str]) -> Indices:
        places = np.fromiter(map(self._codes.get, ids, itertools.repeat(-1)), np.int32)
        if len(self._codes) > len(self):
            places[places >= len(self)] = -1  # ids of a vocabulary that grew from this one
        return places

    def _codes_of_few(self, ids: Collection[Id]) -> Indices | None:
        """A quick `lookup`, without a search for repeats; None if ids are many or need checks."""
        if not isinstance(ids, list | np.ndarray) or len(ids) > _HANDFUL:
            return None
        if isinstance(ids, np.ndarray):
            if ids.ndim != 1:
                return None
            if ids.dtype.kind == "i" and self.are_rising:
                return self._codes_of_numbers(ids)
            ids = ids.tolist()
        kinds = set(map(type, ids))
        if not kinds <= _PLAIN_TYPES or (str in kinds and "" in ids):
            return None
        if kinds == {int} and self.are_rising:
            with contextlib.suppress(OverflowError):
                return self._codes_of_numbers(np.array(ids, np.int64))
        return self._codes_by_spelling(cast("list[str]", ids) if kinds == {str} else map(str, ids))

    def codes_if_known(self, ids: Collection[Id]) -> Indices | None:
        """A quick `lookup` of a few plain ids; None if there are many, or one is unknown."""
        codes = self._codes_of_few(ids)
        return None if codes is None or -1 in codes.tolist() else codes

    def code_of(self, label: Id) -> int:
        """`lookup` for one id."""
        code = self._codes.get(str(label), -1)
        return code if code < len(self.labels) else -1

    def take(self, codes: Integers) -> Labels:
        """The ids with these codes."""
        return self.labels.take(codes)

    def extended(self, ids: Collection[Id]) -> Self:
        """With any new ids added at the end, so that existing codes still hold."""
        labels, _ = _distinct(ids)
        grown = self.appended(new := labels[self.lookup(labels) < 0])
        if len(vars(self).get("_codes", ())) == len(
            self
        ):  # shared, so that growing copies no index
            self._codes.update({str(label): at for at, label in enumerate(new.tolist(), len(self))})
            grown._codes = self._codes
        return grown

    def appended(self, new: Labels) -> Self:
        """With these ids, none of which it has, at the end."""
        return type(self)(np.concatenate([self.labels, new])) if len(new) else self

    def pruned(self, codes: Indices) -> Self:
        """With only the ids that `codes` use. `codes` are renumbered in place."""
        is_used = cpu.grouping.counts(usable_cores(), codes, len(self)) > 0
        cpu.grouping.take(usable_cores(), np.cumsum(is_used, dtype=np.int32) - 1, codes, codes)
        return type(self)(self.labels[is_used])

    def as_integers(self, suffix: str = "") -> Self | None:
        """For ids read as text: whole numbers, if every id is spelled as one and then `suffix`."""
        if len(self) and not re.fullmatch(_INTEGER + re.escape(suffix), self.labels[-1]):
            return None
        text = pa.array(self.labels, pa.large_string())
        if not pc.all(pc.match_substring_regex(text, f"^{_INTEGER}{re.escape(suffix)}$")).as_py():
            return None
        digits = pc.replace_substring(text, suffix, "") if suffix else text
        return type(self)(np.array(digits.cast(pa.int64())))


def searched(rising: Labels, asked: Labels | Integers) -> Indices:
    """The position of each asked number among the `rising` ones, or -1."""
    places = rising.searchsorted(asked).astype(np.int32)
    places[rising.take(places, mode="clip") != asked] = -1
    return places


def as_id_column(ids: Id | Iterable[Id]) -> Collection[Id]:
    """Any iterable of ids, or a single id, as something with a length and an order."""
    if isinstance(ids, np.ndarray):
        return ids if ids.ndim else ids[None]
    if type(ids) is list:
        return ids
    if isinstance(ids, Mapping):
        raise DataError("ids must be a list, not a mapping; for its keys, pass list(mapping)")
    if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        return [cast("Id", ids)]  # `lookup` refuses what is not an id
    is_column = isinstance(ids, list | pa.Array | pa.ChunkedArray) or hasattr(ids, "ndim")
    return cast("Collection[Id]", ids) if is_column else list(ids)


def _distinct(ids: Collection[Id]) -> tuple[Labels, Indices]:
    """The distinct ids, sorted, and the position of each of `ids` among them."""
    if (ndim := getattr(ids, "ndim", 1)) != 1:
        raise DataError(f"ids must have one dimension, not {ndim}")
    if isinstance(ids, np.ndarray) and ids.dtype.kind == "i":
        return distinct_integers(ids)
    try:
        column = ids if isinstance(ids, pa.Array | pa.ChunkedArray) else _in_arrow(ids)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        return _distinct_objects(ids)
    if column is not ids and is_uuid(column.type) and any(isinstance(each, str) for each in ids):
        return _distinct_objects(ids)  # among UUIDs, Arrow takes any 16 letters for one
    return _distinct_in_arrow(column)


def _distinct_in_arrow(ids: ArrowColumn) -> tuple[Labels, Indices]:
    if ids.null_count:
        raise BadIdError(pc.index(ids.is_null(), True).as_py(), "is missing")
    if pa.types.is_dictionary(ids.type):
        ids = ids.cast(ids.type.value_type)
    if pa.types.is_string_view(ids.type):
        ids = ids.cast(pa.large_string())
    if is_text(ids.type):
        return _distinct_text(ids)
    if is_uuid(ids.type):
        return _distinct_uuids(ids)
    if pa.types.is_integer(ids.type) or pa.types.is_floating(ids.type):
        try:
            return distinct_integers(_exact_integers(ids))
        except pa.ArrowInvalid:
            return _distinct_objects(np.asarray(ids))
    return _distinct_objects(ids.to_pylist())


def _in_arrow(ids: Collection[Id]) -> ArrowColumn:
    if not isinstance(ids, list) or len(ids) <= _SLICE:
        return pa.array(ids, from_pandas=True)
    # Slicing fetches many scattered objects into the cache at once; Arrow would wait for each.
    slices = (ids[first : first + _SLICE] for first in range(0, len(ids), _SLICE))
    return pa.chunked_array([pa.array(part, from_pandas=True) for part in slices])


def _exact_integers(numbers: ArrowColumn) -> Integers:
    whole = np.asarray(numbers.cast(pa.int64()))
    if pa.types.is_floating(numbers.type) and np.any(np.spacing(abs(np.asarray(numbers))) > 1):
        raise pa.ArrowInvalid("floats this large may have been rounded")
    return whole


def distinct_integers(ids: Integers) -> tuple[NDArray[np.int64], Indices]:
    """The distinct numbers in ascending order, and the position of each of `ids` among them."""
    if not len(ids):
        return np.empty(0, np.int64), np.empty(0, np.int32)
    low, high = extremes(ids).tolist()
    if low < 0 or high > 4 * len(ids) + 65536:
        labels, codes = _by_hashing(pa.array(ids, pa.int64()))
        return np.asarray(labels, np.int64), codes
    # Small numbers index a table, which is several times faster than hashing.
    seen = np.zeros(high + 1, bool)
    in_chunks(len(ids), lambda own: seen.__setitem__(ids[own], True))
    ranks, codes = np.cumsum(seen, dtype=np.int32) - 1, np.empty(len(ids), np.int32)
    in_chunks(len(ids), lambda own: ranks.take(ids[own], out=codes[own], mode="clip"))
    return np.flatnonzero(seen), codes


def _by_hashing(ids: ArrowColumn) -> tuple[Labels, Indices]:
    numbering = Numbering()
    codes = numbering.add(ids)
    labels, ranks = _ordered(numbering.distinct())
    return labels, cpu.grouping.take(1, ranks, codes, codes)


def _distinct_text(ids: ArrowColumn) -> tuple[Labels, Indices]:
    labels, codes = _by_hashing(ids)
    if len(labels) and not labels[0]:
        raise BadIdError(int(np.argmin(codes)), "is missing")
    return labels, codes


def is_uuid(kind: pa.DataType) -> bool:
    """Arrow's UUIDs, or their 16 bytes alone, which is how some versions read Parquet's."""
    return bool(kind in (pa.uuid(), pa.binary(16)))


def _distinct_uuids(ids: ArrowColumn) -> tuple[Labels, Indices]:
    raw = ids.cast(pa.binary(16))
    distinct = raw.unique().sort()  # bytes sort as their spellings do
    labels = np.array([UUID(bytes=each) for each in distinct.to_pylist()], object)
    return labels, np.array(pc.index_in(raw, distinct), np.int32)


def _distinct_objects(ids: Iterable[object]) -> tuple[Labels, Indices]:
    """Text mixed with numbers, and numbers beyond 64 bits. The first spelling of an id is kept."""
    labels = np.array([_label(value, row) for row, value in enumerate(ids)], object)
    _, codes = _distinct_text(pa.array(map(str, labels), pa.large_string()))
    return labels[np.unique(codes, return_index=True)[1]], codes


def _label(value: object, row: int) -> str | int | UUID:
    if isinstance(value, UUID):
        return value
    if isinstance(value, str) and not _SURROGATE.search(value):
        return str(value)
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return int(value)
    if isinstance(value, float | np.floating):
        if float(value).is_integer() and np.spacing(np.abs(value)) <= 1:
            return int(value)
        if np.isnan(value):
            value = None
    if value is None:
        raise BadIdError(row, "is missing")
    raise BadIdError(row, f"is {value!r}; ids must be text or exact whole numbers, or UUIDs")


def _ordered(distinct: pa.Array) -> tuple[Labels, Indices]:
    order = order_of(distinct)
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order), dtype=np.int32)
    return np.array(distinct.take(order).to_numpy(zero_copy_only=False)), ranks
