"""Products with a matrix whose rows are on the workers. Each shard does its own rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastrec.cluster.shards import ClusterShards
from fastrec.data.csr import Csr, Place
from fastrec.kernels import cpu
from fastrec.kernels.layout import FloatMatrix, FloatVector, RowProblems
from fastrec.training.operands import RowTerms, sparse_operand


def _product(threads: int, dense: FloatMatrix, shard: Csr) -> FloatMatrix:
    device = cpu.device.Cpu(threads)
    out = device.zeros((shard.shape[0], dense.shape[1]), dense.dtype)
    device.spmm(shard.pattern, shard.values, dense, out)
    return out


def _solution(
    threads: int, terms: RowTerms, steps: int, start: FloatMatrix, shard: Csr
) -> tuple[FloatMatrix, FloatVector]:
    results = start.copy(), np.empty(len(start))
    problems = RowProblems(shard.pattern, shard.values, *terms)
    cpu.device.Cpu(threads).solve_rows(problems, steps, *results)
    return results


@dataclass(frozen=True, eq=False)
class ShardedOperand:
    shards: ClusterShards

    def times(self, dense: FloatMatrix, out: FloatMatrix) -> None:
        job = partial(_product, self.shards.workers.threads, dense)
        np.concatenate(self.shards.collect(lambda _: job), out=out)

    def solve(self, terms: RowTerms, steps: int, vectors: FloatMatrix, losses: FloatVector) -> None:
        def job_at(place: Place) -> Callable[[Csr], tuple[FloatMatrix, FloatVector]]:
            own = *terms[:3], terms[3][place.rows], terms[4][place.rows]
            return partial(_solution, self.shards.workers.threads, own, steps, vectors[place.rows])

        results = zip(*self.shards.collect(job_at), strict=True)
        for parts, out in zip(results, (vectors, losses), strict=True):
            np.concatenate(parts, out=out)


sparse_operand.register(ClusterShards, lambda shards, _: ShardedOperand(shards))
