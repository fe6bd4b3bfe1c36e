"""What the models that score from a user's history share."""

from dataclasses import replace
from typing import ClassVar

from fastrec.data import splits
from fastrec.data.ratings import RatingSet
from fastrec.data.training_data import TrainingData
from fastrec.kernels.layout import FloatMatrix
from fastrec.models import shrinking
from fastrec.models.base import Model
from fastrec.models.item_item.filter_scorer import FilterScorer
from fastrec.models.item_item.scorer import ItemItemScorer, Weighting
from fastrec.serving.predictor import Predictor
from fastrec.serving.scorer import Scorer
from fastrec.settings import NON_NEGATIVE, Settings, setting
from fastrec.storage.fitted import Parts
from fastrec.storage.tensors import Tensors
from fastrec.training.objectives import popularity_weight_setting, ranking_only
from fastrec.training.shortlists import LISTED, Shortlists
from fastrec.training.validation import HeldOut, Trial, split_setting

_RECENCIES = 0.0, 0.25, 0.5, 0.75, 1.0, 1.5, 2.5


class ItemItem(Model):
    """The base of the models that score a user as a weighted history times item-to-item weights.

        s_u = (1 - π) t_u B + π share        t_ui = preference_ui (1 + age_ui)^-recency

    An item's age is how many of the user's items came after it; those with one time share their
    mean age. An item's share is that of the users who liked it.

    Parameters
    ----------
    recency : float, optional
        By default validation rows choose it if `split` is by time or by last, and otherwise it is
        0, which ignores the order.
    popularity_weight : float, optional
        π. By default it is 0, but on small, sparse or skewed data validation rows choose it.
    split : {"random", "user", "time", "last"}, optional
        How those rows are held out. By default by time for events with times, and else at random.
    objective : {"ranking"}
        It only ranks.
    epochs, patience, seed, threads, device, include_seen
        As in `Model`.
    """

    usual_recency: ClassVar[float] = 0.0

    objective: str = ranking_only()
    recency: float | None = setting(None, NON_NEGATIVE, "How much more the latest items count.")
    popularity_weight: float | None = popularity_weight_setting()
    split: str | None = split_setting()

    def _defaults(self, data: TrainingData) -> Settings:
        return {"recency": self.usual_recency, "popularity_weight": 0.0}

    @property
    def _weighting(self) -> Weighting:
        return Weighting(self.recency or 0.0, self.popularity_weight or 0.0)

    def _mapped_scorer(self, data: TrainingData, learned: Parts, laid_out: Tensors) -> Scorer:
        return FilterScorer.of(data, self._weighting, **learned, mapped=laid_out)

    def _validated(self, ratings: RatingSet, data: TrainingData, split: str) -> Settings:
        if self.recency is not None or split not in splits.ORDERED:
            return super()._validated(ratings, data, split)
        if not (trial := Trial.for_lists(ratings, self.seed, self.include_seen, split)):
            return {}
        plain = self.clone(recency=0.0, popularity_weight=0.0).fit(trial.training)
        recency, lists, scores = self._best_recency(plain.predictor, trial.rows)
        if not (shrinking.is_open(self) and shrinking.is_thin(data)):
            return {"recency": recency}
        return {
            "recency": recency,
            "popularity_weight": shrinking.best_weight(lists, scores, trial.data),
        }

    def _best_recency(
        self, plain: Predictor, rows: HeldOut
    ) -> tuple[float, Shortlists, FloatMatrix]:
        """With the shortlists that it was measured on, and its scores of those."""
        device = self.open_device()
        tried = {each: with_recency(plain, each) for each in _RECENCIES}
        lists = Shortlists.beside_popular([tried[0.25], tried[1.5]], rows, device, 4000)
        scores = {each: lists.scores(tried[each], device) for each in tried}
        best = max(scores, key=lambda each: lists.ndcg(scores[each], LISTED))
        return best, lists, scores[best]


def with_recency(predictor: Predictor, recency: float) -> Predictor:
    scorer = predictor.scorer
    assert isinstance(scorer, ItemItemScorer)
    return replace(predictor, scorer=replace(scorer, weighting=Weighting(recency)))
