"""Bayesian regression for one vector, with the other side's vectors held fixed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from fastrec.kernels import cpu
from fastrec.kernels.layout import (
    Activation,
    FloatMatrix,
    FloatVector,
    Indices,
    Link,
    Offsets,
)
from fastrec.serving.embedding.factor_matrices import apply_link
from fastrec.serving.history import Row

_SAMPLE = 20_000  # vectors that a prior is estimated from
_NEWTON_STEPS = 3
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
        self, others_at: Callable[[Indices], FloatMatrix], rows: Sequence[Row], weight: float
    ) -> FloatMatrix:
        """For each row of targets, the x that best explains them as scores against the other side.

        `others_at` gives that side's vectors by code. Each target counts `weight` times.
        """
        used, places = np.unique(np.concatenate([codes for codes, _ in rows]), return_inverse=True)
        others = others_at(used)
        features, bases = others @ self._narrow_root, others @ self.mean
        ends = np.cumsum([len(codes) for codes, _ in rows])
        found = np.zeros((len(rows), self.root.shape[1]))
        for number, (own, (_, targets)) in enumerate(
            zip(np.split(places, ends[:-1]), rows, strict=True)
        ):
            if len(own):
                found[number] = self._position(
                    features[own].astype(np.float64), bases[own], targets, self.noise / weight
                )
        return found

    def pulls(self, rated: FloatMatrix, targets: FloatVector, asked: FloatMatrix) -> FloatMatrix:
        """The regression is linear in its targets: a row of what each adds to the asked scores."""
        (expected, slopes), (_, asked_slopes) = (
            self._linearised(each @ self.mean) for each in (rated, asked)
        )
        features, directions = rated @ self.root * slopes, asked @ self.root * asked_slopes
        weights = _ridge(features.T, directions.T, self.noise / self.weight)
        pulls: FloatMatrix = weights * (targets / self.weight - expected)[:, None]
        return pulls

    def _linearised(self, scores: FloatVector) -> tuple[FloatVector, FloatMatrix]:
        """The link's values at these scores, and a column of its slopes."""
        nearby = apply_link(cpu.device.Cpu(1), self.link, np.append(scores - 0.05, scores + 0.05))
        below, above = nearby.reshape(2, -1)
        return (above + below) / 2, ((above - below) / 0.1)[:, None]

    def _position(
        self, features: FloatMatrix, base: FloatVector, targets: FloatVector, noise: float
    ) -> FloatVector:
        if self.link.kind == Activation.IDENTITY:
            gaps = targets / self.weight - self.link.origin - base
            return _ridge(features, gaps, noise / self.weight)
        position: FloatVector = np.zeros(features.shape[1])
        for _ in range(_NEWTON_STEPS):
            expected, slopes = self._linearised(base + features @ position)
            sloped = features * slopes
            position = _ridge(sloped, targets - expected + sloped @ position, noise)
        return position


def _ridge(features: FloatMatrix, targets: FloatVector, penalty: float) -> FloatVector:
    """By whichever of the two equivalent systems is smaller."""
    is_dual = features.shape[0] < features.shape[1]
    system = features @ features.T if is_dual else features.T @ features
    system.ravel()[:: len(system) + 1] += penalty
    if is_dual:
        solution: FloatVector = features.T @ np.linalg.solve(system, targets)
        return solution
    return np.linalg.solve(system, features.T @ targets)
