"""A matrix whose rows live on the workers."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np

from fastrec.cluster.tasks import Workers
from fastrec.data.csr import Csr, Place, offsets
from fastrec.data.shards import Shards
from fastrec.errors import ClusterError
from fastrec.kernels.layout import Integers, Offsets

if TYPE_CHECKING:
    from distributed import Future


def even_cuts(counts: Integers, parts: int) -> Offsets:
    """The boundaries of up to `parts` ranges of ids with about equal counts. None is empty."""
    ends = np.cumsum(counts)
    inner = np.searchsorted(ends, ends[-1] * np.arange(1, parts) / parts) + 1
    return np.unique([0, *inner[ends[inner - 1] < ends[-1]], len(counts)])


def _joined_columns(firsts: Integers, *parts: Csr) -> Csr:
    """Matrices with the same rows, side by side. `firsts` are their boundaries."""
    rows = np.concatenate([part.entry_rows() for part in parts])
    columns = np.concatenate([part.indices + int(firsts[at]) for at, part in enumerate(parts)])
    values = np.concatenate([part.values for part in parts])
    return Csr.grouped(rows, columns, values, (parts[0].shape[0], int(firsts[-1])))


def _rows(first: int, stop: int, whole: Csr) -> Csr:
    return whole.row_range(first, stop).copy()


@dataclass(frozen=True, eq=False)
class ClusterShards(Shards):
    workers: Workers
    parts: list[Future[Csr]]

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.indptr, self.columns, self.firsts, Workers(None, [], 1), [])

    def start[Result](self, jobs: dict[int, Callable[[Csr], Result]]) -> list[Future[Result]]:
        """`run`, with the results left on the workers."""
        if not self.parts:
            raise ClusterError("a pickle leaves the ratings on their cluster; use save and load")
        return [
            self.workers.submit(operator.call, job, self.parts[number], near=number)
            for number, job in jobs.items()
        ]

    def run[Result](self, jobs: dict[int, Callable[[Csr], Result]]) -> list[Result]:
        results: list[Result] = self.workers.gather(self.start(jobs))
        return results

    def mapped(self, job_at: Callable[[Place], Callable[[Csr], Csr]]) -> Self:
        return replace(self, parts=self.start(dict(enumerate(map(job_at, self.places)))))

    def without(self, entries: Integers) -> Self:
        fewer = self.mapped(lambda place: partial(Csr.without, entries=place.own(entries)))
        return replace(fewer, indptr=self.indptr - np.searchsorted(entries, self.indptr))

    def summed(self) -> Self:
        """With one entry for each run of repeated entries, which holds their sum."""
        fewer = self.mapped(lambda _: Csr.summed)
        counts = np.concatenate(fewer.collect(lambda _: Csr.row_counts))
        return replace(fewer, indptr=offsets(counts))

    def column_range(self, part: slice, near: int) -> Future[Csr]:
        """These columns of all rows, on one worker."""
        cut = partial(Csr.column_range, stop=part.stop, first=part.start)
        return self.workers.submit(Csr.stacked, self.mapped(lambda _: cut).parts, near=near)

    def transposed(self) -> Self:
        counts, submit = self.column_counts(), self.workers.submit
        firsts = even_cuts(counts, len(self.workers.addresses))
        transposes, parts = self.mapped(lambda _: Csr.transposed).parts, []
        for number, ends in enumerate(itertools.pairwise(firsts)):
            pieces = [submit(_rows, *ends, each, near=at) for at, each in enumerate(transposes)]
            parts.append(submit(_joined_columns, self.firsts, *pieces, near=number))
        return type(self)(offsets(counts), self.shape[0], firsts, self.workers, parts)
