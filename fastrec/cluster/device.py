"""`Device` on a cluster: the driver's CPU, except where an operand is sharded."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from fastrec.cluster.grid import ClusterGrid
from fastrec.cluster.shards import ClusterShards
from fastrec.data.csr import Csr, Place
from fastrec.kernels import cpu
from fastrec.kernels.layout import Array, Factors, Link, Optimizer, Targets


def _arrays_in(operand: Any) -> Iterator[Array]:
    if isinstance(operand, np.ndarray):
        yield operand
    elif isinstance(operand, tuple):
        for each in operand:
            yield from _arrays_in(each)


def _product(threads: int, dense: Array, shard: Csr) -> Array:
    out = (device := cpu.device.Cpu(threads)).zeros((shard.shape[0], dense.shape[1]), dense.dtype)
    device.spmm(shard.pattern, shard.values, dense, out)
    return out


def _reconstruction(
    threads: int, targets: Targets, codes: Array, weights: Array, shard: Csr
) -> tuple[Array, Array]:
    results = np.empty_like(shard.values), np.empty_like(codes), np.empty(len(codes))
    targets = targets._replace(values=shard.values)
    cpu.device.Cpu(threads).reconstruct(shard.pattern, targets, codes, weights, *results)
    return results[1:]


class Cluster:
    """A sharded matrix stands for both its pattern and its values."""

    def __init__(self, local: Any) -> None:
        self._local, self._grids = local, list[ClusterGrid]()

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def operation(*operands: Any) -> Any:
            self._fetch(operands)
            return getattr(self._local, name)(*operands)

        return operation

    def _fetch(self, operands: tuple[Any, ...]) -> None:
        """Bring vectors back from the workers only when something here is about to use them."""
        for grid in self._grids:
            away = [array for side in grid.away for array in side.parameter[:3]]
            if any(np.may_share_memory(own, each) for own in away for each in _arrays_in(operands)):
                grid.fetch()

    def spmm(self, pattern: Any, values: Any, dense: Array, out: Array) -> None:
        self._fetch((dense, out))
        if not isinstance(values, ClusterShards):
            self._local.spmm(pattern, values, dense, out)
            return
        job = partial(_product, values.workers.threads, dense)
        np.concatenate(values.collect(lambda _: job), out=out)

    def reconstruct(
        self,
        pattern: ClusterShards,
        targets: Any,
        codes: Array,
        weights: Array,
        errors: ClusterShards,
        gradient: Array,
        losses: Array,
    ) -> None:
        """The errors are not kept."""

        def job_at(place: Place) -> Callable[[Csr], tuple[Array, Array]]:
            own = targets._replace(values=None, row_offsets=targets.row_offsets[place.rows])
            return partial(
                _reconstruction, pattern.workers.threads, own, codes[place.rows], weights
            )

        results = zip(*targets.values.collect(job_at), strict=True)
        for parts, out in zip(results, (gradient, losses), strict=True):
            np.concatenate(parts, out=out)

    def arrange(self, ratings: ClusterShards, column_counts: Array) -> ClusterGrid:
        self._grids.append(ClusterGrid(ratings, column_counts))
        return self._grids[-1]

    def step_ratings(
        self,
        ratings: ClusterGrid,
        users: Factors,
        items: Factors,
        priors: tuple[Array, Array] | None,
        link: Link,
        optimizer: Optimizer,
        seed: int,
        losses: Array,
    ) -> None:
        losses[0] = ratings.step((users, items), priors, link, optimizer, seed)
