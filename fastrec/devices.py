"""Opens the device that a model's settings name."""

import os

from fastrec.kernels import cpu
from fastrec.kernels.device import Device


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def open_device(name: str, threads: int | None) -> Device:
    return {"cpu": cpu.device.Cpu}[name](int(threads or usable_cores()))
