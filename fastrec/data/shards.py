"""A CSR matrix whose rows are elsewhere, in runs: on a cluster's workers, or in files."""

import itertools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np

from fastrec.data.csr import Csr, Place
from fastrec.kernels.layout import Array, FloatVector, Indices

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Shards(ABC):
    """It has those methods of `Csr` that need no entry to come here that was not asked for."""

    indptr: Array
    columns: int
    firsts: Array  # each shard's first row, and then the number of rows

    @abstractmethod
    def run(self, jobs: dict[int, Callable[[Csr], Result]]) -> list[Result]:
        """Give each of these shards to its job."""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.indptr) - 1, self.columns

    @property
    def entries(self) -> int:
        return int(self.indptr[-1])

    @property
    def places(self) -> list[Place]:
        return [
            Place(slice(first, stop), slice(int(self.indptr[first]), int(self.indptr[stop])))
            for first, stop in itertools.pairwise(self.firsts.tolist())
        ]

    @property
    def local(self) -> None:
        return None

    def row(self, row: int) -> tuple[Indices, FloatVector]:
        return self.row_range(row, row + 1).row(0)

    def collect(self, job_at: Callable[[Place], Callable[[Csr], Result]]) -> list[Result]:
        return self.run(dict(enumerate(map(job_at, self.places))))

    def row_counts(self) -> Array:
        return np.diff(self.indptr)

    def column_counts(self) -> Array:
        counts: Array = np.sum(self.collect(lambda _: Csr.column_counts), axis=0)
        return counts

    def at(self, entries: Array) -> tuple[Array, Array]:
        found = self.collect(lambda place: partial(Csr.at, entries=place.own(entries)))
        indices, values = map(np.concatenate, zip(*found, strict=True))
        return indices, values

    def rows_or_empty(self, rows: Array) -> Csr:
        owners = np.searchsorted(self.firsts[1:-1], rows, "right")
        parts = self.run(
            {
                owner: operator.methodcaller(
                    "rows_or_empty", rows[owners == owner] - self.firsts[owner]
                )
                for owner in np.unique(owners).tolist()
            }
        )
        return Csr.stacked(parts).rows_or_empty(np.argsort(np.argsort(owners, kind="stable")))

    def row_range(self, first: int, stop: int) -> Csr:
        return self.rows_or_empty(np.arange(first, min(stop, self.shape[0])))

    def mapped(self, job_at: Callable[[Place], Callable[[Csr], Csr]]) -> Self:
        """Like the next few, it serves training, so only a cluster's shards have it."""
        raise NotImplementedError

    def converted(self, convert: Callable[[Array], Array]) -> Self:
        return self.mapped(lambda _: operator.methodcaller("converted", convert))

    def without(self, entries: Array) -> Self:
        raise NotImplementedError

    def transposed(self) -> Self:
        raise NotImplementedError

    def copy(self) -> Any:
        return self  # nothing changes a shard


Matrix = Csr | Shards


def row_blocks(matrix: Matrix, entries: int) -> Iterator[Csr]:
    """All rows, in runs of about so many entries."""
    cuts = np.searchsorted(matrix.indptr, np.arange(0, matrix.entries, entries))
    cuts = np.unique(np.append(cuts, matrix.shape[0]))
    return itertools.starmap(matrix.row_range, itertools.pairwise(cuts.tolist()))
