"""Plain matrix factorisation, for ratings or for ranking."""

from dataclasses import dataclass
from typing import Any

from fastrec.fitted import TrainingData
from fastrec.kernels.layout import Link, padded
from fastrec.models.factorisation.als import AlsLearner
from fastrec.models.factorisation.unbiased import LinearMF
from fastrec.models.gradient import GradientLearner
from fastrec.settings import SIZE, setting
from fastrec.training.objectives import objective_setting
from fastrec.training.parameters import Weights


@dataclass(kw_only=True, eq=False, repr=False)
class MF(LinearMF):
    """The dot product of a user's and an item's vector.

    For ratings it is `LinearMF`. Under the ranking objective it is implicit ALS (Hu, Koren and
    Volinsky 2008), which needs no learning rate. With t the preferences:

        L = Σ_observed (t - p_u · q_i)² + ⅓ Σ_unobserved (p_u · q_i)² + `Factorisation`'s penalties
    """

    name = "mf"

    factors: int = setting(None, SIZE, "The length of each user's and item's vector.")
    objective: str = objective_setting()

    def link(self, data: TrainingData) -> Link:
        return Link() if self.ranks(data) else super().link(data)

    def unit(self, data: TrainingData) -> float:
        return 1.0 if self.ranks(data) else super().unit(data)

    def _defaults(self, data: TrainingData) -> dict[str, Any]:
        if not self.ranks(data):
            return super()._defaults(data) | {"factors": 20, "objective": "rating"}
        usual_count = 2 * data.history.entries / sum(data.history.shape)
        vector_reg = float(f"{0.7 * usual_count**0.5:.3g}")
        return {
            "factors": 64,
            "objective": "ranking",
            "epochs": 8,
            "reg": 0.005,
            "vector_reg": vector_reg,
        }

    def seconds(self, data: TrainingData) -> float:
        if not self.ranks(data):
            return super().seconds(data)
        work = 6e-10 * data.history.entries + 2e-10 * sum(data.history.shape) * self.factors
        return self.epochs * self.factors * work

    def memory(self, data: TrainingData) -> float:
        if not self.ranks(data):
            return super().memory(data)
        return 22 * data.local_ratings + 24 * padded(self.factors) * sum(data.history.shape)

    def _gradient_learner(self, data: TrainingData, weights: Weights) -> GradientLearner:
        if self.ranks(data):
            return AlsLearner(data, weights, self.factors, self.reg, self.vector_reg)
        return super()._gradient_learner(data, weights)

    def _remedy(self) -> str:
        return super()._remedy() if self.objective == "rating" else "raise --vector-reg"
