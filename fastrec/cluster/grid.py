"""The factorisations' grid at its coarsest level: a row of blocks for each shard.

In a round each shard meets a range of items that no other has. Its users' vectors stay where they
are, and the items' move on to the next worker. A block is an ordinary grid of its own.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from fastrec.cluster.shards import ClusterShards, even_cuts
from fastrec.data.csr import Csr
from fastrec.data.ids import Side
from fastrec.kernels import cpu
from fastrec.kernels.layout import Factors, FloatMatrix, Grid, Integers, Link, pad
from fastrec.training.operands import Priors, rating_grid
from fastrec.training.parameters import Weights

if TYPE_CHECKING:
    from distributed import Future


def _arranged(threads: int, items: slice, shard: Csr) -> Grid | None:
    """The shard's ratings of these items as a grid, if it has any."""
    block = shard.column_range(items.stop, items.start).copy()  # the grid reorders it
    return cpu.device.Cpu(threads).arrange(block, block.column_counts()) if block.entries else None


def _converted(side: Factors, convert: Callable[[FloatMatrix], FloatMatrix]) -> Factors:
    """With `convert` applied to the vectors and to Adam's moments."""
    value, mean, variance = map(convert, side.parameter[:3])
    parameter = side.parameter._replace(value=value, mean=mean, variance=variance)
    return side._replace(parameter=parameter)


def _factor_rows(side: Factors, rows: slice) -> Factors:
    return _converted(side, lambda array: array[rows])._replace(shares=side.shares[rows])


def _prior_rows(prior: FloatMatrix, rows: slice) -> FloatMatrix:
    return prior if len(prior) == 1 else prior[rows]


def _step_block(
    step: partial[None], grid: Grid | None, users: Factors, items: Factors, *priors: FloatMatrix
) -> tuple[Factors, Factors, float]:
    if grid is None:
        return users, items, 0.0
    # Copies, since a task must not change its arguments.
    users, items = (_converted(side, lambda x: pad(x, x.dtype)) for side in (users, items))
    losses = np.zeros(grid.parts)
    step(grid, users, items, priors or None, losses=losses)
    return users, items, float(losses.sum())


@dataclass(eq=False)
class ClusterGrid:
    """Between epochs the vectors stay on the workers, until `fetch`."""

    ratings: ClusterShards
    column_counts: Integers
    weights: Weights
    _loss: float = 0.0
    _stale: tuple[Factors, ...] = ()  # the driver's arrays, while they are out of date
    _vectors: list[list[Future[Factors]]] = field(default_factory=list)  # by side and range

    def __post_init__(self) -> None:
        ratings, self._workers = self.ratings, self.ratings.workers
        shards, threads = range(len(ratings.parts)), self._workers.threads
        cuts = ratings.firsts.tolist(), even_cuts(self.column_counts, len(shards)).tolist()
        self._ranges = [[slice(*ends) for ends in itertools.pairwise(each)] for each in cuts]
        self._blocks = [  # by item range and then by shard
            ratings.start(dict.fromkeys(shards, partial(_arranged, threads, items)))
            for items in self._ranges[Side.ITEM]
        ]

    def step(self, users: Factors, items: Factors, priors: Priors, link: Link) -> None:
        sides, optimizer, seed = (users, items), self.weights.optimizer, self.weights.seed
        workers, rounds = self._workers, len(self._ranges[Side.USER])
        if not self._stale:
            self._stale, self._vectors = sides, self._shared(_factor_rows, sides)
        centres = self._shared(_prior_rows, priors or ())
        optimizer = optimizer._replace(step=optimizer.step.copy())
        device = cpu.device.Cpu(workers.threads)
        step = partial(device.step_ratings, link=link, optimizer=optimizer, seed=seed)
        shift = int(np.random.default_rng([seed, optimizer.step[0], 4]).integers(rounds))
        (left, right), losses = self._vectors, []
        for turn, row in itertools.product(range(rounds), repeat=2):
            if (column := (row + turn + shift) % rounds) < len(right):
                own = [each[at] for each, at in zip(centres, (row, column), strict=False)]
                operands = self._blocks[column][row], left[row], right[column], *own
                result = workers.submit(_step_block, step, *operands, near=row)
                left[row] = workers.submit(operator.itemgetter(0), result, near=row)
                right[column] = workers.submit(operator.itemgetter(1), result, near=row)
                losses.append(workers.submit(operator.itemgetter(2), result, near=row))
        self._loss = float(sum(workers.gather(losses)))

    def loss(self) -> float:
        return self._loss

    def _shared[Result](
        self, cut: Callable[[Result, slice], Result], sides: Iterable[Result]
    ) -> list[list[Future[Result]]]:
        """Each side's operand, cut into that side's ranges and sent to the workers."""
        return [
            [self._workers.share(cut(side, rows), number) for number, rows in enumerate(ranges)]
            for side, ranges in zip(sides, self._ranges, strict=False)
        ]

    def fetch(self) -> None:
        for side, futures, ranges in zip(self._stale, self._vectors, self._ranges, strict=False):
            for future, rows in zip(futures, ranges, strict=True):
                fetched = self._workers.gather(future).parameter
                for array, part in zip(side.parameter[:3], fetched, strict=False):
                    array[rows] = part
        self._stale, self._vectors = (), []


rating_grid.register(ClusterShards, ClusterGrid)
