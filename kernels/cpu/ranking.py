"""Scores a few users against a panel of items at a time, and keeps each user's best in a heap."""

import numpy as np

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
from fastrec.kernels.cpu.simd import PANEL, Vector, above, load, lowest_bit, panel, store
from fastrec.kernels.layout import (
    Counters,
    FloatArray,
    FloatMatrix,
    FloatVector,
    Indices,
    Link,
    Pattern,
)

GROUP = 4  # users whose sums stay in registers together
RUN = 64  # users that share a panel while it is in the nearest cache


@inline
def is_worse(score: float, item: int, other_score: float, other_item: int) -> bool:
    return (score < other_score) | ((score == other_score) & (item > other_item))


@inline
def replace_worst(items: Indices, scores: FloatArray, size: int, item: int, score: float) -> None:
    """Replace the top of the heap in the first `size` places, which is its worst entry."""
    place, child = 0, 1
    while child < size:
        other = min(child + 1, size - 1)
        child += is_worse(scores[other], items[other], scores[child], items[child])
        if not is_worse(scores[child], items[child], score, item):
            break
        items[place], scores[place] = items[child], scores[child]
        place, child = child, 2 * child + 1
    items[place], scores[place] = item, score


@inline
def sort_heap(items: Indices, scores: FloatArray) -> None:
    for last in range(len(items) - 1, 0, -1):
        item, score = items[last], scores[last]
        items[last], scores[last] = items[0], scores[0]
        replace_worst(items, scores, last, item, score)


@inline
def offer(items: Indices, scores: FloatVector, item: int, score: float) -> None:
    if is_worse(scores[0], items[0], score, item):
        replace_worst(items, scores, len(items), item, score)


@inline
def _with_offset(score: float, offset: float, floor: float) -> float:
    return score + offset if score >= floor or offset < 0 else score


@inline
def _score_group(
    left: FloatMatrix, first: int, panels: FloatMatrix, depth: int, number: int
) -> tuple[Vector, Vector, Vector, Vector]:
    """One panel's scores for four users. Places past the last user repeat that one."""
    last = len(left) - 1
    second, third = np.uint64(min(first + 1, last)), np.uint64(min(first + 2, last))
    fourth = np.uint64(min(first + 3, last))
    a = b = c = d = panel(left)
    for column in range(depth):
        values = load(panels, number * depth + column, 0, a)
        a += values * left[np.uint64(first), column]
        b += values * left[second, column]
        c += values * left[third, column]
        d += values * left[fourth, column]
    return a, b, c, d


@inline
def _score_alone(
    left: FloatMatrix, row: int, panels: FloatMatrix, depth: int, first: int, last: int
) -> tuple[Vector, Vector, Vector, Vector]:
    """One user's scores for four panels. Places past the `last` panel repeat that one."""
    second, third, fourth = min(first + 1, last), min(first + 2, last), min(first + 3, last)
    a = b = c = d = panel(left)
    for column in range(depth):
        value = left[np.uint64(row), column]
        a += load(panels, first * depth + column, 0, a) * value
        b += load(panels, second * depth + column, 0, a) * value
        c += load(panels, third * depth + column, 0, a) * value
        d += load(panels, fourth * depth + column, 0, a) * value
    return a, b, c, d


@kernel
def score_items(queue: Queue, left: FloatMatrix, panels: FloatMatrix, out: FloatMatrix) -> None:
    count = out.shape[1] // PANEL
    for task in claimed(queue):
        for number in share_of(queue, task, count):
            for first in range(0, len(left), GROUP):
                scores = _score_group(left, first, panels, len(panels) // count, number)
                for at in range(min(GROUP, len(left) - first)):
                    store(out, first + at, number * PANEL, scores[at])


@kernel
def add_scores(
    queue: Queue, link: Link | None, scores: FloatMatrix, weight: np.float32, out: FloatMatrix
) -> None:
    for task in claimed(queue):
        for row in share_of(queue, task, len(scores)):
            for column in range(scores.shape[1]):
                score = scores[row, column]
                out[row, column] += weight * (score if link is None else linked(link, score)[0])


@inline
def _is_unseen(seen: Pattern, user: int, item: int, cursors: Counters) -> bool:
    """Whether the user lacks this item, which must be later than the last one asked about."""
    cursor, end = cursors[user], seen.indptr[user + 1]
    while cursor < end and seen.indices[np.uint64(cursor)] < item:
        cursor += 1
    cursors[user] = cursor
    return bool(cursor == end or seen.indices[np.uint64(cursor)] != item)


@kernel
def top_items(
    queue: Queue,
    link: Link | None,
    left: FloatMatrix,
    panels: FloatMatrix | None,
    offsets: FloatMatrix,
    floor: float,
    seen: Pattern,
    tiles: FloatArray,
    cursors: Counters,
    items: Indices,
    scores: FloatArray,
) -> None:
    """`panels` has each panel's items as columns. Without it, `left` holds the scores already."""
    count, n = offsets.shape[1] // PANEL, items.shape[1]
    depth = 0 if panels is None else len(panels) // count
    for task in claimed(queue):
        users, tile = share_of(queue, task, len(left)), tiles[task]
        for run in range(users.start, users.stop, RUN):
            stop = min(run + RUN, users.stop)
            for user in range(run, stop):
                cursors[user] = seen.indptr[user]
                for place in range(n):
                    items[user, place], scores[user, place] = -1, -np.inf
            # A tile's rows are several users' scores for one panel, or a lone user's for several.
            alone = int(stop - run == 1)
            for number in range(0, count, GROUP if alone else 1):
                for first in range(run, stop, GROUP):
                    if panels is not None:
                        if alone:
                            group = _score_alone(left, first, panels, depth, number, count - 1)
                        else:
                            group = _score_group(left, first, panels, depth, number)
                        for at in range(GROUP):
                            store(tile, at, 0, group[at])
                    for at in range(min(GROUP, count - number if alone else stop - first)):
                        user, start = first + at * (1 - alone), (number + at * alone) * PANEL
                        if panels is None:
                            store(tile, at, 0, load(left, user, start, panel(tile)))
                        if link is not None:
                            for lane in range(PANEL):
                                tile[at, lane] = linked(link, tile[at, lane])[0]
                        values = load(tile, at, 0, panel(tile))
                        values += load(offsets, 0, start, panel(tile))
                        lanes = above(values, scores[user, 0])
                        while lanes:
                            lane = lowest_bit(lanes)
                            lanes &= lanes - 1
                            item = start + lane
                            score = _with_offset(tile[at, lane], offsets[0, item], floor)
                            if score > scores[user, 0] and _is_unseen(seen, user, item, cursors):
                                replace_worst(items[user], scores[user], n, item, score)
            for user in range(run, stop):
                sort_heap(items[user], scores[user])


@kernel
def _top_entries(
    queue: Queue,
    wanted: Pattern,
    values: FloatVector,
    offsets: FloatMatrix,
    floor: float,
    seen: Pattern,
    items: Indices,
    scores: FloatMatrix,
) -> None:
    for task in claimed(queue):
        for row in rows_of(queue, task, wanted.indptr):
            for place in range(items.shape[1]):
                items[row, place], scores[row, place] = -1, -np.inf
            cursor, end = seen.indptr[row], seen.indptr[row + 1]
            for entry in range(wanted.indptr[row], wanted.indptr[row + 1]):
                item = wanted.indices[entry]
                while cursor < end and seen.indices[cursor] < item:
                    cursor += 1
                if cursor == end or seen.indices[cursor] != item:
                    score = _with_offset(values[entry], offsets[0, item], floor)
                    offer(items[row], scores[row], item, score)
            sort_heap(items[row], scores[row])


def top_entries(
    threads: int,
    wanted: Pattern,
    values: FloatVector,
    offsets: FloatMatrix,
    floor: float,
    seen: Pattern,
    n: int,
) -> tuple[Indices, FloatMatrix]:
    """`Device.top_items` among the rising items of `wanted` alone, whose scores are `values`."""
    shape = len(wanted.indptr) - 1, n
    results = np.empty(shape, np.int32), np.empty(shape, np.float32)
    operands = wanted, values, offsets, floor, seen, *results
    run_tasks(threads, tasks_for(threads, 16 * len(values)), _top_entries, *operands)
    return results
