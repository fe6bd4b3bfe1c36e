"""The priors of Bayesian factorisation, and a Gibbs draw of each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastrec.data.csr import Csr
from fastrec.kernels.layout import FloatMatrix, FloatVector, Offsets, padded
from fastrec.training.parameters import Weights

_FIRST_PRECISION, _FIRST_SLOPE_PENALTY = 10.0, 5.0
_OVERRELAXATION = 0.8  # of the slopes, as in the sampler
_SHAPES = np.array([1.5, 2, 3, 4, 6, 9, 14, 25, 50, 200])  # candidates for the noise prior's a
_SAMPLED_ROWS = 1000  # from which the noise prior's shape is drawn
_SAMPLED_RATINGS = 1 << 18  # from which `tail_weight` is estimated


def tail_weight(standard: FloatVector) -> float:
    """s² / (1 + s), for s the greater of the ratings' squared skewness and excess kurtosis.

    It is near 0 for a mild skew, which a normal likelihood bears, and near s for a strong one.
    """
    sample = standard[:: len(standard) // _SAMPLED_RATINGS + 1].astype(np.float64)
    squares = sample * sample
    excess = float(max(np.mean(squares * sample) ** 2, np.mean(squares * squares) - 3))
    return excess**2 / (1 + excess)


@dataclass(frozen=True, eq=False)
class Wishart:
    """A prior on a precision: a diagonal inverse scale, and `count` degrees past the fewest."""

    scatter: FloatVector
    count: float

    @classmethod
    def usual(cls, units: int, bias_variance: float, factor_scatter: float, tails: float) -> Self:
        """As if 30 rows had been seen, so that a few ids cannot pass noise off as wide tastes.

        A normal likelihood would give each far rating a factor of its own, so `tails`, the
        ratings' `tail_weight`, adds rows whose factors are 0.
        """
        count = 30 * (1 + tails)
        return cls(np.r_[count * bias_variance, np.full(units - 1, factor_scatter)], count)

    def draw(self, scatter: FloatMatrix, count: int, rng: np.random.Generator) -> FloatMatrix:
        """From the posterior after `count` rows with this `scatter`."""
        size, root = len(scatter), np.linalg.cholesky(np.diag(self.scatter) + scatter)
        triangle = np.tril(rng.standard_normal((size, size)), -1)
        degrees = size + self.count + count - np.arange(size)
        np.fill_diagonal(triangle, np.sqrt(rng.chisquare(degrees)))
        root = np.linalg.solve(root.T, triangle)
        return root @ root.T


class Draws:
    """The random numbers of one sweep, on the host and on the device."""

    def __init__(self, weights: Weights, sweep: int) -> None:
        self.rng = np.random.default_rng([weights.seed, sweep, 3])
        self._weights, self._stream = weights, sweep << 8

    def fill(self, matrix: FloatMatrix, units: int) -> FloatMatrix:
        self._stream += 1
        self._weights.device.gaussian(matrix, units, self._weights.seed, self._stream)
        return matrix


class _Group:
    """A group of features, with a row for each feature, and their regression slopes B."""

    def __init__(self, features: Csr, width: int, weights: Weights) -> None:
        self.features = weights.hold(features)
        shape = features.shape[0], width
        self.slopes, self.rotated, self.noise = (weights.zeros(*shape) for _ in range(3))


class VectorPrior:
    """x ~ N(m + Σ_groups f B, Λ⁻¹). (m, Λ) is Normal-Wishart; each B has a Wishart precision.

    The first unit is the bias. Its `bias_variance` is shared between Λ⁻¹ and the slopes.
    """

    def __init__(
        self,
        rows: int,
        units: int,
        features: Sequence[Csr],
        weights: Weights,
        bias_variance: float,
        tails: float,
    ) -> None:
        self._of_vectors = Wishart.usual(units, 0.7 * bias_variance, 0.7, tails)
        self._of_slopes = Wishart.usual(units, 0.3 * bias_variance, 1.5, tails)
        self._weights, self._units, self._width = weights, units, padded(units)
        everyone = Csr(np.array([0, rows]), np.arange(rows, dtype=np.int32), np.ones(rows), rows)
        self._groups = [_Group(each, self._width, weights) for each in (everyone, *features)]
        self.means = weights.zeros(rows, self._width)
        self._gram = weights.zeros(self._width, self._width)

    def state(self) -> list[FloatMatrix]:
        return [self.means, *(group.slopes for group in self._groups)]

    def _scatter(self, matrix: FloatMatrix) -> FloatMatrix:
        self._weights.device.matmul(matrix.T, matrix, self._gram)
        gram = self._weights.device.get(self._gram)[: self._units, : self._units]
        # Rounding must not leave it indefinite.
        return gram + np.diag(1e-6 * gram.diagonal().astype(np.float64))

    def _put(self, matrix: FloatMatrix) -> FloatMatrix:
        square = np.zeros((self._width, self._width))
        square[: self._units, : self._units] = matrix
        return self._weights.put(square)

    def draw(
        self, vectors: FloatMatrix, draws: Draws, adapts: bool, out: FloatMatrix, spare: FloatMatrix
    ) -> FloatMatrix:
        """Draw the prior given `vectors`. Returns Λ, and fills `out` with each row's Λ × mean.

        Unless it `adapts`, the precisions keep their first values.
        """
        device, gaps, rotated = self._weights.device, out, spare
        identity: FloatMatrix = np.eye(self._units)
        device.subtract(vectors, self.means, gaps)
        precision: FloatMatrix = _FIRST_PRECISION * identity
        if adapts:
            scatter = self._scatter(gaps) + self._scatter(self._groups[0].slopes)
            precision = self._of_vectors.draw(scatter, len(gaps) + 1, draws.rng)
        root = np.linalg.cholesky(precision)
        inverse_root, back = np.linalg.inv(root), identity
        for group in self._groups:
            axes = identity
            if group is self._groups[0]:  # the mean m
                penalties: FloatVector = np.ones(self._units)
            elif adapts:
                of_group = self._scatter(group.slopes)
                own = self._of_slopes.draw(of_group, len(group.slopes), draws.rng)
                penalties, axes = np.linalg.eigh(inverse_root @ own @ inverse_root.T)
            else:
                penalties = np.full(self._units, _FIRST_SLOPE_PENALTY)
            # In this basis both precisions are diagonal, so each column is its own regression.
            forth = root @ axes
            device.matmul(gaps, self._put(back @ forth), rotated)
            gaps, rotated, back = rotated, gaps, axes.T @ inverse_root
            device.matmul(group.slopes, self._put(forth), group.rotated)
            self._draw_slopes(group, gaps, penalties, draws)
            device.matmul(group.rotated, self._put(back), group.slopes)
        device.matmul(gaps, self._put(back), rotated)
        device.subtract(vectors, rotated, self.means)
        device.matmul(self.means, on_device := self._put(precision), out)
        return on_device

    def _draw_slopes(
        self, group: _Group, gaps: FloatMatrix, penalties: FloatVector, draws: Draws
    ) -> None:
        lanes = np.ones((1, self._width))
        lanes[0, : self._units] = penalties
        operands = self._weights.put(lanes), draws.fill(group.noise, self._units)
        leaning = 0.0 if group is self._groups[0] else _OVERRELAXATION  # m alone mixes at once
        self._weights.device.draw_slopes(*group.features, *operands, group.rotated, gaps, leaning)


class NoisePrior:
    """Each id's part of the noise's precision is Gamma(a, a). The data decides a.

    Where ratings are skewed, the ids with a far one would count for less, and predictions would
    move from the mean to the mode. So `tails`, their `tail_weight`, raises a: parts stay near 1.
    """

    def __init__(self, counts: Offsets, tails: float) -> None:
        gammaln = np.vectorize(math.lgamma)
        self._counts, self._choices = counts, _SHAPES + 8 * tails
        self._sample = slice(None, None, len(counts) // _SAMPLED_ROWS + 1)
        self._shapes = self._choices[:, None] + counts[self._sample] / 2
        fixed = self._choices * np.log(self._choices) - gammaln(self._choices)
        self._evidence = (gammaln(self._shapes) + fixed[:, None]).sum(axis=1)

    def draw(self, losses: FloatVector, rng: np.random.Generator) -> FloatVector:
        """Given each id's sum of squared errors, weighted by the rest of the precision."""
        rates = np.log(self._choices[:, None] + losses[self._sample] / 2)
        evidence = self._evidence - np.einsum("ij,ij->i", self._shapes, rates)
        shape = self._choices[np.argmax(evidence + rng.gumbel(size=len(_SHAPES)))]
        parts: FloatVector = rng.standard_gamma(shape + self._counts / 2) / (shape + losses / 2)
        return parts
