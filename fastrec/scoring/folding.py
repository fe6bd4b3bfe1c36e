"""Finds the vector of a user, or an item, from a few ratings, with the other side held fixed."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fastrec.kernels import cpu
from fastrec.kernels.layout import Activation, Array, Link
from fastrec.objective import UNSEEN_WEIGHT
from fastrec.scoring.scorer import apply_link

_SAMPLE = 20_000  # vectors that a prior is estimated from
_NEWTON_STEPS = 3
# Variances beside the prior's. They are below the truth because fitted vectors are shrunk.
_RATING_NOISE, _RANKING_NOISE = 0.27, 0.025


@dataclass(frozen=True, eq=False)
class Prior:
    """A Gaussian fitted to one side's vectors: `mean + root @ x` for standard normal x.

    A new vector is its posterior mean given the ratings. That needs nothing but the rows a model
    scores with, so it serves every model, also one that encodes the other side.
    """

    mean: Array
    root: Array
    link: Link
    noise: float = _RATING_NOISE
    weight: float = 1.0  # of an observed cell beyond an unobserved one

    @classmethod
    def of(cls, vectors: Array, counts: Array, link: Link) -> Self:
        """Vectors with few ratings are the most shrunk, so they weigh less."""
        every = len(vectors) // _SAMPLE + 1
        sample, weights = vectors[::every].astype(np.float64), np.sqrt(counts[::every])
        weights = weights / weights.sum()
        with cpu.blas.one_blas_thread:
            mean = weights @ sample
            variances, axes = np.linalg.eigh((sample - mean).T * weights @ (sample - mean))
        kept = variances > 1e-9 * max(variances[-1], 1e-9)
        return cls(mean, axes[:, kept] * np.sqrt(variances[kept]), link)

    def given_nothing_seen(self, others: Array) -> Self:
        """For the ranking objective, under which every unobserved cell is a weak 0."""
        with cpu.blas.one_blas_thread:
            gram = UNSEEN_WEIGHT / _RANKING_NOISE * (others.T @ others).astype(np.float64)
            precision, axes = np.linalg.eigh(
                np.eye(self.root.shape[1]) + self.root.T @ gram @ self.root
            )
            root = self.root @ axes / np.sqrt(precision)
            mean = self.mean - root @ (root.T @ (gram @ self.mean))
        return type(self)(mean, root, self.link, _RANKING_NOISE, 1 - UNSEEN_WEIGHT)

    def solve(self, others: Array, targets: Array) -> Array:
        """The vector that best explains `targets`, its scores against the rows `others`."""
        root = self.root
        features, base = (others @ root) * self.weight**0.5, others @ self.mean
        position, noise = np.zeros(root.shape[1]), self.noise
        if self.link.kind == Activation.IDENTITY:
            gaps = (targets / self.weight - self.link.origin - base) * self.weight**0.5
            position = _ridge(features, gaps, noise)
        elif len(targets):
            for _ in range(_NEWTON_STEPS):
                scores = base + features @ position
                nearby = np.concatenate([scores - 0.05, scores + 0.05])
                below, above = np.split(apply_link(cpu.device.Cpu(1), self.link, nearby), 2)
                slopes = features * ((above - below) / 0.1)[:, None]
                position = _ridge(slopes, targets - (above + below) / 2 + slopes @ position, noise)
        vector: Array = self.mean + root @ position
        return vector


def _ridge(features: Array, targets: Array, penalty: float) -> Array:
    """By whichever of the two equivalent systems is smaller."""
    count, width = features.shape
    if count < width:
        solution: Array = features.T @ np.linalg.solve(
            features @ features.T + penalty * np.eye(count), targets
        )
        return solution
    return np.linalg.solve(features.T @ features + penalty * np.eye(width), features.T @ targets)
