"""Scores a few users against a panel of items at a time, and keeps each user's best in a heap."""

import numpy as np

from fastrec.kernels.cpu.runtime.jit import inline, kernel
from fastrec.kernels.cpu.runtime.threads import Queue, claimed, share_of
from fastrec.kernels.cpu.scalar import linked
from fastrec.kernels.cpu.simd import PANEL, Vector, above, load, lowest_bit, panel, store
from fastrec.kernels.layout import Counters, FloatArray, FloatMatrix, Indices, Link, Pattern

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
def top_items(
    queue: Queue,
    link: Link | None,
    left: FloatMatrix,
    panels: FloatMatrix | None,
    offsets: FloatMatrix,
    seen: Pattern,
    tiles: FloatArray,
    cursors: Counters,
    items: Indices,
    scores: FloatArray,
) -> None:
    """`panels` has each panel's items as columns. Without it, `left` holds the scores already."""
    count, n = offsets.shape[1] // PANEL, items.shape[1]
    for task in claimed(queue):
        users, tile = share_of(queue, task, len(left)), tiles[task]
        for run in range(users.start, users.stop, RUN):
            stop = min(run + RUN, users.stop)
            for user in range(run, stop):
                cursors[user] = seen.indptr[user]
                for place in range(n):
                    items[user, place], scores[user, place] = -1, -np.inf
            for number in range(count):
                start = number * PANEL
                for first in range(run, stop, GROUP):
                    if panels is not None:
                        group = _score_group(left, first, panels, len(panels) // count, number)
                        for at in range(GROUP):
                            store(tile, at, 0, group[at])
                    for user in range(first, min(first + GROUP, stop)):
                        at = user - first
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
                            item, cursor, end = start + lane, cursors[user], seen.indptr[user + 1]
                            while cursor < end and seen.indices[np.uint64(cursor)] < item:
                                cursor += 1
                            cursors[user] = cursor
                            score = tile[at, lane] + offsets[0, item]
                            is_seen = cursor < end and seen.indices[np.uint64(cursor)] == item
                            if score > scores[user, 0] and not is_seen:
                                replace_worst(items[user], scores[user], n, item, score)
            for user in range(run, stop):
                sort_heap(items[user], scores[user])
