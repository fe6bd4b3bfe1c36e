"""A CSR matrix cut by rows into shards that are elsewhere: on a cluster's workers, or in files."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from fastrec.data.csr import Csr, Place
from fastrec.kernels.layout import FloatVector, Indices, Integers, Offsets


@dataclass(frozen=True, eq=False)
class Shards(ABC):
    """The methods of `Csr` that can be run one shard at a time.

    Those that make a new matrix gather it in this process, unless a subclass can keep it sharded.
    """

    indptr: Offsets
    columns: int
    firsts: Offsets  # each shard's first row, and then the number of rows

    @abstractmethod
    def run[Result](self, jobs: dict[int, Callable[[Csr], Result]]) -> list[Result]:
        """Run each job on the shard whose number is its key."""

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

    def collect[Result](self, job_at: Callable[[Place], Callable[[Csr], Result]]) -> list[Result]:
        return self.run(dict(enumerate(map(job_at, self.places))))

    def row_counts(self) -> Offsets:
        return np.diff(self.indptr)

    def column_counts(self) -> Offsets:
        return np.asarray(np.sum(self.collect(lambda _: Csr.column_counts), axis=0))

    def at(self, entries: Integers) -> tuple[Indices, FloatVector]:
        found = self.collect(lambda place: partial(Csr.at, entries=place.own(entries)))
        indices, values = map(np.concatenate, zip(*found, strict=True))
        return indices, values

    def rows_or_empty(self, rows: Integers) -> Csr:
        owners = np.searchsorted(self.firsts[1:-1], rows, "right")
        jobs: dict[int, Callable[[Csr], Csr]] = {
            owner: partial(Csr.rows_or_empty, rows=rows[owners == owner] - self.firsts[owner])
            for owner in np.unique(owners).tolist()
        }
        by_owner = Csr.stacked(self.run(jobs))
        return by_owner.rows_or_empty(np.argsort(np.argsort(owners, kind="stable")))

    def row_range(self, first: int, stop: int) -> Csr:
        return self.rows_or_empty(np.arange(first, min(stop, self.shape[0])))

    def mapped(self, job_at: Callable[[Place], Callable[[Csr], Csr]]) -> "Matrix":
        return Csr.stacked(self.collect(job_at))

    def converted(self, convert: Callable[[FloatVector], FloatVector]) -> "Matrix":
        return self.mapped(lambda _: partial(Csr.converted, convert=convert))

    def without(self, entries: Integers) -> "Matrix":
        return self.mapped(lambda place: partial(Csr.without, entries=place.own(entries)))

    def transposed(self) -> "Matrix":
        return self.row_range(0, self.shape[0]).transposed()

    def copy(self) -> Self:
        return self  # nothing changes a shard


Matrix = Csr | Shards


def row_blocks(matrix: Matrix, entries: int) -> Iterator[Csr]:
    """All rows, in blocks of about so many entries."""
    cuts = np.searchsorted(matrix.indptr, np.arange(0, matrix.entries, entries))
    cuts = np.unique(np.append(cuts, matrix.shape[0]))
    return itertools.starmap(matrix.row_range, itertools.pairwise(cuts.tolist()))
