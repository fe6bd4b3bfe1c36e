"""The items that most often come just after, or just before, each item."""

from typing import NamedTuple

import numpy as np

from fastrec.kernels.cpu.products.nearest import Largest, keep_largest, largest_of_rows
from fastrec.kernels.cpu.products.scores import SCATTER_COST
from fastrec.kernels.cpu.runtime.jit import kernel
from fastrec.kernels.cpu.runtime.threads import Queue, claimed, rows_of
from fastrec.kernels.layout import FloatMatrix, FloatVector, Indices, Integers, Offsets


class Sequences(NamedTuple):
    """Each user's events in order, one user after the other."""

    users: Indices
    items: Indices
    indptr: Offsets  # the events of item i are at places[indptr[i] : indptr[i + 1]]
    places: Integers


@kernel
def _top_transitions(queue: Queue, own: Largest, log: Sequences, window: FloatVector) -> None:
    reach = len(window) // 2
    for task in claimed(queue):
        for item in rows_of(queue, task, log.indptr):
            count = 0
            for place in log.places[log.indptr[item] : log.indptr[item + 1]]:
                for other in range(max(place - reach, 0), min(place + reach + 1, len(log.items))):
                    weight, column = window[other - place + reach], np.uint32(log.items[other])
                    if log.users[other] == log.users[place] and weight > 0:
                        own.touched[count] = column
                        count += own.sums[column] == 0
                        own.sums[column] += weight
            keep_largest(own, item, count)


def top_transitions(
    threads: int, log: Sequences, window: FloatVector, size: int
) -> tuple[Indices, FloatMatrix]:
    """`top_of_rows` of T, where a j that is d events after an i adds window[middle + d] to T_ij."""
    work = SCATTER_COST * len(log.items) * len(window)
    return largest_of_rows(threads, len(log.indptr) - 1, size, work, _top_transitions, log, window)
