"""Bayesian regression for one vector, with the other side's vectors held fixed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from fastrec.data.csr import Csr
from fastrec.kernels import cpu
from fastrec.kernels.layout import (
    Activation,
    FloatArray,
    FloatMatrix,
    FloatVector,
    Indices,
    Link,
    Offsets,
)
from fastrec.serving.embedding.factor_matrices import apply_link

_SAMPLE = 20_000  # vectors that a prior is estimated from
_NEWTON_STEPS = 3
_STACK_CELLS = 1 << 16
# Variances beside the prior's. They are below the truth because fitted vectors are shrunk.
_RATING_NOISE, _UNSEEN_NOISE = 0.27, 0.075  # the second is that of an unobserved cell in ranking
# The prior of shrunk vectors understates how far they would move. With this multiple, new items
# took about a refit's share of the lists on four real sets.
_LEVERAGE = 3.5


@dataclass(frozen=True, eq=False)
class Prior:
    """A Gaussian fitted to one side's vectors: `mean + root @ x` for standard normal x.

    A new vector is its posterior mean given the ratings. That needs nothing but the rows a model
    scores with, so it serves every model, also one that encodes the other side.
    """

    mean: FloatVector
    root: FloatMatrix
    link: Link
    noise: float = _RATING_NOISE
    weight: float = 1.0  # of an observed cell beyond an unobserved one

    @classmethod
    def of(cls, vectors: FloatMatrix, counts: Offsets, link: Link) -> Self:
        """Vectors with few ratings are the most shrunk, so they weigh less."""
        every = len(vectors) // _SAMPLE + 1
        sample, weights = vectors[::every].astype(np.float64), np.sqrt(counts[::every])
        weights = weights / weights.sum()
        with cpu.blas.one_blas_thread:
            mean = weights @ sample
            sample -= mean
            sample *= np.sqrt(weights)[:, None]
            variances, axes = np.linalg.eigh(sample.T @ sample)
        kept = variances > 1e-9 * max(variances[-1], 1e-9)
        return cls(mean, axes[:, kept] * np.sqrt(variances[kept]), link)

    def with_room_for_a_bias(self, count: int, others: FloatMatrix) -> Self:
        """That `count` ids have much the same mean rating is no proof that the next one will."""
        sample = others[:: len(others) // _SAMPLE + 1]
        with cpu.blas.one_blas_thread:
            lacking = 1 / (count + 2) - np.sum((sample.mean(axis=0) @ self.root) ** 2)
            if lacking <= 0:
                return self
            # The step of a vector that raises all of its scores by 1, as nearly as one can.
            sizes = np.linalg.norm(sample, axis=0).astype(np.float64) + 1e-4
            step = _ridge(sample / sizes, np.ones(len(sample)), 1e-3) / sizes
        return replace(self, root=np.column_stack([self.root, step * np.sqrt(lacking)]))

    def given_nothing_seen(self, others: FloatMatrix, unseen_weight: float) -> Self:
        """For the ranking objective, under which every unobserved cell is a weak 0."""
        with cpu.blas.one_blas_thread:
            gram = (others.T @ others).astype(np.float64) / _UNSEEN_NOISE
            precision, axes = np.linalg.eigh(
                np.eye(self.root.shape[1]) + self.root.T @ gram @ self.root
            )
            root = self.root @ axes / np.sqrt(precision)
            mean = self.mean - root @ (root.T @ (gram @ self.mean))
        return type(self)(mean, root, self.link, _UNSEEN_NOISE * unseen_weight, 1 - unseen_weight)

    def left_by_zeros(self, others: FloatMatrix) -> FloatVector:
        """For each new vector of the other side, the share of its scores that a refit would leave.

        A refit would also fit this side to the new vector's unobserved cells, which are 0s. By the
        leave-one-out formula, that multiplies their scores by 1 - leverage.
        """
        spreads = np.sum((others @ self._narrow_root) ** 2, axis=1)
        shares: FloatVector = 1 / (1 + _LEVERAGE / _UNSEEN_NOISE * spreads)
        return shares

    @cached_property
    def _narrow_root(self) -> FloatMatrix:
        return self.root.astype(np.float32)

    def vectors(self, positions: FloatMatrix, starts: FloatMatrix | None = None) -> FloatMatrix:
        vectors: FloatMatrix = (self.mean if starts is None else starts) + positions @ self.root.T
        return vectors.astype(np.float32)

    def positions(
        self, others_at: Callable[[Indices], FloatMatrix], rows: Csr, weight: float
    ) -> FloatMatrix:
        """For each row of targets, the x that best explains them as scores against the other side.

        `others_at` gives that side's vectors by code. Each target counts `weight` times.
        """
        used, places = np.unique(rows.indices, return_inverse=True)
        others, lengths = others_at(used), rows.row_counts()
        features, bases = others @ self._narrow_root, others @ self.mean
        found = np.zeros((len(lengths), self.root.shape[1]))
        # Rows of one length are solved as a stack, since each call of NumPy costs as much as a row.
        for length in set(lengths.tolist()) - {0}:
            (alike,), size = (
                (lengths == length).nonzero(),
                _STACK_CELLS // (length * found.shape[1] + 1) + 1,
            )
            for first in range(0, len(alike), size):
                stack = alike[first : first + size]
                entries = rows.indptr[stack, None] + np.arange(length)
                own, targets = places[entries], rows.values[entries][..., None]
                found[stack] = self._position(
                    features[own].astype(np.float64),
                    bases[own][..., None],
                    targets,
                    self.noise / weight,
                )[..., 0]
        return found

    def pulls(self, rated: FloatMatrix, targets: FloatVector, asked: FloatMatrix) -> FloatMatrix:
        """The regression is linear in its targets: a row of what each adds to the asked scores."""
        (expected, slopes), (_, asked_slopes) = (
            self._linearised(each @ self.mean) for each in (rated, asked)
        )
        features = rated @ self.root * slopes[:, None]
        directions = asked @ self.root * asked_slopes[:, None]
        weights = _ridge(features.T, directions.T, self.noise / self.weight)
        pulls: FloatMatrix = weights * (targets / self.weight - expected)[:, None]
        return pulls

    def _linearised(self, scores: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The link's values at these scores, and its slopes."""
        nearby = apply_link(cpu.device.Cpu(1), self.link, np.append(scores - 0.05, scores + 0.05))
        below, above = nearby.reshape(2, *scores.shape)
        return (above + below) / 2, (above - below) / 0.1

    def _position(
        self, features: FloatArray, base: FloatArray, targets: FloatArray, noise: float
    ) -> FloatArray:
        """For a stack of regressions, whose vectors are columns."""
        if self.link.kind == Activation.IDENTITY:
            gaps = targets / self.weight - self.link.origin - base
            return _ridge(features, gaps, noise / self.weight)
        position: FloatArray = np.zeros((len(features), features.shape[-1], 1))
        for _ in range(_NEWTON_STEPS):
            expected, slopes = self._linearised(base + features @ position)
            sloped = features * slopes
            position = _ridge(sloped, targets - expected + sloped @ position, noise)
        return position


def _ridge(features: FloatArray, targets: FloatArray, penalty: float) -> FloatArray:
    """One regression or a stack of them, by whichever of the two equivalent systems is smaller."""
    is_dual = features.shape[-2] < features.shape[-1]
    system = features @ features.mT if is_dual else features.mT @ features
    np.einsum("...ii->...i", system)[:] += penalty
    if is_dual:
        solution: FloatArray = features.mT @ np.linalg.solve(system, targets)
        return solution
    return np.linalg.solve(system, features.mT @ targets)
