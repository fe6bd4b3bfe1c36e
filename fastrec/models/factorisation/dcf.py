"""Deep collaborative filtering in its mDA-CF form (Li, Kawale and Fu, CIKM 2015)."""

from typing import ClassVar

from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.kernels.layout import FloatMatrix, Link, padded
from fastrec.models.factorisation.base import Factorisation, vector_reg_setting
from fastrec.models.factorisation.dcf_learner import DCFLearner
from fastrec.models.factorisation.unbiased import mean_link, unbiased_scorer
from fastrec.models.gradients import NOISE
from fastrec.models.state import Learned
from fastrec.serving.scorer import Scorer
from fastrec.settings import NON_NEGATIVE, Search, chosen, setting
from fastrec.storage.fitted import Parts, Shapes
from fastrec.training.parameters import Weights


class DCF(Factorisation):
    """MF coupled to a marginalised denoising autoencoder of each side's features.

        r̂ = p_u · q_i
        L = the loss of `MF` + Σ_sides [E‖X - W X̃‖² + coupling ‖P Uᵀ - W X‖²]

    X is features by ids, U is that side's vectors, and X̃ drops each feature with probability
    `noise`. With s = 1 - noise, λ = `coupling` and C = X Xᵀ, an epoch sets

        P = W X U (UᵀU)⁺        W = (s C + λ P Uᵀ Xᵀ) (s² C + s (1 - s) diag C + λ C)⁺

    and then steps U by the gradient of the coupling and of each rating.

    Parameters
    ----------
    coupling : float, default 1
        The weight of the features' pull on the vectors.
    noise : float, default 0.3
        The share of the features that X̃ drops.
    reg, vector_reg : float, optional
        The L2 penalties for each rating and for each vector; by default 0.033 and 3.
    factors, optimizer, learning_rate, calibrate, epochs
        As in `Factorisation`, which also has the settings of every `Model`.

    Attributes
    ----------
    user_factors_, item_factors_ : array of shape (ids, factors)
        p and q.
    user_denoiser_, item_denoiser_ : array of shape (features, features)
        W, for a side that has features.
    user_projection_, item_projection_ : array of shape (features, factors)
        P, likewise.
    trust_ : float array
        The calibrated shrinkage towards the biases; the other arrays already include it.
    """

    name = "dcf"
    search_space: ClassVar[dict[str, Search]] = Factorisation.search_space | {
        "coupling": Search.around(30),
        "noise": Search.between(0, 0.8),
    }
    takes_features = True
    usual_rate, usual_visits = 0.06, 1_500_000

    vector_reg: float | None = vector_reg_setting()
    coupling: float = setting(1.0, NON_NEGATIVE, "The weight of the features' pull on the vectors.")
    noise: float = setting(0.3, *NOISE)

    user_denoiser_ = Learned[FloatMatrix]()
    item_denoiser_ = Learned[FloatMatrix]()
    user_projection_ = Learned[FloatMatrix]()
    item_projection_ = Learned[FloatMatrix]()

    def _link(self, data: TrainingData) -> Link:
        return mean_link(data)

    def _scorer(self, data: TrainingData, learned: Parts) -> Scorer:
        return unbiased_scorer(data, learned, mean_link(data), data.scale.spread)

    def _usual_penalties(self, data: TrainingData) -> dict[str, float]:
        return {"reg": 0.033, "vector_reg": 3.0}

    def memory(self, data: TrainingData) -> float:
        coupled = sum(data.history.shape[side] for side in Side if data.features[side])
        return super().memory(data) + 12 * padded(chosen(self.factors)) * coupled

    def _gradient_learner(self, data: TrainingData, weights: Weights) -> DCFLearner:
        return DCFLearner(self._config(data), self.coupling, self.noise, data, weights)

    def _shapes(self, data: TrainingData) -> Shapes:
        shapes = dict(super()._shapes(data))
        for side, features in zip(Side, data.features, strict=True):
            if features:
                shapes[f"{side}_denoiser"] = features.width, features.width
                shapes[f"{side}_projection"] = features.width, self.factors
        return shapes
