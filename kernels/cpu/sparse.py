"""Products with a CSR matrix. Each row belongs to one task, so threads cannot change a bit."""

from typing import NamedTuple

import numpy as np

from fastrec.kernels.cpu.rows import (
    clear,
    dot,
    gather,
    gather_tile,
    narrow_tiles,
    prefetch_row,
    units_of,
    update_row,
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
from fastrec.kernels.cpu.scalar import like, linked, uniform
from fastrec.kernels.cpu.simd import (
    TILE,
    Vector,
    load,
    lowest_bit,
    narrow,
    prefetch,
    store,
    total,
    wide,
)
from fastrec.kernels.layout import (
    LANES,
    FloatMatrix,
    FloatVector,
    Indices,
    Link,
    Optimizer,
    Parameter,
    Pattern,
    Sampling,
    Targets,
)

_GROUP = 8  # rows that fit in the nearest cache together, beside as many on their way
_BITS = 62  # of an int64, whose sign stays clear
_PART = 32  # the fewest entries in an average part of a row
_CACHED_CELLS = 1 << 19  # how much of a dense matrix stays in cache
_AHEAD = 3  # how many entries before its use a row is prefetched


@inline
def _entries(pattern: Pattern, row: int) -> range:
    return range(pattern.indptr[row], pattern.indptr[row + 1])


class Sample(NamedTuple):
    """A `Sampling`, and room in which each task puts the entries that it keeps of its rows."""

    rule: Sampling
    pattern: Pattern  # task t's `indptr` starts at place t, since its rows end short of the next
    values: FloatVector


def sample_for(pattern: Pattern, values: FloatVector, rule: Sampling, tasks: int) -> Sample:
    room = Pattern(np.empty(len(pattern.indptr) + tasks, np.int64), np.empty_like(pattern.indices))
    return Sample(rule, room, np.empty_like(values))


@inline
def _kept(
    pattern: Pattern, values: FloatVector, sample: Sample | None, task: int, rows: range
) -> tuple[Pattern, FloatVector]:
    """The matrix that the sample leaves, which holds for the task's `rows` alone."""
    if sample is None:
        return pattern, values
    noise, seed, step, first, order, columns = sample.rule
    kept = Pattern(sample.pattern.indptr[task:], sample.pattern.indices)
    kept.indptr[rows.start] = count = pattern.indptr[rows.start]
    stream, scale = step[0], 1 / (1 - noise)
    for row in rows:
        # An entry's draw is number `own + stride * index`, which is row 2³² + first + column.
        own, stride = (first + columns[row], 1 << 32) if len(order) else (first + (row << 32), 1)
        entries = _entries(pattern, row)
        # The draws become bits first, since a branch on each could not be foreseen.
        for start in range(entries.start, entries.stop, _BITS):
            size = min(entries.stop - start, _BITS)
            bits = (1 << size) - 1
            for at in range(size if noise else 0):
                draw = uniform(seed, stream, own + stride * pattern.indices[np.uint64(start + at)])
                bits ^= int(draw < np.float32(noise)) << at
            while bits:
                entry, bits = np.uint64(start + lowest_bit(bits)), bits & (bits - 1)
                value = values[np.uint64(order[entry]) if len(order) else entry]
                kept.indices[np.uint64(count)] = pattern.indices[entry]
                sample.values[np.uint64(count)] = value * like(value, scale)
                count += 1
        kept.indptr[row + 1] = count
    return kept, sample.values


@kernel
def spmm(
    queue: Queue,
    whole: Pattern,
    all_values: FloatVector,
    sample: Sample | None,
    dense: FloatMatrix,
    out: FloatMatrix,
) -> None:
    # Long rows are cut into parts. The same part of every row reads about the same rows of `dense`,
    # which then stay in cache.
    entries = whole.indptr[-1] - whole.indptr[0]
    parts = 1 + min(dense.size // _CACHED_CELLS, entries // (_PART * len(out) + 1))
    for task in claimed(queue):
        rows = rows_of(queue, task, whole.indptr)
        pattern, values = _kept(whole, all_values, sample, task, rows)
        for part in range(parts):
            for row in rows:
                if part == 0:
                    clear(out, row)
                first, length = pattern.indptr[row], pattern.indptr[row + 1] - pattern.indptr[row]
                own = range(first + length * part // parts, first + length * (part + 1) // parts)
                gather(own, pattern.indices, values, dense, out, row)


@inline
def _score_four(
    codes: FloatMatrix,
    row: int,
    weights: FloatMatrix,
    indices: Indices,
    first: int,
    last: int,
    scores: FloatVector,
) -> None:
    """Four dot products that share each load of the code. Past `last`, they repeat that entry's."""
    at = first, min(first + 1, last), min(first + 2, last), min(first + 3, last)
    i, j = indices[np.uint64(at[0])], indices[np.uint64(at[1])]
    k, m = indices[np.uint64(at[2])], indices[np.uint64(at[3])]
    a = b = c = d = narrow(codes)
    for start in range(0, codes.shape[1], LANES):
        code = load(codes, row, start, a)
        a, b = a + code * load(weights, i, start, a), b + code * load(weights, j, start, a)
        c, d = c + code * load(weights, k, start, a), d + code * load(weights, m, start, a)
    scores[np.uint64(at[0])], scores[np.uint64(at[1])] = total(a), total(b)
    scores[np.uint64(at[2])], scores[np.uint64(at[3])] = total(c), total(d)


@inline
def _add_group(
    group: range,
    indices: Indices,
    errors: FloatVector,
    weights: FloatMatrix,
    gradient: FloatMatrix,
    row: int,
    start: int,
    width: int,
    zero: Vector,
) -> None:
    """Add to one tile of the gradient, while that tile of the next group's weights arrives."""
    sums = load(gradient, row, start, zero)
    for entry in group:
        coming = indices[np.uint64(min(entry + _GROUP, len(indices) - 1))]
        for column in range(0, width, LANES):
            prefetch(weights, coming, start + column)
        sums += load(weights, indices[np.uint64(entry)], start, zero) * errors[np.uint64(entry)]
    store(gradient, row, start, sums)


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
    indices = pattern.indices
    for task in claimed(queue):
        for row in rows_of(queue, task, pattern.indptr):
            clear(gradient, row)
            entries, loss = _entries(pattern, row), 0.0
            # A group's weight rows are still in the nearest cache when the gradient needs them.
            for first in range(entries.start, entries.stop, _GROUP):
                group = range(first, min(first + _GROUP, entries.stop))
                for entry in range(first, group.stop, 4):
                    _score_four(codes, row, weights, indices, entry, group.stop - 1, errors)
                for entry in group:
                    at = np.uint64(entry)
                    offset = (
                        targets.row_offsets[row] + targets.column_offsets[np.uint32(indices[at])]
                    )
                    prediction, slope = linked(targets.link, offset + errors[at])
                    error = prediction - targets.values[at]
                    errors[at] = (error + error) * slope
                    loss += error * error
                for start in wide_tiles(codes):
                    _add_group(
                        group, indices, errors, weights, gradient, row, start, TILE, wide(codes)
                    )
                for start in narrow_tiles(codes):
                    _add_group(
                        group, indices, errors, weights, gradient, row, start, LANES, narrow(codes)
                    )
            losses[row] = loss


@inline
def _prefetch_tile(parameter: Parameter, row: int, start: int, width: int) -> None:
    for column in range(start, start + width, LANES):
        prefetch(parameter.value, row, column)
        if parameter.mean.shape[1] > 1:
            prefetch(parameter.mean, row, column)
        if parameter.variance.shape[1] > 1:
            prefetch(parameter.variance, row, column)


@kernel
def spmm_update(
    queue: Queue,
    whole: Pattern,
    all_values: FloatVector,
    sample: Sample | None,
    dense: FloatMatrix,
    rows: Indices,
    shares: FloatVector,
    parameter: Parameter,
    optimizer: Optimizer,
    sums: FloatMatrix,
) -> None:
    """`sums` has a row for each task."""
    units = units_of(parameter)
    for task in claimed(queue):
        own = rows_of(queue, task, whole.indptr)
        pattern, values = _kept(whole, all_values, sample, task, own)
        for row in own:
            # The next row's state arrives from memory while this row's gradient is summed.
            next_row = rows[min(row + 1, len(rows) - 1)]
            entries = _entries(pattern, row)
            for start in wide_tiles(dense):
                _prefetch_tile(parameter, next_row, start, TILE)
                wide_sums = gather_tile(entries, pattern.indices, values, dense, start, wide(dense))
                store(sums, task, start, wide_sums)
            for start in narrow_tiles(dense):
                _prefetch_tile(parameter, next_row, start, LANES)
                narrow_sums = gather_tile(
                    entries, pattern.indices, values, dense, start, narrow(dense)
                )
                store(sums, task, start, narrow_sums)
            update_row(parameter, rows[row], sums, task, shares[row], units, optimizer)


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
