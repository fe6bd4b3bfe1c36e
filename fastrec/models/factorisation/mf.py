"""Plain matrix factorisation."""

from fastrec.data.training_data import TrainingData
from fastrec.kernels.layout import Link
from fastrec.models.base import Model
from fastrec.models.factorisation.als import ImplicitALS
from fastrec.models.factorisation.base import FACTORS, Factorisation, vector_reg_setting
from fastrec.models.factorisation.unbiased import UnbiasedLearner, mean_link, unbiased_scorer
from fastrec.serving.scorer import Scorer
from fastrec.settings import Settings, setting
from fastrec.storage.fitted import Parts
from fastrec.training.objectives import (
    objective_setting,
    popularity_weight_setting,
    unseen_weight_setting,
)
from fastrec.training.parameters import Weights


class MF(Factorisation):
    """The dot product of a user's and an item's vector.

        r̂ = p_u · q_i

    The loss is `Factorisation`'s. The first factor, or the first two where the mean rating is near
    0, does the work of biases: it is pulled towards values that predict the mean, by the baseline's
    penalties. An unknown id has the mean vector of the training ratings.

    Under the ranking objective it is fitted by alternating least squares (`ImplicitALS`), which
    needs no learning rate. With t the preferences, and the same penalties:

        L = Σ_observed (t - p_u · q_i)² + unseen_weight Σ_unobserved (p_u · q_i)²

    Parameters
    ----------
    objective : {"rating", "ranking"}, optional
        By default "rating", or "ranking" for data without ratings. Ranking has its own defaults:
        6 `epochs`, and the sparser the data, the higher a `reg` and the lower a `vector_reg`.
    factors : int, optional
        By default 20. For ranking it is from 96 on dense data to 256 on sparse, and fewer where
        there are very few or very many ids.
    unseen_weight : float, optional
        By default 2 √density, from 0.04 to 0.33.
    popularity_weight : float, optional
        With this as π, a ranking score is (1 - π) p_u · q_i plus π times the share of the users who
        liked the item; the last factor then holds that term. By default it is 0, but on small,
        sparse or skewed data without a given `reg`, validation rows choose it.
    reg, vector_reg, optimizer, learning_rate, calibrate, epochs
        As in `Factorisation`, which also has the settings of every `Model`.

    Attributes
    ----------
    user_factors_, item_factors_ : array of shape (ids, factors)
        p and q.
    trust_ : float array
        The calibrated shrinkage towards the biases, or 1 - π; the other arrays already include it.
    """

    name = "mf"

    factors: int | None = setting(None, *FACTORS)
    vector_reg: float | None = vector_reg_setting()
    objective: str | None = objective_setting()
    unseen_weight: float | None = unseen_weight_setting()
    popularity_weight: float | None = popularity_weight_setting()

    def _algorithm(self, data: TrainingData) -> type[Model]:
        return ImplicitALS if self.ranks(data) else type(self)

    def _defaults(self, data: TrainingData) -> Settings:
        return super()._defaults(data) | {"factors": 20, "objective": "rating"}

    def _gradient_learner(self, data: TrainingData, weights: Weights) -> UnbiasedLearner:
        return UnbiasedLearner(self._config(data), data.scale.spread, data, weights)

    def _link(self, data: TrainingData) -> Link:
        return mean_link(data)

    def _scorer(self, data: TrainingData, learned: Parts) -> Scorer:
        return unbiased_scorer(data, learned, mean_link(data), data.scale.spread)
