"""Keeps BLAS to one thread inside a block, and gives the caller's limit back after it."""

import ctypes
import functools
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass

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


def _probed(get: Getter, put: Setter) -> _Library:
    """Whether threads share a limit depends on the library, its build and the system: try it."""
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
            return _probed(own.omp_get_max_threads, own.omp_set_num_threads)
        for prefix in ("openblas", "scipy_openblas"):
            for suffix in ("", "64_", "_64"):
                if get := getattr(own, f"{prefix}_get_num_threads{suffix}", None):
                    return _Library(get, own[f"{prefix}_set_num_threads{suffix}"], is_shared=True)
    return _probed(found.get_num_threads, found.set_num_threads)


@functools.cache
def _libraries() -> list[_Library]:
    return list(map(_library, ThreadpoolController().select(user_api="blas").lib_controllers))


class _ThisThread(threading.local):
    depth = 0


class _OneBlasThread:
    """Every thread that calls BLAS must enter, since a limit may hold for one thread alone."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._own = _ThisThread()
        self._inside: set[int] = set()
        # The limits to give back, by library and thread; a shared limit has no thread.
        self._before: dict[tuple[_Library, int | None], int] = {}

    def __enter__(self) -> None:
        depth = self._own.depth
        try:
            self._own.depth = depth + 1
            self._limit()
        except BaseException:  # Python calls no `__exit__` then
            self._own.depth = depth
            self._restore()
            raise

    def __exit__(self, *error: object) -> None:
        self._own.depth -= 1
        try:
            self._restore()
        except BaseException:  # Ctrl-C cut it short
            self._restore()
            raise

    def _limit(self) -> None:
        thread = threading.get_ident()
        with self._lock:
            self._inside.add(thread)
            for library in _libraries():
                if (count := library.get_num_threads()) != 1:
                    self._before.setdefault((library, None if library.is_shared else thread), count)
                    library.set_num_threads(1)

    def _restore(self) -> None:
        """Give back each limit that no block needs now. A second call finishes a broken one."""
        if self._own.depth:
            return
        thread = threading.get_ident()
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
        self._restore()


one_blas_thread = _OneBlasThread()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=one_blas_thread.forget_other_threads)
