"""The largest entries in each row of a square sparse product, which is never stored."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastrec.kernels.cpu.products.scores import SCATTER_COST, Product
from fastrec.kernels.cpu.runtime.jit import inline, kernel
from fastrec.kernels.cpu.runtime.threads import Queue, claimed, rows_of, run_tasks, tasks_for
from fastrec.kernels.cpu.simd import prefetch
from fastrec.kernels.layout import Counters, FloatMatrix, FloatVector, Indices

_LOW_HALF = 0x7FFFFFFF
_AHEAD = 6  # how many entries before its use a row is prefetched


@inline
def _sum_row(product: Product, row: int, longest: int, sums: FloatVector, touched: Indices) -> int:
    """Returns how many columns it touched."""
    (left, left_values, right, right_values), count = product, np.uint64(0)
    for entry in range(left.indptr[row], left.indptr[row + 1]):
        # On a large log, each user's row comes from main memory, and so does its place.
        last = len(left.indices) - 1
        prefetch(right.indptr, left.indices[min(entry + 2 * _AHEAD, last)], 0)
        coming = right.indptr[left.indices[min(entry + _AHEAD, last)]]
        prefetch(right.indices, coming, 0)
        prefetch(right_values, coming, 0)
        middle, value = left.indices[entry], left_values[entry]
        # Unsigned, so that Numba tests for no negative index.
        at, stop = np.uint64(right.indptr[middle]), np.uint64(right.indptr[middle + 1])
        step = np.uint64(1)
        if stop - at > np.uint64(longest):
            step += (stop - at - step) // np.uint64(longest)
            at += np.uint64(entry) % step
            value *= np.float32(step)
        while at < stop:
            touched[count] = column = np.uint32(right.indices[at])
            before = sums[column]
            sums[column] = after = before + value * right_values[at]
            count += np.uint64((before == 0) & (after > 0))
            at += step
    return int(count)


@inline
def _select(keys: Counters, count: int, size: int) -> int:
    """Moves the `size` largest of `count` distinct keys to the front, and returns their least.

    It is a quickselect whose partition has no branch to mispredict.
    """
    low, high = np.uint64(0), np.uint64(count)
    while True:
        middle, last = (low + high) // np.uint64(2), high - np.uint64(1)
        pivot, keys[middle], edge = keys[middle], keys[last], low
        for at in range(low, last):
            key = keys[at]
            keys[at] = keys[edge]
            keys[edge] = key
            edge += np.uint64(key > pivot)
        keys[last] = keys[edge]
        keys[edge] = pivot
        if edge == np.uint64(size - 1):
            return int(pivot)
        low, high = (edge + np.uint64(1), high) if edge < np.uint64(size) else (low, edge)


class Largest(NamedTuple):
    """One thread's scratch for a row's sums, which is zeros between rows, and all rows' results."""

    sums: FloatVector
    bits: Indices  # the same memory
    touched: Indices
    keys: Counters
    columns: Indices
    value_bits: Indices


@inline
def keep_largest(own: Largest, row: int, touched: int) -> None:
    """Moves the largest sums off the diagonal to the row's results, and clears the scratch."""
    keys, size = own.keys, own.columns.shape[1]
    own.sums[row], count, least = 0, 0, _LOW_HALF
    for column in own.touched[:touched]:
        # Positive floats are in the order of their bits. Ties go to the lower column.
        key = (np.int64(own.bits[np.uint32(column)]) << 32) | (_LOW_HALF - column)
        own.bits[np.uint32(column)], keys[np.uint64(count)] = 0, key
        count += key > least
        if count == len(keys):
            count, least = size, _select(keys, count, size)
    if count > size:
        _select(keys, count, size)
    for at in range(size):
        own.columns[row, at] = _LOW_HALF - (keys[at] & _LOW_HALF) if at < count else -1
        own.value_bits[row, at] = keys[at] >> 32


def largest_of_rows(
    threads: int, rows: int, size: int, work: int, job: Callable[..., None], *args: object
) -> tuple[Indices, FloatMatrix]:
    """The results of a kernel `job(queue, own, *args)`, which calls `keep_largest` on every row."""
    columns, values = np.empty((rows, size), np.int32), np.empty((rows, size), np.float32)

    def with_scratch(queue: Queue) -> None:
        sums, touched = np.zeros(rows, np.float32), np.empty(rows + 1, np.int32)
        scratch = sums, sums.view(np.int32), touched, np.empty(3 * size, np.int64)
        job(queue, Largest(*scratch, columns, values.view(np.int32)), *args)

    run_tasks(threads, tasks_for(threads, work), with_scratch, work=work)
    return columns, values


@kernel
def _top_of_rows(queue: Queue, own: Largest, product: Product, longest: int) -> None:
    for task in claimed(queue):
        for row in rows_of(queue, task, product.left.indptr):
            keep_largest(own, row, _sum_row(product, row, longest, own.sums, own.touched))


def top_of_rows(
    threads: int, product: Product, size: int, longest: int
) -> tuple[Indices, FloatMatrix]:
    """The columns and values of each row's `size` largest entries off the diagonal, in any order.

    No value is negative, and a row with fewer entries ends in columns of -1. Of a row of R with
    more than `longest` entries, each use reads every k-th and counts it k times.
    """
    rows, lengths = len(product.left.indptr) - 1, np.diff(product.right.indptr)
    work = SCATTER_COST * int(lengths @ lengths.clip(max=longest))
    return largest_of_rows(threads, rows, size, work, _top_of_rows, product, longest)
