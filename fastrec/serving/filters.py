"""Candidates and exclusions: the same items for everyone, or each user's own."""

import itertools
import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import cast

import numpy as np
from numpy.typing import NDArray

from fastrec.data.csr import Csr, pair_keys
from fastrec.data.ids import Id, Labels, Vocabulary, as_id_column
from fastrec.data.inputs import Frame, IdsLike
from fastrec.io.item_lists import Owners, is_table, items_in
from fastrec.kernels.layout import FloatMatrix, Indices, Pattern
from fastrec.serving.history import EMPTY

# A mapping's keys are invariant in its type, so each kind of id has its own.
type _Own = Mapping[Id, IdsLike] | Mapping[str, IdsLike] | Mapping[int, IdsLike]
type ItemsLike = IdsLike | _Own | Frame | os.PathLike[str] | ItemSet


@dataclass(slots=True, eq=False)
class Filter:
    """Rising item codes: a row for each of `owners`, or without those one row for everyone."""

    items: Pattern
    owners: Vocabulary | None
    unknown: int  # ids that were left out
    # The latest offsets that a `Ranker` made with it, after what it made them from.
    offsets: tuple[object, object, FloatMatrix] | None = field(default=None, repr=False)
    is_prepared: bool = False

    @classmethod
    def of(cls, items: Collection[Id], owners: Owners | None, catalogue: Vocabulary) -> "Filter":
        codes = catalogue.lookup(items)
        if not owners:
            codes.sort()
            unknown = int(codes.searchsorted(np.int32(0)))
            codes = _without_repeats(codes[unknown:])
            return cls(Pattern(np.array((0, len(codes)), np.int64), codes), None, unknown)
        keys = pair_keys(owners[1], codes)[codes >= 0]
        keys.sort()
        unknown, keys = len(codes) - len(keys), _without_repeats(keys)
        indptr = keys.searchsorted(np.arange(len(owners[0]) + 1) << 32)
        return cls(Pattern(indptr, keys.astype(np.int32)), owners[0], unknown)

    def rows(self, rows: Indices) -> Pattern:
        """Those of some owners, where -1 stands for a user without any."""
        if len(rows) == len(self.items.indptr) - 1 == 1 and not rows[0]:
            return self.items
        indptr, entries = Csr(*self.items, EMPTY[1], 0).entries_of(rows)
        return Pattern(indptr, self.items.indices[entries])


def _without_repeats[Scalar: np.generic](rising: NDArray[Scalar]) -> NDArray[Scalar]:
    is_new = rising[1:] != rising[:-1]
    return rising if np.count_nonzero(is_new) == len(is_new) else rising[np.append(True, is_new)]


def _parsed(items: ItemsLike, encoding: str | None = None) -> tuple[Collection[Id], Owners | None]:
    if isinstance(items, list | np.ndarray):  # the checks below would take a microsecond each
        return as_id_column(items), None
    if is_table(items):
        return items_in(items, encoding)
    if not isinstance(items, Mapping):
        return as_id_column(cast(IdsLike, items)), None
    if not items:
        return [], None
    columns = [*map(as_id_column, items.values())]
    if len(columns) == 1 and type(user := next(iter(items))) in (str, int):  # as in one request
        return columns[0], (
            Vocabulary(np.array([user], object)),
            np.zeros(len(columns[0]), np.int32),
        )
    owners, codes = Vocabulary.encode(list(items))
    return _joined(columns), (owners, codes.repeat([*map(len, columns)]))


def _joined(columns: list[Collection[Id]]) -> Collection[Id]:
    if {getattr(each, "dtype", None) for each in columns} in ({np.dtype("i4")}, {np.dtype("i8")}):
        return np.concatenate([*map(np.asarray, columns)])
    return list(itertools.chain.from_iterable(cast(Iterable[Labels], columns)))


class ItemSet:
    """Items that serve as `candidates` or `exclude` again and again, and so are prepared once.

    It belongs to no model, so it outlasts updates and refits, and threads may share it.

    Parameters
    ----------
    items : ids, mapping, DataFrame or path
        Whatever `candidates` takes. They are copied.
    encoding : str, optional
        Of a file that is not in UTF-8.

    Examples
    --------
    >>> in_stock = fastrec.ItemSet([7, 9, 12])
    >>> model = fastrec.Popular().fit(fastrec.synthetic_ratings())
    >>> sorted(model.recommend(1, candidates=in_stock, include_seen=True)["item"])
    [7, 9, 12]
    """

    _items: Labels
    _owners: Owners | None

    def __init__(self, items: ItemsLike, encoding: str | None = None) -> None:
        if isinstance(items, ItemSet):
            self._items, self._owners = items._items, items._owners
        else:
            column, self._owners = _parsed(items, encoding)
            distinct, codes = Vocabulary.encode(column)
            self._items = distinct.labels[codes]
        self._filters: tuple[tuple[Vocabulary, Filter], ...] = ()

    def __repr__(self) -> str:
        owners = f" of {len(self._owners[0]):,} users" if self._owners else ""
        return f"<ItemSet: {len(self._items):,} items{owners}>"

    def _filter(self, catalogue: Vocabulary) -> Filter:
        for own, found in self._filters:
            if own is catalogue:
                return found
        found = Filter.of(self._items, self._owners, catalogue)
        found.is_prepared = True
        self._filters = (catalogue, found), *self._filters[:3]  # a few models may take turns
        return found


def as_filter(items: ItemsLike, catalogue: Vocabulary) -> Filter:
    if isinstance(items, ItemSet):
        return items._filter(catalogue)
    return Filter.of(*_parsed(items), catalogue)
