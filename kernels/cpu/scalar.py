"""Functions of single numbers, written so that a loop over them vectorises."""

import math

import numpy as np
from llvmlite import ir
from numba import types

from fastrec.kernels.cpu.runtime.intrinsics import Builder, Context, Lowering, Values, intrinsic_of
from fastrec.kernels.cpu.runtime.jit import inline
from fastrec.kernels.layout import Activation, Link

_SIGMOID, _TANH, _RELU = Activation.SIGMOID.value, Activation.TANH.value, Activation.RELU.value
_SATURATED = 40.0  # beyond this, a sigmoid is within 5e-18 of 0 or 1


@intrinsic_of(float)
def like(_: object, model: types.Float, number: types.Number) -> Lowering:
    """`number` in the type of `model`. A bare constant would widen float32 to float64."""

    def generate(context: Context, builder: Builder, _: object, args: Values) -> ir.Value:
        return context.cast(builder, args[1], number, model)

    return model(model, number), generate


@intrinsic_of(float)
def _exp(_: object, x: types.Float) -> Lowering:
    """exp(x) = 2^n exp(x - n ln 2) for moderate x, by a series. The C library's is scalar."""
    terms, mantissa, bias = (8, 23, 127) if x.bitwidth == 32 else (14, 52, 1023)

    def generate(context: Context, builder: Builder, _: object, args: Values) -> ir.Value:
        real, whole = args[0].type, ir.IntType(x.bitwidth)
        ternary = ir.FunctionType(real, [real] * 3)
        fma = builder.module.declare_intrinsic("llvm.fmuladd", [real], ternary)
        biased = builder.call(fma, [args[0], real(math.log2(math.e)), real(bias + 0.5)])
        exponent = builder.fptosi(biased, whole)
        n = builder.sitofp(builder.sub(exponent, whole(bias)), real)
        rest = builder.call(fma, [n, real(-math.log(2)), args[0]])
        series = real(0)
        for term in reversed(range(terms)):
            series = builder.call(fma, [series, rest, real(1 / math.factorial(term))])
        return builder.fmul(series, builder.bitcast(builder.shl(exponent, whole(mantissa)), real))

    return x(x), generate


@inline
def sigmoid(x: float) -> float:
    limit = like(x, _SATURATED)
    bounded = x if x > -limit else -limit
    bounded = bounded if bounded < limit else limit
    return like(x, 1) / (like(x, 1) + _exp(-bounded)) if x == x else x


@inline
def activation(kind: int, x: float) -> float:
    if kind == _SIGMOID:
        return sigmoid(x)
    if kind == _TANH:
        return like(x, 2) * sigmoid(x + x) - like(x, 1)
    if kind == _RELU and x < 0:
        return like(x, 0)
    return x


@inline
def slope(kind: int, y: float) -> float:
    """The derivative of an activation where its value is `y`."""
    if kind == _SIGMOID:
        return y - y * y
    if kind == _TANH:
        return like(y, 1) - y * y
    return like(y, kind != _RELU or y > 0)


@inline
def linked(link: Link, score: float) -> tuple[float, float]:
    """The prediction for a score, and its derivative."""
    y = activation(link.kind, like(score, link.centre) + like(score, link.stretch) * score)
    prediction = like(y, link.origin) + like(y, link.gain) * y
    return prediction, like(y, link.gain * link.stretch) * slope(link.kind, y)


@inline
def mix(bits: np.uint64) -> np.uint64:
    """The output function of SplitMix64 (Steele, Lea and Flood 2014)."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def uniform(seed: int, stream: int, position: int) -> np.float32:
    """A float32 in [0, 1) that depends on the arguments alone, not on the order of the calls."""
    golden = np.uint64(0x9E3779B97F4A7C15)
    key = mix(mix(np.uint64(seed) + golden) + np.uint64(stream) * golden)
    bits = mix(key + np.uint64(position) * golden) >> np.uint64(40)
    return np.float32(np.int32(bits)) * np.float32(2.0**-24)


@inline
def _log(x: np.float32) -> np.float32:
    """ln x = n ln 2 + 2 artanh((m - 1) / (m + 1)) for a float32 x = 2^n m."""
    bits = np.float32(x).view(np.int32)
    n = np.int32((bits - np.int32(0x3F3504F3)) >> 23)  # so that m is within √2 of 1
    m = np.int32(bits - (n << 23)).view(np.float32)
    t = (m - like(x, 1)) / (m + like(x, 1))
    series: float | np.float32 = like(x, 0)
    for power in range(9, 0, -2):
        series = series * t * t + like(x, 2 / power)
    return like(x, n) * like(x, math.log(2)) + t * series


@inline
def normal(seed: int, stream: int, position: int) -> np.float32:
    """A standard normal float32, by Box and Muller's method from two of `uniform`'s draws."""
    one = np.float32(1)
    logarithm = _log(one - uniform(seed, stream, 2 * position))
    radius: np.float32 = np.sqrt(abs(like(one, 2) * logarithm))
    angle = (uniform(seed, stream, 2 * position + 1) - like(one, 0.5)) * like(one, math.pi)
    series = one
    for power in range(12, 0, -2):
        series = one - series * angle * angle * like(one, 1 / (power * (power + 1)))
    return radius * angle * series
