"""A batch whose rows are on a cluster. Each shard runs a `Block`, and the gradients are summed."""

from collections.abc import Callable
from functools import partial

import numpy as np

from fastrec.cluster.shards import ClusterShards
from fastrec.data.csr import Csr, offsets, positions
from fastrec.data.ids import distinct_integers
from fastrec.data.shards import Result
from fastrec.kernels import cpu
from fastrec.kernels.layout import (
    FloatMatrix,
    FloatVector,
    Integers,
    Optimizer,
    Parameter,
    Rule,
    aligned_zeros,
)
from fastrec.training.batches import Block, InputTransform, Workspace, sparse_batch

# Of a parameter: the rows that a shard touched, their shares of the penalty, and their gradients.
Gradient = tuple[Integers, FloatVector, FloatMatrix]


def _on_shard(
    work: Callable[[Block], Result],
    rows: Integers,
    transform: InputTransform,
    space: Workspace,
    first: int,
    shard: Csr,
) -> Result:
    part = shard.rows_or_empty(rows)
    entries = part.entries + (transform.further.entries if transform.further else 0)
    scratch = np.empty((3, entries), np.float32)
    return work(Block(part, transform, space._replace(scratch=scratch), first))


def _recorded(
    block: Block, value: FloatMatrix, step: Callable[[Parameter, Optimizer], None]
) -> Gradient:
    """The gradient that `step` would apply to a parameter with this value."""
    unused = np.zeros((1, value.shape[1]), value.dtype)
    parameter = Parameter(value, aligned_zeros(value.shape, value.dtype), unused, unused, unused)
    step(parameter, Optimizer(int(Rule.RECORD), unused, np.zeros(1, np.int64)))
    *_, touched, shares = block.transposed
    return touched, shares, parameter.mean[touched]


def _encode(matrix: FloatMatrix, rows: int, block: Block) -> FloatMatrix:
    block.encode(matrix, out := aligned_zeros((rows, matrix.shape[1]), matrix.dtype))
    return out


def _encoder_gradient(columns: int, gradient: FloatMatrix, block: Block) -> Gradient:
    weights = aligned_zeros((columns, gradient.shape[1]), gradient.dtype)  # never read
    return _recorded(block, weights, partial(block.step_encoder, gradient))


def _decode(
    matrix: FloatMatrix, codes: FloatMatrix, block: Block
) -> tuple[Gradient, FloatMatrix, FloatVector]:
    results = np.empty_like(codes), np.empty(len(codes))
    writable = np.require(matrix, requirements="W")  # Dask may hand over a read-only array
    return _recorded(block, writable, partial(block.decode, codes, *results)), *results


class ShardedBlock:
    """A `SparseBatch` of these rising rows of a matrix on a cluster."""

    def __init__(
        self, matrix: ClusterShards, rows: Integers, transform: InputTransform, space: Workspace
    ) -> None:
        self._matrix, self._rows, self._transform, self._space = matrix, rows, transform, space

    def _run(self, work_on: Callable[[slice], Callable[[Block], Result]]) -> list[Result]:
        """Run `work_on(own)` on each shard that has some of the batch, its rows `own`."""
        matrix, rows, jobs = self._matrix, self._rows, dict[int, Callable[[Csr], Result]]()
        cuts = np.searchsorted(rows, matrix.firsts)
        firsts = offsets(matrix.indptr[rows + 1] - matrix.indptr[rows])[cuts].tolist()
        _, seed, step, _ = self._space
        space = Workspace(cpu.device.Cpu(matrix.workers.threads), seed, step.copy(), np.empty(0))
        for number in np.flatnonzero(np.diff(cuts)).tolist():
            own = slice(cuts[number], cuts[number + 1])
            local, transform = rows[own] - matrix.firsts[number], self._transform.of_rows(rows[own])
            jobs[number] = partial(_on_shard, work_on(own), local, transform, space, firsts[number])
        return matrix.run(jobs)

    def _step(self, parts: list[Gradient], parameter: Parameter, optimizer: Optimizer) -> None:
        """Sum the shards' gradients by row, as a sparse product, and take the step."""
        rows, shares, gradients = map(np.concatenate, zip(*parts, strict=True))
        touched, owners = distinct_integers(rows)
        ones = np.ones(len(rows), np.float32)
        sums = Csr.grouped(owners, positions(len(rows)), ones, (len(touched), len(rows)))
        shares = np.bincount(owners, shares).astype(np.float32)
        operands = gradients, touched.astype(np.int32), shares, parameter, optimizer
        self._space.device.spmm_update(sums.pattern, sums.values, *operands)

    def encode(self, matrix: FloatMatrix, out: FloatMatrix) -> None:
        parts = self._run(lambda own: partial(_encode, matrix, own.stop - own.start))
        np.concatenate(parts, out=out)

    def step_encoder(
        self, gradient: FloatMatrix, parameter: Parameter, optimizer: Optimizer
    ) -> None:
        columns = self._matrix.columns
        parts = self._run(lambda own: partial(_encoder_gradient, columns, gradient[own]))
        self._step(parts, parameter, optimizer)

    def decode(
        self,
        codes: FloatMatrix,
        gradient: FloatMatrix,
        losses: FloatVector,
        parameter: Parameter,
        optimizer: Optimizer,
    ) -> None:
        results = self._run(lambda own: partial(_decode, parameter.value, codes[own]))
        parts, gradients, errors = zip(*results, strict=True)
        np.concatenate(gradients, out=gradient)
        np.concatenate(errors, out=losses)
        self._step(list(parts), parameter, optimizer)


sparse_batch.register(ClusterShards, ShardedBlock)
