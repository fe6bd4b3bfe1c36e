"""Numba's disk cache, made to notice a change in any kernel source and to outlive damage.

Numba has no public interface for either, so whatever fails here only makes a kernel compile.
"""

import contextlib
import hashlib
from pathlib import Path
from types import FunctionType

import numba
from numba.core.caching import FunctionCache

# The newest Numba known to load cached kernels without its compiler. A later one might abort the
# process, if its compiled code needs a part of the compiler.
_NEWEST_TRIED = (0, 68)

_CPU = Path(__file__).parents[1]
_SOURCES = [*sorted(_CPU.rglob("*.py")), _CPU.parent / "layout.py"]
_DIGEST = hashlib.sha256(b"".join([numba.__version__.encode(), *map(Path.read_bytes, _SOURCES)]))
_STAMP = _DIGEST.hexdigest()[:12]


class KernelCache(FunctionCache):
    def __init__(self, function: FunctionType, needs_runtime: bool) -> None:
        # Numba watches only the function's own file, but names the cache's files after it.
        stamped = FunctionType(function.__code__, {}, closure=function.__closure__)
        stamped.__qualname__ = f"{function.__qualname__}.{_STAMP}"
        super().__init__(stamped)
        if _STAMP not in self._impl.filename_base:
            raise LookupError("this Numba would load stale kernels")
        self._loaders, self._saver = [super().load_overload], super().save_overload
        if not needs_runtime and numba.version_info.short <= _NEWEST_TRIED:
            # The usual way first loads the whole compiler, which takes a quarter of a short run.
            self._loaders.insert(0, lambda *request: self._load_overload(*request))

    def load_overload(self, sig: object = None, *context: object, **named: object) -> object:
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
