"""Ratings as an autoencoder sees them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.scale import Scale
from fastrec.data.shards import Matrix
from fastrec.kernels.layout import Array
from fastrec.training.batches import InputTransform
from fastrec.training.biases import Biases
from fastrec.training.objectives import OBSERVED_LINK


@dataclass(frozen=True, eq=False)
class TrainingView:
    matrix: Matrix  # the targets
    transform: InputTransform
    column_weights: Array  # of the penalty

    @classmethod
    def plain(cls, matrix: Matrix, slope: float = 1.0, shift: float = 0.0) -> Self:
        rows, columns = (np.zeros(size, np.float32) for size in matrix.shape)
        counts = matrix.column_counts()
        transform = InputTransform(
            (rows, columns), rows + 1, 1 / np.maximum(counts, 1), slope, shift
        )
        return cls(matrix, transform, np.sign(counts))

    @classmethod
    def papers(cls, matrix: Matrix, scale: Scale) -> Self:
        """Inputs are 1 to 5, since the encoder cannot tell an input of 0 from a missing one."""
        span = (scale.ceiling - scale.floor) or 1.0
        return cls.plain(matrix, 4 * scale.spread / span, 1 + 4 * (scale.mean - scale.floor) / span)

    @classmethod
    def ranking(cls, targets: Matrix) -> Self:
        """The inputs are the preferences that these `observed_targets` come from."""
        view, counts = cls.plain(targets, OBSERVED_LINK.gain), targets.row_counts()
        return view.changed(gains=np.sqrt(counts.mean() / counts).astype(np.float32))

    @classmethod
    def residual(
        cls,
        matrix: Matrix,
        sides: tuple[Biases, Biases],
        usual_count: float,
        further: Csr | None = None,
    ) -> Self:
        rows, columns = (side.biases.astype(np.float32) for side in sides)
        gains = (2 * np.sqrt(usual_count / np.maximum(sides[0].counts, 1))).astype(np.float32)
        weights = np.sqrt(sides[1].counts / sides[1].counts.mean())
        penalties = weights / np.maximum(sides[1].counts, 1)
        # The shift lets the encoder see which ratings exist, not only how they deviate.
        transform = InputTransform(
            (rows, columns), gains, penalties, shift=0.9, limit=3, further=further
        )
        return cls(matrix, transform, weights)

    def changed(self, **changes: object) -> Self:
        return replace(self, transform=replace(self.transform, **changes))  # type: ignore[arg-type]
