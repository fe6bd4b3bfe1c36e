"""Semi-Autoencoder MF (Zhang, Xue and Liu)."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fastrec.fitted import SIDES, TrainingData
from fastrec.kernels.layout import Activation, Array, Factors, Link, Rule, padded
from fastrec.models.autoencoder.autoencoder import Autoencoder, AutoencoderConfig, Batch
from fastrec.models.autoencoder.autorec import (
    affordable_units,
    batch_size_for,
    network_memory,
    network_seconds,
    network_shapes,
)
from fastrec.models.autoencoder.semi_ae import feature_reg_setting
from fastrec.models.autoencoder.views import TrainingView
from fastrec.models.factorisation.biased_svd import BIAS_COLUMNS, BiasedLearner, BiasedSVD
from fastrec.models.gradient import GradientLearner
from fastrec.settings import NON_NEGATIVE, PROBABILITY, SIZES, Search, setting
from fastrec.training.parameters import Weights

BIAS_STRENGTH = 0.6  # of the mapping term, beside a factor's
KEPT_RATINGS = 40_000_000  # fewer than a single network keeps
MAPPING_REG, _MAPPING_RATE = 75.0, 0.3


@dataclass(kw_only=True, eq=False, repr=False)
class SemiAEMF(BiasedSVD):
    """Biased SVD whose vectors are pulled towards what two semi-autoencoders make of each side.

        r̂ = μ + b_u + b_i + p_u · q_i
        h_u = σ(x_u V₁ + y_u F₁ + a₁)        g_i = σ(x_i V₂ + y_i F₂ + a₂)
        L = the loss of `BiasedSVD`
          + β Σ_u ‖z_u - (c_u + h_u W₁ᵀ + b₁)‖²_Ω    + β Σ_i ‖z_i - (c_i + g_i W₂ᵀ + b₂)‖²_Ω
          + βγ Σ_u ‖(b_u, p_u) - (h_u, 1) M₁‖²_D     + βγ Σ_i ‖(b_i, q_i) - (g_i, 1) M₂‖²_D
          + β (the L2 penalties of V, W, F and M)

    Ratings x, offsets c and the penalties of V and W are as in `AutoRec`; y are the features. D
    gives the bias 0.6 of a factor's weight. An epoch steps both networks through their batches
    by Adam, and then the vectors through the ratings.
    """

    name = "semi-ae-mf"
    search_space: ClassVar[dict[str, Search]] = BiasedSVD.search_space | {
        "gamma": Search.around(10),
        "network_reg": Search.around(10),
        "noise": Search.between(0, 0.8),
    }
    takes_features = True
    usual_rate, usual_visits, deviation = 0.085, 2_700_000, 0.045

    hidden: int | tuple[int, ...] = setting(None, SIZES, "The size of each hidden layer.")
    beta: float = setting(0.1, NON_NEGATIVE, "The weight of the autoencoders' terms.")
    gamma: float = setting(140.0, NON_NEGATIVE, "The further weight of the mapping terms.")
    noise: float = setting(0.6, PROBABILITY, "The share of inputs hidden in each training step.")
    network_reg: float = setting(1.0, NON_NEGATIVE, "Multiplies the networks' usual penalties.")
    feature_reg: float = feature_reg_setting()

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.hidden if isinstance(self.hidden, tuple) else (self.hidden,)

    def _usual_penalties(self, data: TrainingData) -> dict[str, float]:
        return {"reg": 0.007, "vector_reg": 0.4}

    def _stiffest_penalty(self) -> float:
        return super()._stiffest_penalty() + self.beta * self.gamma

    def _defaults(self, data: TrainingData) -> dict[str, Any]:
        hidden = min(affordable_units(data, side, 127) for side in (0, 1))
        return super()._defaults(data) | {"hidden": hidden, "feature_reg": 3.0}

    def seconds(self, data: TrainingData) -> float:
        return super().seconds(data) + sum(
            network_seconds(data, side, self.sizes, batch_size_for(data, side), self.epochs)
            for side in (0, 1)
        )

    def memory(self, data: TrainingData) -> float:
        sizes = (batch_size_for(data, side) for side in (0, 1))
        networks = sum(
            network_memory(data, side, self.sizes, size, KEPT_RATINGS)
            for side, size in enumerate(sizes)
        )
        return (
            super().memory(data)
            + networks
            + 12 * padded(self.factors + 2) * sum(data.history.shape)
        )

    def config(self, data: TrainingData, side: int) -> AutoencoderConfig:
        per_column = data.history.entries / data.history.shape[1 - side]
        return AutoencoderConfig(
            sizes=self.sizes,
            activation=Activation.SIGMOID,
            link=Link(),
            noise=self.noise,
            reg=self.network_reg * 2.2 * per_column**0.75,
            feature_reg=self.feature_reg,
            batch_size=batch_size_for(data, side),
            learning_rate=0.0043 * (127 / self.sizes[0]) ** 0.4 * math.sqrt(20 / self.epochs),
            epochs=self.epochs,
            weight=self.beta,
            kept_ratings=KEPT_RATINGS,
        )

    def _gradient_learner(self, data: TrainingData, weights: Weights) -> GradientLearner:
        return _Learner(self, data, weights)

    def _shapes(self, data: TrainingData) -> dict[str, tuple[int, ...]]:
        shapes = super()._shapes(data)
        for side, prefix in enumerate(SIDES):
            own = network_shapes(data, side, self.sizes)
            own["mapping"] = self.sizes[-1] + 1, self.factors
            own["bias_mapping"] = (self.sizes[-1] + 1,)
            shapes |= {f"{prefix}_{name}": shape for name, shape in own.items()}
        return shapes


class _Mapping:
    """The term Σ strength (vector - code M)² of one side, for the network and for the vectors."""

    def __init__(
        self,
        weights: Weights,
        model: SemiAEMF,
        side: int,
        factors: Factors,
        strength: Array,
        rows: int,
    ) -> None:
        self._weights, self._vectors = weights, factors.parameter.value
        units, width = model.sizes[-1] + 1, BIAS_COLUMNS + model.factors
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


class _Learner(BiasedLearner):
    reads_ratings_again = True

    def __init__(self, model: SemiAEMF, data: TrainingData, weights: Weights) -> None:
        self._pull = model.beta * model.gamma
        super().__init__(model, data, weights)
        self._parts: list[tuple[Autoencoder, _Mapping]] = []
        for side, factors in enumerate(self._factors):
            matrix = self._training.transposed() if side else self._training
            sides = self._sides[side], self._sides[1 - side]
            view = TrainingView.residual(matrix, sides, data.history.entries / matrix.shape[0])
            own = weights.branch(Rule.ADAM, f"{SIDES[side]}_")
            network = Autoencoder(own, model.config(data, side), view, data.feature_rows(side))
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
