"""The priors of Bayesian factorisation, and a Gibbs draw of each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fastrec.data.csr import Csr
from fastrec.kernels.layout import Array, padded
from fastrec.weights import Weights

VECTOR_SCATTER, SLOPE_SCATTER = 0.7, 1.5  # the Wishart priors' inverse scales, times I
_FIRST_PRECISION, _FIRST_SLOPE_PENALTY = 10.0, 5.0
_SHAPES = np.array([1.5, 2, 3, 4, 6, 9, 14, 25, 50, 200])
_SHAPE_SAMPLE = 1000  # rows


def draw_precision(scatter: Array, count: int, rng: np.random.Generator) -> Array:
    """A Wishart draw with the inverse scale `scatter` and `count` degrees past the fewest."""
    size = len(scatter)
    triangle = np.tril(rng.standard_normal((size, size)), -1)
    np.fill_diagonal(triangle, np.sqrt(rng.chisquare(size + count - np.arange(size))))
    root = np.linalg.solve(np.linalg.cholesky(scatter).T, triangle)
    precision: Array = root @ root.T
    return precision


class Draws:
    """The random numbers of one sweep, on the host and on the device."""

    def __init__(self, weights: Weights, sweep: int) -> None:
        self.rng = np.random.default_rng([weights.seed, sweep, 3])
        self._weights, self._stream = weights, sweep << 8

    def fill(self, matrix: Array, units: int) -> Array:
        self._stream += 1
        self._weights.device.gaussian(matrix, units, self._weights.seed, self._stream)
        return matrix


class _Group:
    """Features, with a row for each, and their slopes."""

    def __init__(self, features: Csr, width: int, weights: Weights) -> None:
        self.pattern, self.values = weights.hold(features)
        self.slopes, self.turned, self.noise = (
            weights.zeros(features.shape[0], width) for _ in range(3)
        )


class VectorPrior:
    """x ~ N(m + Σ_groups f B, Λ⁻¹). (m, Λ) is Normal-Wishart; each B has a Wishart precision."""

    def __init__(self, rows: int, units: int, features: Sequence[Csr], weights: Weights) -> None:
        self._weights, self._units, self._width = weights, units, padded(units)
        everyone = Csr(np.array([0, rows]), np.arange(rows, dtype=np.int32), np.ones(rows), rows)
        self._groups = [_Group(each, self._width, weights) for each in (everyone, *features)]
        self.means = weights.zeros(rows, self._width)
        self._gram = weights.zeros(self._width, self._width)

    def state(self) -> list[Array]:
        return [self.means, *(group.slopes for group in self._groups)]

    def _scatter(self, matrix: Array) -> Array:
        self._weights.device.matmul(matrix.T, matrix, self._gram)
        gram = self._weights.device.get(self._gram)[: self._units, : self._units]
        # Rounding must not leave it indefinite.
        return gram + np.diag(1e-6 * gram.diagonal().astype(np.float64))

    def _put(self, matrix: Array) -> Array:
        square = np.zeros((self._width, self._width))
        square[: self._units, : self._units] = matrix
        return self._weights.put(square)

    def draw(self, vectors: Array, draws: Draws, settled: bool, pull: Array, spare: Array) -> Array:
        """Draw the prior given `vectors`. Returns Λ, and fills `pull` with each row's Λ × mean."""
        device, identity = self._weights.device, np.eye(self._units)
        gaps, turned = pull, spare
        device.subtract(vectors, self.means, gaps)
        precision = _FIRST_PRECISION * identity
        if settled:
            scatter = self._scatter(gaps) + self._scatter(self._groups[0].slopes)
            precision = draw_precision(
                VECTOR_SCATTER * identity + scatter, len(gaps) + 1, draws.rng
            )
        root = np.linalg.cholesky(precision)
        inverse_root, back = np.linalg.inv(root), identity
        for group in self._groups:
            if group is self._groups[0]:
                penalties, axes = np.ones(self._units), identity
            elif settled:
                scatter = SLOPE_SCATTER * identity + self._scatter(group.slopes)
                own = draw_precision(scatter, len(group.slopes), draws.rng)
                penalties, axes = np.linalg.eigh(inverse_root @ own @ inverse_root.T)
            else:
                penalties, axes = np.full(self._units, _FIRST_SLOPE_PENALTY), identity
            # In this basis both precisions are diagonal, so each column is its own regression.
            forth = root @ axes
            device.matmul(gaps, self._put(back @ forth), turned)
            gaps, turned, back = turned, gaps, axes.T @ inverse_root
            self._draw_slopes(group, gaps, penalties, (forth, back), draws)
        device.matmul(gaps, self._put(back), turned)
        device.subtract(vectors, turned, self.means)
        device.matmul(self.means, on_device := self._put(precision), pull)
        return on_device

    def _draw_slopes(
        self, group: _Group, gaps: Array, penalties: Array, basis: tuple[Array, Array], draws: Draws
    ) -> None:
        device, lanes = self._weights.device, np.ones((1, self._width))
        lanes[0, : self._units] = penalties
        device.matmul(group.slopes, self._put(basis[0]), group.turned)
        noise = draws.fill(group.noise, self._units)
        device.draw_slopes(
            group.pattern, group.values, self._weights.put(lanes), noise, group.turned, gaps
        )
        device.matmul(group.turned, self._put(basis[1]), group.slopes)


@dataclass(eq=False)
class NoisePrior:
    """Each id's part of the noise's precision is Gamma(a, a). The data decides a."""

    counts: Array

    def __post_init__(self) -> None:
        gammaln = np.vectorize(math.lgamma)
        self._sample = slice(None, None, len(self.counts) // _SHAPE_SAMPLE + 1)
        self._shapes = _SHAPES[:, None] + self.counts[self._sample] / 2
        fixed = _SHAPES * np.log(_SHAPES) - gammaln(_SHAPES)
        self._evidence = (gammaln(self._shapes) + fixed[:, None]).sum(axis=1)

    def draw(self, losses: Array, rng: np.random.Generator) -> Array:
        """Given each id's sum of squared errors, weighted by the rest of the precision."""
        rates = np.log(_SHAPES[:, None] + losses[self._sample] / 2)
        evidence = self._evidence - np.einsum("ij,ij->i", self._shapes, rates)
        shape = _SHAPES[np.argmax(evidence + rng.gumbel(size=len(_SHAPES)))]
        parts: Array = rng.standard_gamma(shape + self.counts / 2) / (shape + losses / 2)
        return parts
