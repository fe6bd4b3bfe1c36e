"""Row and column biases by ridge regression, with penalties that the data itself decides."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fastrec.data.csr import Csr
from fastrec.kernels import cpu
from fastrec.kernels.layout import Array

_FIRST_PENALTY = 4.0
_PENALTY_RANGE = 0.01, 1e4


def usual_sweeps(matrix: Csr) -> int:
    """Sparse data converges more slowly."""
    return 3 if len(matrix.values) >= 20 * sum(matrix.shape) else 8


@dataclass
class Side:
    counts: Array
    biases: Array
    penalty: float

    def freedom(self) -> float:
        """How many parameters the biases amount to."""
        return float(np.sum(self.counts / (self.counts + self.penalty)))

    def without(self, codes: Array, residuals: Array) -> Self:
        """As if the ratings with these codes and residuals had not been there."""
        counts = self.counts - np.bincount(codes, minlength=len(self.counts))
        change = np.bincount(codes, residuals, len(counts)) / (counts + self.penalty)
        return type(self)(counts, self.biases - change, self.penalty)


class BiasSolver:
    """Minimises Σ (z - a_row - b_column)² + λ_a ‖a‖² + λ_b ‖b‖² for standardised ratings z.

    Unless `penalty` fixes them, each λ is the ratio of the noise's variance to that side's,
    re-estimated before every sweep by MacKay's evidence rule.
    """

    def __init__(self, matrix: Csr, column_counts: Array, penalty: float | None = None) -> None:
        self._matrix, self._adapts, self._error = matrix, penalty is None, 0.0
        first = _FIRST_PENALTY if penalty is None else float(penalty)
        self.rows = Side(matrix.row_counts(), np.zeros(matrix.shape[0]), first)
        self.columns = Side(column_counts, np.zeros(matrix.columns), first)

    def sweep(self) -> float:
        """Solve for each side in turn, and return the mean squared error."""
        matrix, rows, columns = self._matrix, self.rows, self.columns
        if self._adapts and self._error:
            self._estimate_penalties()
        sums = np.zeros(matrix.columns)
        left = cpu.biases.sweep(
            matrix.pattern, matrix.values, rows.penalty, rows.biases, columns.biases, sums
        )
        columns.biases = sums / (columns.counts + columns.penalty)
        explained = np.sum(columns.biases * (2 * sums - columns.counts * columns.biases))
        self._error = max(left - float(explained), 0)
        return self._error / len(matrix.values)

    def _estimate_penalties(self) -> None:
        freedoms = self.rows.freedom(), self.columns.freedom()
        noise = self._error / max(len(self._matrix.values) - sum(freedoms), 1)
        for side, freedom in zip((self.rows, self.columns), freedoms, strict=True):
            penalty = noise * freedom / max(float(np.sum(side.biases**2)), 1e-12)
            side.penalty = float(np.clip(penalty, *_PENALTY_RANGE))


def fit_biases(matrix: Csr, column_counts: Array) -> tuple[Side, Side]:
    solver = BiasSolver(matrix, column_counts)
    for _ in range(usual_sweeps(matrix)):
        solver.sweep()
    return solver.rows, solver.columns
