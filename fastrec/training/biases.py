"""Row and column biases by ridge regression, with penalties that the data itself decides."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.shards import Matrix
from fastrec.kernels import cpu
from fastrec.kernels.layout import Array

_FIRST_PENALTY = 4.0
_PENALTY_RANGE = 0.01, 1e4


def usual_sweeps(matrix: Matrix) -> int:
    """Sparse data converges more slowly."""
    return 3 if matrix.entries >= 20 * sum(matrix.shape) else 8


@dataclass
class Biases:
    counts: Array
    biases: Array
    penalty: float

    def freedom(self) -> float:
        """How many parameters the biases amount to."""
        return float(np.sum(self.counts / (self.counts + self.penalty)))

    def variance(self) -> float:
        """That of the true biases, of which these are shrunken estimates."""
        return max(float(np.sum(self.biases**2)), 1e-12) / self.freedom()

    def without(self, codes: Array, residuals: Array) -> Self:
        """As if the ratings with these codes and residuals had not been there."""
        counts = self.counts - np.bincount(codes, minlength=len(self.counts))
        change = np.bincount(codes, residuals, len(counts)) / (counts + self.penalty)
        return type(self)(counts, self.biases - change, self.penalty)


def _sweep(penalty: float, column_biases: Array, part: Csr) -> tuple[Array, Array, float]:
    biases, sums = np.empty(part.shape[0]), np.zeros(part.columns)
    left = cpu.biases.sweep(part.pattern, part.values, penalty, biases, column_biases, sums)
    return biases, sums, left


class BiasSolver:
    """Minimises Σ (z - a_row - b_column)² + λ_a ‖a‖² + λ_b ‖b‖² for standardised ratings z.

    Unless `penalty` fixes them, each λ is the ratio of the noise's variance to that side's,
    re-estimated before every sweep by MacKay's evidence rule.
    """

    def __init__(self, matrix: Matrix, column_counts: Array, penalty: float | None = None) -> None:
        self._matrix, self._adapts = matrix, penalty is None
        self.error = np.zeros(1)
        first = _FIRST_PENALTY if penalty is None else float(penalty)
        self.rows = Biases(matrix.row_counts(), np.zeros(matrix.shape[0]), first)
        self.columns = Biases(column_counts, np.zeros(matrix.columns), first)

    def sweep(self) -> float:
        """Solve for each side in turn, and return the mean squared error."""
        matrix, rows, columns = self._matrix, self.rows, self.columns
        if self._adapts and self.error[0]:
            self._estimate_penalties()
        parts = matrix.collect(lambda _: partial(_sweep, rows.penalty, columns.biases))
        rows.biases[:] = np.concatenate([part[0] for part in parts])
        sums, left = sum(part[1] for part in parts), sum(part[2] for part in parts)
        columns.biases[:] = sums / (columns.counts + columns.penalty)
        explained = np.sum(columns.biases * (2 * sums - columns.counts * columns.biases))
        self.error[0] = max(left - float(explained), 0)
        return float(self.error[0]) / matrix.entries

    def _estimate_penalties(self) -> None:
        freedom = self.rows.freedom() + self.columns.freedom()
        noise = self.error[0] / max(self._matrix.entries - freedom, 1)
        for side in (self.rows, self.columns):
            side.penalty = float(np.clip(noise / side.variance(), *_PENALTY_RANGE))


def fit_biases(matrix: Matrix, column_counts: Array) -> tuple[Biases, Biases]:
    solver = BiasSolver(matrix, column_counts)
    for _ in range(usual_sweeps(matrix)):
        solver.sweep()
    return solver.rows, solver.columns
