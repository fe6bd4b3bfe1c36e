"""The compile policy that every CPU kernel shares."""

import contextlib
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Not `nnan` or `ninf`: they would let the compiler delete the checks for divergence.
FASTMATH = {"reassoc", "contract", "nsz", "arcp"}


def _if_known(**options: bool) -> dict[str, bool]:
    """Those of these undocumented options that this Numba has. It raises at any other."""
    try:
        from numba.core.cpu import CPUTargetOptions
    except ImportError:
        return {}
    return {name: value for name, value in options.items() if hasattr(CPUTargetOptions, name)}


# Kernels allocate nothing, so they do without Numba's runtime and its atomic reference counts.
_LEAN = _if_known(_nrt=False, no_cfunc_wrapper=True)
INLINED = _if_known(forceinline=True)


def _compile(function: Callable[..., Any], **options: bool) -> Any:
    policy = numba.njit(nogil=True, fastmath=FASTMATH, error_model="numpy", **_LEAN, **options)
    return policy(function)


def kernel(function: Function) -> Function:
    """Compile an entry point on first use, and keep the result on disk."""
    compiled = _compile(function)
    # With no writable folder, or a Numba whose cache is built otherwise, each process compiles.
    with contextlib.suppress(Exception):
        from fastrec.kernels.cpu.runtime.cache import KernelCache

        if isinstance(compiled._cache, numba.core.caching.NullCache):  # it is still that slot
            compiled._cache = KernelCache(cast(FunctionType, function), "_nrt" not in _LEAN)
    return cast(Function, compiled)


def inline(function: Function) -> Function:
    """Compile a building block into each kernel that calls it."""
    return cast(Function, _compile(function, **INLINED))
