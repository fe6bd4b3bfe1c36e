"""A CSR matrix that keeps zeros and never sums repeated entries, unlike SciPy's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastrec.devices import thread_count, usable_cores
from fastrec.kernels import cpu
from fastrec.kernels.layout import FloatVector, Indices, Integers, Mask, Offsets, Pattern, Put
from fastrec.parallel import in_chunks

if TYPE_CHECKING:
    from scipy.sparse import csr_array, sparray, spmatrix


def positions(count: int) -> Integers:
    """0, 1, ... in the narrowest index type that the kernels take."""
    return np.arange(count, dtype=cpu.grouping.position_type(count))


def deleted[Scalar: np.generic](array: NDArray[Scalar], entries: Integers) -> NDArray[Scalar]:
    """`np.delete` for sorted positions, in chunks, to save memory and to let Ctrl-C in."""
    result = np.empty(len(array) - len(entries), array.dtype)

    def fill(own: slice) -> None:
        before, through = np.searchsorted(entries, [own.start, own.stop])
        result[own.start - before : own.stop - through] = np.delete(
            array[own], entries[before:through] - own.start
        )

    in_chunks(len(array), fill)
    return result


class Place(NamedTuple):
    """Where a part lies in a whole matrix."""

    rows: slice
    entries: slice

    def own(self, entries: Integers) -> Integers:
        """Those of the sorted positions `entries` that lie in this part, counted from its start."""
        first, stop = np.searchsorted(entries, [self.entries.start, self.entries.stop])
        return entries[first:stop] - int(self.entries.start)


def pair_keys(rows: Integers, columns: Integers) -> Offsets:
    """Each pair as one number. They rise as the entries of a matrix with sorted rows do."""
    keys: Offsets = (rows.astype(np.int64) << 32) + columns
    return keys


def rows_in(pattern: Pattern) -> Indices:
    """The row of each entry."""
    starts = pattern.indptr
    if len(starts) == 2:  # one user's list takes only microseconds in all
        return np.zeros(len(pattern.indices), np.int32)
    return np.arange(len(starts) - 1, dtype=np.int32).repeat(starts[1:] - starts[:-1])


def keys_of(pattern: Pattern) -> Offsets:
    """The `pair_keys` of its entries."""
    return pair_keys(rows_in(pattern), pattern.indices)


def find_keys(rising: Offsets, asked: Offsets) -> tuple[Integers, Mask]:
    """Where each asked key is among the `rising` ones, and whether it is there at all."""
    places = rising.searchsorted(asked)
    return places, rising.searchsorted(asked, "right") > places


def offsets(counts: Integers) -> Offsets:
    """The `indptr` of rows with these numbers of entries."""
    indptr = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=indptr[1:])
    return indptr


@dataclass(frozen=True, eq=False)
class Csr:
    """A sparse matrix in compressed rows. Unlike SciPy's, it keeps zeros and repeated entries.

    Parameters
    ----------
    indptr : array of int64
        The entries of row r are at `indptr[r]:indptr[r + 1]`.
    indices : array of int32
        The column of each entry.
    values : array of float32
        The value of each entry.
    columns : int
        The number of columns.

    Examples
    --------
    >>> matrix = fastrec.Csr.from_scipy([[0, 2, 0], [1, 0, 3]])
    >>> matrix.shape, matrix.entries
    ((2, 3), 3)
    >>> matrix.row(1)
    (array([0, 2], dtype=int32), array([1., 3.], dtype=float32))
    """

    indptr: Offsets
    indices: Indices
    values: FloatVector
    columns: int

    @classmethod
    def empty(cls, rows: int, columns: int) -> Self:
        """A matrix of this shape without entries."""
        return cls(
            np.zeros(rows + 1, np.int64), np.empty(0, np.int32), np.empty(0, np.float32), columns
        )

    @classmethod
    def grouped(
        cls, rows: Indices, columns: Indices, values: FloatVector, shape: tuple[int, int]
    ) -> Self:
        """Triples grouped by row, in their given order within each row."""
        indptr, order = cpu.grouping.group(threads := usable_cores(), rows, shape[0])
        indices = cpu.grouping.take(threads, columns, order)
        return cls(indptr, indices, cpu.grouping.take(threads, values, order), shape[1])

    @classmethod
    def sorted(
        cls, triples: list[NDArray[Any]], shape: tuple[int, int], threads: int | None = None
    ) -> tuple[Self, Integers]:
        """Rows, columns and values sorted by row and then column, and where each entry came from.

        Repeats stay in their given order. `triples` is emptied as it is used, to save memory.
        """
        threads, grouping = thread_count(threads), cpu.grouping
        indptr, order = grouping.group(threads, triples.pop(0), shape[0])
        indices = grouping.take(threads, triples.pop(0), order)
        grouping.sort_rows(threads, indptr, indices, order, shape[1])
        return cls(indptr, indices, grouping.take(threads, triples.pop(), order), shape[1]), order

    @classmethod
    def from_scipy(cls, matrix: "sparray | spmatrix | ArrayLike") -> Self:
        """Copy a matrix, in float32. Repeated entries are summed.

        Parameters
        ----------
        matrix : SciPy sparse matrix or 2-D array

        Returns
        -------
        Csr
        """
        import scipy.sparse

        own = scipy.sparse.csr_array(matrix, dtype=np.float32, copy=True)
        own.sum_duplicates()
        indptr, indices = own.indptr.astype(np.int64), own.indices.astype(np.int32)
        return cls(indptr, indices, own.data, own.shape[1])

    @property
    def entries(self) -> int:
        """The number of stored entries."""
        return len(self.indices)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return len(self.indptr) - 1, self.columns

    @property
    def pattern(self) -> Pattern:
        """`indptr` and `indices`, as kernels take them."""
        return Pattern(self.indptr, self.indices)

    @property
    def local(self) -> Self:
        """This matrix. `Shards`, whose entries are not in this process, gives None."""
        return self

    def moved(self, put: Put) -> tuple[Pattern, FloatVector]:
        """`pattern` and `values` on a device, given that device's `put`."""
        return self.pattern.moved(put), put(self.values)

    def row(self, row: int) -> tuple[Indices, FloatVector]:
        """The entries of one row.

        Parameters
        ----------
        row : int

        Returns
        -------
        indices, values : array
            Views of the row's columns and values.
        """
        part = slice(self.indptr.item(row), self.indptr.item(row + 1))
        return self.indices[part], self.values[part]

    def row_counts(self) -> Offsets:
        """The number of entries in each row."""
        return np.diff(self.indptr)

    def column_counts(self) -> Offsets:
        """The number of entries in each column."""
        return cpu.grouping.counts(usable_cores(), self.indices, self.columns)

    def column_range(self, stop: int, first: int = 0) -> Self:
        """Columns `first` to `stop - 1`."""
        indices = self.indices - first if first else self.indices
        is_inside = indices.view(np.uint32) < stop - first
        whole = type(self)(self.indptr, indices, self.values, stop - first)
        return whole if is_inside.all() else whole.only(np.flatnonzero(is_inside))

    def entry_rows(self) -> Indices:
        """The row of each entry."""
        rows = np.empty_like(self.indices)
        cpu.grouping.fill(usable_cores(), self.indptr, np.arange(self.shape[0]), 0, rows)
        return rows

    def transposed(self) -> Self:
        """A copy with a row for each column."""
        shape = self.columns, self.shape[0]
        return self.grouped(self.indices, self.entry_rows(), self.values, shape)

    def with_values(self, values: FloatVector) -> Self:
        """The same entries with other `values`."""
        return type(self)(self.indptr, self.indices, values, self.columns)

    def converted(self, convert: Callable[[FloatVector], FloatVector]) -> Self:
        """The same entries with `convert(values)` as their values."""
        return self.with_values(convert(self.values))

    def copy(self) -> Self:
        """A copy whose `indices` and `values` may be changed in place."""
        return self.without(self.indices[:0])

    def collect[Result](self, job_at: Callable[[Place], Callable[["Csr"], Result]]) -> list[Result]:
        """Run `job_at(place)(part)` on each part: this matrix is one, and `Shards` has several."""
        return [job_at(Place(slice(0, self.shape[0]), slice(0, self.entries)))(self)]

    def mapped(self, job_at: Callable[[Place], Callable[["Csr"], "Csr"]]) -> "Csr":
        """`collect` for jobs that give the entries new values."""
        return self.collect(job_at)[0]

    def at(self, entries: Integers) -> tuple[Indices, FloatVector]:
        """The columns and the values of the entries at these positions."""
        return self.indices[entries], self.values[entries]

    def find(self, rows: Indices, columns: Indices) -> Offsets:
        """The position of each pair among the entries, or -1. The rows must be sorted."""
        entries = np.empty(len(rows), np.int64)
        cpu.grouping.find_entries(self.indptr, self.indices, rows, columns, entries)
        return entries

    def entries_of(self, rows: Integers) -> tuple[Offsets, Integers]:
        """The `indptr` of `rows_or_empty(rows)`, and where its entries are in this matrix."""
        present, rows = rows >= 0, np.maximum(rows, 0)
        indptr = offsets((self.indptr[rows + 1] - self.indptr[rows]) * present)
        entries: Integers = np.empty(indptr[-1], cpu.grouping.position_type(self.entries))
        cpu.grouping.fill(1, indptr, self.indptr[rows], 1, entries)
        return indptr, entries

    def rows_or_empty(self, rows: Integers) -> Self:
        """The given rows, where a negative number stands for an empty one."""
        indptr, entries = self.entries_of(rows)
        indices = cpu.grouping.take(1, self.indices, entries)
        values = cpu.grouping.take(1, self.values, entries)
        return type(self)(indptr, indices, values, self.columns)

    def row_range(self, first: int, stop: int) -> Self:
        """Rows `first` to `stop - 1`, which share this matrix's memory."""
        indptr = self.indptr[first : stop + 1]
        part = slice(indptr[0], indptr[-1])
        return type(self)(indptr - indptr[0], self.indices[part], self.values[part], self.columns)

    @classmethod
    def stacked(cls, parts: Sequence["Csr"]) -> Self:
        """The rows of each part, one part below the other."""
        indptr = offsets(np.concatenate([part.row_counts() for part in parts]))
        indices = np.concatenate([part.indices for part in parts])
        values = np.concatenate([part.values for part in parts])
        return cls(indptr, indices, values, parts[0].columns)

    def beside(self, other: "Csr") -> Self:
        """In each row, this matrix's entries followed by those of `other`."""
        ends = np.repeat(self.indptr[1:], other.row_counts())
        indices = np.insert(self.indices, ends, other.indices)
        values = np.insert(self.values, ends, other.values)
        return type(self)(self.indptr + other.indptr, indices, values, self.columns)

    def to_scipy(self) -> "csr_array":
        """Convert to SciPy's type.

        Returns
        -------
        scipy.sparse.csr_array
            With a copy of the values in float64.
        """
        import scipy.sparse

        parts = self.values.astype(np.float64), self.indices, self.indptr
        return scipy.sparse.csr_array(parts, self.shape)

    def only(self, entries: Integers) -> Self:
        """The matrix with just the entries at these distinct, sorted positions."""
        return type(self)(np.searchsorted(entries, self.indptr), *self.at(entries), self.columns)

    def without(self, entries: Integers) -> Self:
        """The matrix less the entries at these distinct, sorted positions."""
        indptr = self.indptr - np.searchsorted(entries, self.indptr)
        indices, values = deleted(self.indices, entries), deleted(self.values, entries)
        return type(self)(indptr, indices, values, self.columns)

    def repeats(self) -> Integers:
        """The positions of the entries that have the same row and column as the next entry."""
        left, right = self.indices[:-1], self.indices[1:]
        parts = in_chunks(
            len(left), lambda own: own.start + np.flatnonzero(left[own] == right[own])
        )
        _, ends_a_row = find_keys(self.indptr, (same := np.concatenate(parts)) + 1)
        return same[~ends_a_row]

    def summed(self) -> Self:
        """With one entry for each run of repeated entries, which holds their sum."""
        if not len(earlier := self.repeats()):
            return self
        firsts = np.delete(positions(self.entries), earlier + 1)
        totals = np.add.reduceat(self.values, firsts, dtype=np.float64)
        return self.without(earlier).with_values(totals.astype(np.float32))

    def is_well_formed(self) -> bool:
        """Whether kernels, which do not check bounds, can safely walk it."""
        return (
            self.indptr.dtype == np.int64
            and self.indices.dtype == np.int32
            and self.indptr.ndim == self.indices.ndim == 1
            and len(self.indptr) > 1
            and self.values.dtype == np.float32
            and self.indices.shape == self.values.shape
            and self.indptr[0] == 0
            and self.indptr[-1] == len(self.indices)
            and bool(np.all(self.indptr[1:] >= self.indptr[:-1]))
            and bool(np.all(self.indices.view(np.uint32) < self.columns))
        )
