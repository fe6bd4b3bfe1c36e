"""Shares Python jobs among threads. Kernels and NumPy's loops let the others run meanwhile."""

import collections
import contextvars
import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrec.devices import thread_count, usable_cores

_CHUNK = 1 << 17  # elements, which stay in a core's cache
_WORTH_A_THREAD = 200_000  # rows in a job


def in_chunks[Result](count: int, job: Callable[[slice], Result]) -> list[Result]:
    """`job` on each chunk of so many elements, on all cores."""
    if count <= _CHUNK:
        return [job(slice(0, count))]
    from fastrec.kernels.cpu.runtime import threads as sharing  # Numba is slow to import

    results: dict[int, Result] = {}

    def work(firsts: collections.deque[int]) -> None:
        for first in sharing.drained(firsts):
            results[first] = job(slice(first, min(first + _CHUNK, count)))

    firsts = range(0, count, _CHUNK)
    sharing.run(min(usable_cores(), len(firsts)), work, collections.deque(firsts))
    return [results[first] for first in firsts]


def extremes[Number: np.number](numbers: NDArray[Number]) -> NDArray[Number]:
    """The least and the greatest."""
    ends = np.array(in_chunks(len(numbers), lambda own: (numbers[own].min(), numbers[own].max())))
    return np.array([ends.min(), ends.max()])


def in_turn[Result](count: int, jobs: Iterable[Callable[[], Result]]) -> Iterator[Result]:
    """The results of jobs in order, with `count` of them running at once."""
    if count == 1:
        yield from (job() for job in jobs)
        return
    pool = ThreadPoolExecutor(count)
    try:
        futures = (pool.submit(contextvars.copy_context().run, job) for job in jobs)
        yield from (future.result() for future in started_ahead(futures, 2 * count))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # so that Ctrl-C need not wait for a job


def started_ahead[Task](tasks: Iterator[Task], count: int) -> Iterator[Task]:
    """Each task in order, with `count` of them taken before the first is given."""
    running = collections.deque(itertools.islice(tasks, count))
    while running:
        yield running.popleft()
        running.extend(itertools.islice(tasks, 1))


def side_by_side(threads: int | None, size: int, *jobs: Callable[[], Any]) -> list[Any]:
    """The results of jobs on `size` rows each, which run at once if that is worth a thread."""
    return list(in_turn(thread_count(threads) if size >= _WORTH_A_THREAD else 1, jobs))
