"""One fit of Semi-Autoencoder MF: two networks, and their mappings onto the vectors."""

from typing import NamedTuple

import numpy as np

from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.kernels.layout import Factors, FloatMatrix, FloatVector, Parameter, Rule, padded
from fastrec.models.autoencoder.autoencoder import Autoencoder
from fastrec.models.autoencoder.config import AutoencoderConfig
from fastrec.models.autoencoder.network import Batch
from fastrec.models.autoencoder.views import TrainingView
from fastrec.models.factorisation.biased import BIAS_COLUMNS, BiasedLearner
from fastrec.models.factorisation.learner import FactorConfig
from fastrec.training.parameters import Weights

BIAS_STRENGTH = 0.6  # the bias's weight in the mapping term, relative to a factor's
_MAPPING_RATE = 0.3  # as a multiple of the network's learning rate


class MappingConfig(NamedTuple):
    strength: float  # the weight of the mapping terms
    reg: float  # the L2 penalty on M


class _Mapping:
    """The term Σ strength (vector - code M)² of one side, for the network and for the vectors."""

    def __init__(
        self, weights: Weights, matrix: Parameter, side: Factors, strength: FloatVector, rows: int
    ) -> None:
        self._weights, self.matrix, self._vectors = weights, matrix, side.parameter.value
        # To the vectors, this term and their pull towards 0 are one pull towards a point between.
        get = weights.device.get
        whole = get(side.parameter.penalty) + side.each / get(side.shares)[:, None]
        self._strength = weights.put(strength[None])
        self._nearness = weights.put(2 * strength / np.maximum(whole, 1e-30))
        self.priors = weights.zeros(*self._vectors.shape)
        self.losses = weights.device.zeros((len(self._vectors),), np.float64)
        self._mapped = weights.zeros(rows, self._vectors.shape[1])
        self._code_gradient = weights.zeros(rows, len(matrix.value))
        self._matrix_gradient = weights.zeros(*self.matrix.value.shape)

    def backward(self, batch: Batch, codes: FloatMatrix, gradient: FloatMatrix) -> None:
        device, matrix = self._weights.device, self.matrix
        mapped, code_gradient = self._mapped[: len(codes)], self._code_gradient[: len(codes)]
        device.matmul(codes, matrix.value, mapped)
        operands = batch.rows, self._vectors, self._strength, self._nearness
        device.coupling_loss(*operands, mapped, self.priors, self.losses)
        device.matmul(mapped, matrix.value.T, code_gradient)
        device.add(gradient, code_gradient, gradient)
        device.matmul(codes.T, mapped, self._matrix_gradient)
        device.update(self._matrix_gradient, batch.share, matrix, self._weights.optimizer)


class SemiAEMFLearner(BiasedLearner):
    reads_ratings_again = True

    def __init__(
        self,
        config: FactorConfig,
        networks: list[AutoencoderConfig],
        mapping: MappingConfig,
        data: TrainingData,
        weights: Weights,
    ) -> None:
        self._mapping, self._network_loss = mapping, 0.0
        super().__init__(config, data, weights)
        self._parts = [self._add_network(side, networks[side], data) for side in Side]
        self._priors = self._parts[Side.USER][1].priors, self._parts[Side.ITEM][1].priors

    def _add_network(
        self, side: Side, config: AutoencoderConfig, data: TrainingData
    ) -> tuple[Autoencoder, _Mapping]:
        ratings = self._training.transposed() if side == Side.ITEM else self._training
        biases = self._biases[side], self._biases[side.other]
        view = TrainingView.residual(ratings, biases, data.history.entries / ratings.shape[0])
        weights, units = self._weights.branch(Rule.ADAM, f"{side}_"), config.sizes[-1] + 1
        network = Autoencoder(weights, config, view, data.feature_rows(side))
        matrix = weights.add(padded(units), self._width, self._mapping.reg, _MAPPING_RATE)
        weights.publish("mapping", matrix, np.s_[:units, BIAS_COLUMNS : self._width])
        weights.publish("bias_mapping", matrix, np.s_[:units, side])
        strength = self._coupling_strength(side)
        return network, _Mapping(weights, matrix, self._factors[side], strength, network.most_rows)

    def _coupling_strength(self, side: Side) -> FloatVector:
        strength = np.zeros(padded(self._width))
        strength[BIAS_COLUMNS:] = self._mapping.strength
        strength[side] = self._mapping.strength * BIAS_STRENGTH
        return strength

    def run_epoch(self, epoch: int) -> float:
        self._grid.fetch()
        self._network_loss = sum(
            network.run_epoch(epoch, mapping.backward) for network, mapping in self._parts
        )
        return super().run_epoch(epoch)

    def _penalty(self, side: Side, prior: FloatMatrix | None) -> float:
        network, mapping = self._parts[side]
        mapped = float(self._weights.device.get(mapping.losses).sum())
        weights = network.penalty() + self._weights.penalty(mapping.matrix)
        return super()._penalty(side, None) + mapped + weights

    def loss(self) -> float:
        return super().loss() + self._network_loss
