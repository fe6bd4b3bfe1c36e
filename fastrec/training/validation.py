"""Ratings that a model has not seen, by which a fit picks its epoch and `evaluate` measures."""

from dataclasses import dataclass
from typing import Self, TypeAlias, TypeVar, cast

import numpy as np

from fastrec.data import splits
from fastrec.data.ids import Side, distinct_integers
from fastrec.data.inputs import RatingsLike
from fastrec.data.ratings import Ratings, RatingSet
from fastrec.data.training_data import TrainingData
from fastrec.errors import DataError
from fastrec.io.convert import as_ratings
from fastrec.kernels.device import Device
from fastrec.kernels.layout import FloatVector, Indices, Integers
from fastrec.metrics import list_metrics
from fastrec.serving.codes import UNKNOWN, Ids
from fastrec.serving.predictor import Predictor
from fastrec.serving.top_n import Ranker, RecommendOptions

Training = TypeVar("Training", bound=RatingSet)
Validation: TypeAlias = "splits.Size | RatingsLike"


def hold_out(
    ratings: Training, validation: Validation, seed: int, by: str = "random"
) -> tuple[Training, Ratings]:
    """Training and validation rows. `validation` is what `split` takes, or the rows themselves."""
    if not splits.is_size(validation):
        return ratings, as_ratings(cast("RatingsLike", validation))
    splits.checked_kind("validation", validation, by)
    return ratings.hold_out(validation, seed, by)


@dataclass(frozen=True, eq=False)
class Relevant:
    """The held-out pairs that a list should contain."""

    users: Integers  # those with such a pair, by their codes in the held-out ratings
    rows: Indices  # each pair's user, by position in `users`
    items: Indices  # each pair's item, by its code in the model


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Ratings, and their distinct ids in the codes of a model."""

    ratings: Ratings
    users: Ids
    items: Ids
    include_seen: bool = False  # whether the lists that they measure may repeat a user's items

    @classmethod
    def of(cls, ratings: Ratings, data: TrainingData, include_seen: bool = False) -> Self:
        ratings = ratings.pairs()
        users, items = (
            Ids.of(ids, np.arange(len(ids)), data, side)
            for side, ids in zip(Side, (ratings.users, ratings.items), strict=True)
        )
        if np.all(users.codes == UNKNOWN) and np.all(items.codes == UNKNOWN):
            raise DataError(
                "no user and no item of the held-out ratings is in the training data; "
                "check that both spell their ids alike and have their columns in the same order"
            )
        return cls(ratings, users, items, include_seen)

    def residuals(self, predictor: Predictor, device: Device) -> FloatVector:
        matrix = self.ratings.by_user
        pairs = self.users.take(matrix.entry_rows()), self.items.take(matrix.indices)
        return predictor.predict(device, *pairs) - matrix.values

    def relevant(self, least: float) -> Relevant:
        """The ratings from `least` up, or all rows of data without ratings."""
        matrix = self.ratings.by_user
        entries = np.flatnonzero((not self.ratings.rated) | (matrix.values >= np.float32(least)))
        users, rows = distinct_integers(matrix.entry_rows()[entries])
        return Relevant(users, rows, self.items.codes[matrix.indices[entries]])

    def liked(self, data: TrainingData) -> Relevant:
        """The pairs in the top quarter of the scale. There must be some."""
        if not len((relevant := self.relevant(data.scale.liked)).users):
            raise DataError("no validation rating is high enough to count as liked")
        return relevant

    def list_metrics(self, ranker: Ranker, device: Device, relevant: Relevant) -> dict[str, float]:
        lists, _ = ranker.lists(device, self.users.take(relevant.users))
        catalogue = len(ranker.predictor.data.items)
        return list_metrics(lists, relevant.rows, relevant.items, catalogue, ranker.options.n)

    def error(self, predictor: Predictor, device: Device) -> float:
        """The RMSE, or under the ranking objective 1 - nDCG@10."""
        if not predictor.ranks and self.ratings.rated:
            return float(np.sqrt(np.mean(self.residuals(predictor, device) ** 2)))
        ranker = Ranker(predictor, RecommendOptions(10, include_seen=self.include_seen))
        return 1 - self.list_metrics(ranker, device, self.liked(predictor.data))["ndcg"]
