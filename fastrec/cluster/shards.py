"""A matrix whose rows live on the workers."""

import itertools
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from fastrec.cluster.tasks import Workers
from fastrec.data.csr import Csr, Place, offsets
from fastrec.data.shards import Result, Shards
from fastrec.errors import ClusterError
from fastrec.kernels.layout import Array


def even_cuts(counts: Array, parts: int) -> Array:
    """The first id of up to `parts` runs with equal counts, none empty, and then the end."""
    ends = np.cumsum(counts)
    inner = np.searchsorted(ends, ends[-1] * np.arange(1, parts) / parts) + 1
    return np.unique([0, *inner[ends[inner - 1] < ends[-1]], len(counts)])


def _joined_columns(firsts: Array, *parts: Csr) -> Csr:
    """Matrices with the same rows, side by side."""
    rows = np.concatenate([part.entry_rows() for part in parts])
    columns = np.concatenate(
        [part.indices + int(at) for part, at in zip(parts, firsts, strict=False)]
    )
    values = np.concatenate([part.values for part in parts])
    return Csr.grouped(rows, columns, values, (parts[0].shape[0], int(firsts[-1])))


def _rows(first: int, stop: int, whole: Csr) -> Csr:
    return whole.row_range(first, stop).copy()


@dataclass(frozen=True, eq=False)
class ClusterShards(Shards):
    workers: Workers
    parts: list[Any]  # futures

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.indptr, self.columns, self.firsts, Workers(None, [], 1), [])

    def start(self, jobs: dict[int, Callable[[Csr], Any]]) -> list[Any]:
        if not self.parts:
            raise ClusterError("a pickle leaves the ratings on their cluster; use save and load")
        return [
            self.workers.submit(operator.call, job, self.parts[number], near=number)
            for number, job in jobs.items()
        ]

    def run(self, jobs: dict[int, Callable[[Csr], Result]]) -> list[Result]:
        results: list[Result] = self.workers.gather(self.start(jobs))
        return results

    def mapped(self, job_at: Callable[[Place], Callable[[Csr], Csr]]) -> Self:
        return replace(self, parts=self.start(dict(enumerate(map(job_at, self.places)))))

    def without(self, entries: Array) -> Self:
        fewer = self.mapped(lambda place: partial(Csr.without, entries=place.own(entries)))
        return replace(fewer, indptr=self.indptr - np.searchsorted(entries, self.indptr))

    def transposed(self) -> Self:
        counts, submit = self.column_counts(), self.workers.submit
        firsts = even_cuts(counts, len(self.workers.addresses))
        turned = self.mapped(lambda _: Csr.transposed).parts
        parts = [
            submit(
                _joined_columns,
                self.firsts,
                *(submit(_rows, *ends, each, near=at) for at, each in enumerate(turned)),
                near=number,
            )
            for number, ends in enumerate(itertools.pairwise(firsts))
        ]
        return type(self)(offsets(counts), self.shape[0], firsts, self.workers, parts)
