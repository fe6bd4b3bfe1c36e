"""Types for writing Numba intrinsics.

An intrinsic is called at compile time with a typing context, which none here uses, and the Numba
types of its arguments. It returns a signature and a function that emits LLVM code, or None if it
does not apply to those types.
"""

from collections.abc import Callable, Sequence

from llvmlite import ir
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

type Context = BaseContext
type Builder = ir.IRBuilder
type Values = Sequence[ir.Value]
type Lowering = tuple[Signature, Callable[[Context, Builder, Signature, Values], object]]


def intrinsic_of[Result](_: Callable[..., Result]) -> Callable[[object], Callable[..., Result]]:
    """Numba's `intrinsic`, which also tells mypy the class of what a kernel gets from the call."""
    return lambda definition: intrinsic(definition)
