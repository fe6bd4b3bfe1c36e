"""Products of two CSR matrices, L @ R. Each row belongs to one task, so threads change no bit."""

import numpy as np

from fastrec.kernels.cpu.ranking import is_worse, replace_worst, sort_heap
from fastrec.kernels.cpu.runtime.jit import kernel
from fastrec.kernels.cpu.runtime.threads import Queue, claimed, rows_of, run_tasks, tasks_for
from fastrec.kernels.layout import FloatMatrix, FloatVector, Indices, Pattern

_SCATTER_COST = 8  # of a scattered multiply-add, relative to a vectorised one


def _work(left: Pattern, right: Pattern) -> int:
    return _SCATTER_COST * int((right.indptr[left.indices + 1] - right.indptr[left.indices]).sum())


@kernel
def _add_product(
    queue: Queue,
    left: Pattern,
    left_values: FloatVector,
    right: Pattern,
    right_values: FloatVector,
    out: FloatMatrix,
) -> None:
    for task in claimed(queue):
        for row in rows_of(queue, task, left.indptr):
            for entry in range(left.indptr[row], left.indptr[row + 1]):
                middle, value = left.indices[entry], left_values[entry]
                for other in range(right.indptr[middle], right.indptr[middle + 1]):
                    at = np.uint64(other)  # unsigned, so that Numba tests for no negative index
                    out[row, np.uint32(right.indices[at])] += value * right_values[at]


def add_product(
    threads: int,
    left: Pattern,
    left_values: FloatVector,
    right: Pattern,
    right_values: FloatVector,
    out: FloatMatrix,
) -> None:
    """out += L @ R"""
    work, operands = _work(left, right), (left, left_values, right, right_values, out)
    run_tasks(threads, tasks_for(threads, work), _add_product, *operands, work=work)


@kernel
def _top_of_rows(
    queue: Queue,
    left: Pattern,
    left_values: FloatVector,
    right: Pattern,
    right_values: FloatVector,
    sums: FloatVector,
    touched: Indices,
    columns: Indices,
    values: FloatMatrix,
) -> None:
    """`sums`, which is zeros, and `touched` are this thread's scratch."""
    for task in claimed(queue):
        for row in rows_of(queue, task, left.indptr):
            count = 0
            for entry in range(left.indptr[row], left.indptr[row + 1]):
                middle, value = left.indices[entry], left_values[entry]
                for other in range(right.indptr[middle], right.indptr[middle + 1]):
                    column = np.uint32(right.indices[np.uint64(other)])
                    touched[np.uint64(count)] = column
                    before = sums[column]
                    sums[column] = after = before + value * right_values[np.uint64(other)]
                    count += (before == 0) & (after > 0)
            for place in range(count):
                found = touched[place]
                total, sums[found] = sums[found], 0
                if found != row and is_worse(values[row, 0], columns[row, 0], total, found):
                    replace_worst(columns[row], values[row], columns.shape[1], found, total)
            sort_heap(columns[row], values[row])


def top_of_rows(
    threads: int,
    left: Pattern,
    left_values: FloatVector,
    right: Pattern,
    right_values: FloatVector,
    size: int,
) -> tuple[Indices, FloatMatrix]:
    """The columns and values of each row's `size` largest entries off the diagonal of L @ R.

    The product is square, and no value is negative. A row with fewer entries ends in -1 and 0.
    """
    rows, work = len(left.indptr) - 1, _work(left, right)
    results = np.full((rows, size), -1, np.int32), np.zeros((rows, size), np.float32)

    def job(queue: Queue) -> None:
        scratch = np.zeros(rows, np.float32), np.empty(rows + 1, np.int32)
        _top_of_rows(queue, left, left_values, right, right_values, *scratch, *results)

    run_tasks(threads, tasks_for(threads, work), job, work=work)
    return results
