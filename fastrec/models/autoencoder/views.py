"""Ratings as an autoencoder sees them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.scale import Scale
from fastrec.data.shards import Matrix
from fastrec.kernels.layout import FloatVector
from fastrec.training.batches import InputTransform
from fastrec.training.biases import BiasPair
from fastrec.training.objectives import RankingLoss


@dataclass(frozen=True, eq=False)
class TrainingView:
    matrix: Matrix  # the targets
    transform: InputTransform
    column_weights: FloatVector  # each column's weight in the L2 penalty

    @classmethod
    def plain(cls, matrix: Matrix, slope: float = 1.0, shift: float = 0.0) -> Self:
        """The inputs are slope × value + shift."""
        rows, columns = (np.zeros(size, np.float32) for size in matrix.shape)
        counts = matrix.column_counts()
        penalties = 1 / np.maximum(counts, 1)
        transform = InputTransform((rows, columns), np.ones_like(rows), penalties, slope, shift)
        return cls(matrix, transform, np.sign(counts))

    @classmethod
    def papers(cls, matrix: Matrix, scale: Scale) -> Self:
        """Inputs are 1 to 5, since the encoder cannot tell an input of 0 from a missing one."""
        span = (scale.ceiling - scale.floor) or 1.0
        return cls.plain(matrix, 4 * scale.spread / span, 1 + 4 * (scale.mean - scale.floor) / span)

    @classmethod
    def ranking(cls, targets: Matrix, loss: RankingLoss) -> Self:
        """The inputs are the preferences that these `targets` of the loss come from."""
        view, counts = cls.plain(targets, loss.link.gain), targets.row_counts()
        gains = np.sqrt(counts.mean() / counts).astype(np.float32)
        return replace(view, transform=replace(view.transform, gains=gains))

    @classmethod
    def residual(
        cls, matrix: Matrix, biases: BiasPair, mean_count: float, further: Csr | None = None
    ) -> Self:
        """The inputs are what the row and column `biases` leave. `mean_count` is a row's."""
        rows, columns = biases
        offsets = rows.biases.astype(np.float32), columns.biases.astype(np.float32)
        gains = (2 * np.sqrt(mean_count / np.maximum(rows.counts, 1))).astype(np.float32)
        weights = np.sqrt(columns.counts / columns.counts.mean())
        penalties = weights / np.maximum(columns.counts, 1)
        # The shift lets the encoder see which ratings exist, not only how they deviate.
        transform = InputTransform(offsets, gains, penalties, shift=0.9, limit=3, further=further)
        return cls(matrix, transform, weights)
