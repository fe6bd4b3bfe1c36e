"""Where work runs: the device that a model's settings name, and the host's cores."""

import collections
import contextlib
import contextvars
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fastrec.cgroups import core_quota
from fastrec.kernels import cpu
from fastrec.kernels.cuda.device import Cuda
from fastrec.kernels.device import Device
from fastrec.settings import THREADS, one_of

DEVICES = one_of("cpu", "cuda")
_limit = contextvars.ContextVar[int | None]("threads", default=None)
LEAST_GPU_WORK = 4_000_000
_WORTH_A_THREAD = 200_000  # rows in a job


@contextlib.contextmanager
def thread_limit(threads: int | None) -> Iterator[None]:
    """Limit `usable_cores` in this block, for sorts and copies that take no `threads` argument."""
    token = _limit.set(thread_count(threads))
    try:
        yield
    finally:
        _limit.reset(token)


def usable_cores() -> int:
    if limit := _limit.get():
        return int(limit)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, core_quota())


def thread_count(threads: int | None) -> int:
    """The number of threads that a `threads` setting stands for."""
    if threads is None:
        return usable_cores()
    if type(threads) is not int or not 0 < threads <= 64:  # the full check takes a microsecond
        THREADS.check("threads", threads)
    return usable_cores() if threads == -1 else int(threads)


def open_device(name: str, threads: int | None) -> Device:
    if name == "cpu":
        return cpu.device.Cpu(thread_count(threads))
    DEVICES.check("device", name)
    return Cuda()


def host_threads(device: Device) -> int:
    """For the part of a model's work that stays on the host, whichever its device."""
    return getattr(device, "threads", None) or usable_cores()


def for_request(device: Device, work: int) -> Device:
    """The host for few multiply-adds, which it does before a GPU would have its operands."""
    return device if work >= LEAST_GPU_WORK or not isinstance(device, Cuda) else cpu.device.Cpu(1)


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
