"""Keeps BLAS to one thread inside a block, and gives the caller's limit back after it."""

import ctypes
import functools
import io
import operator
import os
import threading
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Self

from threadpoolctl import LibController, ThreadpoolController

Getter = Callable[[], int]
Setter = Callable[[int], object]


@dataclass(frozen=True, eq=False)
class _Library:
    get_num_threads: Getter
    set_num_threads: Setter
    is_shared: bool  # one limit for the process, and not one for each thread


def _on_a_new_thread(job: Callable[[], object]) -> None:
    thread = threading.Thread(target=job)
    thread.start()
    thread.join()


def _with_sharing_tested(get: Getter, put: Setter) -> _Library:
    """Find out by trial whether threads share the limit, which varies by build and system."""
    seen: list[int] = []

    def change_and_look() -> None:
        seen.append(get())
        put(2 if seen[0] == 1 else 1)
        _on_a_new_thread(lambda: seen.append(get()))
        put(seen[0])

    _on_a_new_thread(change_and_look)  # where Ctrl-C cannot come between the two changes
    return _Library(get, put, len(set(seen)) > 1)


def _library(found: LibController) -> _Library:
    if found.internal_api == "openblas":
        # By its own functions: threadpoolctl's setter may ignore all threads but one.
        own = ctypes.CDLL(found.filepath)
        if found.info().get("threading_layer") == "openmp" and hasattr(own, "omp_set_num_threads"):
            return _with_sharing_tested(own.omp_get_max_threads, own.omp_set_num_threads)
        for prefix in ("openblas", "scipy_openblas"):
            for suffix in ("", "64_", "_64"):
                if get := getattr(own, f"{prefix}_get_num_threads{suffix}", None):
                    return _Library(get, own[f"{prefix}_set_num_threads{suffix}"], is_shared=True)
    return _with_sharing_tested(found.get_num_threads, found.set_num_threads)


@functools.cache
def _libraries() -> list[_Library]:
    return list(map(_library, ThreadpoolController().select(user_api="blas").lib_controllers))


class _ThisThread(threading.local):
    leave: Callable[[], object] | None = None  # ends its innermost block


class _OneBlasThread(io.IOBase):
    """Every thread that calls BLAS must enter, since a limit may hold for one thread alone.

    Ctrl-C can strike at the very start of a Python `__exit__`, where no `try` guards it. That of
    `IOBase` is C and calls `close`, which here is C too and resumes a generator inside its `try`.
    """

    _own = _ThisThread()
    close = staticmethod(functools.partial(operator.methodcaller("leave"), _own))

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside: set[int] = set()
        # The limits to give back, by library and thread; a shared limit has no thread.
        self._before: dict[tuple[_Library, int | None], int] = {}

    def __del__(self) -> None:
        """Unlike a file, it has nothing to close."""

    def __enter__(self) -> Self:
        block = self._block(threading.get_ident(), self._own.leave)
        try:
            next(block)
            self._own.leave = block.close
        except BaseException:  # Python calls no `__exit__` then
            block.close()
            raise
        return self

    def _block(self, thread: int, outer: Callable[[], object] | None) -> Generator[None]:
        try:
            self._limit(thread)
            yield
        finally:
            try:
                self._leave(thread, outer)
            except BaseException:  # Ctrl-C cut it short
                self._leave(thread, outer)
                raise

    def _limit(self, thread: int) -> None:
        with self._lock:
            self._inside.add(thread)
            for library in _libraries():
                if (count := library.get_num_threads()) != 1:
                    self._before.setdefault((library, None if library.is_shared else thread), count)
                    library.set_num_threads(1)

    def _leave(self, thread: int, outer: Callable[[], object] | None) -> None:
        """Give back each limit that no block needs now. A second call finishes a broken one."""
        if thread != threading.get_ident():  # a forked child is dropping another thread's block
            return
        self._own.leave = outer
        if outer:
            return
        with self._lock:
            self._inside.discard(thread)
            for library, owner in list(self._before):
                if owner == thread or not (owner or self._inside):
                    library.set_num_threads(self._before[library, owner])
                    del self._before[library, owner]

    def forget_other_threads(self) -> None:
        thread = threading.get_ident()
        self._lock = threading.Lock()
        self._inside &= {thread}
        self._before = {key: n for key, n in self._before.items() if key[1] in (None, thread)}
        self._leave(thread, self._own.leave)


one_blas_thread = _OneBlasThread()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=one_blas_thread.forget_other_threads)
