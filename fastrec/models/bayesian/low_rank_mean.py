"""The running mean of many products U Vᵀ, held at a fixed rank."""

from dataclasses import dataclass

import numpy as np

from fastrec.kernels.layout import FloatMatrix, FloatVector

MatrixPair = tuple[FloatMatrix, FloatMatrix]


@dataclass(frozen=True, eq=False)
class LowRankMean:
    """users @ items.T is the mean. `weights` say how much each row's error counts."""

    users: FloatMatrix
    items: FloatMatrix
    weights: tuple[FloatVector, FloatVector]

    def including(self, users: FloatMatrix, items: FloatMatrix, share: float) -> MatrixPair:
        """The factors nearest to (1 - share) times the mean so far, plus share users @ items.T."""
        roots = np.sqrt([1 - share, share], dtype=np.float32)
        users = np.hstack([self.users * roots[0], users * roots[1]])
        items = np.hstack([self.items * roots[0], items * roots[1]])
        return self.nearest(users, items)

    def nearest(self, users: FloatMatrix, items: FloatMatrix) -> MatrixPair:
        """The factors of this rank that are nearest to users @ items.T."""
        # With a side = Q R for orthonormal Q, only the small product R₁ R₂ᵀ needs an SVD.
        left, left_inverse = _factorised(users, self.weights[0])
        right, right_inverse = _factorised(items, self.weights[1])
        first, values, second = np.linalg.svd(left @ right.T)
        rank = self.users.shape[1]
        to_users = left_inverse @ first[:, :rank] * np.sqrt(values[:rank])
        to_items = right_inverse @ second[:rank].T * np.sqrt(values[:rank])
        return users @ to_users.astype(np.float32), items @ to_items.astype(np.float32)


def _factorised(side: FloatMatrix, weights: FloatVector) -> MatrixPair:
    """R and its pseudo-inverse, from the Gram matrix. Drops directions of rounding noise."""
    weighted = side * weights[:, None]
    variances, axes = np.linalg.eigh((weighted.T @ weighted).astype(np.float64))
    kept = variances > max(1e-6 * variances[-1], 1e-30)
    roots = np.sqrt(np.where(kept, variances, 1))
    return (axes * roots * kept).T, axes / roots * kept
