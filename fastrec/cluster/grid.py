"""The factorisations' grid at its coarsest level: a row of blocks for each shard.

In a round each shard meets a range of items that no other has. Its users' vectors stay where they
are, and the items' move on to the next worker. A block is an ordinary grid of its own.
"""

import itertools
import operator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from fastrec.cluster.shards import ClusterShards, even_cuts
from fastrec.data.csr import Csr
from fastrec.kernels import cpu
from fastrec.kernels.layout import Array, Factors, Grid, Link, pad
from fastrec.training.operands import Priors, rating_grid
from fastrec.training.parameters import Weights


def _arranged(threads: int, items: slice, shard: Csr) -> Grid | None:
    kept = np.flatnonzero((shard.indices >= items.start) & (shard.indices < items.stop))
    if not len(kept):
        return None
    own = shard.only(kept)
    block = Csr(own.indptr, own.indices - items.start, own.values, items.stop - items.start)
    return cpu.device.Cpu(threads).arrange(block, block.column_counts())


def _part(side: Factors, rows: slice) -> Factors:
    value, mean, variance = (each[rows] for each in side.parameter[:3])
    parameter = side.parameter._replace(value=value, mean=mean, variance=variance)
    return Factors(parameter, side.shares[rows], side.each)


def _own_copy(side: Factors) -> Factors:
    value, mean, variance = (pad(each, each.dtype) for each in side.parameter[:3])
    return side._replace(
        parameter=side.parameter._replace(value=value, mean=mean, variance=variance)
    )


def _step_block(
    step: partial[None], grid: Grid | None, users: Factors, items: Factors, *priors: Array
) -> tuple[Factors, Factors, float]:
    if grid is None:
        return users, items, 0.0
    users, items, losses = _own_copy(users), _own_copy(items), np.zeros(grid.parts)
    step(grid, users, items, priors or None, losses=losses)
    return users, items, float(losses.sum())


@dataclass(eq=False)
class ClusterGrid:
    """Between epochs the vectors stay on the workers, until `fetch`."""

    ratings: ClusterShards
    column_counts: Array
    weights: Weights
    _loss: float = 0.0
    _away: tuple[Factors, ...] = ()  # the driver's arrays, while they are out of date
    _vectors: list[list[Any]] = field(default_factory=list)  # futures, by side and range

    def __post_init__(self) -> None:
        ratings, self._workers = self.ratings, self.ratings.workers
        cuts = ratings.firsts, even_cuts(self.column_counts, len(ratings.parts))
        self._ranges = [
            [slice(*ends) for ends in itertools.pairwise(each.tolist())] for each in cuts
        ]
        self._blocks = [
            ratings.start(
                dict.fromkeys(
                    range(len(ratings.parts)), partial(_arranged, self._workers.threads, items)
                )
            )
            for items in self._ranges[1]
        ]

    def step(self, users: Factors, items: Factors, priors: Priors, link: Link) -> None:
        sides, optimizer, seed = (users, items), self.weights.optimizer, self.weights.seed
        workers, rounds = self._workers, len(self._ranges[0])
        if not self._away:
            self._away, self._vectors = sides, self._shared(partial(_part, each) for each in sides)
        centres = self._shared(partial(_centres, each) for each in priors or ())
        optimizer = optimizer._replace(step=optimizer.step.copy())
        device = cpu.device.Cpu(workers.threads)
        step = partial(device.step_ratings, link=link, optimizer=optimizer, seed=seed)
        shift, losses = (
            int(np.random.default_rng([seed, optimizer.step[0], 4]).integers(rounds)),
            [],
        )
        left, right = self._vectors
        for turn, row in itertools.product(range(rounds), repeat=2):
            if (column := (row + turn + shift) % rounds) < len(right):
                own = [each[at] for each, at in zip(centres, (row, column), strict=False)]
                operands = self._blocks[column][row], left[row], right[column], *own
                result = workers.submit(_step_block, step, *operands, near=row)
                left[row], right[column], loss = (
                    workers.submit(operator.getitem, result, at, near=row) for at in range(3)
                )
                losses.append(loss)
        self._loss = float(sum(workers.gather(losses)))

    def loss(self) -> float:
        return self._loss

    def _shared(self, cutters: Any) -> list[list[Any]]:
        return [
            [self._workers.share(cut(rows), number) for number, rows in enumerate(ranges)]
            for cut, ranges in zip(cutters, self._ranges, strict=False)
        ]

    def fetch(self) -> None:
        for side, futures, ranges in zip(self._away, self._vectors, self._ranges, strict=False):
            for future, rows in zip(futures, ranges, strict=True):
                fetched = self._workers.gather(future).parameter
                for array, part in zip(side.parameter[:3], fetched, strict=False):
                    array[rows] = part
        self._away, self._vectors = (), []


def _centres(prior: Array, rows: slice) -> Array:
    return prior if len(prior) == 1 else prior[rows]


rating_grid.register(ClusterShards, ClusterGrid)
