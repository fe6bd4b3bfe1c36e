"""Explicit vectors for Numba, which LLVM maps onto AVX-512, AVX2 or NEON registers.

A vector supports `+ - * /` with another vector or a number. One wider than a register occupies
several, so a `TILE` is an unrolled loop. Nothing here checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Protocol

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.core.datamodel import DataModelManager
from numba.core.typing import Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from fastrec.kernels.cpu.runtime.intrinsics import Builder, Context, Lowering, Values, intrinsic_of
from fastrec.kernels.layout import LANES


def _targets_avx512() -> bool:
    if config.CPU_FEATURES is not None:
        return "+avx512f" in config.CPU_FEATURES
    try:
        return bool(config.ENABLE_AVX and binding.get_host_cpu_features().get("avx512f"))
    except RuntimeError:  # LLVM cannot tell on every system
        return False


_HAS_AVX512 = _targets_avx512()
TILE = 128 if _HAS_AVX512 else 64  # columns whose running sums fit in the registers
PANEL = 64 if _HAS_AVX512 else 16  # the same, when four rows are summed at once

_FLAGS = ("contract", "nsz")
_INT32 = ir.IntType(32)


class Vector(Protocol):
    """A vector as a kernel sees it. Such values exist only in compiled code."""

    def __add__(self, other: "Vector | float") -> "Vector": ...
    def __sub__(self, other: "Vector | float") -> "Vector": ...
    def __mul__(self, other: "Vector | float") -> "Vector": ...
    def __rmul__(self, other: float) -> "Vector": ...
    def __truediv__(self, other: "Vector | float") -> "Vector": ...


class VectorType(types.Type):
    """The Numba type of a `Vector`."""

    def __init__(self, dtype: types.Float, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _shuffle(builder: Builder, value: ir.Value, lanes: list[int]) -> ir.Value:
    return builder.shuffle_vector(value, value, ir.VectorType(_INT32, len(lanes))(lanes))


def _broadcast(
    context: Context, builder: Builder, value: ir.Value, source: types.Type, vector: VectorType
) -> ir.Value:
    if isinstance(source, VectorType):
        return value
    number = context.cast(builder, value, source, vector.dtype)
    single = builder.insert_element(ir.VectorType(number.type, 1)(None), number, _INT32(0))
    return _shuffle(builder, single, [0] * vector.lanes)


def _address(
    context: Context, builder: Builder, matrix: types.Array, args: Values, target: ir.Type
) -> ir.Value:
    """A pointer to `target` at the element that `args`, an array and its indices, name."""
    array = context.make_array(matrix)(context, builder, args[0])
    pointer = cgutils.get_item_pointer(context, builder, matrix, array, args[1 : 1 + matrix.ndim])
    return builder.bitcast(pointer, target.as_pointer())


def _is_matrix(matrix: types.Type) -> bool:
    return isinstance(matrix, types.Array) and matrix.ndim == 2 and matrix.layout == "C"


def _zeros(lanes: int) -> Callable[..., Vector]:
    @intrinsic_of(Vector)
    def zeros(_: object, array: types.Array) -> Lowering:
        vector = VectorType(array.dtype, lanes)
        return vector(array), lambda context, *_: context.get_value_type(vector)(None)

    return zeros


narrow = _zeros(LANES)  # narrow(array): LANES zeros of the array's type
wide = _zeros(TILE)  # wide(array): TILE zeros
panel = _zeros(PANEL)  # panel(array): PANEL zeros


@intrinsic_of(Vector)
def load(
    _: object, matrix: types.Array, row: types.Integer, start: types.Integer, like: VectorType
) -> Lowering | None:
    """`matrix[row, start:start + n]`, where `like` is any vector of n lanes."""

    def generate(context: Context, builder: Builder, _: object, args: Values) -> ir.Value:
        return builder.load(_address(context, builder, matrix, args, args[3].type), align=4)

    if _is_matrix(matrix) and matrix.dtype == like.dtype:
        return like(matrix, types.intp, types.intp, like), generate
    return None


@intrinsic
def store(
    _: object, matrix: types.Array, row: types.Integer, start: types.Integer, vector: VectorType
) -> Lowering | None:
    """`matrix[row, start:start + n] = vector`."""

    def generate(context: Context, builder: Builder, _: object, args: Values) -> None:
        builder.store(args[3], _address(context, builder, matrix, args, args[3].type), align=4)

    if _is_matrix(matrix) and matrix.mutable and matrix.dtype == vector.dtype:
        return types.void(matrix, types.intp, types.intp, vector), generate
    return None


@intrinsic_of(Vector)
def outer(
    _: object, matrix: types.Array, row: types.Integer, start: types.Integer, vector: VectorType
) -> Lowering | None:
    """A wide vector: the narrow `vector` times each number from `matrix[row, start]` on."""

    def generate(context: Context, builder: Builder, _: object, args: Values) -> ir.Value:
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
        return VectorType(vector.dtype, TILE)(matrix, types.intp, types.intp, vector), generate
    return None


@intrinsic_of(int)
def word_at(_: object, data: types.Array, start: types.Integer) -> Lowering:
    """Eight bytes of a flat array, from any place, as an int64."""

    def generate(context: Context, builder: Builder, _: object, args: Values) -> ir.Value:
        address = builder.gep(context.make_array(data)(context, builder, args[0]).data, [args[1]])
        return builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)

    return types.int64(data, types.intp), generate


@intrinsic
def prefetch(_: object, matrix: types.Array, row: types.Integer, start: types.Integer) -> Lowering:
    """Start fetching `matrix[row, start]`, or `flat[row]`, into the cache. Any address is safe."""

    def generate(context: Context, builder: Builder, _: object, args: Values) -> None:
        address = _address(context, builder, matrix, args, ir.IntType(8))
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, *map(_INT32, (0, 3, 1)))

    return types.void(matrix, types.intp, types.intp), generate


def _call(builder: Builder, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [argument.type for argument in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _halve(builder: Builder, value: ir.Value, lanes: int) -> ir.Value:
    """Add the two halves of a vector until `lanes` are left."""
    while (half := value.type.count // 2) >= lanes:
        low, high = (_shuffle(builder, value, [*range(at, at + half)]) for at in (0, half))
        value = builder.fadd(low, high)
    return value


@intrinsic_of(Vector)
def fold(_: object, vector: VectorType) -> Lowering:
    """A narrow vector with the same sum."""

    def generate(context: Context, builder: Builder, _: object, args: Values) -> ir.Value:
        return _halve(builder, args[0], LANES)

    return VectorType(vector.dtype, LANES)(vector), generate


@intrinsic_of(float)
def total(_: object, vector: VectorType) -> Lowering:
    """The sum of the lanes."""

    def generate(context: Context, builder: Builder, _: object, args: Values) -> ir.Value:
        return builder.extract_element(_halve(builder, args[0], 1), _INT32(0))

    return vector.dtype(vector), generate


@intrinsic_of(Vector)
def sqrt(_: object, vector: VectorType) -> Lowering:
    def generate(context: Context, builder: Builder, _: object, args: Values) -> ir.Value:
        name = f"llvm.sqrt.v{vector.lanes}f{vector.dtype.bitwidth}"
        return _call(builder, name, args[0].type, args[0])

    return vector(vector), generate


@intrinsic_of(int)
def above(_: object, vector: VectorType, number: types.Number) -> Lowering:
    """A bit for each lane that is greater than `number`."""

    def generate(context: Context, builder: Builder, _: object, args: Values) -> ir.Value:
        bound = _broadcast(context, builder, args[1], number, vector)
        bits = builder.bitcast(builder.fcmp_ordered(">", args[0], bound), ir.IntType(vector.lanes))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(vector, number), generate


@intrinsic_of(int)
def lowest_bit(_: object, bits: types.Integer) -> Lowering:
    """The position of the lowest bit that is set."""

    def generate(context: Context, builder: Builder, _: object, args: Values) -> ir.Value:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate


def _define_operator(instruction: str, *operators: Callable[..., object]) -> None:
    def result_type(left, right):  # type: ignore[no-untyped-def]  # Numba reads the signature
        return next((each for each in (left, right) if isinstance(each, VectorType)), None)

    def generate(
        context: Context, builder: Builder, signature: Signature, args: Values
    ) -> ir.Value:
        pairs = zip(args, signature.args, strict=True)
        a, b = (_broadcast(context, builder, *pair, signature.return_type) for pair in pairs)
        return getattr(builder, instruction)(a, b, flags=_FLAGS)

    for python_operator in operators:
        type_callable(python_operator)(lambda _: result_type)
        for sides in (
            (VectorType, VectorType),
            (VectorType, types.Number),
            (types.Number, VectorType),
        ):
            lower_builtin(python_operator, *sides)(generate)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv)
