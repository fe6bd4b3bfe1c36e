"""The same list for everyone: the yardstick that a personal list must beat."""

import numpy as np

from fastrec.data.training_data import TrainingData
from fastrec.kernels.layout import (
    Offsets,
)
from fastrec.models.base import Model
from fastrec.models.state import Learned
from fastrec.serving.history import History
from fastrec.serving.popularity import PopularityScorer
from fastrec.serving.scorer import Scorer
from fastrec.storage.fitted import Dense, Parts, Shapes
from fastrec.training.objectives import ranking_only


class Popular(Model):
    """Each item's score is the number of users who liked it.

        s_ui = |{v : r_vi is in the top quarter of the scale}|

    For events, every pair with a strength above 0 counts. `update` keeps the counts current.

    Parameters
    ----------
    objective : {"ranking"}
        It only ranks.
    epochs, patience, seed, threads, device, include_seen
        As in `Model`.

    Attributes
    ----------
    likes_ : array of int64
        Each item's count when it was fitted.
    """

    name = "popular"
    takes_cluster = True

    objective: str = ranking_only()

    likes_ = Learned[Offsets]()

    def _learn(self, data: TrainingData) -> Parts:
        return {"likes": data.likes()}

    def _shapes(self, data: TrainingData) -> Shapes:
        return {"likes": Dense((len(data.items),), np.int64)}

    def _scorer(self, data: TrainingData, learned: Parts) -> Scorer:
        return PopularityScorer(learned["likes"], data.scale.liked, History(data.history))
