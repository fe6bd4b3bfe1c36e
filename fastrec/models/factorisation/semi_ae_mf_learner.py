"""One fit of Semi-Autoencoder MF: two networks, and their mappings onto the vectors."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.devices import host_threads
from fastrec.kernels import cpu
from fastrec.kernels.layout import FloatArray, FloatMatrix, FloatVector, Parameter, Rule, padded
from fastrec.models.autoencoder.autoencoder import Autoencoder
from fastrec.models.autoencoder.config import AutoencoderConfig
from fastrec.models.autoencoder.network import Batch
from fastrec.models.autoencoder.views import TrainingView
from fastrec.models.factorisation.als import AlsLearner
from fastrec.models.factorisation.biased import BIAS_COLUMNS, BiasedLearner
from fastrec.models.factorisation.learner import KEPT, FactorConfig
from fastrec.parallel import in_turn
from fastrec.training.loop import Arrays, State
from fastrec.training.objectives import RankingLoss
from fastrec.training.parameters import Weights
from fastrec.training.warm_start import WarmStart

BIAS_STRENGTH = 0.6  # the bias's weight in the mapping term, relative to a factor's
_MAPPING_RATE = 0.3  # as a multiple of the network's learning rate
_SIDE_BY_SIDE = range(50_000, 3_000_000)  # ratings; with fewer, most of a step holds Python's lock


class MappingConfig(NamedTuple):
    strength: float  # the weight of the mapping terms
    reg: float  # the L2 penalty on M


class _Coupled:
    """One side's network, and the term Σ strength (vector - code M)² that joins it to the vectors.

    An epoch leaves `nearness` × code M in `priors`, for the vectors' own step.
    """

    def __init__(
        self,
        weights: Weights,
        network: Autoencoder,
        matrix: Parameter,
        vectors: FloatMatrix,
        strength: FloatVector,
        nearness: FloatMatrix,
    ) -> None:
        self._weights, self._network, self._matrix = weights, network, matrix
        self._vectors, self.priors = vectors, weights.zeros(*vectors.shape)
        self._strength, self._nearness = weights.put(strength[None]), weights.put(nearness)
        self._losses = weights.device.zeros((len(vectors),), np.float64)
        self._mapped = weights.zeros(network.most_rows, vectors.shape[1])
        self._code_gradient = weights.zeros(network.most_rows, len(matrix.value))
        self._matrix_gradient = weights.zeros(*matrix.value.shape)

    def _backward(self, batch: Batch, codes: FloatMatrix, gradient: FloatMatrix) -> None:
        device, matrix = self._weights.device, self._matrix
        mapped, code_gradient = self._mapped[: len(codes)], self._code_gradient[: len(codes)]
        device.matmul(codes, matrix.value, mapped)
        operands = batch.rows, self._vectors, self._strength, self._nearness
        device.coupling_loss(*operands, mapped, self.priors, self._losses)
        device.matmul(mapped, matrix.value.T, code_gradient)
        device.add(gradient, code_gradient, gradient)
        device.matmul(codes.T, mapped, self._matrix_gradient)
        device.update(self._matrix_gradient, batch.share, matrix, self._weights.optimizer)

    def run_epoch(self, epoch: int) -> float:
        """Step the network and M, and return the network's weighted squared error."""
        return self._network.run_epoch(epoch, self._backward)

    def fetch(self, with_moments: bool) -> None:
        self._network.outer.fetch(with_moments)

    def penalty(self) -> float:
        """The mapping term as the last epoch found it, and the L2 terms."""
        mapped = float(self._weights.device.get(self._losses).sum())
        return mapped + self._network.penalty() + self._weights.penalty(self._matrix)


class _Networks:
    """One for each side. On few ratings a step is too short to share out, so both run at once."""

    def __init__(self, weights: Weights, data: TrainingData) -> None:
        self._weights, self.parts = weights, list[_Coupled]()
        is_small = weights.is_on_host and data.local_ratings in _SIDE_BY_SIDE
        self._at_once = min(host_threads(weights.device), 2) if is_small else 1

    def weights_for(self, side: Side) -> Weights:
        weights = self._weights.branch(Rule.ADAM, f"{side}_")
        if self._at_once > 1:
            weights.device = cpu.device.Cpu(host_threads(weights.device) // self._at_once)
        return weights

    def run_epoch(self, epoch: int) -> float:
        return sum(in_turn(self._at_once, [partial(each.run_epoch, epoch) for each in self.parts]))

    def fetch(self, with_moments: bool) -> None:
        for part in self.parts:
            part.fetch(with_moments)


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
        self._networks = _Networks(weights, data)
        self._parts = self._networks.parts = [
            self._add_network(side, networks[side], data) for side in Side
        ]
        self._priors = self._parts[Side.USER].priors, self._parts[Side.ITEM].priors

    def _add_network(self, side: Side, config: AutoencoderConfig, data: TrainingData) -> _Coupled:
        ratings = self._training.transposed() if side == Side.ITEM else self._training
        biases = self._biases[side], self._biases[side.other]
        view = TrainingView.residual(ratings, biases, data.history.entries / ratings.shape[0])
        weights, units = self._networks.weights_for(side), config.sizes[-1] + 1
        network = Autoencoder(weights, config, view, data.feature_rows(side))
        matrix = weights.add(padded(units), self._width, self._mapping.reg, _MAPPING_RATE)
        weights.publish("mapping", matrix, np.s_[:units, BIAS_COLUMNS : self._width])
        weights.publish("bias_mapping", matrix, np.s_[:units, side])
        strength, own, get = self._coupling_strength(side), self._factors[side], weights.device.get
        # To the vectors, this term and their pull towards 0 are one pull towards a point between.
        whole = get(own.parameter.penalty) + own.each / get(own.shares)[:, None]
        nearness = 2 * strength / np.maximum(whole, 1e-30)
        return _Coupled(weights, network, matrix, own.parameter.value, strength, nearness)

    def earlier(self, start: WarmStart, name: str, fresh: FloatArray) -> FloatArray:
        if name.endswith(("factors", "biases")):
            return super().earlier(start, name, fresh)
        # `_public_arrays` scales the networks' arrays as it does the factors.
        keep = 1 if "bias" in name else KEPT
        return start.onto(name, fresh, keep / (start.trust * start.fitted.data.scale.spread) ** 0.5)

    def _coupling_strength(self, side: Side) -> FloatVector:
        strength = np.zeros(padded(self._width))
        strength[BIAS_COLUMNS:] = self._mapping.strength
        strength[side] = self._mapping.strength * BIAS_STRENGTH
        return strength

    def run_epoch(self, epoch: int) -> float:
        self._grid.fetch()
        self._network_loss = self._networks.run_epoch(epoch)
        return super().run_epoch(epoch)

    def _penalty(self, side: Side, prior: FloatMatrix | None) -> float:
        return super()._penalty(side, None) + self._parts[side].penalty()

    def state(self) -> State:
        self._networks.fetch(with_moments=True)
        return super().state()

    def learned(self) -> Arrays:
        self._networks.fetch(with_moments=False)
        return super().learned()

    def loss(self) -> float:
        return super().loss() + self._network_loss


class RankingLearner(AlsLearner):
    """To the vectors, s ‖p - m‖² is a further L2 penalty s ‖p‖² and the linear term -2s m · p."""

    def __init__(
        self,
        loss: RankingLoss,
        factors: int,
        penalties: tuple[float, float],
        networks: list[AutoencoderConfig],
        mapping: MappingConfig,
        data: TrainingData,
        weights: Weights,
    ) -> None:
        super().__init__(
            data, weights, loss, factors, (penalties[0], penalties[1] + mapping.strength)
        )
        self._mapping, self._factors, self._network_loss = mapping, factors, 0.0
        targets = data.preferences().converted(loss.targets)
        self._network_surplus = loss.surplus(targets) * sum(each.weight for each in networks)
        self._networks = _Networks(weights, data)
        self._parts = self._networks.parts = [
            self._add_network(side, networks[side], TrainingView.ranking(own, loss), data)
            for side, own in zip(Side, (targets, targets.transposed()), strict=True)
        ]

    def _add_network(
        self, side: Side, config: AutoencoderConfig, view: TrainingView, data: TrainingData
    ) -> _Coupled:
        weights, units = self._networks.weights_for(side), config.sizes[-1] + 1
        network = Autoencoder(weights, config, view, data.feature_rows(side))
        matrix = weights.add(padded(units), self._factors, self._mapping.reg, _MAPPING_RATE)
        weights.publish("mapping", matrix, np.s_[:units, : self._factors])
        half = (self._users, self._items)[side]
        vectors = half.parameter.value
        strength = np.full(vectors.shape[1], self._mapping.strength)
        nearness = np.broadcast_to(-2 * strength, vectors.shape)
        part = _Coupled(weights, network, matrix, vectors, strength, nearness)
        half.pull = part.priors
        return part

    def run_epoch(self, epoch: int) -> float:
        errors = self._networks.run_epoch(epoch)
        self._network_loss = errors - self._network_surplus
        return super().run_epoch(epoch)

    def state(self) -> State:
        self._networks.fetch(with_moments=True)
        return super().state()

    def learned(self) -> Arrays:
        self._networks.fetch(with_moments=False)
        return super().learned()

    def loss(self) -> float:
        loss = super().loss() + self._network_loss + sum(part.penalty() for part in self._parts)
        # Both the vectors' penalty and the mapping terms have counted s ‖p‖².
        vectors = (half.parameter.value for half in (self._users, self._items))
        squares = sum(float(np.sum(self._weights.device.get(each) ** 2)) for each in vectors)
        return loss - self._mapping.strength * squares
