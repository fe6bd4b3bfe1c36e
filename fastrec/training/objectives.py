"""The ranking objective: Σ_observed (t - s)² + w Σ_unobserved s², for preferences t and scores s.

It equals (1 - w) Σ_observed (t / (1 - w) - s)² + w Σ_all s² less a constant, and the last sum is a
product of two Gram matrices, so nothing has the size of users × items.
See Hu, Koren and Volinsky (2008).
"""

from dataclasses import dataclass

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.shards import Matrix
from fastrec.data.training_data import TrainingData
from fastrec.kernels.layout import FloatVector, Link
from fastrec.settings import FRACTION, PROBABILITY, one_of, setting


@dataclass(frozen=True)
class RankingLoss:
    unseen_weight: float  # w
    popularity_weight: float = 0.0  # acts on what was learned, and has no part in the loss

    @property
    def link(self) -> Link:
        """With `targets`, its squared error is the sum over the observed cells."""
        return Link(gain=(1 - self.unseen_weight) ** 0.5)

    def targets(self, preferences: FloatVector) -> FloatVector:
        return preferences / preferences.dtype.type(self.link.gain)

    def surplus(self, targets: Matrix) -> float:
        """The constant by which the two sums exceed the objective."""
        return sum_of_squares(targets) * self.unseen_weight


def unseen_weight_setting() -> float | None:
    return setting(None, FRACTION, "In ranking, the weight of a pair without a rating.")


def usual_unseen_weight(data: TrainingData, slope: float = 2.0) -> float:
    """The sparser the data, the less it says that a user has not had an item."""
    return float(f"{min(max(slope * data.density**0.5, 0.04), 0.33):.2g}")


def popularity_weight_setting() -> float | None:
    return setting(None, PROBABILITY, "In ranking, the part of a score that is popularity.")


def objective_setting() -> str | None:
    """Declare the setting `objective` of a model that can either predict ratings or rank."""
    meaning = "rating, or ranking: the default without ratings."
    return setting(None, one_of("rating", "ranking"), meaning)


def ranking_only() -> str:
    """Declare the setting `objective` of a model that makes lists and predicts no ratings.

    Returns
    -------
    A setting whose one value is "ranking", for `objective: str = fastrec.ranking_only()`.
    """
    return setting("ranking", one_of("ranking"), "It only ranks.")


def sum_of_squares(matrix: Matrix) -> float:
    return sum(matrix.collect(lambda _: _sum_of_squares))


def _sum_of_squares(part: Csr) -> float:
    return float(np.einsum("i,i", part.values, part.values, dtype=np.float64))
