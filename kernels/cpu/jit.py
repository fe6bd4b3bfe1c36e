"""The compile policy that every CPU kernel shares."""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache

Function = TypeVar("Function", bound=Callable[..., Any])

# Not `nnan` or `ninf`: they would let the compiler delete the checks for divergence.
FASTMATH = {"reassoc", "contract", "nsz", "arcp"}

_SOURCES = sorted(Path(__file__).parent.glob("*.py"))
_SOURCE_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()


class _PackageCache(FunctionCache):
    """Numba's disk cache, which by itself misses a change to a callee in another file."""

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        return super()._index_key(sig, codegen), _SOURCE_DIGEST

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba would first load all that it needs to compile, which takes a quarter of a short run.
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def _compile(function: Callable[..., Any], **options: bool) -> Any:
    # Kernels allocate nothing, so they do without Numba's runtime and its atomic reference counts.
    return numba.jit(
        nogil=True,
        fastmath=FASTMATH,
        error_model="numpy",
        no_cfunc_wrapper=True,
        _nrt=False,
        **options,
    )(function)


def kernel(function: Function) -> Function:
    """Compile an entry point on first use, and keep the result on disk."""
    compiled = _compile(function)
    with contextlib.suppress(RuntimeError):  # no folder is writable: compile in each process
        compiled._cache = _PackageCache(function)
    return cast(Function, compiled)


def inline(function: Function) -> Function:
    """Compile a building block into each kernel that calls it."""
    return cast(Function, _compile(function, forceinline=True))
