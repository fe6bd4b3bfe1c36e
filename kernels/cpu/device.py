"""`Device` on the CPU: each operation is a kernel and a way to share it among threads."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.typing import DTypeLike

from fastrec.kernels.cpu import blas, dense, sparse
from fastrec.kernels.cpu.threads import run_tasks
from fastrec.kernels.layout import (
    Activation,
    Array,
    Link,
    Optimizer,
    Parameter,
    Pattern,
    Targets,
    aligned_zeros,
)

_LEAST_TASK_WORK = 1 << 20  # multiply-adds; less is done before another thread has woken
_TASKS_PER_THREAD = 16
_ELEMENT_WORK = 8  # an activation or an update, in multiply-adds


@dataclass(frozen=True)
class Cpu:
    threads: int

    def _run(self, work: int, kernel: Callable[..., None], *args: Any) -> None:
        tasks = min(work // _LEAST_TASK_WORK, self.threads * _TASKS_PER_THREAD)
        run_tasks(self.threads, max(tasks, 1), kernel, *args)

    def put(self, array: Array) -> Array:
        return array

    def get(self, array: Array) -> Array:
        return array

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        return aligned_zeros(shape, dtype)

    def spmm(self, pattern: Pattern, values: Array, dense: Array, out: Array) -> None:
        self._run(len(values) * dense.shape[1], sparse.spmm, pattern, values, dense, out)

    def reconstruct(
        self,
        pattern: Pattern,
        targets: Targets,
        codes: Array,
        weights: Array,
        errors: Array,
        gradient: Array,
        losses: Array,
    ) -> None:
        operands = pattern, targets, codes, weights, errors, gradient, losses
        self._run(2 * len(errors) * codes.shape[1], sparse.reconstruct, *operands)

    def score_pairs(
        self, link: Link, left: Array, rows: Array, right: Array, columns: Array, out: Array
    ) -> None:
        operands = link, left, rows, right, columns, out
        self._run(len(out) * left.shape[1], sparse.score_pairs, *operands)

    def matmul(self, left: Array, right: Array, out: Array) -> None:
        blas.matmul(self.threads, left, right, out)

    def column_sums(self, matrix: Array, out: Array) -> None:
        dense.column_sums(matrix, out)

    def take(self, values: Array, positions: Array, out: Array) -> None:
        dense.take(values, positions, out)

    def mask(self, values: Array, noise: float, seed: int, step: Array, out: Array) -> None:
        dense.mask(values, float(noise), seed, step, out)

    def activate(self, kind: Activation, layer: Array, bias: Array, units: int) -> None:
        self._run(layer.size * _ELEMENT_WORK, dense.activate, int(kind), layer, bias, units)

    def activate_backward(
        self, kind: Activation, layer: Array, gradient: Array, units: int
    ) -> None:
        self._run(layer.size, dense.activate_backward, int(kind), layer, gradient, units)

    def randomize(self, matrix: Array, units: int, bound: float, seed: int, stream: int) -> None:
        operands = matrix, units, float(bound), seed, stream
        self._run(matrix.size * _ELEMENT_WORK, dense.randomize, *operands)

    def update(
        self, gradient: Array, share: float, parameter: Parameter, optimizer: Optimizer
    ) -> None:
        work = gradient.size * _ELEMENT_WORK
        self._run(work, dense.update, gradient, float(share), parameter, optimizer)

    def spmm_update(
        self,
        pattern: Pattern,
        values: Array,
        dense: Array,
        rows: Array,
        shares: Array,
        parameter: Parameter,
        optimizer: Optimizer,
    ) -> None:
        work = (len(values) + len(rows) * _ELEMENT_WORK) * dense.shape[1]
        operands = pattern, values, dense, rows, shares, parameter, optimizer
        self._run(work, sparse.spmm_update, *operands)

    def advance(self, optimizer: Optimizer) -> None:
        optimizer.step[0] += 1
