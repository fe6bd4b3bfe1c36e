"""Row and column biases by ridge regression, with penalties that the data itself decides."""

from dataclasses import dataclass

import numpy as np

from fastrec.data.csr import Csr
from fastrec.kernels import cpu
from fastrec.kernels.layout import Array

_FIRST_PENALTY = 4.0
_PENALTY_RANGE = 0.01, 1e4


@dataclass
class _Side:
    counts: Array
    biases: Array
    penalty: float = _FIRST_PENALTY

    def freedom(self) -> float:
        """How many parameters the biases amount to."""
        return float(np.sum(self.counts / (self.counts + self.penalty)))

    def size(self) -> float:
        return float(np.sum(self.biases**2))


class BiasSolver:
    """Minimises Σ (r - a_row - b_column)² + λ_a ‖a‖² + λ_b ‖b‖² for standardised ratings r.

    Each λ is the ratio of the noise's variance to that side's, re-estimated after every sweep by
    MacKay's evidence rule.
    """

    def __init__(self, matrix: Csr) -> None:
        self._matrix = matrix
        self.rows = _Side(matrix.row_counts(), np.zeros(matrix.shape[0]))
        self.columns = _Side(matrix.column_counts(), np.zeros(matrix.shape[1]))

    def sweep(self) -> float:
        """Solve for each side in turn, and return the mean squared error."""
        matrix, rows, columns = self._matrix, self.rows, self.columns
        sums = np.zeros(matrix.columns)
        left = cpu.biases.sweep(
            matrix.pattern, matrix.values, rows.penalty, rows.biases, columns.biases, sums
        )
        columns.biases = sums / (columns.counts + columns.penalty)
        error = left - float(np.sum(columns.biases * (2 * sums - columns.counts * columns.biases)))
        count = len(matrix.values)
        noise = max(error, 0) / max(count - rows.freedom() - columns.freedom(), 1)
        for side in (rows, columns):
            penalty = noise * side.freedom() / max(side.size(), 1e-12)
            side.penalty = float(np.clip(penalty, *_PENALTY_RANGE))
        return max(error, 0) / count


def fit_biases(matrix: Csr, sweeps: int = 8) -> tuple[Array, Array]:
    solver = BiasSolver(matrix)
    for _ in range(sweeps):
        solver.sweep()
    return solver.rows.biases.astype(np.float32), solver.columns.biases.astype(np.float32)
