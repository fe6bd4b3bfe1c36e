"""The compile policy that every CPU kernel shares."""

import contextlib
from collections.abc import Callable
from types import FunctionType
from typing import cast

import numba
from numba.core.dispatcher import Dispatcher

# The newest Numba that the short cuts through its private parts are known to work with.
NEWEST_TRIED = (0, 68)
_IS_TRIED = (0, 62) <= numba.version_info.short <= NEWEST_TRIED
if _IS_TRIED:
    from fastrec.kernels.cpu.runtime.lowering import Block, KernelCompiler


# Not `nnan` or `ninf`: they would let the compiler delete the checks for divergence.
FASTMATH = {"reassoc", "contract", "nsz", "arcp"}


def _supported(**options: bool) -> dict[str, bool]:
    """The undocumented `options` that this Numba has, since it raises an error for any other."""
    try:
        from numba.core.cpu import CPUTargetOptions
    except ImportError:
        return {}
    return {name: value for name, value in options.items() if hasattr(CPUTargetOptions, name)}


# Kernels allocate nothing, so they do without Numba's runtime and its atomic reference counts.
_NO_RUNTIME = _supported(_nrt=False, no_cfunc_wrapper=True)
INLINED = _supported(forceinline=True)


def _compile(function: Callable[..., object], **options: object) -> Dispatcher:
    policy = numba.njit(
        nogil=True, fastmath=FASTMATH, error_model="numpy", **_NO_RUNTIME, **options
    )
    return policy(function)


def kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile an entry point on first use, and keep the result on disk."""
    compiled = _compile(function, **{"pipeline_class": KernelCompiler} if _IS_TRIED else {})
    # With no writable folder, or a Numba whose cache is built otherwise, each process compiles.
    with contextlib.suppress(Exception):
        from fastrec.kernels.cpu.runtime.cache import KernelCache

        # Replace the private attribute only if it holds what we expect.
        if isinstance(compiled._cache, numba.core.caching.NullCache):
            compiled._cache = KernelCache(cast(FunctionType, function), "_nrt" not in _NO_RUNTIME)
    return cast(Function, compiled)


def inline[Function: Callable[..., object]](function: Function) -> Function:
    """Compile a building block into each kernel that calls it."""
    compiled = _compile(function, **INLINED)
    return cast(Function, Block(compiled) if _IS_TRIED else compiled)
