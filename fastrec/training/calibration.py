"""A few ratings kept from training, which tell how far to trust what a model adds to its biases."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fastrec.data.ids import Side
from fastrec.data.shards import Matrix
from fastrec.kernels.device import Device
from fastrec.kernels.layout import FloatVector, Indices, Integers, Link
from fastrec.serving.embedding.factor_matrices import apply_link
from fastrec.training.biases import BiasPair
from fastrec.training.warm_start import WarmStart

# Equally likely candidates. They crowd towards 0, so weak evidence leaves the biases almost alone.
_CANDIDATES = 1.5 * np.linspace(0, 1, 400) ** 4
_NIGHTLY_CHANGE = 0.15  # the standard deviation of the trust from one fit to the next
_LEAST_TRUST = 1e-3  # the next warm start divides by it


@dataclass(frozen=True, eq=False)
class CalibrationSet:
    entries: Integers  # sorted positions in the matrix
    rows: Indices
    columns: Indices
    values: FloatVector
    earlier_trust: float | None = None  # of a warm start

    @classmethod
    def of(
        cls,
        matrix: Matrix,
        wanted: bool,
        seed: int,
        start: WarmStart | None = None,
        side: Side = Side.USER,
    ) -> Self:
        """A tenth of few ratings, and under 1% of a million. It is empty if not `wanted`.

        With a `start`, they are among the ratings that it has not trained on. A row is of `side`.
        """
        count, rng = matrix.entries, np.random.default_rng([seed, 0, 2])
        size, earlier = min(count // 10, int(8 * count**0.5)) if wanted else 0, None
        if start and wanted:
            pairs, earlier = start.new_pairs(size, rng), start.trust
            found = matrix.local.find(pairs[side], pairs[side.other]) if matrix.local else ()
            entries = np.sort(np.array(found, np.int64))
        else:
            entries = np.sort(rng.choice(count, size, replace=False, shuffle=False))
        rows = (np.searchsorted(matrix.indptr, entries, "right") - 1).astype(np.int32)
        return cls(entries, rows, *matrix.at(entries), earlier)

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
        if self.earlier_trust is None:
            return estimate_trust(self.values - plain, full - plain)
        return revised_trust(self.earlier_trust, self.values - plain, full - plain)


def revised_trust(earlier: float, residuals: FloatVector, corrections: FloatVector) -> float:
    """`estimate_trust` for a few ratings, with a normal prior around the `earlier` value."""
    residuals, corrections = residuals.astype(np.float64), corrections.astype(np.float64)
    # Few ratings say little about the noise, so the prior adds one of the standard size.
    noise = (1 + np.sum((residuals - earlier * corrections) ** 2)) / (1 + len(residuals))
    # New ratings may come from few users, so however many there are, they count for a third.
    prior = max(noise / _NIGHTLY_CHANGE**2, 2 * (evidence := np.sum(corrections**2)))
    trust = (prior * earlier + np.sum(residuals * corrections)) / (prior + evidence)
    return float(np.clip(trust, min(earlier, _LEAST_TRUST), _CANDIDATES[-1]))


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
