"""The ranking objective: Σ_observed (t - s)² + w Σ_unobserved s², for preferences t and scores s.

It equals (1 - w) Σ_observed (t / (1 - w) - s)² + w Σ_all s² less a constant, and the last sum is a
product of two Gram matrices, so nothing has the size of users × items.
See Hu, Koren and Volinsky (2008).
"""

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.scale import UNSEEN_WEIGHT
from fastrec.data.shards import Matrix
from fastrec.kernels.layout import FloatVector, Link
from fastrec.settings import one_of, setting

_ROOT = (1 - UNSEEN_WEIGHT) ** 0.5
OBSERVED_LINK = Link(gain=_ROOT)  # with `observed_targets`, its squared error is the first sum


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


def observed_targets(preferences: FloatVector) -> FloatVector:
    return preferences / preferences.dtype.type(_ROOT)


def sum_of_squares(matrix: Matrix) -> float:
    return sum(matrix.collect(lambda _: _sum_of_squares))


def _sum_of_squares(part: Csr) -> float:
    return float(np.einsum("i,i", part.values, part.values, dtype=np.float64))


def surplus(targets: Matrix) -> float:
    """The constant by which the two sums exceed the objective, from the `observed_targets`."""
    return sum_of_squares(targets) * UNSEEN_WEIGHT
