"""Scores and lists from L @ R. Each row belongs to one task, so threads change no bit."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastrec.kernels.cpu.ranking import is_worse, offer, sort_heap
from fastrec.kernels.cpu.runtime.jit import inline, kernel
from fastrec.kernels.cpu.runtime.threads import (
    Queue,
    claimed,
    queue_of,
    rows_of,
    run_tasks,
    tasks_for,
)
from fastrec.kernels.layout import FloatMatrix, FloatVector, Indices, Mask, Pattern

SCATTER_COST = 8  # of a scattered multiply-add, relative to a vectorised one
_FEW_ROWS = 4  # such as one user's, which take less time than counting their work


class Product(NamedTuple):
    """L @ R"""

    left: Pattern
    left_values: FloatVector
    right: Pattern
    right_values: FloatVector


class RowSums(NamedTuple):
    """One thread's scratch for a row of a product. Between rows, all is 0 or False."""

    sums: FloatVector
    is_touched: Mask
    touched: Indices


class Scratch:
    """Keeps `RowSums` between calls, since clearing new ones would cost a pass over all columns."""

    def __init__(self, columns: int) -> None:
        self._columns, self._idle = columns, deque[RowSums]()

    def run(self, queue: Queue, job: Callable[..., None], *args: object) -> None:
        try:
            own = self._idle.pop()
        except IndexError:
            own = RowSums(*(np.zeros(self._columns + 1, kind) for kind in ("f4", "?", "i4")))
        job(queue, own, *args)
        self._idle.append(own)


@kernel
def _terms(product: Product) -> int:
    count = 0
    for middle in product.left.indices:
        count += product.right.indptr[middle + 1] - product.right.indptr[middle]
    return count


def _run(threads: int, product: Product, job: Callable[..., None], *args: object) -> None:
    if (rows := len(product.left.indptr) - 1) <= _FEW_ROWS:
        job(queue_of(0, 1, 1), *args)
        return
    work = SCATTER_COST * _terms(product)
    run_tasks(threads, min(tasks_for(threads, work), rows), job, *args, work=work)


@kernel
def _add_product(queue: Queue, product: Product, out: FloatMatrix) -> None:
    left, left_values, right, right_values = product
    for task in claimed(queue):
        for row in rows_of(queue, task, left.indptr):
            for entry in range(left.indptr[row], left.indptr[row + 1]):
                middle, value = left.indices[entry], left_values[entry]
                for other in range(right.indptr[middle], right.indptr[middle + 1]):
                    at = np.uint64(other)  # unsigned, so that Numba tests for no negative index
                    out[row, np.uint32(right.indices[at])] += value * right_values[at]


def add_product(threads: int, product: Product, out: FloatMatrix) -> None:
    """out += L @ R"""
    _run(threads, product, _add_product, product, out)


@inline
def _sum_row(product: Product, row: int, own: RowSums) -> int:
    """Returns how many columns it touched."""
    (left, left_values, right, right_values), count = product, 0
    for entry in range(left.indptr[row], left.indptr[row + 1]):
        middle, value = left.indices[entry], left_values[entry]
        for other in range(right.indptr[middle], right.indptr[middle + 1]):
            column = np.uint32(right.indices[np.uint64(other)])
            own.touched[np.uint64(count)] = column
            count += not own.is_touched[column]
            own.is_touched[column] = True
            own.sums[column] += value * right_values[np.uint64(other)]
    return count


@inline
def _clear(own: RowSums, count: int) -> None:
    for column in own.touched[:count]:
        own.sums[np.uint32(column)], own.is_touched[np.uint32(column)] = 0, False


@kernel
def _add_entries(
    queue: Queue, own: RowSums, product: Product, wanted: Pattern, out: FloatVector
) -> None:
    for task in claimed(queue):
        for row in rows_of(queue, task, product.left.indptr):
            count = _sum_row(product, row, own)
            for entry in range(wanted.indptr[row], wanted.indptr[row + 1]):
                out[entry] += own.sums[wanted.indices[entry]]
            _clear(own, count)


def add_entries(
    threads: int, product: Product, scratch: Scratch, wanted: Pattern, out: FloatVector
) -> None:
    """out += the entries of L @ R that are in `wanted`"""
    _run(threads, product, scratch.run, _add_entries, product, wanted, out)


@kernel
def _add_dense_entries(
    queue: Queue,
    left: Pattern,
    values: FloatVector,
    right: FloatMatrix,
    wanted: Pattern,
    out: FloatVector,
) -> None:
    for task in claimed(queue):
        for row in rows_of(queue, task, wanted.indptr):
            for entry in range(left.indptr[row], left.indptr[row + 1]):
                middle, value = np.uint32(left.indices[entry]), values[entry]
                for other in range(wanted.indptr[row], wanted.indptr[row + 1]):
                    at = np.uint64(other)
                    out[at] += value * right[middle, np.uint32(wanted.indices[at])]


def add_dense_entries(
    threads: int,
    left: Pattern,
    values: FloatVector,
    right: FloatMatrix,
    wanted: Pattern,
    out: FloatVector,
) -> None:
    """`add_entries` for a dense R"""
    work = SCATTER_COST * len(values) * len(out) // (len(left.indptr) - 1)
    operands = left, values, right, wanted, out
    run_tasks(threads, tasks_for(threads, work), _add_dense_entries, *operands, work=work)


class Prior(NamedTuple):
    """Adds weights[row] × shares[column] to a product."""

    weights: FloatVector  # above 0
    shares: FloatVector
    order: Indices  # the columns from the highest share to the lowest, and rising among equals


@kernel
def _top_items(
    queue: Queue,
    own: RowSums,
    product: Product,
    prior: Prior,
    offsets: FloatMatrix,
    highest: float,
    seen: Pattern,
    items: Indices,
    scores: FloatMatrix,
) -> None:
    for task in claimed(queue):
        for row in rows_of(queue, task, product.left.indptr):
            count, weight = _sum_row(product, row, own), prior.weights[row]
            for item in seen.indices[seen.indptr[row] : seen.indptr[row + 1]]:
                own.touched[count] = item
                count += not own.is_touched[item]
                own.sums[item], own.is_touched[item] = -np.inf, True
            for place in range(items.shape[1]):
                items[row, place], scores[row, place] = -1, -np.inf
            for item in own.touched[:count]:
                score = own.sums[item] + weight * prior.shares[item]
                if score + highest >= scores[row, 0]:  # which spares most reads of the offsets
                    offer(items[row], scores[row], item, score + offsets[0, item])
            for item in prior.order:
                score = weight * prior.shares[item]
                if not is_worse(scores[row, 0], items[row, 0], score + highest, item):
                    break
                if not own.is_touched[item]:
                    offer(items[row], scores[row], item, score + offsets[0, item])
            sort_heap(items[row], scores[row])
            _clear(own, count)


def top_items(
    threads: int,
    product: Product,
    scratch: Scratch,
    prior: Prior,
    offsets: FloatMatrix,
    highest: float,
    seen: Pattern,
    n: int,
) -> tuple[Indices, FloatMatrix]:
    """`Device.top_items` of L @ R plus the prior, where no offset is above `highest`.

    It reads only the entries of the product, and as many others as could enter the list.
    """
    shape = len(seen.indptr) - 1, n
    results = np.empty(shape, np.int32), np.empty(shape, np.float32)
    operands = product, prior, offsets, highest, seen, *results
    _run(threads, product, scratch.run, _top_items, *operands)
    return results
