"""Operations on one row, from which the kernels are built. Your own `@njit` code can call them.

Matrices are C-ordered, of one float type and one width, which is a multiple of `layout.LANES`.
A row is walked in wide tiles while they fit and then in narrow ones; `start` is a tile's first
column.
"""

from typing import Any

import numpy as np

from fastrec.kernels.cpu.runtime.jit import inline
from fastrec.kernels.cpu.simd import TILE, fold, load, narrow, prefetch, sqrt, store, total, wide
from fastrec.kernels.layout import (
    ADAM_BETA1,
    ADAM_BETA2,
    LANES,
    Array,
    Optimizer,
    Parameter,
    Rule,
)

_CACHED, _AHEAD = 1 << 22, 16  # rows of a matrix with more cells are fetched so far ahead
_SGD, _ADAM = Rule.SGD.value, Rule.ADAM.value


@inline
def wide_tiles(matrix: Array) -> range:
    return range(0, matrix.shape[1] // TILE * TILE, TILE)


@inline
def narrow_tiles(matrix: Array) -> range:
    return range(matrix.shape[1] // TILE * TILE, matrix.shape[1], LANES)


@inline
def prefetch_row(matrix: Array, row: int) -> None:
    for start in range(0, matrix.shape[1], LANES):
        prefetch(matrix, row, start)


@inline
def dot(left: Array, i: int, right: Array, j: int) -> Any:
    """`left[i] @ right[j]`."""
    many, few = wide(left), narrow(left)
    for start in wide_tiles(left):
        many += load(left, i, start, many) * load(right, j, start, many)
    for start in narrow_tiles(left):
        few += load(left, i, start, few) * load(right, j, start, few)
    return total(few + fold(many))


@inline
def gather_tile(
    entries: range, indices: Array, values: Array, dense: Array, start: int, result: Any
) -> Any:
    """The vector `result` plus one tile of `values[entries] @ dense[indices[entries]]`."""
    is_far = dense.size > _CACHED and dense.shape[1] > 2 * LANES  # short rows gain nothing
    for entry in entries:
        at = np.uint64(entry)  # unsigned, so that Numba does not test for a negative index
        if is_far and start == 0:
            prefetch_row(dense, indices[np.uint64(min(entry + _AHEAD, len(indices) - 1))])
        result += load(dense, indices[at], start, result) * values[at]
    return result


@inline
def gather(
    entries: range, indices: Array, values: Array, dense: Array, out: Array, row: int
) -> None:
    """`out[row] += values[entries] @ dense[indices[entries]]`."""
    for start in wide_tiles(out):
        many = load(out, row, start, wide(out))
        store(out, row, start, gather_tile(entries, indices, values, dense, start, many))
    for start in narrow_tiles(out):
        few = load(out, row, start, narrow(out))
        store(out, row, start, gather_tile(entries, indices, values, dense, start, few))


@inline
def clear(matrix: Array, row: int) -> None:
    """`matrix[row] = 0`."""
    for start in range(0, matrix.shape[1], LANES):
        store(matrix, row, start, narrow(matrix))


@inline
def apply_rule(
    parameter: Parameter,
    row: int,
    start: int,
    value: Any,
    gradient: Any,
    rule: int,
    rate: Any,
    epsilon: Any,
) -> None:
    """Step one tile, which holds `value`, by its whole gradient."""
    if rule == _SGD:
        store(parameter.value, row, start, value - gradient * rate)
        return
    mean = load(parameter.mean, row, start, gradient)
    if rule == _ADAM:
        variance = load(parameter.variance, row, start, gradient)
        mean = mean * ADAM_BETA1 + gradient * (1 - ADAM_BETA1)
        variance = variance * ADAM_BETA2 + gradient * gradient * (1 - ADAM_BETA2)
        store(parameter.variance, row, start, variance)
        store(parameter.value, row, start, value - mean * rate / (sqrt(variance) + epsilon))
    else:
        mean += gradient
    store(parameter.mean, row, start, mean)


@inline
def update_tile(
    parameter: Parameter, row: int, start: int, gradient: Any, share: Any, optimizer: Optimizer
) -> None:
    """Add `share` of the L2 term to the gradient of one tile, and take the optimiser's step."""
    value, step = load(parameter.value, row, start, gradient), optimizer.step[0]
    gradient += load(parameter.penalty, 0, start, gradient) * share * value
    rate = load(parameter.rate_multiplier, 0, start, gradient) * optimizer.rates[step, 0]
    apply_rule(
        parameter, row, start, value, gradient, optimizer.rule, rate, optimizer.rates[step, 1]
    )
