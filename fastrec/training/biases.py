"""Row and column biases by ridge regression, with penalties that the data itself decides."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.shards import Matrix
from fastrec.devices import host_threads
from fastrec.kernels import cpu
from fastrec.kernels.device import Device
from fastrec.kernels.layout import FloatVector, Indices, Offsets

_FIRST_PENALTY = 4.0
_PENALTY_RANGE = 0.01, 1e4


def usual_sweeps(matrix: Matrix) -> int:
    """How many sweeps the biases need. Sparse data converges more slowly."""
    return 3 if matrix.entries >= 20 * sum(matrix.shape) else 8


@dataclass
class Biases:
    """One side's biases, with each id's count of ratings and the ridge penalty."""

    counts: Offsets
    biases: FloatVector
    penalty: float

    def degrees_of_freedom(self) -> float:
        """The effective number of parameters."""
        return float(np.sum(self.counts / (self.counts + self.penalty)))

    def variance(self) -> float:
        """The variance of the true biases, of which these are shrunken estimates."""
        return max(float(np.sum(self.biases**2)), 1e-12) / self.degrees_of_freedom()

    def without(self, codes: Indices, residuals: FloatVector) -> Self:
        """As if the ratings with these codes and residuals had not been there."""
        counts = self.counts - np.bincount(codes, minlength=len(self.counts))
        change = np.bincount(codes, residuals, len(counts)) / (counts + self.penalty)
        return type(self)(counts, self.biases - change, self.penalty)


BiasPair = tuple[Biases, Biases]  # of the rows and of the columns


def _sweep(
    threads: int, reg: float, columns: FloatVector, part: Csr
) -> tuple[FloatVector, FloatVector, float]:
    return cpu.biases.sweep(threads, part.pattern, part.values, reg, columns)


class BiasSolver:
    """Minimises Σ (z - a_row - b_column)² + λ_a ‖a‖² + λ_b ‖b‖² for standardised ratings z.

    Unless `penalty` fixes them, each λ is the ratio of the noise's variance to that side's,
    re-estimated before every sweep by MacKay's evidence rule.
    """

    def __init__(
        self, matrix: Matrix, column_counts: Offsets, threads: int, penalty: float | None = None
    ) -> None:
        self._matrix, self._adapts = matrix, penalty is None
        self._threads = threads if matrix.local else 1  # shards run side by side already
        self.error = np.zeros(1)  # the sum of squares; an array, so that a checkpoint can hold it
        first = _FIRST_PENALTY if penalty is None else float(penalty)
        self.rows = Biases(matrix.row_counts(), np.zeros(matrix.shape[0]), first)
        self.columns = Biases(column_counts, np.zeros(matrix.columns), first)

    def sweep(self) -> float:
        """Solve for each side in turn, and return the mean squared error."""
        matrix, rows, columns = self._matrix, self.rows, self.columns
        if self._adapts and self.error[0]:
            self._estimate_penalties()
        parts = matrix.collect(
            lambda _: partial(_sweep, self._threads, rows.penalty, columns.biases)
        )
        rows.biases[:] = np.concatenate([part[0] for part in parts])
        sums, squares = sum(part[1] for part in parts), sum(part[2] for part in parts)
        columns.biases[:] = sums / (columns.counts + columns.penalty)
        explained = np.sum(columns.biases * (2 * sums - columns.counts * columns.biases))
        self.error[0] = max(squares - float(explained), 0)
        return float(self.error[0]) / matrix.entries

    def _estimate_penalties(self) -> None:
        fitted = self.rows.degrees_of_freedom() + self.columns.degrees_of_freedom()
        noise = self.error[0] / max(self._matrix.entries - fitted, 1)
        for side in (self.rows, self.columns):
            side.penalty = float(np.clip(noise / side.variance(), *_PENALTY_RANGE))


def fit_biases(matrix: Matrix, column_counts: Offsets, device: Device) -> BiasPair:
    solver = BiasSolver(matrix, column_counts, host_threads(device))
    for _ in range(usual_sweeps(matrix)):
        solver.sweep()
    return solver.rows, solver.columns
