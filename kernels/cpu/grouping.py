"""Stable counting sorts, which build, sort and transpose CSR matrices."""

import numpy as np
from numpy.typing import NDArray

from fastrec.kernels.cpu.runtime.jit import inline, kernel
from fastrec.kernels.cpu.runtime.threads import (
    Queue,
    claimed,
    rows_of,
    run_tasks,
    share_of,
    tasks_for,
)
from fastrec.kernels.layout import Counters, Indices, Integers, Offsets

_ENTRY_WORK = 16  # the cost of moving one entry, in multiply-adds
_SHORT_ROW = 32  # longer rows get a radix sort
_MOST_DIGIT_BITS = 11


@kernel
def count_keys(queue: Queue, keys: Integers, counts: Counters) -> None:
    """Each task has its own row of `counts`."""
    for task in claimed(queue):
        own = counts[task]
        for entry in share_of(queue, task, len(keys)):
            own[np.uint32(keys[np.uint64(entry)])] += 1


@kernel
def place_by_key(queue: Queue, keys: Integers, cursors: Counters, order: Integers) -> None:
    """Put each entry's number at its key's cursor, and advance the cursor."""
    for task in claimed(queue):
        own = cursors[task]
        for entry in share_of(queue, task, len(keys)):
            key = np.uint32(keys[np.uint64(entry)])
            order[np.uint64(own[key])] = entry
            own[key] += 1


@kernel
def take_entries[Scalar: np.generic](
    queue: Queue, values: NDArray[Scalar], positions: Integers, out: NDArray[Scalar]
) -> None:
    for task in claimed(queue):
        for entry in share_of(queue, task, len(out)):
            out[np.uint64(entry)] = values[np.uint64(np.int64(positions[np.uint64(entry)]))]


@kernel
def fill_rows(queue: Queue, indptr: Offsets, starts: Integers, step: int, out: Integers) -> None:
    for task in claimed(queue):
        for row in rows_of(queue, task, indptr):
            for entry in range(indptr[row], indptr[row + 1]):
                out[np.uint64(entry)] = starts[row] + step * (entry - indptr[row])


@inline
def _place_by_rank[Scalar: np.generic](
    keys: Integers, labels: NDArray[Scalar], new_keys: Integers, new_labels: NDArray[Scalar]
) -> None:
    for entry in range(len(keys)):
        rank = 0
        for other in range(len(keys)):
            rank += keys[other] < keys[entry] + (other < entry)
        new_keys[rank], new_labels[rank] = keys[entry], labels[entry]


@inline
def _place_by_digit[Scalar: np.generic](
    keys: Integers,
    labels: NDArray[Scalar],
    new_keys: Integers,
    new_labels: NDArray[Scalar],
    shift: int,
    cursors: Counters,
) -> None:
    mask = len(cursors) - 1
    for digit in range(len(cursors)):
        cursors[digit] = 0
    for entry in range(len(keys)):
        cursors[np.uint64(keys[entry] >> shift & mask)] += 1
    first = 0
    for digit in range(len(cursors)):
        cursors[digit], first = first, first + cursors[digit]
    for entry in range(len(keys)):
        own = np.uint64(keys[entry] >> shift & mask)
        place = np.uint64(cursors[own])
        cursors[own] += 1
        new_keys[place], new_labels[place] = keys[entry], labels[entry]


@kernel
def sort_each_row[Scalar: np.generic](
    queue: Queue,
    indptr: Offsets,
    all_keys: Integers,
    all_labels: NDArray[Scalar],
    bits: int,
    spare_keys: Integers,
    spare_labels: NDArray[Scalar],
    cursors: Counters,
) -> None:
    """Sort each row by key: short ones by counting the smaller keys, long ones by radix sort."""
    for task in claimed(queue):
        for row in rows_of(queue, task, indptr):
            first, length = indptr[row], indptr[row + 1] - indptr[row]
            keys, labels = all_keys[first : first + length], all_labels[first : first + length]
            descents = 0
            for entry in range(length - 1):
                descents += keys[entry + 1] < keys[entry]
            if not descents:
                continue
            new_keys, new_labels = spare_keys[task, :length], spare_labels[task, :length]
            widest = 4
            while widest < _MOST_DIGIT_BITS and 1 << widest < 2 * length:
                widest += 1
            passes = 1 if length <= _SHORT_ROW else (bits + widest - 1) // widest
            width = (bits + passes - 1) // passes
            for digit in range(passes):
                if length <= _SHORT_ROW:
                    _place_by_rank(keys, labels, new_keys, new_labels)
                else:
                    own = cursors[task, : 1 << width]
                    _place_by_digit(keys, labels, new_keys, new_labels, digit * width, own)
                keys, labels, new_keys, new_labels = new_keys, new_labels, keys, labels
            for entry in range(length if passes % 2 else 0):
                new_keys[entry], new_labels[entry] = keys[entry], labels[entry]


def position_type(count: int) -> type[np.signedinteger]:
    return np.int32 if count < 2**31 else np.int64


def _counts_by_task(threads: int, keys: Integers, size: int) -> Offsets:
    """How often each key occurs, in a row for each task."""
    worthwhile = tasks_for(threads, len(keys) * _ENTRY_WORK)
    tasks = max(1, min(worthwhile, threads, len(keys) // (4 * size + 1)))
    counts = np.zeros((tasks, size), np.int64)
    run_tasks(threads, tasks, count_keys, keys, counts)
    return counts


def counts(threads: int, keys: Integers, size: int) -> Offsets:
    summed: Offsets = _counts_by_task(threads, keys, size).sum(axis=0)
    return summed


def group(threads: int, keys: Integers, size: int) -> tuple[Offsets, Integers]:
    """Where each key's entries start, and the entries' numbers in the order of their keys."""
    counted, indptr = _counts_by_task(threads, keys, size), np.zeros(size + 1, np.int64)
    np.cumsum(counted.sum(axis=0), out=indptr[1:])
    cursors = np.tile(indptr[:-1], (len(counted), 1))
    for task in range(1, len(counted)):
        cursors[task] = cursors[task - 1] + counted[task - 1]
    order = np.empty(len(keys), position_type(len(keys)))
    run_tasks(threads, len(cursors), place_by_key, keys, cursors, order)
    return indptr, order


def take[Scalar: np.generic](
    threads: int, values: NDArray[Scalar], positions: Integers, out: NDArray[Scalar] | None = None
) -> NDArray[Scalar]:
    """values[positions], without NumPy's copy of the positions. `out` may be `positions`."""
    out = np.empty(len(positions), values.dtype) if out is None else out
    whole, work = f"i{values.itemsize}", len(out) * _ENTRY_WORK  # one kernel serves each width
    operands = values.view(whole), positions, out.view(whole)
    run_tasks(threads, tasks_for(threads, work), take_entries, *operands, work=work)
    return out


def fill(threads: int, indptr: Offsets, starts: Integers, step: int, out: Integers) -> None:
    """The entries of each row get starts[row], starts[row] + step, and so on."""
    run_tasks(threads, tasks_for(threads, 4 * len(out)), fill_rows, indptr, starts, step, out)


def sort_rows[Scalar: np.generic](
    threads: int, indptr: Offsets, keys: Integers, labels: NDArray[Scalar], size: int
) -> None:
    """Sort each row's keys, which are below `size`, and its labels: in place and stably."""
    work, longest = 4 * len(keys) * _ENTRY_WORK, int(np.diff(indptr).max(initial=0))
    tasks = max(1, min(tasks_for(threads, work), len(keys) // (4 * longest + 1)))
    spare = (np.empty((tasks, longest), each.dtype) for each in (keys, labels))
    scratch = *spare, np.empty((tasks, 1 << _MOST_DIGIT_BITS), np.int64)
    operands = indptr, keys, labels, size.bit_length(), *scratch
    run_tasks(threads, tasks, sort_each_row, *operands, work=work)


@kernel
def find_entries(
    indptr: Offsets, indices: Indices, rows: Indices, columns: Indices, entries: Offsets
) -> None:
    """Where each pair is in a matrix with sorted rows, or -1."""
    for pair in range(len(rows)):
        low, high = indptr[rows[pair]], indptr[rows[pair] + 1]
        entries[pair] = -1
        while low < high:
            middle = (low + high) // 2
            if indices[middle] == columns[pair]:
                entries[pair] = middle
                break
            low, high = (middle + 1, high) if indices[middle] < columns[pair] else (low, middle)
