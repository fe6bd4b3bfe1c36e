"""Scores for ids that have features but no ratings."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastrec.data.csr import Csr
from fastrec.kernels.layout import (
    FloatMatrix,
    FloatVector,
    Offsets,
)

_PRIOR_ROWS = 25  # the penalty, in rows of average weight
_ITERATIONS = 40


@dataclass(frozen=True, eq=False)
class ColdStart:
    """A ridge regression from features onto the rows that a fitted model scores with.

    It is the same for every model, and unlike an encoder it is fitted to the very case in which
    nothing but the features is known.
    """

    slopes: FloatMatrix
    intercept: FloatVector

    @classmethod
    def of(
        cls, features: Csr, vectors: FloatMatrix, counts: Offsets, fallback: FloatVector
    ) -> Self:
        """Rows with more ratings weigh more. Average features get the `fallback` row."""
        matrix = features.to_scipy()
        weights = np.sqrt(counts)
        weights /= weights.mean()
        mean = matrix.T @ weights / len(weights)
        weighted = matrix.T.multiply(weights).tocsr()
        gram = weighted @ matrix
        moments = weighted @ vectors - np.outer(mean, np.einsum("i,ij", weights, vectors))

        def product(slopes: FloatMatrix) -> FloatMatrix:
            centring = len(weights) * np.outer(mean, np.einsum("i,ij", mean, slopes))
            result: FloatMatrix = gram @ slopes - centring + _PRIOR_ROWS * slopes
            return result

        slopes = _solve(product, moments, gram.diagonal()[:, None] + _PRIOR_ROWS)
        return cls(slopes, fallback - np.einsum("i,ij", mean, slopes))

    def vectors(self, features: Csr) -> FloatMatrix:
        vectors: FloatMatrix = features.to_scipy() @ self.slopes + self.intercept
        return vectors


def _solve(
    product: Callable[[FloatMatrix], FloatMatrix], targets: FloatMatrix, diagonal: FloatMatrix
) -> FloatMatrix:
    """Conjugate gradients for all columns at once, which SciPy's solvers do not offer."""
    solution, residual = np.zeros_like(targets), targets.copy()
    direction = residual / diagonal
    size = np.sum(residual * direction, axis=0)
    for _ in range(_ITERATIONS):
        image = product(direction)
        step = size / (np.sum(direction * image, axis=0) + 1e-30)
        solution += step * direction
        residual -= step * image
        size, before = np.sum(residual**2 / diagonal, axis=0), size
        direction = residual / diagonal + size / (before + 1e-30) * direction
    return solution
