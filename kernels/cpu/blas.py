"""Dense products by BLAS, cut into fixed blocks so that the thread count cannot change a bit."""

from collections import deque

import numpy as np

from fastrec.kernels.cpu.runtime.blas_limit import one_blas_thread as one_blas_thread
from fastrec.kernels.cpu.runtime.threads import drained, run
from fastrec.kernels.layout import FloatMatrix

_PANEL = 256  # columns that `invert` eliminates at once
_FEWEST_ROWS = 128  # in a block
_LEAST_WORK = 1 << 22  # multiply-adds in a block


def _multiply_blocks(
    blocks: deque[slice], left: FloatMatrix, right: FloatMatrix, out: FloatMatrix
) -> None:
    # Overflow is the trainer's to report, as divergence.
    with one_blas_thread, np.errstate(all="ignore"):
        for block in drained(blocks):
            np.matmul(left[block], right, out=out[block])


def matmul(threads: int, left: FloatMatrix, right: FloatMatrix, out: FloatMatrix) -> None:
    rows = max(_FEWEST_ROWS, _LEAST_WORK // max(right.size, 1))
    blocks = deque(slice(start, start + rows) for start in range(0, len(out), rows))
    run(max(min(threads, len(blocks)), 1), _multiply_blocks, blocks, left, right, out)


def _subtract_products(
    blocks: deque[slice], left: FloatMatrix, right: FloatMatrix, matrix: FloatMatrix
) -> None:
    with one_blas_thread, np.errstate(all="ignore"):
        for rows in drained(blocks):
            matrix[rows, : rows.stop] -= left[rows] @ right[: rows.stop].T


def invert(threads: int, matrix: FloatMatrix) -> bool:
    """Invert a symmetric matrix in place from its lower triangle; False if not positive definite.

    LAPACK's one call could not be interrupted, and would give other bits on other threads.
    """
    size = len(matrix)
    panels = [slice(at, min(at + _PANEL, size)) for at in range(0, size, _PANEL)]
    with one_blas_thread:
        for (
            own
        ) in panels:  # only the lower triangle is kept up to date, and ends as minus the inverse
            column = np.vstack([matrix[own, : own.start].T, matrix[own.start :, own]])
            try:
                root = np.linalg.inv(np.linalg.cholesky(column[own].astype(np.float64)))
            except np.linalg.LinAlgError:
                return False
            half, swept = np.empty_like(column), np.empty_like(column)
            matmul(threads, column, root.T.astype(matrix.dtype), half)
            matmul(threads, half, root.astype(matrix.dtype), swept)
            others = deque(rows for rows in reversed(panels) if rows != own)
            run(threads, _subtract_products, others, half, half, matrix)
            swept[own] = -root.T @ root
            matrix[own, : own.start] = swept[: own.start].T
            matrix[own.start :, own] = swept[own.start :]
    for own in panels:
        matrix[own, : own.stop] *= -1
        matrix[: own.start, own] = matrix[own, : own.start].T
    return True
