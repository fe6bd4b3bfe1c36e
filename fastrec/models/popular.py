"""The same list for everyone: the yardstick that a personal list must beat."""

import numpy as np

from fastrec.data.training_data import TrainingData
from fastrec.kernels.layout import (
    Offsets,
)
from fastrec.models.base import Model
from fastrec.models.state import Learned
from fastrec.serving.popularity import PopularityScorer, RecentLikes, best_half_life
from fastrec.serving.scorer import Scorer
from fastrec.settings import NON_NEGATIVE, Settings, chosen, setting
from fastrec.storage.fitted import Dense, Parts, Shapes
from fastrec.training.objectives import ranking_only


class Popular(Model):
    """Each item's score is the number of users who liked it, with recent likes counting more.

        s_ui = Σ_v 2^(-(now - time_vi) / half_life)        for r_vi in the top quarter of the scale

    For events, every pair with a strength above 0 counts, at its latest time. Now is the latest
    time that the model has seen. `update` keeps the counts current.

    Parameters
    ----------
    half_life : float, optional
        In the unit of the times, which for dates is seconds; 0 counts all likes alike. By default,
        the latest tenth of the likes chooses it, and without times it is 0.
    objective : {"ranking"}
        It only ranks.
    epochs, patience, seed, threads, device, include_seen
        As in `Model`.

    Attributes
    ----------
    likes_ : array of int64
        Each item's plain count when it was fitted.
    """

    name = "popular"
    takes_cluster = needs_events = True

    objective: str = ranking_only()
    half_life: float | None = setting(None, NON_NEGATIVE, "The time in which a like fades to half.")

    likes_ = Learned[Offsets]()

    def _defaults(self, data: TrainingData) -> Settings:
        return {"half_life": best_half_life(data) if self.half_life is None else self.half_life}

    def _learn(self, data: TrainingData) -> Parts:
        return {"likes": data.likes()}

    def _shapes(self, data: TrainingData) -> Shapes:
        return {"likes": Dense((len(data.items),), np.int64)}

    def _scorer(self, data: TrainingData, learned: Parts) -> Scorer:
        return PopularityScorer(RecentLikes.of(data, [chosen(self.half_life)], data.scale.liked))
