"""A few ratings kept from training, which tell how far to trust what a model adds to its biases."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fastrec.data.shards import Matrix
from fastrec.kernels.device import Device
from fastrec.kernels.layout import FloatVector, Indices, Integers, Link
from fastrec.serving.embedding.factor_matrices import apply_link
from fastrec.training.biases import BiasPair

# Equally likely candidates. They crowd towards 0, so weak evidence leaves the biases almost alone.
_CANDIDATES = 1.5 * np.linspace(0, 1, 400) ** 4


@dataclass(frozen=True, eq=False)
class CalibrationSet:
    entries: Integers  # sorted positions in the matrix
    rows: Indices
    columns: Indices
    values: FloatVector

    @classmethod
    def of(cls, matrix: Matrix, wanted: bool, seed: int) -> Self:
        """A tenth of few ratings, and under 1% of a million. It is empty if not `wanted`."""
        count, rng = matrix.entries, np.random.default_rng([seed, 0, 2])
        size = min(count // 10, int(8 * count**0.5)) if wanted else 0
        entries = np.sort(rng.choice(count, size, replace=False, shuffle=False))
        rows = (np.searchsorted(matrix.indptr, entries, "right") - 1).astype(np.int32)
        return cls(entries, rows, *matrix.at(entries))

    def offsets(self, biases: BiasPair) -> FloatVector:
        """Each rating's row bias plus its column bias."""
        return biases[0].biases[self.rows] + biases[1].biases[self.columns]

    def hidden_from(self, biases: BiasPair) -> BiasPair:
        """The row and column biases, as if these ratings had not been there."""
        residuals = self.values - self.offsets(biases)
        return biases[0].without(self.rows, residuals), biases[1].without(self.columns, residuals)

    def trust(self, device: Device, link: Link, plain: FloatVector, full: FloatVector) -> float:
        """The share to keep of the way from the `plain` scores to the `full` ones."""
        plain, full = apply_link(device, link, plain), apply_link(device, link, full)
        return estimate_trust(self.values - plain, full - plain)


def estimate_trust(residuals: FloatVector, corrections: FloatVector) -> float:
    """The posterior mean of t in residuals = t * corrections + noise."""
    residuals, corrections = residuals.astype(np.float64), corrections.astype(np.float64)
    errors = (
        np.sum(residuals**2)
        - 2 * _CANDIDATES * np.sum(residuals * corrections)
        + _CANDIDATES**2 * np.sum(corrections**2)
    )
    evidence = -len(residuals) / 2 * np.log(np.maximum(errors, 1e-12))
    # Where the large errors go with the large corrections, a few ratings decide t. The sandwich
    # estimate of its variance then exceeds the normal one, and the evidence is that much weaker.
    noise = (residuals - _CANDIDATES[np.argmax(evidence)] * corrections) ** 2
    sandwich = np.sum(noise * corrections**2) * len(noise)
    normal = np.sum(noise) * np.sum(corrections**2)
    odds = np.exp((evidence - evidence.max()) * (normal / sandwich if sandwich > normal else 1))
    return float(np.sum(odds * _CANDIDATES) / np.sum(odds))
