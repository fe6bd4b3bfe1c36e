"""Products with a matrix whose rows are on the workers. Each shard does its own rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from fastrec.cluster.shards import ClusterShards
from fastrec.data.csr import Csr, Place
from fastrec.kernels import cpu
from fastrec.kernels.layout import FloatMatrix, FloatVector, Link, Targets
from fastrec.training.operands import sparse_operand


def _product(threads: int, dense: FloatMatrix, shard: Csr) -> FloatMatrix:
    device = cpu.device.Cpu(threads)
    out = device.zeros((shard.shape[0], dense.shape[1]), dense.dtype)
    device.spmm(shard.pattern, shard.values, dense, out)
    return out


def _reconstruction(
    threads: int, link: Link, codes: FloatMatrix, weights: FloatMatrix, shard: Csr
) -> tuple[FloatMatrix, FloatVector]:
    results = np.empty_like(shard.values), np.empty_like(codes), np.empty(len(codes))
    rows, columns = (np.zeros(size, codes.dtype) for size in shard.shape)
    targets = Targets(shard.values, rows, columns, link)
    cpu.device.Cpu(threads).reconstruct(shard.pattern, targets, codes, weights, *results)
    return results[1:]


def _zeros(shard: Csr) -> Csr:
    # Pages that are never written take no memory, and `zeros_like` would write them.
    return shard.converted(lambda values: np.zeros(len(values), values.dtype))


@dataclass(frozen=True, eq=False)
class ShardedOperand:
    shards: ClusterShards

    def times(self, dense: FloatMatrix, out: FloatMatrix) -> None:
        job = partial(_product, self.shards.workers.threads, dense)
        np.concatenate(self.shards.collect(lambda _: job), out=out)

    def zeros(self) -> Self:
        return type(self)(self.shards.mapped(lambda _: _zeros))

    def reconstruct(
        self,
        link: Link,
        codes: FloatMatrix,
        weights: FloatMatrix,
        errors: Self,
        gradient: FloatMatrix,
        losses: FloatVector,
    ) -> None:
        def job_at(place: Place) -> Callable[[Csr], tuple[FloatMatrix, FloatVector]]:
            threads = self.shards.workers.threads
            return partial(_reconstruction, threads, link, codes[place.rows], weights)

        results = zip(*self.shards.collect(job_at), strict=True)
        for parts, out in zip(results, (gradient, losses), strict=True):
            np.concatenate(parts, out=out)


sparse_operand.register(ClusterShards, lambda shards, _: ShardedOperand(shards))
