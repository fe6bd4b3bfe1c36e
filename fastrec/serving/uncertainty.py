"""How far a rating may lie from its prediction."""

from dataclasses import dataclass

import numpy as np

from fastrec.kernels.layout import (
    FloatVector,
    Indices,
)


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """A rating's variance is noise[user] noise[item] + doubt[user] + doubt[item], standardised.

    Each side's arrays end in an entry for the ids that were not fitted.
    """

    noise: tuple[FloatVector, FloatVector]
    doubt: tuple[FloatVector, FloatVector]

    def deviations(self, users: Indices, items: Indices) -> FloatVector:
        users, items = (
            np.minimum(codes.view(np.uint32), len(noise) - 1)
            for codes, noise in zip((users, items), self.noise, strict=True)
        )
        noise = self.noise[0][users] * self.noise[1][items]
        deviations: FloatVector = np.sqrt(
            noise + self.doubt[0][users] + self.doubt[1][items], dtype=float
        )
        return deviations
