"""One fit of DCF: least squares for the denoisers, and their pull on the vectors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.errors import DataError
from fastrec.kernels import cpu
from fastrec.kernels.layout import FloatMatrix, Parameter, Rule
from fastrec.models.factorisation.learner import FactorConfig
from fastrec.models.factorisation.unbiased import UnbiasedLearner
from fastrec.training.parameters import Weights

MOST_FEATURES = 2000


@dataclass(frozen=True, eq=False)
class Denoising:
    """One side's terms of the loss, in the symbols of `DCF`; `keep` is 1 - noise.

    They need X only through C (`covariance`), X U (`cross`) and UᵀU (`gram`). The best W solves
    W `_curvature` = `_right_side`.
    """

    covariance: FloatMatrix
    coupling: float
    keep: float

    @cached_property
    def _curvature(self) -> FloatMatrix:
        diagonal = np.diag(self.keep * (1 - self.keep) * np.diag(self.covariance))
        curvature: FloatMatrix = (self.keep**2 + self.coupling) * self.covariance + diagonal
        return curvature

    @cached_property
    def _inverse_curvature(self) -> FloatMatrix:
        return np.linalg.pinv(self._curvature, rcond=1e-10, hermitian=True)

    def _right_side(self, projection: FloatMatrix, cross: FloatMatrix) -> FloatMatrix:
        coupled: FloatMatrix = self.coupling * projection @ cross.T
        return self.keep * self.covariance + coupled

    def best_denoiser(self, projection: FloatMatrix, cross: FloatMatrix) -> FloatMatrix:
        return self._right_side(projection, cross) @ self._inverse_curvature

    def best_projection(
        self, denoiser: FloatMatrix, cross: FloatMatrix, gram: FloatMatrix
    ) -> FloatMatrix:
        # Directions that U has not grown into are below float32's noise, and get no projection.
        return np.linalg.lstsq(gram, (denoiser @ cross).T, rcond=1e-6)[0].T

    def loss(
        self, denoiser: FloatMatrix, projection: FloatMatrix, cross: FloatMatrix, gram: FloatMatrix
    ) -> float:
        inner = denoiser @ self._curvature - 2 * self._right_side(projection, cross)
        quadratic = self.coupling * np.sum(projection @ gram * projection)
        return float(np.trace(self.covariance) + np.sum(denoiser * inner) + quadratic)

    def gradients(
        self, denoiser: FloatMatrix, projection: FloatMatrix, cross: FloatMatrix, gram: FloatMatrix
    ) -> tuple[FloatMatrix, FloatMatrix]:
        by_denoiser = 2 * (denoiser @ self._curvature - self._right_side(projection, cross))
        return by_denoiser, 2 * self.coupling * (projection @ gram - denoiser @ cross)


class _Coupling:
    """The features of one side, and their pull on its vectors. Ids without any are left alone."""

    def __init__(
        self, terms: Denoising, features: Csr, vectors: Parameter, factors: int, weights: Weights
    ) -> None:
        self._terms, self._vectors, self._factors, self._weights = terms, vectors, factors, weights
        (ids, lanes), width = vectors.value.shape, features.columns
        rows = np.flatnonzero(features.row_counts()).astype(np.int32)
        ones = np.ones(len(rows), np.float32)
        self._has_features = weights.hold(Csr.grouped(rows, rows, ones, (ids, ids)))  # diagonal
        self._features, self._transposed = map(weights.hold, (features, features.transposed()))
        self._own, self._pulled, self._gradient = (weights.zeros(ids, lanes) for _ in range(3))
        self._cross, self._gram = weights.zeros(width, lanes), weights.zeros(lanes, lanes)
        self.denoiser, self.projection = weights.add(width, width), weights.add(width, factors)
        self.denoiser.value[:, :width] = weights.put(np.eye(width))
        self.loss = 0.0

    def _host(self, matrix: FloatMatrix, columns: int) -> FloatMatrix:
        return np.array(self._weights.device.get(matrix)[:, :columns], np.float64)

    def step(self, rate: float) -> None:
        weights, terms, factors = self._weights, self._terms, self._factors
        device, width = weights.device, len(self._cross)
        device.spmm(*self._has_features, self._vectors.value, self._own)
        device.spmm(*self._transposed, self._own, self._cross)
        device.matmul(self._own.T, self._own, self._gram)
        cross, gram = self._host(self._cross, factors), self._host(self._gram[:factors], factors)
        if not np.isfinite(gram).all():
            return  # the trainer is about to report divergence
        denoiser = self._host(self.denoiser.value, width)
        if weights.rule == Rule.RECORD:
            projection = self._host(self.projection.value, factors)
            self.loss = terms.loss(denoiser, projection, cross, gram)
            gradients = terms.gradients(denoiser, projection, cross, gram)
            for own, gradient in zip((self.denoiser, self.projection), gradients, strict=True):
                device.update(weights.put_padded(gradient), 0.0, own, weights.optimizer)
        else:
            projection = terms.best_projection(denoiser, cross, gram)
            denoiser = terms.best_denoiser(projection, cross)
            self.denoiser.value[:, :width] = weights.put(denoiser)
            self.projection.value[:, :factors] = weights.put(projection)
        self._step_vectors(denoiser, projection, rate)

    def _step_vectors(self, denoiser: FloatMatrix, projection: FloatMatrix, rate: float) -> None:
        """By the gradient 2λ (U PᵀP - Xᵀ WᵀP), implicitly, since P is huge while U is small."""
        weights, device = self._weights, self._weights.device
        curvature = 2 * self._terms.coupling * projection.T @ projection
        damping = np.linalg.inv(np.eye(self._factors) + rate * curvature)
        on_features = 2 * self._terms.coupling * denoiser.T @ projection
        on_vectors = np.zeros(self._gram.shape)
        on_vectors[: self._factors, : self._factors] = curvature @ damping
        device.matmul(self._own, weights.put(on_vectors), self._gradient)
        device.spmm(*self._features, weights.put_padded(on_features @ damping), self._pulled)
        device.subtract(self._gradient, self._pulled, self._gradient)
        device.update(self._gradient, 0.0, self._vectors, weights.optimizer)


class DCFLearner(UnbiasedLearner):
    def __init__(
        self, config: FactorConfig, pull: float, noise: float, data: TrainingData, weights: Weights
    ) -> None:
        super().__init__(config, data.scale.spread, data, weights)
        self._couplings: list[_Coupling] = []
        for side in Side:
            if features := data.feature_rows(side):
                self._couple(side, features, pull, noise)

    def _couple(self, side: Side, features: Csr, pull: float, noise: float) -> None:
        if (width := features.columns) > MOST_FEATURES:
            raise DataError(
                f"dcf takes up to {MOST_FEATURES:,} {side} features, not {width:,}; "
                "leave out columns with many categories, or use semi-ae-mf"
            )
        matrix, weights, factors = features.to_scipy(), self._weights, self._config.factors
        terms = Denoising((matrix.T @ matrix).toarray(), pull, 1 - noise)
        coupling = _Coupling(terms, features, self._factors[side].parameter, factors, weights)
        weights.publish(f"{side}_denoiser", coupling.denoiser, np.s_[:, :width])
        weights.publish(f"{side}_projection", coupling.projection, np.s_[:, :factors])
        self._couplings.append(coupling)

    def run_epoch(self, epoch: int) -> float:
        rate = 0.0 if self._weights.rule == Rule.RECORD else self._rates[epoch]
        if self._couplings:
            self._grid.fetch()
        with cpu.blas.one_blas_thread:  # so that the number of threads cannot change a bit
            for coupling in self._couplings:
                coupling.step(rate)
        return super().run_epoch(epoch)

    def loss(self) -> float:
        return super().loss() + sum(coupling.loss for coupling in self._couplings)
