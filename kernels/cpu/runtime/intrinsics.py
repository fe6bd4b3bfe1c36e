"""Types for writing Numba intrinsics.

An intrinsic is called at compile time with a typing context, which none here uses, and the Numba
types of its arguments. It returns a signature and a function that emits LLVM code, or None if it
does not apply to those types.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

from llvmlite import ir
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

Context: TypeAlias = BaseContext
Builder: TypeAlias = ir.IRBuilder
Values: TypeAlias = Sequence[ir.Value]
Lowering: TypeAlias = tuple[Signature, Callable[[Context, Builder, Signature, Values], object]]
Result = TypeVar("Result")


def intrinsic_of(_: Callable[..., Result]) -> Callable[[object], Callable[..., Result]]:
    """Numba's `intrinsic`, which also tells mypy the class of what a kernel gets from the call."""
    return lambda definition: intrinsic(definition)
