"""Where work runs: the device that a model's settings name, and the host's cores."""

import contextlib
import contextvars
import os
from collections.abc import Iterator

from fastrec.cgroups import core_quota
from fastrec.kernels import cpu
from fastrec.kernels.cuda.device import Cuda
from fastrec.kernels.device import Device
from fastrec.settings import THREADS, one_of

DEVICES = one_of("cpu", "cuda")
_limit = contextvars.ContextVar[int | None]("threads", default=None)
LEAST_GPU_WORK = 4_000_000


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
