"""Semi-Autoencoder MF (Zhang, Xue and Liu)."""

import math
from typing import ClassVar

from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.kernels.layout import (
    Activation,
    FloatVector,
    Link,
)
from fastrec.models.autoencoder.autoencoder import AutoencoderConfig
from fastrec.models.autoencoder.semi_ae import feature_reg_setting
from fastrec.models.autoencoder.sizing import (
    affordable_units,
    batch_size_for,
    layer_sizes,
    network_memory,
    network_seconds,
    network_shapes,
)
from fastrec.models.factorisation.base import Factorisation, vector_reg_setting
from fastrec.models.factorisation.biased import biased_scorer
from fastrec.models.factorisation.semi_ae_mf_learner import SemiAEMFLearner
from fastrec.models.gradients import GradientLearner
from fastrec.models.state import Learned
from fastrec.serving.scorer import Scorer
from fastrec.settings import NON_NEGATIVE, PROBABILITY, SIZES, Search, Settings, chosen, setting
from fastrec.storage.fitted import Parts, Shapes
from fastrec.training.parameters import Weights

KEPT_RATINGS = 40_000_000  # fewer than a single network keeps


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
        return SemiAEMFLearner(self, data, weights)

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
