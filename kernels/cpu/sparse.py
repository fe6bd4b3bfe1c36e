"""Products with a CSR matrix. Each row belongs to one task, so threads cannot change a bit."""

import numpy as np

from fastrec.kernels.cpu.rows import (
    clear,
    dot,
    gather,
    gather_tile,
    narrow_tiles,
    prefetch_row,
    update_tile,
    wide_tiles,
)
from fastrec.kernels.cpu.runtime.jit import inline, kernel
from fastrec.kernels.cpu.runtime.threads import (
    Queue,
    claimed,
    rows_of,
    run_tasks,
    share_of,
    tasks_for,
)
from fastrec.kernels.cpu.scalar import linked
from fastrec.kernels.cpu.simd import TILE, narrow, prefetch, wide
from fastrec.kernels.layout import (
    LANES,
    FloatMatrix,
    FloatVector,
    Indices,
    Link,
    Optimizer,
    Parameter,
    Pattern,
    Targets,
)

_GROUP = 16  # rows that fit in the nearest cache together
_CACHED_CELLS = 1 << 19  # how much of a dense matrix stays in cache
_AHEAD = 3  # how many entries before its use a row is prefetched


@inline
def _entries(pattern: Pattern, row: int) -> range:
    return range(pattern.indptr[row], pattern.indptr[row + 1])


@kernel
def spmm(
    queue: Queue, pattern: Pattern, values: FloatVector, dense: FloatMatrix, out: FloatMatrix
) -> None:
    # Long rows are cut into parts. The same part of every row reads about the same rows of `dense`,
    # which then stay in cache.
    entries = pattern.indptr[-1] - pattern.indptr[0]
    parts = 1 + min(dense.size // _CACHED_CELLS, entries // (2 * _GROUP * len(out) + 1))
    for task in claimed(queue):
        rows = rows_of(queue, task, pattern.indptr)
        for part in range(parts):
            for row in rows:
                if part == 0:
                    clear(out, row)
                first, length = pattern.indptr[row], pattern.indptr[row + 1] - pattern.indptr[row]
                own = range(first + length * part // parts, first + length * (part + 1) // parts)
                gather(own, pattern.indices, values, dense, out, row)


@kernel
def reconstruct(
    queue: Queue,
    pattern: Pattern,
    targets: Targets,
    codes: FloatMatrix,
    weights: FloatMatrix,
    errors: FloatVector,
    gradient: FloatMatrix,
    losses: FloatVector,
) -> None:
    ahead = max(_AHEAD, 768 // weights.shape[1])  # short rows are prefetched further ahead
    for task in claimed(queue):
        for row in rows_of(queue, task, pattern.indptr):
            clear(gradient, row)
            entries, loss = _entries(pattern, row), 0.0
            # A group's weight rows are still in the nearest cache when the gradient needs them.
            for first in range(entries.start, entries.stop, _GROUP):
                group = range(first, min(first + _GROUP, entries.stop))
                for entry in group:
                    prefetch_row(weights, pattern.indices[min(entry + ahead, len(errors) - 1)])
                    at = np.uint64(entry)
                    column = pattern.indices[at]
                    offset = targets.row_offsets[row] + targets.column_offsets[column]
                    score = offset + dot(codes, row, weights, column)
                    prediction, slope = linked(targets.link, score)
                    error = prediction - targets.values[at]
                    errors[at] = (error + error) * slope
                    loss += error * error
                gather(group, pattern.indices, errors, weights, gradient, row)
            losses[row] = loss


@inline
def _prefetch_tile(parameter: Parameter, row: int, start: int, width: int) -> None:
    for column in range(start, start + width, LANES):
        prefetch(parameter.value, row, column)
        prefetch(parameter.mean, row, column)
        prefetch(parameter.variance, row, column)


@kernel
def spmm_update(
    queue: Queue,
    pattern: Pattern,
    values: FloatVector,
    dense: FloatMatrix,
    rows: Indices,
    shares: FloatVector,
    parameter: Parameter,
    optimizer: Optimizer,
) -> None:
    for task in claimed(queue):
        for row in rows_of(queue, task, pattern.indptr):
            # The next row's state arrives from memory while this row's gradient is summed.
            next_row = rows[min(row + 1, len(rows) - 1)]
            entries = _entries(pattern, row)
            for start in wide_tiles(dense):
                _prefetch_tile(parameter, next_row, start, TILE)
                wide_sums = gather_tile(entries, pattern.indices, values, dense, start, wide(dense))
                update_tile(parameter, rows[row], start, wide_sums, shares[row], optimizer)
            for start in narrow_tiles(dense):
                _prefetch_tile(parameter, next_row, start, LANES)
                narrow_sums = gather_tile(
                    entries, pattern.indices, values, dense, start, narrow(dense)
                )
                update_tile(parameter, rows[row], start, narrow_sums, shares[row], optimizer)


@kernel
def score_pairs(
    queue: Queue,
    link: Link,
    left: FloatMatrix,
    rows: Indices,
    right: FloatMatrix,
    columns: Indices,
    out: FloatVector,
) -> None:
    for task in claimed(queue):
        for pair in share_of(queue, task, len(out)):
            ahead = min(pair + _AHEAD, len(out) - 1)
            prefetch_row(left, rows[ahead])
            prefetch_row(right, columns[ahead])
            out[pair] = linked(link, dot(left, rows[pair], right, columns[pair]))[0]


@kernel
def lower_gram(
    queue: Queue,
    rows: Pattern,
    values: FloatVector,
    columns: Pattern,
    column_values: FloatVector,
    out: FloatMatrix,
) -> None:
    """The lower triangle of S.T @ S, from S with rising indices and its transpose."""
    for task in claimed(queue):
        for column in range(task, len(out), queue[2]):
            sums = out[column]
            for entry in _entries(columns, column):
                row, value = columns.indices[np.uint64(entry)], column_values[np.uint64(entry)]
                for other in _entries(rows, row):
                    index = np.uint32(rows.indices[np.uint64(other)])
                    if index > column:
                        break
                    sums[index] += value * values[np.uint64(other)]


def add_lower_gram(
    threads: int,
    work: int,
    rows: Pattern,
    values: FloatVector,
    columns: Pattern,
    column_values: FloatVector,
    out: FloatMatrix,
) -> None:
    """Run `lower_gram`, which costs `work` multiply-adds, on several threads."""
    tasks = min(tasks_for(threads, work), len(out))
    run_tasks(threads, tasks, lower_gram, rows, values, columns, column_values, out, work=work)
