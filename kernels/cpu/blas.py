"""Dense products by BLAS, cut into fixed blocks so that the thread count cannot change a bit."""

import functools
import os
import threading
from collections import deque
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from fastrec.kernels.cpu.threads import drained, run
from fastrec.kernels.layout import Array

_PANEL = 256
_FEWEST_ROWS, _LEAST_WORK = 128, 1 << 22  # of a block; multiply-adds


@functools.cache
def _libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _set_threads(counts: list[int]) -> None:
    for library, count in zip(_libraries(), counts, strict=True):
        # In threadpoolctl 3.8, the public setter ignores all threads but the first that called it.
        getattr(library, "_real_set_num_threads", library.set_num_threads)(count)


class _OneBlasThread:
    """Keeps BLAS to one thread. The limit is process-wide, so overlapping users share one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._before: list[int] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._before = [library.get_num_threads() for library in _libraries()]
                _set_threads([1] * len(self._before))
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                _set_threads(self._before)

    def forget_other_threads(self) -> None:
        if self._users:
            _set_threads(self._before)
        self._lock, self._users = threading.Lock(), 0


one_blas_thread = _OneBlasThread()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=one_blas_thread.forget_other_threads)


def _multiply_blocks(blocks: deque[slice], left: Array, right: Array, out: Array) -> None:
    # Overflow is the trainer's to report, as divergence.
    with np.errstate(all="ignore"):
        for block in drained(blocks):
            np.matmul(left[block], right, out=out[block])


def matmul(threads: int, left: Array, right: Array, out: Array) -> None:
    rows = max(_FEWEST_ROWS, _LEAST_WORK // max(right.size, 1))
    blocks = deque(slice(start, start + rows) for start in range(0, len(out), rows))
    with one_blas_thread:
        run(max(min(threads, len(blocks)), 1), _multiply_blocks, blocks, left, right, out)


def _subtract_products(blocks: deque[slice], left: Array, right: Array, matrix: Array) -> None:
    with np.errstate(all="ignore"):
        for rows in drained(blocks):
            matrix[rows, : rows.stop] -= left[rows] @ right[: rows.stop].T


def invert(threads: int, matrix: Array) -> bool:
    """A symmetric matrix in place, from its lower triangle. False if not positive definite.

    LAPACK's one call could not be interrupted, and would give other bits on other threads.
    """
    size = len(matrix)
    panels = [slice(at, min(at + _PANEL, size)) for at in range(0, size, _PANEL)]
    with one_blas_thread:
        for own in panels:  # only the lower triangle is kept true, and ends as minus the inverse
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
            matrix[own, : own.start], matrix[own.start :, own] = (
                swept[: own.start].T,
                swept[own.start :],
            )
    for own in panels:
        matrix[own, : own.stop] *= -1
        matrix[: own.start, own] = matrix[own, : own.start].T
    return True
