"""A CSR matrix that keeps zeros and never sums repeated entries, unlike SciPy's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastrec.kernels import cpu
from fastrec.kernels.layout import Array, Pattern


def positions(count: int) -> Array:
    """0, 1, ... in the narrowest index type that the kernels take."""
    return np.arange(count, dtype=np.int32 if count < 2**31 else np.int64)


def _offsets(counts: Array) -> Array:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


@dataclass(frozen=True, eq=False)
class Csr:
    indptr: Array  # int64
    indices: Array  # int32
    values: Array
    columns: int

    @classmethod
    def grouped(cls, rows: Array, columns: Array, values: Array, shape: tuple[int, int]) -> Self:
        """Triples grouped by row, in their given order within each row."""
        counts = np.zeros(shape[0], np.int64)
        cpu.grouping.count_keys(rows, counts)
        matrix = cls(_offsets(counts), np.empty_like(columns), np.empty_like(values), shape[1])
        cursors = matrix.indptr.copy()
        cpu.grouping.place_by_key(rows, cursors, columns, values, matrix.indices, matrix.values)
        return matrix

    @classmethod
    def sorted(cls, rows: Array, columns: Array, values: Array, shape: tuple[int, int]) -> Self:
        """Triples sorted by row and then column. Repeats stay in their given order."""
        return cls.grouped(columns, rows, values, (shape[1], shape[0])).transposed()

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.indptr) - 1, self.columns

    @property
    def pattern(self) -> Pattern:
        return Pattern(self.indptr, self.indices)

    def row_counts(self) -> Array:
        return np.diff(self.indptr)

    def column_counts(self) -> Array:
        counts = np.zeros(self.columns, np.int64)
        cpu.grouping.count_keys(self.indices, counts)
        return counts

    def entry_rows(self) -> Array:
        rows = np.empty_like(self.indices)
        cpu.grouping.fill_rows(self.indptr, rows)
        return rows

    def transposed(self) -> Self:
        shape = self.columns, self.shape[0]
        return self.grouped(self.indices, self.entry_rows(), self.values, shape)

    def with_values(self, values: Array) -> Self:
        return type(self)(self.indptr, self.indices, values, self.columns)

    def take_rows(self, rows: Array) -> Self:
        """The given rows. The values become the entries' positions in this matrix."""
        present, rows = rows >= 0, np.maximum(rows, 0)
        counts = (self.indptr[rows + 1] - self.indptr[rows]) * present
        indptr = _offsets(counts)
        entries = np.repeat(self.indptr[rows] - indptr[:-1], counts) + np.arange(indptr[-1])
        return type(self)(indptr, self.indices[entries], entries, self.columns)

    def rows_or_empty(self, rows: Array) -> Self:
        """The given rows with their values, where a negative number stands for an empty one."""
        part = self.take_rows(rows)
        return part.with_values(self.values[part.values])

    def row_range(self, first: int, stop: int) -> Self:
        offsets = self.indptr[first : stop + 1]
        part = slice(offsets[0], offsets[-1])
        return type(self)(offsets - offsets[0], self.indices[part], self.values[part], self.columns)

    @classmethod
    def stacked(cls, parts: Sequence["Csr"]) -> Self:
        counts, indices, values = zip(
            *((p.row_counts(), p.indices, p.values) for p in parts), strict=True
        )
        indptr = _offsets(np.concatenate(counts))
        return cls(indptr, np.concatenate(indices), np.concatenate(values), parts[0].columns)

    def to_scipy(self) -> Any:
        """In float64."""
        import scipy.sparse

        parts = self.values.astype(np.float64), self.indices, self.indptr
        return scipy.sparse.csr_array(parts, self.shape)

    def without(self, entries: Array) -> Self:
        """The matrix less the entries at these distinct, rising positions."""
        indptr = self.indptr - np.searchsorted(entries, self.indptr)
        indices, values = np.delete(self.indices, entries), np.delete(self.values, entries)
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
            and self.indices.shape == self.values.shape
            and self.indptr[0] == 0
            and self.indptr[-1] == len(self.indices)
            and bool(np.all(self.indptr[1:] >= self.indptr[:-1]))
            and bool(np.all(self.indices.view(np.uint32) < self.columns))
        )
