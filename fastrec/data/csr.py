"""A CSR matrix that keeps zeros and never sums repeated entries, unlike SciPy's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from fastrec.devices import thread_count, usable_cores
from fastrec.kernels import cpu
from fastrec.kernels.layout import Array, FloatVector, Indices, Pattern

_CHUNK = 1 << 20
Result = TypeVar("Result")


def positions(count: int) -> Array:
    """0, 1, ... in the narrowest index type that the kernels take."""
    return np.arange(count, dtype=cpu.grouping.position_type(count))


def deleted(array: Array, entries: Array) -> Array:
    """`np.delete` for rising entries, a part at a time, to save memory and to let Ctrl-C in."""
    result = np.empty(len(array) - len(entries), array.dtype)
    for first in range(0, len(array), _CHUNK):
        before, through = np.searchsorted(entries, [first, first + _CHUNK])
        kept = np.delete(array[first : first + _CHUNK], entries[before:through] - first)
        result[first - before : first - before + len(kept)] = kept
    return result


class Place(NamedTuple):
    """Where a part lies in a whole matrix."""

    rows: slice
    entries: slice

    def own(self, entries: Array) -> Array:
        """Those of the whole's rising `entries` that are in the part, by its own numbers."""
        first, stop = np.searchsorted(entries, [self.entries.start, self.entries.stop])
        own: Array = entries[first:stop] - self.entries.start
        return own


def offsets(counts: Array) -> Array:
    indptr = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=indptr[1:])
    return indptr


@dataclass(frozen=True, eq=False)
class Csr:
    indptr: Array  # int64
    indices: Array  # int32
    values: Array
    columns: int

    @classmethod
    def grouped(cls, rows: Array, columns: Array, values: Array, shape: tuple[int, int]) -> Self:
        """Triples grouped by row, in their given order within each row."""
        indptr, order = cpu.grouping.group(threads := usable_cores(), rows, shape[0])
        indices = cpu.grouping.take(threads, columns, order)
        return cls(indptr, indices, cpu.grouping.take(threads, values, order), shape[1])

    @classmethod
    def sorted(
        cls, triples: list[Array], shape: tuple[int, int], threads: int | None = None
    ) -> tuple[Self, Array]:
        """Rows, columns and values sorted by row and then column, and where each entry came from.

        Repeats stay in their given order. `triples` is emptied as it is used, to save memory.
        """
        threads, grouping = thread_count(threads), cpu.grouping
        indptr, order = grouping.group(threads, triples.pop(0), shape[0])
        indices = grouping.take(threads, triples.pop(0), order)
        grouping.sort_rows(threads, indptr, indices, order, shape[1])
        return cls(indptr, indices, grouping.take(threads, triples.pop(), order), shape[1]), order

    @classmethod
    def from_scipy(cls, matrix: Any) -> Self:
        """A float32 copy of a SciPy sparse matrix or a dense array. Repeated entries are summed."""
        import scipy.sparse

        (own := scipy.sparse.csr_array(matrix, dtype=np.float32, copy=True)).sum_duplicates()
        return cls(
            own.indptr.astype(np.int64), own.indices.astype(np.int32), own.data, own.shape[1]
        )

    @property
    def entries(self) -> int:
        return len(self.indices)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.indptr) - 1, self.columns

    @property
    def pattern(self) -> Pattern:
        return Pattern(self.indptr, self.indices)

    @property
    def local(self) -> Self:
        """The matrix, if it is in this process. `Shards` is not."""
        return self

    def row(self, row: int) -> tuple[Indices, FloatVector]:
        part = slice(self.indptr[row], self.indptr[row + 1])
        return self.indices[part], self.values[part]

    def row_counts(self) -> Array:
        return np.diff(self.indptr)

    def column_counts(self) -> Array:
        return cpu.grouping.counts(usable_cores(), self.indices, self.columns)

    def column_range(self, stop: int) -> Self:
        """The first `stop` columns."""
        beyond = np.flatnonzero(self.indices >= stop)
        part = self.without(beyond) if len(beyond) else self
        return type(self)(part.indptr, part.indices, part.values, stop)

    def entry_rows(self) -> Array:
        rows = np.empty_like(self.indices)
        cpu.grouping.fill_rows(self.indptr, np.arange(self.shape[0]), 0, rows)
        return rows

    def transposed(self) -> Self:
        shape = self.columns, self.shape[0]
        return self.grouped(self.indices, self.entry_rows(), self.values, shape)

    def with_values(self, values: Array) -> Self:
        return type(self)(self.indptr, self.indices, values, self.columns)

    def converted(self, convert: Callable[[Array], Array]) -> Self:
        return self.with_values(convert(self.values))

    def copy(self) -> Self:
        return type(self)(self.indptr, self.indices.copy(), self.values.copy(), self.columns)

    def collect(self, job_at: Callable[[Place], Callable[["Csr"], Result]]) -> list[Result]:
        """The result of a job on each part. This matrix is one part; `Shards` has several."""
        return [job_at(Place(slice(0, self.shape[0]), slice(0, self.entries)))(self)]

    def mapped(self, job_at: Callable[[Place], Callable[["Csr"], "Csr"]]) -> "Csr":
        """`collect` for jobs that give the entries new values."""
        return self.collect(job_at)[0]

    def at(self, entries: Array) -> tuple[Array, Array]:
        return self.indices[entries], self.values[entries]

    def rows_or_empty(self, rows: Array) -> Self:
        """The given rows, where a negative number stands for an empty one."""
        present, rows = rows >= 0, np.maximum(rows, 0)
        indptr = offsets((self.indptr[rows + 1] - self.indptr[rows]) * present)
        entries: Array = np.empty(indptr[-1], cpu.grouping.position_type(self.entries))
        cpu.grouping.fill_rows(indptr, self.indptr[rows], 1, entries)
        indices, values = (
            cpu.grouping.take(1, each, entries) for each in (self.indices, self.values)
        )
        return type(self)(indptr, indices, values, self.columns)

    def row_range(self, first: int, stop: int) -> Self:
        indptr = self.indptr[first : stop + 1]
        part = slice(indptr[0], indptr[-1])
        return type(self)(indptr - indptr[0], self.indices[part], self.values[part], self.columns)

    @classmethod
    def stacked(cls, parts: Sequence["Csr"]) -> Self:
        counts, indices, values = zip(
            *((p.row_counts(), p.indices, p.values) for p in parts), strict=True
        )
        indptr = offsets(np.concatenate(counts))
        return cls(indptr, np.concatenate(indices), np.concatenate(values), parts[0].columns)

    def beside(self, other: "Csr") -> Self:
        """Each row's entries, and then the other's."""
        ends = np.repeat(self.indptr[1:], other.row_counts())
        indices, values = (
            np.insert(self.indices, ends, other.indices),
            np.insert(self.values, ends, other.values),
        )
        return type(self)(self.indptr + other.indptr, indices, values, self.columns)

    def to_scipy(self) -> Any:
        """In float64."""
        import scipy.sparse

        parts = self.values.astype(np.float64), self.indices, self.indptr
        return scipy.sparse.csr_array(parts, self.shape)

    def only(self, entries: Array) -> Self:
        """The matrix with just the entries at these distinct, rising positions."""
        return type(self)(np.searchsorted(entries, self.indptr), *self.at(entries), self.columns)

    def without(self, entries: Array) -> Self:
        """The matrix less the entries at these distinct, rising positions."""
        indptr = self.indptr - np.searchsorted(entries, self.indptr)
        indices, values = deleted(self.indices, entries), deleted(self.values, entries)
        return type(self)(indptr, indices, values, self.columns)

    def repeats(self) -> Array:
        """The positions of the entries whose row and column the next entry has too."""
        same = self.indices[:-1] == self.indices[1:]
        ends = self.indptr[1:-1]
        same[ends[(ends > 0) & (ends < len(self.indices))] - 1] = False
        return np.flatnonzero(same)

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
