"""Semi-Autoencoder MF (Zhang, Xue and Liu)."""

import math
from typing import ClassVar

from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.kernels.layout import Activation, FloatMatrix, FloatVector, Link, Rule
from fastrec.models.autoencoder.config import AutoencoderConfig
from fastrec.models.autoencoder.semi_ae import feature_reg_setting
from fastrec.models.autoencoder.sizing import NetworkSize, usual_batch_size, usual_units
from fastrec.models.factorisation.als import ImplicitALS
from fastrec.models.factorisation.base import FACTORS, Factorisation, vector_reg_setting
from fastrec.models.factorisation.biased import biased_scorer
from fastrec.models.factorisation.semi_ae_mf_learner import (
    MappingConfig,
    RankingLearner,
    SemiAEMFLearner,
)
from fastrec.models.gradients import HIDDEN, NOISE, GradientLearner
from fastrec.models.state import Learned
from fastrec.serving.scorer import Scorer
from fastrec.settings import NON_NEGATIVE, Search, Settings, chosen, setting
from fastrec.storage.fitted import Parts, Shapes
from fastrec.training.objectives import (
    RankingLoss,
    objective_setting,
    popularity_weight_setting,
    unseen_weight_setting,
)
from fastrec.training.parameters import Weights

KEPT_RATINGS = 40_000_000  # the most whose batches are cached; lower than for a single network
MAPPING_REG = 75.0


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
    by a row-wise RMSprop, and then the vectors through the ratings.

    Under the ranking objective there are no biases, and the score is p_u · q_i. With t the
    preferences, which are also the inputs x, and ‖·‖_w giving an unobserved cell a target of 0 and
    the weight `unseen_weight`:

        L = the loss of `MF` under ranking
          + β Σ_u ‖t_u - (h_u W₁ᵀ + b₁)‖²_w    + β Σ_i ‖t_i - (g_i W₂ᵀ + b₂)‖²_w
          + βγ Σ_u ‖p_u - (h_u, 1) M₁‖²        + βγ Σ_i ‖q_i - (g_i, 1) M₂‖²
          + β (the L2 penalties of V, W, F and M)

    An epoch then steps both networks, and solves for the vectors by alternating least squares.

    Parameters
    ----------
    objective : {"rating", "ranking"}, optional
        By default as for `MF`. Ranking takes `MF`'s factors, up to 128, and its `reg`, 16 `epochs`,
        and 0.02 as the networks' `learning_rate`. `vector_reg` and `gamma` are 0.8 and 3 times
        `MF`'s `vector_reg`.
    unseen_weight, popularity_weight : float, optional
        For ranking, as in `MF`.
    beta : float, default 0.1
        The weight of the autoencoders' terms; 0 leaves the loss of `BiasedSVD`, or of `MF`.
    gamma : float, optional
        The further weight of the mapping terms; by default 140.
    hidden : int or tuple of int, optional
        The size of each hidden layer. By default 127, or fewer on sparse data.
    noise : float, default 0.6
        The share of a network's inputs hidden in each training step.
    network_reg : float, default 1
        Multiplies the usual penalties of V, W and M.
    feature_reg : float, optional
        The L2 penalty on F; by default 3.
    reg, vector_reg : float, optional
        The vectors' penalties; by default 0.007 and 0.4, since the mapping terms regularise too.
    factors : int, optional
        By default 20.
    optimizer, learning_rate, calibrate, epochs
        As in `Factorisation`, which also has the settings of every `Model`.

    Attributes
    ----------
    user_biases_, item_biases_ : array
        b_u and b_i, in rating units. Ranking has none.
    user_factors_, item_factors_ : array of shape (ids, factors)
        p and q.
    user_mapping_, item_mapping_ : array of shape (hidden + 1, factors)
        The factors' part of M₁ and M₂. The networks' other arrays are named as in `SemiAE`, with
        "user_" or "item_" in front.
    trust_ : float array
        The calibrated shrinkage towards the biases; the other arrays already include it.
    """

    name = "semi-ae-mf"
    search_space: ClassVar[dict[str, Search]] = Factorisation.search_space | {
        "gamma": Search.around(10),
        "network_reg": Search.around(10),
        "noise": Search.between(0, 0.8),
    }
    takes_features = True
    usual_rate, usual_visits, deviation = 0.085, 2_700_000, 0.045

    factors: int | None = setting(None, *FACTORS)
    objective: str | None = objective_setting()
    unseen_weight: float | None = unseen_weight_setting()
    popularity_weight: float | None = popularity_weight_setting()
    vector_reg: float | None = vector_reg_setting()
    hidden: int | tuple[int, ...] | None = setting(None, *HIDDEN)
    beta: float = setting(0.1, NON_NEGATIVE, "The weight of the autoencoders' terms.")
    gamma: float | None = setting(None, NON_NEGATIVE, "The further weight of the mapping terms.")
    noise: float = setting(0.6, *NOISE)
    network_reg: float = setting(1.0, NON_NEGATIVE, "Multiplies the networks' usual penalties.")
    feature_reg: float | None = feature_reg_setting()

    user_biases_ = Learned[FloatVector]()
    item_biases_ = Learned[FloatVector]()
    user_mapping_ = Learned[FloatMatrix]()
    item_mapping_ = Learned[FloatMatrix]()

    def _size(self, data: TrainingData, side: Side) -> NetworkSize:
        return NetworkSize(data, side, chosen(self.hidden), usual_batch_size(data, side))

    def _rules(self, data: TrainingData) -> tuple[Rule, Rule]:
        return (Rule.ADAM, Rule.ADAM) if self.ranks(data) else (Rule.ROW_RMSPROP, Rule.ROW_RMSPROP)

    def _als(self) -> ImplicitALS:
        """The ranking model that a `beta` of 0 leaves."""
        return ImplicitALS(**{name: getattr(self, name) for name in ImplicitALS().get_params()})

    def _usual_penalties(self, data: TrainingData) -> dict[str, float]:
        return {"reg": 0.007, "vector_reg": 0.4, "gamma": 140.0}

    def _largest_penalty(self) -> float:
        return super()._largest_penalty() + self.beta * chosen(self.gamma)

    def _defaults(self, data: TrainingData) -> Settings:
        hidden = min(usual_units(data, side, 127) for side in Side)
        networks: Settings = {"hidden": hidden, "feature_reg": 3.0}
        if not self.ranks(data):
            return super()._defaults(data) | networks | {"objective": "rating", "factors": 20}
        plain = self._als()._defaults(data)
        usual = plain["vector_reg"]  # the mapping terms regularise too, so less of it is needed
        own: Settings = {"gamma": round(3 * usual, 3), "vector_reg": round(0.8 * usual, 3)}
        own |= {"epochs": 16, "learning_rate": 0.02, "factors": min(plain["factors"], 128)}
        return plain | networks | own

    def seconds(self, data: TrainingData) -> float:
        ranks, epochs = self.ranks(data), chosen(self.epochs)
        vectors = self._als().seconds(data) if ranks else super().seconds(data)
        return vectors + sum(self._size(data, side).seconds(epochs, ranks) for side in Side)

    def memory(self, data: TrainingData) -> float:
        vectors = self._als().memory(data) if self.ranks(data) else super().memory(data)
        networks = sum(
            self._size(data, side).memory(self._rules(data), KEPT_RATINGS) for side in Side
        )
        return vectors + networks + 12 * self._width * sum(data.history.shape)

    def _network(self, data: TrainingData, side: Side, is_warm: bool = False) -> AutoencoderConfig:
        size, epochs, ranks = self._size(data, side), chosen(self.epochs), self.ranks(data)
        per_column = data.history.entries / size.columns
        if ranks:
            reg, rate = self.network_reg * 0.1 * per_column**0.5, chosen(self.learning_rate)
        else:
            reg = self.network_reg * 2.2 * per_column**0.75
            rate = (
                0.0043
                * (127 / size.layers[0]) ** 0.4
                * math.sqrt(20 / epochs)
                * (0.2 if is_warm else 1)
            )
        return AutoencoderConfig(
            sizes=size.layers,
            activation=Activation.SIGMOID,
            link=Link(),
            noise=self.noise,
            reg=reg,
            feature_reg=chosen(self.feature_reg),
            batch_size=size.batch_size,
            learning_rate=rate,
            epochs=epochs,
            weight=self.beta,
            ranking=RankingLoss(chosen(self.unseen_weight), chosen(self.popularity_weight))
            if ranks
            else None,
            kept_ratings=KEPT_RATINGS,
            rules=self._rules(data),
        )

    def _gradient_learner(self, data: TrainingData, weights: Weights) -> GradientLearner:
        networks = [self._network(data, side, bool(weights.start)) for side in Side]
        strength = self.beta * chosen(self.gamma)
        mapping = MappingConfig(strength, self.beta * self.network_reg * MAPPING_REG)
        if self.ranks(data):
            vectors = chosen(networks[0].ranking), chosen(self.factors), self._penalties()
            return RankingLearner(*vectors, networks, mapping, data, weights)
        return SemiAEMFLearner(self._config(data), networks, mapping, data, weights)

    def _shapes(self, data: TrainingData) -> Shapes:
        has_biases = not self.ranks(data)
        shapes = {**super()._shapes(data), **(data.bias_shapes() if has_biases else {})}
        for side in Side:
            size = self._size(data, side)
            units = size.layers[-1] + 1
            own = {**size.shapes(), "mapping": (units, self.factors)}
            if has_biases:
                own["bias_mapping"] = (units,)
            shapes |= {f"{side}_{name}": shape for name, shape in own.items()}
        return shapes

    def _scorer(self, data: TrainingData, learned: Parts) -> Scorer:
        if self.ranks(data):
            return self._als()._scorer(data, learned)
        return biased_scorer(data, learned, learned["user_factors"])
