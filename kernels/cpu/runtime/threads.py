"""Runs a kernel on several threads, which claim its tasks from a shared counter.

Numba's `parallel=True` is unsafe in a library: depending on its threading layer, it aborts
when two threads call at once or after a fork. Kernels that release the GIL have neither fault.
"""

import contextlib
import ctypes
import functools
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils, imputils
from numba.core.datamodel import DataModelManager
from numba.extending import intrinsic, lower_builtin, models, register_model

from fastrec.kernels.cpu.runtime.intrinsics import Builder, Context, Lowering, Values, intrinsic_of
from fastrec.kernels.cpu.runtime.jit import inline
from fastrec.kernels.layout import Counters, Offsets

Queue = Counters  # the next task's number, where this round stops, and the count of all tasks
_INT64 = ir.IntType(64)
LEAST_TASK_WORK = 1 << 20  # multiply-adds; less is done before another thread has woken
MOST_CALL_WORK = 1 << 29  # for each thread, before Python gets a chance to see Ctrl-C
_TASKS_PER_THREAD = 16
_ONE_TASK = np.array([0, 1, 1], np.int64)
_MOST_HELPERS = 1024  # a ceiling only: the pool starts threads as they are needed


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MOST_HELPERS, thread_name_prefix="fastrec")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # the child has none of the threads


def run(threads: int, work: Callable[..., object], *args: object) -> None:
    """Call `work(*args)` on up to `threads` threads. Any one call must be able to do it all."""
    if threads == 1:
        work(*args)
        return
    helpers = [_pool().submit(work, *args) for _ in range(threads - 1)]
    try:
        work(*args)
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()


def drained[Task](waiting: deque[Task]) -> Iterator[Task]:
    """For Python jobs: the tasks that this thread is the first to claim."""
    try:
        with contextlib.suppress(IndexError):
            while True:
                yield waiting.popleft()
    finally:
        waiting.clear()  # if this thread is interrupted, the others stop too


def tasks_for(threads: int, work: int) -> int:
    """How many tasks to cut so many multiply-adds into."""
    many = max(threads * _TASKS_PER_THREAD, 4 * work // MOST_CALL_WORK)
    return max(1, min(work // LEAST_TASK_WORK, many))


def run_tasks(
    threads: int, tasks: int, job: Callable[..., object], *args: object, work: int = 0
) -> None:
    """Call `job(queue, *args)` on several threads, in rounds short enough for Ctrl-C to work."""
    if tasks == 1:  # one user's list takes only microseconds in all
        job(_ONE_TASK.copy(), *args)
        return
    size = max(threads, tasks * threads * MOST_CALL_WORK // (work + 1))
    for first in range(0, tasks, size):
        stop = min(first + size, tasks)
        run(min(threads, stop - first), job, queue_of(first, stop, tasks), *args)


def queue_of(first: int, stop: int, tasks: int) -> Queue:
    """The queue of a round that does the tasks `first:stop`, of `tasks` in all."""
    return np.array([first, stop, tasks], np.int64)


class _Claims(types.SimpleIteratorType):
    """An iterator that is just the address of a queue."""


@register_model(_Claims)
class _ClaimsModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, claims: _Claims) -> None:
        super().__init__(manager, claims, _INT64.as_pointer())


@intrinsic
def claimed(_: object, queue: types.Array) -> Lowering:
    """Iterates over the tasks that this thread is the first to claim, in rising order."""

    def generate(context: Context, builder: Builder, _: object, args: Values) -> ir.Value:
        return context.make_array(queue)(context, builder, args[0]).data

    return _Claims("Claims", types.int64)(queue), generate


@lower_builtin("iternext", _Claims)
@imputils.iternext_impl(imputils.RefType.UNTRACKED)
def _claim(
    context: Context, builder: Builder, _: object, args: Values, result: "imputils._IternextResult"
) -> None:
    task = builder.atomic_rmw("add", args[0], _INT64(1), "monotonic")
    result.yield_(task)
    stop = builder.load(builder.gep(args[0], [_INT64(1)]))
    result.set_valid(builder.icmp_signed("<", task, stop))


def _counter(context: Context, builder: Builder, counters: types.Array, args: Values) -> ir.Value:
    array = context.make_array(counters)(context, builder, args[0])
    return cgutils.get_item_pointer(context, builder, counters, array, args[1:3])


@intrinsic
def finish(_: object, counters: types.Array, row: types.Integer, column: types.Integer) -> Lowering:
    """Add one to a counter. Whoever waits for that sees all that this thread has written."""

    def generate(context: Context, builder: Builder, _: object, args: Values) -> None:
        builder.atomic_rmw("add", _counter(context, builder, counters, args), _INT64(1), "release")

    return types.void(counters, types.intp, types.intp), generate


@intrinsic_of(int)
def _finished(
    _: object, counters: types.Array, row: types.Integer, column: types.Integer
) -> Lowering:
    def generate(context: Context, builder: Builder, _: object, args: Values) -> ir.Value:
        return builder.load_atomic(_counter(context, builder, counters, args), "acquire", 8)

    return types.int64(counters, types.intp, types.intp), generate


if sys.platform == "win32":
    _system_yield = ctypes.windll.kernel32.SwitchToThread
else:
    _system_yield = ctypes.CDLL(None).sched_yield
binding.add_symbol("fastrec_yield", ctypes.cast(_system_yield, ctypes.c_void_p).value)
_yield = types.ExternalFunction("fastrec_yield", types.intc())


@inline
def wait_for(counters: Counters, row: int, column: int, count: int) -> None:
    """Wait until a counter reaches `count`.

    Tasks are claimed in order, so one may wait for earlier ones without risk of deadlock.
    """
    while _finished(counters, row, column) < count:
        _yield()


@inline
def share_of(queue: Queue, task: int, count: int) -> range:
    """A task's part of `range(count)`."""
    return range(count * task // queue[2], count * (task + 1) // queue[2])


@inline
def _row_at(indptr: Offsets, work: int) -> int:
    """The first row that starts at or after `work`, where each row and each entry counts one."""
    low, high = 0, len(indptr) - 1
    while low < high:
        middle = (low + high) // 2
        if indptr[middle] + middle < work:
            low = middle + 1
        else:
            high = middle
    return low


@inline
def rows_of(queue: Queue, task: int, indptr: Offsets) -> range:
    """A task's rows of a CSR matrix, cut so that tasks have equal work on long-tailed data."""
    work = share_of(queue, task, indptr[-1] + len(indptr) - 1)
    return range(_row_at(indptr, work.start), _row_at(indptr, work.stop))
