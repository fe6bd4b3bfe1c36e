"""One sweep of alternating ridge regression for row and column biases."""

import numpy as np

from fastrec.kernels.cpu.runtime.jit import kernel
from fastrec.kernels.layout import FloatVector, Pattern


@kernel
def sweep(
    pattern: Pattern,
    values: FloatVector,
    penalty: float,
    row_biases: FloatVector,
    column_biases: FloatVector,
    column_sums: FloatVector,
) -> float:
    """Solve for the row biases, and add to `column_sums` each value less its row's bias.

    Returns the sum of the squares of those residuals.
    """
    squares = 0.0
    for row in range(len(row_biases)):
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
            column_sums[np.uint32(pattern.indices[at])] += residual
            squares += residual * residual
    return squares
