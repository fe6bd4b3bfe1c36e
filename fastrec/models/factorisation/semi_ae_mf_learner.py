"""One fit of Semi-Autoencoder MF: two networks, and their mappings onto the vectors."""

from typing import TYPE_CHECKING

import numpy as np

from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.kernels.layout import (
    Array,
    Factors,
    Rule,
    padded,
)
from fastrec.models.autoencoder.autoencoder import Autoencoder, Batch
from fastrec.models.autoencoder.views import TrainingView
from fastrec.models.factorisation.biased import BIAS_COLUMNS, BiasedLearner
from fastrec.settings import chosen
from fastrec.training.parameters import Weights

if TYPE_CHECKING:
    from fastrec.models.factorisation.semi_ae_mf import SemiAEMF

BIAS_STRENGTH = 0.6  # of the mapping term, beside a factor's
MAPPING_REG, _MAPPING_RATE = 75.0, 0.3


class _Mapping:
    """The term Σ strength (vector - code M)² of one side, for the network and for the vectors."""

    def __init__(
        self,
        weights: Weights,
        model: "SemiAEMF",
        side: Side,
        factors: Factors,
        strength: Array,
        rows: int,
    ) -> None:
        self._weights, self._vectors = weights, factors.parameter.value
        units, width = model._sizes[-1] + 1, BIAS_COLUMNS + chosen(model.factors)
        self.matrix = weights.add(
            padded(units), width, model.beta * model.network_reg * MAPPING_REG, _MAPPING_RATE
        )
        weights.publish("mapping", self.matrix, np.s_[:units, BIAS_COLUMNS:width])
        weights.publish("bias_mapping", self.matrix, np.s_[:units, side])

        # To the vectors, this term and their pull towards 0 are one pull towards a point between.
        get = weights.device.get
        whole = get(factors.parameter.penalty) + factors.each / get(factors.shares)[:, None]
        self._strength = weights.put(strength[None])
        self._nearness = weights.put(2 * strength / np.maximum(whole, 1e-30))
        self.priors = weights.zeros(*self._vectors.shape)
        self.losses = weights.device.zeros((len(self._vectors),), np.float64)
        self._mapped = weights.zeros(rows, self._vectors.shape[1])
        self._code_gradient = weights.zeros(rows, padded(units))
        self._matrix_gradient = weights.zeros(*self.matrix.value.shape)

    def backward(self, batch: Batch, codes: Array, gradient: Array) -> None:
        device, matrix = self._weights.device, self.matrix
        mapped, code_gradient = self._mapped[: len(codes)], self._code_gradient[: len(codes)]
        device.matmul(codes, matrix.value, mapped)
        device.coupling_loss(
            batch.rows,
            self._vectors,
            self._strength,
            self._nearness,
            mapped,
            self.priors,
            self.losses,
        )
        device.matmul(mapped, matrix.value.T, code_gradient)
        device.add(gradient, code_gradient, gradient)
        device.matmul(codes.T, mapped, self._matrix_gradient)
        device.update(self._matrix_gradient, batch.share, matrix, self._weights.optimizer)


class SemiAEMFLearner(BiasedLearner):
    reads_ratings_again = True

    def __init__(self, model: "SemiAEMF", data: TrainingData, weights: Weights) -> None:
        self._pull = model.beta * model.gamma
        super().__init__(model._config(data), data, weights)
        self._parts: list[tuple[Autoencoder, _Mapping]] = []
        for side, factors in zip(Side, self._factors, strict=True):
            matrix = self._training.transposed() if side else self._training
            sides = self._sides[side], self._sides[side.other]
            view = TrainingView.residual(matrix, sides, data.history.entries / matrix.shape[0])
            own = weights.branch(Rule.ADAM, f"{side}_")
            network = Autoencoder(own, model._network(data, side), view, data.feature_rows(side))
            mapping = _Mapping(
                own, model, side, factors, self._further_pull(side), network.most_rows
            )
            self._parts.append((network, mapping))
        self._priors = self._parts[0][1].priors, self._parts[1][1].priors
        self._network_loss = 0.0

    def _further_pull(self, number: int) -> Array:
        strength = np.zeros(padded(self._width))
        strength[BIAS_COLUMNS:], strength[number] = self._pull, self._pull * BIAS_STRENGTH
        return strength

    def run_epoch(self, epoch: int) -> float:
        self._grid.fetch()
        self._network_loss = sum(
            network.run_epoch(epoch, mapping.backward) for network, mapping in self._parts
        )
        return super().run_epoch(epoch)

    def _penalty(self, number: int, prior: Array | None) -> float:
        network, mapping = self._parts[number]
        mapped = float(self._weights.device.get(mapping.losses).sum())
        weights = network.penalty() + self._weights.penalty(mapping.matrix)
        return super()._penalty(number, None) + mapped + weights

    def loss(self) -> float:
        return super().loss() + self._network_loss
