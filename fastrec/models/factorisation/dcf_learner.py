"""One fit of DCF: least squares for the denoisers, and their pull on the vectors."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.errors import DataError
from fastrec.kernels import cpu
from fastrec.kernels.layout import (
    Array,
    Parameter,
    Rule,
    pad,
)
from fastrec.lazy import cached_property
from fastrec.models.factorisation.unbiased import UnbiasedLearner
from fastrec.settings import chosen
from fastrec.training.parameters import Weights

if TYPE_CHECKING:
    from fastrec.models.factorisation.dcf import DCF

MOST_FEATURES = 2000


@dataclass(frozen=True, eq=False)
class Denoising:
    """One side's terms of the loss. They need X only through C, X U (`cross`) and UᵀU (`gram`)."""

    covariance: Array
    coupling: float
    keep: float

    @cached_property
    def _curvature(self) -> Array:
        covariance, keep = self.covariance, self.keep
        diagonal = np.diag(keep * (1 - keep) * np.diag(covariance))
        curvature: Array = (keep**2 + self.coupling) * covariance + diagonal
        return curvature

    @cached_property
    def _inverse_curvature(self) -> Array:
        return np.linalg.pinv(self._curvature, rcond=1e-10, hermitian=True)

    def _drive(self, projection: Array, cross: Array) -> Array:
        drive: Array = self.keep * self.covariance + self.coupling * projection @ cross.T
        return drive

    def best_denoiser(self, projection: Array, cross: Array) -> Array:
        denoiser: Array = self._drive(projection, cross) @ self._inverse_curvature
        return denoiser

    def best_projection(self, denoiser: Array, cross: Array, gram: Array) -> Array:
        # Directions that U has not grown into are below float32's noise, and get no projection.
        transposed: Array = np.linalg.lstsq(gram, (denoiser @ cross).T, rcond=1e-6)[0]
        return transposed.T

    def loss(self, denoiser: Array, projection: Array, cross: Array, gram: Array) -> float:
        inner = denoiser @ self._curvature - 2 * self._drive(projection, cross)
        spread = self.coupling * np.sum(projection @ gram * projection)
        return float(np.trace(self.covariance) + np.sum(denoiser * inner) + spread)

    def gradients(
        self, denoiser: Array, projection: Array, cross: Array, gram: Array
    ) -> tuple[Array, Array]:
        return (
            2 * (denoiser @ self._curvature - self._drive(projection, cross)),
            2 * self.coupling * (projection @ gram - denoiser @ cross),
        )


class _Coupling:
    """The features of one side, and their pull on its vectors. Ids without any are left alone."""

    def __init__(
        self, model: "DCF", features: Csr, vectors: Parameter, weights: Weights, side: Side
    ) -> None:
        if features.columns > MOST_FEATURES:
            raise DataError(
                f"dcf takes up to {MOST_FEATURES:,} {side} features, not {features.columns:,}; "
                "leave out columns with many categories, or use semi-ae-mf"
            )
        self._weights, self._vectors, self._factors = weights, vectors, chosen(model.factors)
        matrix, width = features.to_scipy(), features.columns
        self._terms = Denoising((matrix.T @ matrix).toarray(), model.coupling, 1 - model.noise)
        rows = np.flatnonzero(features.row_counts()).astype(np.int32)
        having = Csr.grouped(rows, rows, np.ones(len(rows), np.float32), (len(vectors.value),) * 2)
        self._features, self._transposed, self._having = map(
            weights.hold, (features, features.transposed(), having)
        )
        self._own, self._pulled, self._gradient = (
            weights.zeros(*vectors.value.shape) for _ in range(3)
        )
        lanes = vectors.value.shape[1]
        self._cross, self._gram = weights.zeros(width, lanes), weights.zeros(lanes, lanes)

        self._solved = weights.add(width, width), weights.add(width, self._factors)
        self._solved[0].value[:, :width] = weights.put(np.eye(width))
        self._parts = np.s_[:, :width], np.s_[:, : self._factors]
        for name, parameter, part in zip(
            ("denoiser", "projection"), self._solved, self._parts, strict=True
        ):
            weights.publish(f"{side}_{name}", parameter, part)
        self.loss = 0.0

    def _host(self, array: Array, part: Any) -> Array:
        return np.array(self._weights.device.get(array)[part], np.float64)

    def step(self, rate: float) -> None:
        weights, terms, factors = self._weights, self._terms, self._factors
        device = weights.device
        device.spmm(*self._having, self._vectors.value, self._own)
        device.spmm(*self._transposed, self._own, self._cross)
        device.matmul(self._own.T, self._own, self._gram)
        cross, gram = (
            self._host(self._cross, self._parts[1]),
            self._host(self._gram, np.s_[:factors, :factors]),
        )
        if not np.isfinite(gram).all():
            return  # the trainer is about to report divergence
        denoiser, projection = (
            self._host(each.value, part)
            for each, part in zip(self._solved, self._parts, strict=True)
        )
        if weights.rule == Rule.RECORD:
            self.loss = terms.loss(denoiser, projection, cross, gram)
            for parameter, gradient in zip(
                self._solved, terms.gradients(denoiser, projection, cross, gram), strict=True
            ):
                device.update(
                    device.put(pad(gradient, weights.dtype)), 0.0, parameter, weights.optimizer
                )
        else:
            projection = terms.best_projection(denoiser, cross, gram)
            denoiser = terms.best_denoiser(projection, cross)
            for parameter, part, value in zip(
                self._solved, self._parts, (denoiser, projection), strict=True
            ):
                parameter.value[part] = weights.put(value)
        self._step_vectors(denoiser, projection, rate)

    def _step_vectors(self, denoiser: Array, projection: Array, rate: float) -> None:
        """By 2λ (U PᵀP - Xᵀ WᵀP). P is huge while U is small, so the step is implicit."""
        weights, device = self._weights, self._weights.device
        curvature = 2 * self._terms.coupling * projection.T @ projection
        damping = np.linalg.inv(np.eye(self._factors) + rate * curvature)
        drive = 2 * self._terms.coupling * denoiser.T @ projection
        on_vectors = np.zeros(self._gram.shape)
        on_vectors[: self._factors, : self._factors] = curvature @ damping
        device.matmul(self._own, weights.put(on_vectors), self._gradient)
        device.spmm(*self._features, device.put(pad(drive @ damping, weights.dtype)), self._pulled)
        device.subtract(self._gradient, self._pulled, self._gradient)
        device.update(self._gradient, 0.0, self._vectors, weights.optimizer)


class DCFLearner(UnbiasedLearner):
    def __init__(self, model: "DCF", data: TrainingData, weights: Weights) -> None:
        super().__init__(model._config(data), data.scale.spread, data, weights)
        self._couplings = [
            _Coupling(model, features, factors.parameter, weights, side)
            for side, factors in zip(Side, self._factors, strict=True)
            if (features := data.feature_rows(side))
        ]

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
