"""Explicit vectors for Numba, which LLVM maps onto AVX-512, AVX2 or NEON registers.

A vector supports `+ - * /` with another vector or a number. One wider than a register occupies
several, so a `TILE` is an unrolled loop. Nothing here checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from fastrec.kernels.cpu.runtime.jit import INLINED
from fastrec.kernels.layout import LANES


def _targets_avx512() -> bool:
    if config.CPU_FEATURES is not None:
        return "+avx512f" in config.CPU_FEATURES
    try:
        return bool(config.ENABLE_AVX and binding.get_host_cpu_features().get("avx512f"))
    except RuntimeError:  # LLVM cannot tell on every system
        return False


_HAS_AVX512 = _targets_avx512()
TILE = 128 if _HAS_AVX512 else 64  # as many sums as stay in registers
PANEL = 64 if _HAS_AVX512 else 16  # likewise, for four rows at once

_FLAGS = ("contract", "nsz")
_INT32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: types.Float, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _shuffle(builder: Any, value: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(value, value, ir.VectorType(_INT32, len(lanes))(lanes))


def _broadcast(context: Any, builder: Any, value: Any, source: Any, vector: Vector) -> Any:
    if isinstance(source, Vector):
        return value
    number = context.cast(builder, value, source, vector.dtype)
    single = builder.insert_element(ir.VectorType(number.type, 1)(None), number, _INT32(0))
    return _shuffle(builder, single, [0] * vector.lanes)


def _address(context: Any, builder: Any, matrix: Any, args: Any, target: Any) -> Any:
    array = context.make_array(matrix)(context, builder, args[0])
    return builder.bitcast(
        cgutils.get_item_pointer(context, builder, matrix, array, args[1 : 1 + matrix.ndim]),
        target.as_pointer(),
    )


def _is_matrix(matrix: Any) -> bool:
    return isinstance(matrix, types.Array) and matrix.ndim == 2 and matrix.layout == "C"


def _zeros(lanes: int) -> Any:
    def zeros(typing: Any, array: Any) -> Any:
        vector = Vector(array.dtype, lanes)
        return vector(array), lambda context, *_: context.get_value_type(vector)(None)

    return intrinsic(zeros)


narrow = _zeros(LANES)  # narrow(array): LANES zeros of the array's type
wide = _zeros(TILE)  # wide(array): TILE zeros
panel = _zeros(PANEL)


@intrinsic
def load(typing: Any, matrix: Any, row: Any, start: Any, like: Any) -> Any:
    """`matrix[row, start:start + n]`, where `like` is any vector of n lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, matrix, args, args[3].type), align=4)

    if _is_matrix(matrix) and matrix.dtype == like.dtype:
        return like(matrix, types.intp, types.intp, like), generate
    return None


@intrinsic
def store(typing: Any, matrix: Any, row: Any, start: Any, vector: Any) -> Any:
    """`matrix[row, start:start + n] = vector`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[3], _address(context, builder, matrix, args, args[3].type), align=4)

    if _is_matrix(matrix) and matrix.mutable and matrix.dtype == vector.dtype:
        return types.void(matrix, types.intp, types.intp, vector), generate
    return None


@intrinsic
def outer(typing: Any, matrix: Any, row: Any, start: Any, vector: Any) -> Any:
    """A wide vector: the narrow `vector` times each number from `matrix[row, start]` on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        numbers = _address(context, builder, matrix, args, args[3].type.element)
        parts = []
        for at in range(TILE // LANES):
            number = builder.load(builder.gep(numbers, [_INT32(at)]))
            parts.append(_broadcast(context, builder, number, vector.dtype, vector))
        while len(parts) > 1:
            lanes = ir.VectorType(_INT32, count := 2 * parts[0].type.count)([*range(count)])
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [builder.shuffle_vector(*pair, lanes) for pair in pairs]
        repeated = _shuffle(builder, args[3], [*range(LANES)] * (TILE // LANES))
        return builder.fmul(parts[0], repeated, flags=_FLAGS)

    if _is_matrix(matrix) and matrix.dtype == vector.dtype:
        return Vector(vector.dtype, TILE)(matrix, types.intp, types.intp, vector), generate
    return None


@intrinsic
def word_at(typing: Any, data: Any, start: Any) -> Any:
    """Eight bytes of a flat array, from any place, as an int64."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.gep(context.make_array(data)(context, builder, args[0]).data, [args[1]])
        return builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)

    return types.int64(data, types.intp), generate


@intrinsic
def prefetch(typing: Any, matrix: Any, row: Any, start: Any) -> Any:
    """Start fetching `matrix[row, start]`, or `flat[row]`, into the cache. Any address is safe."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, matrix, args, ir.IntType(8))
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, *map(_INT32, (0, 3, 1)))

    return types.void(matrix, types.intp, types.intp), generate


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _halve(builder: Any, value: Any, lanes: int) -> Any:
    while (half := value.type.count // 2) >= lanes:
        low, high = (_shuffle(builder, value, [*range(at, at + half)]) for at in (0, half))
        value = builder.fadd(low, high)
    return value


@intrinsic
def fold(typing: Any, vector: Any) -> Any:
    """A narrow vector with the same sum."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _halve(builder, args[0], LANES)

    return Vector(vector.dtype, LANES)(vector), generate


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(_halve(builder, args[0], 1), _INT32(0))

    return vector.dtype(vector), generate


@intrinsic
def sqrt(typing: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"llvm.sqrt.v{vector.lanes}f{vector.dtype.bitwidth}"
        return _call(builder, name, args[0].type, args[0])

    return vector(vector), generate


@intrinsic
def above(typing: Any, vector: Any, number: Any) -> Any:
    """A bit for each lane that is greater than `number`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bound = _broadcast(context, builder, args[1], number, vector)
        bits = builder.bitcast(builder.fcmp_ordered(">", args[0], bound), ir.IntType(vector.lanes))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(vector, number), generate


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate


def _define(instruction: str, *operators: Callable[[Any, Any], Any]) -> None:
    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        vector = left if isinstance(left, Vector) else right

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            a = _broadcast(context, builder, args[0], left, vector)
            b = _broadcast(context, builder, args[1], right, vector)
            return getattr(builder, instruction)(a, b, flags=_FLAGS)

        return vector(left, right), generate

    def select(left, right):  # type: ignore[no-untyped-def]  # Numba compares the annotations
        if isinstance(left, Vector) or isinstance(right, Vector):
            return lambda left, right: apply(left, right)
        return None

    for python_operator in operators:
        overload(python_operator, jit_options=INLINED)(select)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul, operator.imul)
_define("fdiv", operator.truediv)
