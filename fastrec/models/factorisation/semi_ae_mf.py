"""Semi-Autoencoder MF (Zhang, Xue and Liu)."""

import math
from typing import ClassVar

import numpy as np

from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.kernels.layout import (
    Activation,
    Array,
    Factors,
    FloatVector,
    Link,
    Rule,
    padded,
)
from fastrec.models.autoencoder.autoencoder import Autoencoder, AutoencoderConfig, Batch
from fastrec.models.autoencoder.autorec import (
    affordable_units,
    batch_size_for,
    layer_sizes,
    network_memory,
    network_seconds,
    network_shapes,
)
from fastrec.models.autoencoder.semi_ae import feature_reg_setting
from fastrec.models.autoencoder.views import TrainingView
from fastrec.models.factorisation.base import Factorisation, vector_reg_setting
from fastrec.models.factorisation.biased import BIAS_COLUMNS, BiasedLearner, biased_scorer
from fastrec.models.gradients import GradientLearner
from fastrec.models.state import Learned
from fastrec.serving.scorer import Scorer
from fastrec.settings import NON_NEGATIVE, PROBABILITY, SIZES, Search, Settings, chosen, setting
from fastrec.storage.fitted import Parts, Shapes
from fastrec.training.parameters import Weights

BIAS_STRENGTH = 0.6  # of the mapping term, beside a factor's
KEPT_RATINGS = 40_000_000  # fewer than a single network keeps
MAPPING_REG, _MAPPING_RATE = 75.0, 0.3


class SemiAEMF(Factorisation):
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
    search_space: ClassVar[dict[str, Search]] = Factorisation.search_space | {
        "gamma": Search.around(10),
        "network_reg": Search.around(10),
        "noise": Search.between(0, 0.8),
    }
    takes_features = True
    usual_rate, usual_visits, deviation = 0.085, 2_700_000, 0.045

    vector_reg: float | None = vector_reg_setting()
    hidden: int | tuple[int, ...] | None = setting(None, SIZES, "The size of each hidden layer.")
    beta: float = setting(0.1, NON_NEGATIVE, "The weight of the autoencoders' terms.")
    gamma: float = setting(140.0, NON_NEGATIVE, "The further weight of the mapping terms.")
    noise: float = setting(0.6, PROBABILITY, "The share of inputs hidden in each training step.")
    network_reg: float = setting(1.0, NON_NEGATIVE, "Multiplies the networks' usual penalties.")
    feature_reg: float | None = feature_reg_setting()

    user_biases_ = Learned[FloatVector]()
    item_biases_ = Learned[FloatVector]()

    @property
    def _sizes(self) -> tuple[int, ...]:
        return layer_sizes(self.hidden)

    def _usual_penalties(self, data: TrainingData) -> dict[str, float]:
        return {"reg": 0.007, "vector_reg": 0.4}

    def _stiffest_penalty(self) -> float:
        return super()._stiffest_penalty() + self.beta * self.gamma

    def _defaults(self, data: TrainingData) -> Settings:
        hidden = min(affordable_units(data, side, 127) for side in Side)
        return super()._defaults(data) | {"hidden": hidden, "feature_reg": 3.0}

    def seconds(self, data: TrainingData) -> float:
        return super().seconds(data) + sum(
            network_seconds(
                data, side, self._sizes, batch_size_for(data, side), chosen(self.epochs)
            )
            for side in Side
        )

    def memory(self, data: TrainingData) -> float:
        networks = sum(
            network_memory(data, side, self._sizes, batch_size_for(data, side), KEPT_RATINGS)
            for side in Side
        )
        return super().memory(data) + networks + 12 * self._width * sum(data.history.shape)

    def _network(self, data: TrainingData, side: Side) -> AutoencoderConfig:
        per_column = data.history.entries / data.history.shape[side.other]
        return AutoencoderConfig(
            sizes=self._sizes,
            activation=Activation.SIGMOID,
            link=Link(),
            noise=self.noise,
            reg=self.network_reg * 2.2 * per_column**0.75,
            feature_reg=chosen(self.feature_reg),
            batch_size=batch_size_for(data, side),
            learning_rate=0.0043
            * (127 / self._sizes[0]) ** 0.4
            * math.sqrt(20 / chosen(self.epochs)),
            epochs=chosen(self.epochs),
            weight=self.beta,
            kept_ratings=KEPT_RATINGS,
        )

    def _gradient_learner(self, data: TrainingData, weights: Weights) -> GradientLearner:
        return _Learner(self, data, weights)

    def _shapes(self, data: TrainingData) -> Shapes:
        shapes = {**super()._shapes(data), **data.bias_shapes()}
        for side in Side:
            own = network_shapes(data, side, self._sizes)
            own["mapping"] = self._sizes[-1] + 1, chosen(self.factors)
            own["bias_mapping"] = (self._sizes[-1] + 1,)
            shapes |= {f"{side}_{name}": shape for name, shape in own.items()}
        return shapes

    def _scorer(self, data: TrainingData, arrays: Parts) -> Scorer:
        return biased_scorer(data, arrays, arrays["user_factors"])


class _Mapping:
    """The term Σ strength (vector - code M)² of one side, for the network and for the vectors."""

    def __init__(
        self,
        weights: Weights,
        model: SemiAEMF,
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


class _Learner(BiasedLearner):
    reads_ratings_again = True

    def __init__(self, model: SemiAEMF, data: TrainingData, weights: Weights) -> None:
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
