"""A batch whose rows are on a cluster. Each shard runs a `Block`, and the gradients are summed."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastrec.cluster.shards import ClusterShards
from fastrec.data.csr import Csr, offsets, positions
from fastrec.data.ids import distinct_integers
from fastrec.kernels import cpu
from fastrec.kernels.layout import Array, Optimizer, Parameter, Rule, aligned_zeros
from fastrec.training.batches import Block, InputTransform, Workspace, sparse_batch

Gradient = tuple[Array, Array, Array]  # the touched rows, their shares of the penalty, and it


def _on_shard(
    work: Callable[[Block], Any],
    rows: Array,
    transform: InputTransform,
    space: Workspace,
    first: int,
    shard: Csr,
) -> Any:
    part = shard.rows_or_empty(rows)
    entries = part.entries + (transform.further.entries if transform.further else 0)
    scratch = np.empty((3, entries), np.float32)
    return work(Block(part, transform, space._replace(scratch=scratch), first))


def _recorded(block: Block, value: Array, step: Callable[[Parameter, Optimizer], None]) -> Gradient:
    nothing = np.zeros((1, value.shape[1]), value.dtype)
    parameter = Parameter(value, aligned_zeros(value.shape, value.dtype), nothing, nothing, nothing)
    step(parameter, Optimizer(int(Rule.RECORD), nothing, np.zeros(1, np.int64)))
    *_, touched, shares = block.transposed
    return touched, shares, parameter.mean[touched]


def _encode(matrix: Array, rows: int, block: Block) -> Array:
    block.encode(matrix, out := aligned_zeros((rows, matrix.shape[1]), matrix.dtype))
    return out


def _encoder_gradient(columns: int, gradient: Array, block: Block) -> Gradient:
    unread = aligned_zeros((columns, gradient.shape[1]), gradient.dtype)
    return _recorded(block, unread, partial(block.step_encoder, gradient))


def _decode(matrix: Array, codes: Array, block: Block) -> tuple[Gradient, Array, Array]:
    results = np.empty_like(codes), np.empty(len(codes))
    return _recorded(
        block, np.require(matrix, requirements="W"), partial(block.decode, codes, *results)
    ), *results


class ShardedBlock:
    def __init__(
        self, matrix: ClusterShards, rows: Array, transform: InputTransform, space: Workspace
    ) -> None:
        self._matrix, self._rows, self._transform, self._space = matrix, rows, transform, space

    def _run(self, work_on: Callable[[slice], Callable[[Block], Any]]) -> list[Any]:
        """`work_on` is told which of the batch's rows a shard has."""
        matrix, rows, jobs = self._matrix, self._rows, dict[int, Callable[[Csr], Any]]()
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
        rows, shares, gradients = map(np.concatenate, zip(*parts, strict=True))
        touched, owners = distinct_integers(rows)
        ones = np.ones(len(rows), np.float32)
        sums = Csr.grouped(owners, positions(len(rows)), ones, (len(touched), len(rows)))
        shares = np.bincount(owners, shares).astype(np.float32)
        operands = gradients, touched.astype(np.int32), shares, parameter, optimizer
        self._space.device.spmm_update(sums.pattern, sums.values, *operands)

    def encode(self, matrix: Array, out: Array) -> None:
        np.concatenate(
            self._run(lambda own: partial(_encode, matrix, own.stop - own.start)), out=out
        )

    def step_encoder(self, gradient: Array, parameter: Parameter, optimizer: Optimizer) -> None:
        parts = self._run(
            lambda own: partial(_encoder_gradient, self._matrix.columns, gradient[own])
        )
        self._step(parts, parameter, optimizer)

    def decode(
        self,
        codes: Array,
        gradient: Array,
        losses: Array,
        parameter: Parameter,
        optimizer: Optimizer,
    ) -> None:
        results = self._run(lambda own: partial(_decode, parameter.value, codes[own]))
        parts, gradients, errors = zip(*results, strict=True)
        np.concatenate(gradients, out=gradient)
        np.concatenate(errors, out=losses)
        self._step(list(parts), parameter, optimizer)


sparse_batch.register(ClusterShards, ShardedBlock)
