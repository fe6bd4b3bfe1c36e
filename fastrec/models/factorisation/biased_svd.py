"""Matrix factorisation with biases (Koren, Bell and Volinsky 2009)."""

from fastrec.data.training_data import TrainingData
from fastrec.kernels.layout import FloatVector
from fastrec.models.factorisation.base import Factorisation, vector_reg_setting
from fastrec.models.factorisation.biased import BiasedLearner, biased_scorer
from fastrec.models.gradients import GradientLearner
from fastrec.models.state import Learned
from fastrec.serving.scorer import Scorer
from fastrec.storage.fitted import Parts, Shapes
from fastrec.training.parameters import Weights


class BiasedSVD(Factorisation):
    """Biases plus the dot product of a user's and an item's vector.

        r̂ = μ + b_u + b_i + p_u · q_i

    The loss is `Factorisation`'s. Biases have `reg` too, and the baseline's penalties in place of
    `vector_reg`. An unknown id has a bias and a vector of 0.
    """

    name = "biased-svd"

    vector_reg: float | None = vector_reg_setting()

    user_biases_ = Learned[FloatVector]()
    item_biases_ = Learned[FloatVector]()

    def _gradient_learner(self, data: TrainingData, weights: Weights) -> GradientLearner:
        return BiasedLearner(self._config(data), data, weights)

    def _shapes(self, data: TrainingData) -> Shapes:
        return {**super()._shapes(data), **data.bias_shapes()}

    def _scorer(self, data: TrainingData, arrays: Parts) -> Scorer:
        return biased_scorer(data, arrays, arrays["user_factors"])
