"""Dense products by BLAS, and copies, in fixed blocks so that threads cannot change a bit."""

from collections import deque

import numpy as np

from fastrec.kernels.cpu.runtime.blas_limit import one_blas_thread as one_blas_thread
from fastrec.kernels.cpu.runtime.threads import drained, run
from fastrec.kernels.layout import FloatArray, FloatMatrix

_PANEL = 256  # columns that `invert` eliminates at once
_FEWEST_ROWS = 128  # in a block
_LEAST_WORK = 1 << 22  # multiply-adds in a block
_MOST_PARTS = 64  # of one sum
_COPIED_CELLS = 1 << 19  # in a block


def _copy_blocks(blocks: deque[slice], source: FloatArray, out: FloatArray) -> None:
    for block in drained(blocks):
        out[block] = source[block]


def copy(threads: int, source: FloatArray, out: FloatArray) -> FloatArray:
    """Most of the time goes on first touching the pages of `out`, which threads can share."""
    rows = max(_COPIED_CELLS * len(out) // max(out.size, 1), 1)
    blocks = deque(slice(start, start + rows) for start in range(0, len(out), rows))
    run(max(min(threads, len(blocks)), 1), _copy_blocks, blocks, source, out)
    return out


def _multiply_blocks(
    blocks: deque[slice], left: FloatMatrix, right: FloatMatrix, out: FloatMatrix
) -> None:
    # Overflow is the trainer's to report, as divergence.
    with one_blas_thread, np.errstate(all="ignore"):
        for block in drained(blocks):
            np.matmul(left[block], right, out=out[block])


def _multiply_parts(
    waiting: deque[int], left: FloatMatrix, right: FloatMatrix, parts: FloatArray
) -> None:
    with one_blas_thread, np.errstate(all="ignore"):
        for number in drained(waiting):
            own = slice(*(len(right) * end // len(parts) for end in (number, number + 1)))
            np.matmul(left[:, own], right[own], out=parts[number])


def matmul(threads: int, left: FloatMatrix, right: FloatMatrix, out: FloatMatrix) -> None:
    # A Gram matrix is small and its sums are long, so those are cut. BLAS then sees its symmetry.
    count = min(len(right) // (4 * max(out.shape)), left.size * right.shape[1] // _LEAST_WORK)
    if (count := min(count, _MOST_PARTS)) > 1:
        parts = np.empty((count, *out.shape), out.dtype)
        run(min(threads, count), _multiply_parts, deque(range(count)), left, right, parts)
        with np.errstate(all="ignore"):
            parts.sum(axis=0, out=out)
        return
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
