"""Operations on one row, from which the kernels are built. Your own `@njit` code can call them.

Matrices are C-ordered, of one float type and one width, which is a multiple of `layout.LANES`.
A row is walked in wide tiles while they fit and then in narrow ones; `start` is a tile's first
column.
"""

import numpy as np

from fastrec.kernels.cpu.runtime.jit import inline
from fastrec.kernels.cpu.scalar import like
from fastrec.kernels.cpu.simd import (
    TILE,
    Vector,
    fold,
    load,
    narrow,
    prefetch,
    sqrt,
    store,
    total,
    wide,
)
from fastrec.kernels.layout import (
    ADAM_BETA1,
    ADAM_BETA2,
    LANES,
    FloatMatrix,
    FloatVector,
    Indices,
    Optimizer,
    Parameter,
    Rule,
)

_CACHED_CELLS = 1 << 22  # a larger matrix does not stay in cache, so its rows are prefetched
_AHEAD = 16  # how many entries before its use a row is prefetched
_SGD, _ADAM, _ROW_ADAM = Rule.SGD.value, Rule.ADAM.value, Rule.ROW_ADAM.value


@inline
def wide_tiles(matrix: FloatMatrix) -> range:
    return range(0, matrix.shape[1] // TILE * TILE, TILE)


@inline
def narrow_tiles(matrix: FloatMatrix) -> range:
    return range(matrix.shape[1] // TILE * TILE, matrix.shape[1], LANES)


@inline
def prefetch_row(matrix: FloatMatrix, row: int) -> None:
    """Start fetching `matrix[row]` into the cache, without waiting for it.

    Parameters
    ----------
    matrix : ndarray of shape (rows, width)
    row : int
        Need not be in bounds.
    """
    for start in range(0, matrix.shape[1], LANES):
        prefetch(matrix, row, start)


@inline
def dot(left: FloatMatrix, i: int, right: FloatMatrix, j: int) -> float:
    """The dot product of two rows.

    Parameters
    ----------
    left, right : ndarray of shape (rows, width)
    i, j : int
        A row of `left`, and a row of `right`.

    Returns
    -------
    float
        `left[i] @ right[j]`, in the matrices' precision.
    """
    wide_sums, narrow_sums = wide(left), narrow(left)
    for start in wide_tiles(left):
        wide_sums += load(left, i, start, wide_sums) * load(right, j, start, wide_sums)
    for start in narrow_tiles(left):
        narrow_sums += load(left, i, start, narrow_sums) * load(right, j, start, narrow_sums)
    return total(narrow_sums + fold(wide_sums))


@inline
def gather_tile(
    entries: range,
    indices: Indices,
    values: FloatVector,
    dense: FloatMatrix,
    start: int,
    result: Vector,
) -> Vector:
    """The vector `result` plus one tile of `values[entries] @ dense[indices[entries]]`."""
    # Short rows gain nothing from prefetching.
    prefetches = dense.size > _CACHED_CELLS and dense.shape[1] > 2 * LANES
    for entry in entries:
        at = np.uint64(entry)  # unsigned, so that Numba does not test for a negative index
        if prefetches and start == 0:
            prefetch_row(dense, indices[np.uint64(min(entry + _AHEAD, len(indices) - 1))])
        result += load(dense, indices[at], start, result) * values[at]
    return result


@inline
def gather(
    entries: range,
    indices: Indices,
    values: FloatVector,
    dense: FloatMatrix,
    out: FloatMatrix,
    row: int,
) -> None:
    """`out[row] += values[entries] @ dense[indices[entries]]`.

    Parameters
    ----------
    entries : range
        The places in `indices` and `values` of one sparse row.
    indices, values : ndarray of shape (entries,)
        The column numbers and values of a CSR matrix.
    dense : ndarray of shape (columns, width)
    out : ndarray of shape (rows, width)
    row : int
        The row of `out` to add to.
    """
    for start in wide_tiles(out):
        wide_tile = load(out, row, start, wide(out))
        store(out, row, start, gather_tile(entries, indices, values, dense, start, wide_tile))
    for start in narrow_tiles(out):
        narrow_tile = load(out, row, start, narrow(out))
        store(out, row, start, gather_tile(entries, indices, values, dense, start, narrow_tile))


@inline
def clear(matrix: FloatMatrix, row: int) -> None:
    """`matrix[row] = 0`.

    Parameters
    ----------
    matrix : ndarray of shape (rows, width)
    row : int
    """
    for start in range(0, matrix.shape[1], LANES):
        store(matrix, row, start, narrow(matrix))


@inline
def apply_rule(
    parameter: Parameter,
    row: int,
    start: int,
    value: Vector,
    gradient: Vector,
    rule: int,
    rate: Vector | float,
    epsilon: float,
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
def units_of(parameter: Parameter) -> int:
    """How many of its columns learn, and so are no padding."""
    units = 0
    for column in range(parameter.rate_multiplier.shape[1]):
        units += parameter.rate_multiplier[0, column] > 0
    return units


@inline
def update_row(
    parameter: Parameter,
    row: int,
    gradient: FloatMatrix,
    at: int,
    share: float,
    units: int,
    optimizer: Optimizer,
) -> None:
    """Add `share` of the L2 term to `gradient[at]`, and take the optimiser's step on one row."""
    values, means, variances, penalty, multiplier = parameter
    rule, step, zero = optimizer.rule, optimizer.step[0], narrow(values)
    rate, epsilon = optimizer.rates[step, 0], optimizer.rates[step, 1]
    starts, squares = range(0, values.shape[1], LANES), zero
    for start in starts:
        value = load(values, row, start, zero)
        tile = load(gradient, at, start, zero) + load(penalty, 0, start, zero) * share * value
        if rule < _ROW_ADAM:
            rates = load(multiplier, 0, start, zero) * rate
            apply_rule(parameter, row, start, value, tile, rule, rates, epsilon)
        squares += tile * tile
    if rule < _ROW_ADAM:
        return
    square = total(squares) * like(rate, (1 - ADAM_BETA2) / units)
    variances[row, 0] = variance = variances[row, 0] * like(rate, ADAM_BETA2) + square
    rate /= np.sqrt(variance) + epsilon
    if rule != _ROW_ADAM:
        means[row, 0] = weight = means[row, 0] * like(rate, ADAM_BETA1) + like(rate, 1 - ADAM_BETA1)
        rate *= weight
    for start in starts:
        value = load(values, row, start, zero)
        tile = load(gradient, at, start, zero) + load(penalty, 0, start, zero) * share * value
        if rule == _ROW_ADAM:
            tile = load(means, row, start, zero) * ADAM_BETA1 + tile * (1 - ADAM_BETA1)
            store(means, row, start, tile)
        store(values, row, start, value - tile * load(multiplier, 0, start, zero) * rate)
