"""The running mean of many products U Vᵀ, held at a fixed rank."""

from dataclasses import dataclass

import numpy as np

from fastrec.kernels.layout import Array


@dataclass(frozen=True, eq=False)
class LowRankMean:
    """users @ items.T is the mean. `weights` say how much each row's error counts."""

    users: Array
    items: Array
    weights: tuple[Array, Array]

    def including(self, users: Array, items: Array, share: float) -> tuple[Array, Array]:
        """The factors nearest to (1 - share) times the mean so far, plus share users @ items.T."""
        roots = np.sqrt([1 - share, share], dtype=np.float32)
        sides = [
            np.hstack([old * roots[0], new * roots[1]])
            for old, new in ((self.users, users), (self.items, items))
        ]
        # With a side = Q R for orthonormal Q, only the small product R₁ R₂ᵀ needs an SVD.
        (left, left_inverse), (right, right_inverse) = map(_factorised, sides, self.weights)
        first, values, second = np.linalg.svd(left @ right.T)
        rank = self.users.shape[1]
        turns = left_inverse @ first[:, :rank], right_inverse @ second[:rank].T
        users, items = (
            side @ (turn * np.sqrt(values[:rank])).astype(np.float32)
            for side, turn in zip(sides, turns, strict=True)
        )
        return users, items


def _factorised(side: Array, weights: Array) -> tuple[Array, Array]:
    """R and its pseudo-inverse, from the Gram matrix. Directions that are rounding noise go."""
    weighted = side * weights[:, None]
    variances, axes = np.linalg.eigh((weighted.T @ weighted).astype(np.float64))
    kept = variances > max(1e-6 * variances[-1], 1e-30)
    roots = np.sqrt(np.where(kept, variances, 1))
    return (axes * roots * kept).T, axes / roots * kept
