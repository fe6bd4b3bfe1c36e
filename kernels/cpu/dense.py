"""Element-wise kernels, each forward pass beside its backward pass."""

import numpy as np

from fastrec.kernels.cpu.rows import clear, units_of, update_row
from fastrec.kernels.cpu.runtime.jit import kernel
from fastrec.kernels.cpu.runtime.threads import Queue, claimed, share_of
from fastrec.kernels.cpu.scalar import activation, slope, uniform
from fastrec.kernels.cpu.simd import load, narrow, store, total
from fastrec.kernels.layout import (
    LANES,
    FloatMatrix,
    FloatVector,
    Indices,
    Optimizer,
    Parameter,
)


@kernel
def activate(queue: Queue, kind: int, layer: FloatMatrix, bias: FloatMatrix, units: int) -> None:
    for task in claimed(queue):
        for row in share_of(queue, task, len(layer)):
            for unit in range(layer.shape[1]):
                layer[row, unit] = activation(kind, layer[row, unit] + bias[0, unit])
            for unit in range(units, layer.shape[1]):
                layer[row, unit] = unit == units


@kernel
def activate_backward(
    queue: Queue, kind: int, layer: FloatMatrix, gradient: FloatMatrix, units: int
) -> None:
    for task in claimed(queue):
        for row in share_of(queue, task, len(layer)):
            for unit in range(layer.shape[1]):
                gradient[row, unit] *= slope(kind, layer[row, unit])
            for unit in range(units, layer.shape[1]):
                gradient[row, unit] = 0


@kernel
def randomize(
    queue: Queue, matrix: FloatMatrix, units: int, bound: float, seed: int, stream: int
) -> None:
    for task in claimed(queue):
        for row in share_of(queue, task, len(matrix)):
            for unit in range(units):
                draw = uniform(seed, stream, row * units + unit)
                matrix[row, unit] = (draw - np.float32(0.5)) * np.float32(2 * bound)


@kernel
def update(
    queue: Queue, gradient: FloatMatrix, share: float, parameter: Parameter, optimizer: Optimizer
) -> None:
    units = units_of(parameter)
    for task in claimed(queue):
        for row in share_of(queue, task, len(gradient)):
            update_row(parameter, row, gradient, row, share, units, optimizer)


@kernel
def column_sums(matrix: FloatMatrix, out: FloatMatrix) -> None:
    clear(out, 0)
    for row in range(len(matrix)):
        for start in range(0, matrix.shape[1], LANES):
            tile = load(matrix, row, start, narrow(out))
            store(out, 0, start, load(out, 0, start, tile) + tile)


@kernel
def coupling_loss(
    queue: Queue,
    rows: Indices,
    vectors: FloatMatrix,
    strength: FloatMatrix,
    nearness: FloatMatrix,
    mapped: FloatMatrix,
    priors: FloatMatrix,
    losses: FloatVector,
) -> None:
    for task in claimed(queue):
        for at in share_of(queue, task, len(rows)):
            row, loss = rows[at], narrow(mapped)
            for start in range(0, mapped.shape[1], LANES):
                target = load(mapped, at, start, loss)
                difference = target - load(vectors, row, start, loss)
                weighted = difference * load(strength, 0, start, loss)
                loss += weighted * difference
                store(priors, row, start, target * load(nearness, row, start, loss))
                store(mapped, at, start, weighted + weighted)
            losses[row] = total(loss)
