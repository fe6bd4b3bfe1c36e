"""Compiles kernels on the other cores, in processes that hand them over through the disk cache.

Run as a module, it is such a process: it reads signatures, and answers when each kernel is done.
"""

import contextlib
import gc
import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterable
from typing import IO, Self, cast

from fastrec.kernels.cpu.runtime import cache, signatures
from fastrec.kernels.cpu.runtime.signatures import Signature

_MOST_HELPERS = 7  # each takes 200 MB, and with more the longest kernel would decide anyway


class Helpers:
    """In a `with` block, the first kernel that is not in the cache starts them on all `expected`.

    They take kernels from the end of that list, while this process meets them from its start. One
    process has all signatures of a kernel, since they share an index file.
    """

    def __init__(self, cores: int) -> None:
        self._count, self._is_started = min(cores - 1, _MOST_HELPERS), False
        self._uses: set[str] = set()
        self._waiting: dict[str, list[Signature]] = {}
        self._taken: dict[str, threading.Event] = {}
        self._processes: list[subprocess.Popen[str]] = []
        self._change = threading.Condition()
        self._is_over = False

    def __enter__(self) -> Self:
        cache.on_miss.append(self._awaited)
        return self

    def __exit__(self, *_: object) -> None:
        cache.on_miss.remove(self._awaited)
        with self._change:
            self._is_over = True
            self._change.notify_all()
            for process in self._processes:
                process.kill()

    def expect(self, *uses: str) -> None:
        """These tasks of signatures.json are to come. It costs nothing while the cache has all."""
        self._uses.update(uses)
        if self._is_started:
            self._add_expected()

    def _add_expected(self) -> None:
        self.add(each for each in signatures.listed() if self._uses.intersection(each.uses))

    def add(self, wanted: Iterable[Signature]) -> None:
        with self._change:
            for each in wanted:
                is_waiting = each in self._waiting.get(each.kernel, ())
                if not is_waiting and each.kernel not in self._taken:
                    self._waiting.setdefault(each.kernel, []).append(each)
            for _ in range(0 if self._is_started else self._count):
                threading.Thread(target=self._drive, daemon=True).start()
            self._is_started = True
            self._change.notify_all()

    def finish(self) -> None:
        """Help with what is left, and wait for the rest."""
        while self._help():
            pass
        for done in list(self._taken.values()):
            done.wait()

    def _take(self, end: int) -> tuple[list[Signature], threading.Event] | None:
        """The kernel at this end of the list."""
        with self._change:
            if not self._waiting:
                return None
            kernel = [*self._waiting][end]
            return self._waiting.pop(kernel), self._taken.setdefault(kernel, threading.Event())

    def _help(self) -> bool:
        if taken := self._take(0):
            taken[1].set()  # or it would wait for itself
            for each in taken[0]:
                each.compile()
        return bool(taken)

    def _awaited(self, kernel: str) -> bool:
        """Whether a helper had this kernel, which this process is about to compile."""
        if not self._is_started:
            self._add_expected()
        with self._change:
            if (done := self._taken.get(kernel)) is None:
                self._waiting.pop(kernel, None)
                self._taken.setdefault(kernel, threading.Event()).set()
                return False
        while not done.is_set() and self._help():
            pass
        return done.wait()

    def _drive(self) -> None:
        """Feeds one process. If that fails, its kernel is compiled here when it is needed."""
        command, pipe = [sys.executable, "-P", "-m", __spec__.name], subprocess.PIPE
        own = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        with (
            contextlib.suppress(OSError),
            subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=own, text=True
            ) as process,
        ):
            self._processes.append(process)
            answers = cast(IO[str], process.stdout)
            is_ready = answers.readline()
            while is_ready:
                with self._change:
                    self._change.wait_for(lambda: self._waiting or self._is_over)
                    if self._is_over or not (taken := self._take(-1)):
                        return
                try:
                    print(json.dumps(taken[0]), file=process.stdin, flush=True)
                    is_ready = answers.readline()
                finally:
                    taken[1].set()


def _serve() -> None:
    gc.disable()  # compiling makes many objects, and this process is short-lived
    print("ready", flush=True)
    for line in sys.stdin:
        for each in json.loads(line):
            Signature(*each).compile()
        print("done", flush=True)


if __name__ == "__main__":
    _serve()
