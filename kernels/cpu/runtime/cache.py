"""Numba's disk cache, made to notice a change in any kernel, outlive damage, and work read-only.

Numba has no public interface for these, so whatever fails here only makes a kernel compile.
"""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import ClassVar

import numba
from llvmlite import binding
from numba.core.caching import FunctionCache

from fastrec.kernels.cpu.runtime.jit import NEWEST_TRIED
from fastrec.kernels.cpu.runtime.signatures import name_of

_CPU = Path(__file__).parents[1]
_SOURCES = [*sorted(_CPU.rglob("*.py")), _CPU.parent / "layout.py"]
_TARGET = f"{numba.__version__} {numba.config.CPU_NAME or binding.get_host_cpu_name()}"
_DIGEST = hashlib.sha256(b"".join([_TARGET.encode(), *map(Path.read_bytes, _SOURCES)]))
_STAMP = _DIGEST.hexdigest()[:12]


# Each is told the name of a kernel that is not in the cache, and says whether to look again.
on_miss: list[Callable[[str], bool]] = []


def _also_read_only(locator: type) -> type:
    """Numba passes over a folder that it cannot write to, even if that has the kernel."""

    class Locator(locator):
        def __init__(self, function: FunctionType, file: str) -> None:
            super().__init__(function, file)
            self._index = f"{Path(file).stem}.{function.__qualname__}-*.nbi"

        def ensure_cache_path(self) -> None:
            try:
                super().ensure_cache_path()
            except OSError:
                if not any(Path(self.get_cache_path()).glob(self._index)):
                    raise

        def get_source_stamp(self) -> str:
            return _STAMP  # and not the file's time, which copying an image may round

    return Locator


class _Files(FunctionCache._impl_class):
    _locator_classes: ClassVar = [
        *map(_also_read_only, FunctionCache._impl_class._locator_classes[:3])
    ]


class KernelCache(FunctionCache):
    _impl_class = _Files

    def __init__(self, function: FunctionType, needs_runtime: bool) -> None:
        # Numba watches only the function's own file, but names the cache's files after it.
        stamped = FunctionType(function.__code__, {}, closure=function.__closure__)
        stamped.__qualname__ = f"{function.__qualname__}.{_STAMP}"
        super().__init__(stamped)
        if _STAMP not in self._impl.filename_base:
            raise LookupError("this Numba would load stale kernels")
        self._kernel = name_of(function)
        self._loaders, self._saver = [super().load_overload], super().save_overload
        if not needs_runtime and numba.version_info.short <= NEWEST_TRIED:
            # The usual way first loads the whole compiler, which takes a quarter of a short run.
            # A later Numba might abort the process without it.
            self._loaders.insert(0, lambda *request: self._load_overload(*request))

    def load_overload(self, sig: object = None, *context: object, **named: object) -> object:
        found = self._loaded(sig, *context, **named)
        if not found and any(hook(self._kernel) for hook in on_miss):
            return self._loaded(sig, *context, **named)
        return found

    def _loaded(self, sig: object, *context: object, **named: object) -> object:
        for load in self._loaders:
            with contextlib.suppress(Exception):
                found = load(sig, *context, **named)
                # The index is written before the code, so it may point at that of other types.
                return found if found and found.signature.args == sig else None
        return None

    def save_overload(self, *entry: object, **named: object) -> None:
        try:
            self._saver(*entry, **named)
        except Exception:  # a damaged index must be emptied; on a full disk, nothing is kept
            with contextlib.suppress(Exception):
                self.flush()
                self._saver(*entry, **named)
