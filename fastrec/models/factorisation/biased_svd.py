"""Matrix factorisation with biases (Koren, Bell and Volinsky 2009)."""

from fastrec.data.training_data import TrainingData
from fastrec.kernels.layout import FloatVector
from fastrec.models.factorisation.base import Factorisation, vector_reg_setting
from fastrec.models.factorisation.biased import BiasedLearner, biased_scorer
from fastrec.models.state import Learned
from fastrec.serving.scorer import Scorer
from fastrec.storage.fitted import Parts, Shapes
from fastrec.training.parameters import Weights


class BiasedSVD(Factorisation):
    """Biases plus the dot product of a user's and an item's vector.

        r̂ = μ + b_u + b_i + p_u · q_i

    The loss is `Factorisation`'s. Biases have `reg` too, and the baseline's penalties in place of
    `vector_reg`. An unknown id has a bias and a vector of 0.

    Parameters
    ----------
    factors, reg, vector_reg, optimizer, learning_rate, calibrate, epochs
        As in `Factorisation`, which also has the settings of every `Model`.

    Attributes
    ----------
    user_biases_, item_biases_ : array
        b_u and b_i, in rating units.
    user_factors_, item_factors_ : array of shape (ids, factors)
        p and q.
    trust_ : float array
        The calibrated shrinkage towards the biases; the other arrays already include it.

    Examples
    --------
    >>> fastrec.BiasedSVD(factors=8).fit(fastrec.synthetic_ratings()).item_factors_.shape[1]
    8
    """

    name = "biased-svd"

    vector_reg: float | None = vector_reg_setting()

    user_biases_ = Learned[FloatVector]()
    item_biases_ = Learned[FloatVector]()

    def _gradient_learner(self, data: TrainingData, weights: Weights) -> BiasedLearner:
        return BiasedLearner(self._config(data), data, weights)

    def _shapes(self, data: TrainingData) -> Shapes:
        return {**super()._shapes(data), **data.bias_shapes()}

    def _scorer(self, data: TrainingData, learned: Parts) -> Scorer:
        return biased_scorer(data, learned, learned["user_factors"])
