"""Ratings as the operands of a fit, wherever they are.

A learner gets them from the functions here, and so is written once for a device and for a cluster.
`fastrec.cluster` registers a version of each for its shards.
"""

from dataclasses import dataclass
from functools import singledispatch
from typing import Protocol

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.shards import Matrix
from fastrec.kernels.layout import (
    Factors,
    FloatMatrix,
    FloatVector,
    Link,
    Offsets,
    Pattern,
    RowProblems,
)
from fastrec.settings import chosen
from fastrec.training.parameters import Weights

Priors = tuple[FloatMatrix, FloatMatrix] | None
RowTerms = tuple[np.floating, FloatMatrix, FloatVector, FloatVector, FloatMatrix]  # from `gain` on


class SparseOperand(Protocol):
    """A sparse matrix S. The dense operands are on the fit's device."""

    def times(self, dense: FloatMatrix, out: FloatMatrix) -> None:
        """out = S @ dense"""

    def solve(self, terms: RowTerms, steps: int, vectors: FloatMatrix, losses: FloatVector) -> None:
        """`Device.solve_rows` with S as the targets."""


class RatingGrid(Protocol):
    """Ratings in the order in which a factorisation steps through them."""

    def step(self, users: Factors, items: Factors, priors: Priors, link: Link) -> None:
        """An epoch of `Device.step_ratings`. The vectors may be out of date until `fetch`."""

    def fetch(self) -> None:
        """Bring the vectors back from wherever they were stepped."""

    def loss(self) -> float:
        """The sum of squared errors in the last epoch."""


@dataclass(frozen=True, eq=False)
class _DeviceOperand:
    weights: Weights
    pattern: Pattern
    values: FloatVector

    def times(self, dense: FloatMatrix, out: FloatMatrix) -> None:
        self.weights.device.spmm(self.pattern, self.values, dense, out)

    def solve(self, terms: RowTerms, steps: int, vectors: FloatMatrix, losses: FloatVector) -> None:
        problems = RowProblems(self.pattern, self.values, *terms)
        self.weights.device.solve_rows(problems, steps, vectors, losses)


class _DeviceGrid:
    def __init__(self, ratings: Csr, column_counts: Offsets, weights: Weights) -> None:
        self._weights, self._ratings = weights, weights.device.arrange(ratings, column_counts)
        self._losses = weights.device.zeros((self._ratings.parts,), np.float64)

    def step(self, users: Factors, items: Factors, priors: Priors, link: Link) -> None:
        weights = self._weights
        rule = link, weights.optimizer, weights.seed
        weights.device.step_ratings(self._ratings, users, items, priors, *rule, self._losses)

    def fetch(self) -> None:
        """The vectors never leave the device."""

    def loss(self) -> float:
        return float(self._weights.device.get(self._losses).sum())


@singledispatch
def sparse_operand(matrix: Matrix, weights: Weights) -> SparseOperand:
    return _DeviceOperand(weights, *weights.hold(chosen(matrix.local)))


@singledispatch
def rating_grid(ratings: Matrix, column_counts: Offsets, weights: Weights) -> RatingGrid:
    """It may reorder the arrays of `ratings`."""
    return _DeviceGrid(chosen(ratings.local), column_counts, weights)
