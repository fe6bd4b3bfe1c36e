"""One sweep of alternating ridge regression for row and column biases."""

import numpy as np

from fastrec.kernels.cpu.runtime.jit import kernel
from fastrec.kernels.cpu.runtime.threads import Queue, claimed, rows_of, run_tasks
from fastrec.kernels.layout import FloatMatrix, FloatVector, Pattern

_MOST_TASKS = 64
_FEWEST_ENTRIES = 1 << 16  # in a task


@kernel
def _sweep(
    queue: Queue,
    pattern: Pattern,
    values: FloatVector,
    penalty: float,
    row_biases: FloatVector,
    column_biases: FloatVector,
    sums: FloatMatrix,
) -> None:
    """A task's row of `sums` gets its residuals by column, and last the sum of their squares."""
    for task in claimed(queue):
        squares = 0.0
        for row in rows_of(queue, task, pattern.indptr):
            entries = range(pattern.indptr[row], pattern.indptr[row + 1])
            summed = 0.0
            for entry in entries:
                at = np.uint64(entry)
                summed += values[at] - column_biases[np.uint32(pattern.indices[at])]
            bias = summed / (len(entries) + penalty)
            row_biases[row] = bias
            for entry in entries:
                at = np.uint64(entry)
                residual = values[at] - bias
                sums[np.uint64(task), np.uint32(pattern.indices[at])] += residual
                squares += residual * residual
        sums[task, len(column_biases)] = squares


def sweep(
    threads: int, pattern: Pattern, values: FloatVector, penalty: float, column_biases: FloatVector
) -> tuple[FloatVector, FloatVector, float]:
    """Row biases given the column biases, and the residuals' column sums and sum of squares."""
    # The data alone decides how the sums are cut, so that threads cannot change a bit.
    tasks = min(1 + len(values) // max(_FEWEST_ENTRIES, 16 * len(column_biases)), _MOST_TASKS)
    row_biases, sums = np.empty(len(pattern.indptr) - 1), np.zeros((tasks, len(column_biases) + 1))
    run_tasks(threads, tasks, _sweep, pattern, values, penalty, row_biases, column_biases, sums)
    total = sums.sum(axis=0)
    return row_biases, total[:-1], float(total[-1])
