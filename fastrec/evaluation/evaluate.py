"""How well a model predicts, and ranks, ratings that it has not seen."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from fastrec.data.csr import positions
from fastrec.data.ids import Vocabulary, distinct_integers
from fastrec.data.ratings import Ratings, RatingSet
from fastrec.errors import DataError, FastrecWarning
from fastrec.fitted import TrainingData
from fastrec.io.convert import as_ratings
from fastrec.kernels.device import Device
from fastrec.kernels.layout import Array, Link
from fastrec.metrics import list_metrics
from fastrec.serving.codes import UNKNOWN, Ids
from fastrec.serving.embedding import EmbeddingScorer
from fastrec.serving.factor_matrices import FactorMatrices
from fastrec.serving.predictor import Predictor
from fastrec.serving.top_n import Ranker, RecommendOptions
from fastrec.settings import COUNT, FRACTION, real

_MOST_UNASKED_CELLS = 2e10  # test users × items that a rating model ranks without being asked
_CHUNK = 1 << 22
Training = TypeVar("Training", bound=RatingSet)
_ANY_NUMBER = real("a number", lambda value: bool(np.isfinite(value)))


class Measurable(Protocol):
    """What `evaluate` needs of a fitted model."""

    def open_device(self) -> Device: ...

    def ranker(self, n: int, popularity: float | None) -> Ranker: ...

    def overrides(self, method: str) -> bool: ...

    def predict(self, users: Any, items: Any) -> Any: ...

    def recommend(self, users: Any, n: int) -> Any: ...

    def recommend_array(self, users: Any, n: int) -> tuple[Array, Array]: ...


def hold_out(ratings: Training, validation: Any, seed: int) -> tuple[Training, Any]:
    """Training and validation rows, where `validation` is a fraction or the rows themselves."""
    if not isinstance(validation, int | float | np.floating):
        return ratings, validation
    FRACTION.check("validation", validation)
    return ratings.hold_out(float(validation), seed)


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Ratings, and their distinct ids in the codes of a model."""

    ratings: Ratings
    users: Ids
    items: Ids

    @classmethod
    def of(cls, data: Any, known: TrainingData) -> Self:
        ratings = as_ratings(data)
        users, items = (
            Ids.of(ids, np.arange(len(ids)), known, side)
            for side, ids in enumerate((ratings.users, ratings.items))
        )
        if np.all(users.codes == UNKNOWN) and np.all(items.codes == UNKNOWN):
            raise DataError(
                "no user and no item of the held-out ratings is in the training data; "
                "check that both spell their ids alike and have their columns in the same order"
            )
        return cls(ratings, users, items)

    def counts(self) -> dict[str, float]:
        users = np.repeat(self.users.codes < 0, self.ratings.by_user.row_counts())
        items = (self.items.codes < 0)[self.ratings.by_user.indices]
        return {
            "rows": len(users),
            "unseen": int(np.count_nonzero(users | items)),
            "unseen_users": int(np.count_nonzero(users)),
            "unseen_items": int(np.count_nonzero(items)),
        }

    def residuals(self, predictor: Predictor, device: Device) -> Array:
        matrix = self.ratings.by_user
        pairs = self.users.take(matrix.entry_rows()), self.items.take(matrix.indices)
        residuals: Array = predictor.predict(device, *pairs) - matrix.values
        return residuals

    def _from(self, least: float) -> Array:
        return np.flatnonzero(
            (not self.ratings.rated) | (self.ratings.by_user.values >= np.float32(least))
        )

    def relevant(self, least: float) -> tuple[Ids, tuple[Array, Array]]:
        """The users with a rating from `least` up, and those pairs, by position among them."""
        if not len(rows := self._from(least)):
            raise DataError("no validation rating is high enough to count as liked")
        distinct, users = distinct_integers(self.ratings.by_user.entry_rows()[rows])
        return self.users.take(distinct), (
            users,
            self.items.codes[self.ratings.by_user.indices[rows]],
        )

    def has_relevant(self, least: float) -> bool:
        return len(self._from(least)) > 0

    def relevant_users(self, least: float) -> Array:
        """The ids of the users of `relevant`."""
        users: Array = self.ratings.users.labels[
            np.unique(self.ratings.by_user.entry_rows()[self._from(least)])
        ]
        return users

    def lists(self, ranker: Ranker, device: Device, relevant: float) -> dict[str, float]:
        users, pairs = self.relevant(relevant)
        lists, _ = ranker.lists(device, users)
        return list_metrics(lists, *pairs, len(ranker.predictor.data.items), ranker.choice.n)

    def validation_error(self, predictor: Predictor, device: Device) -> float:
        """The RMSE, or under the ranking objective 1 - nDCG@10."""
        if not predictor.ranks and self.ratings.rated:
            return _errors(self.residuals(predictor, device))["rmse"]
        return (
            1
            - self.lists(
                Ranker(predictor, RecommendOptions(10, 0.0)), device, predictor.data.scale.liked
            )["ndcg"]
        )


def _errors(residuals: Array) -> dict[str, float]:
    return {"rmse": float(np.sqrt(np.mean(residuals**2))), "mae": float(np.mean(np.abs(residuals)))}


def _own_residuals(model: Measurable, test: Ratings) -> Array:
    """By a subclass's `predict`."""
    users, items = test.users.labels[test.user_codes], test.items.labels[test.item_codes]
    with warnings.catch_warnings(action="ignore", category=FastrecWarning):  # `unseen` counts them
        residuals: Array = np.asarray(model.predict(users, items)) - test.values
    return residuals


def _own_lists(
    model: Measurable, known: TrainingData, users: Array, k: int, popularity: float | None
) -> Array:
    """By a subclass's `recommend` or `recommend_array`: a row of item codes for each user."""
    options = {} if popularity is None else {"popularity": popularity}
    with warnings.catch_warnings(action="ignore", category=FastrecWarning):
        if not model.overrides("recommend"):
            return model.recommend_array(users, k, **options)[0]
        table = model.recommend(users, k, **options).groupby("user").head(k)
    lists = np.full((len(users), min(k, len(table))), -1, np.int32)
    places = Vocabulary(users).lookup(table["user"]), table.groupby("user").cumcount()
    lists[places] = known.items.lookup(table["item"])
    return lists


def _by_popularity(predictor: Predictor, relevant: float) -> Predictor:
    """Ranks by each item's count of relevant training ratings."""
    known = predictor.data
    least, counts = -np.inf if known.implicit else relevant, np.zeros(len(known.items))
    for users in np.array_split(positions(len(known.users)), known.history.entries // _CHUNK + 1):
        if len(users):
            rows = predictor.history.rows(users)
            counts += np.bincount(rows.indices[rows.values >= np.float32(least)], None, len(counts))
    scorer = FactorMatrices.of(Link(), (np.zeros(len(known.users)), counts))
    return Predictor(known, known, EmbeddingScorer(scorer, known, True), True, predictor.history)


def evaluate(
    model: Measurable,
    test: Any,
    *,
    k: int | None = None,
    relevant: float | None = None,
    popularity: float | None = None,
) -> dict[str, float]:
    """Measures of `model` on `test`, which may be anything that `fit` takes.

    `rmse` and `mae` are over all `rows`; there are none under the ranking objective. `unseen`
    counts the rows whose user or item was not in training, and `unseen_users` and `unseen_items`
    each kind. They are scored by their features or the fallback, and count too.

    `precision`, `recall`, `ndcg`, `map` and `coverage` are of each user's top `k` (10; 0 for none)
    among all unrated items. Ratings from `relevant` up count: by default the top quarter of the
    scale. Those that start with `popularity_` are the same for the items most often liked.
    """
    if k not in (None, 0):
        COUNT.check("k", k)
    ranker, device = model.ranker(k or 10, popularity), model.open_device()
    predictor = ranker.predictor
    held_out, known = HeldOut.of(test, predictor.data), predictor.data
    result: dict[str, float] = {}
    if not predictor.ranks and held_out.ratings.rated:
        result = _errors(
            _own_residuals(model, held_out.ratings)
            if model.overrides("predict")
            else held_out.residuals(predictor, device)
        )
    if k is None:
        is_affordable = len(held_out.users.codes) * len(known.items) <= _MOST_UNASKED_CELLS
        k = 10 if is_affordable or not result else 0
    if k != 0:
        relevant = known.scale.liked if relevant is None else relevant
        _ANY_NUMBER.check("relevant", relevant)
        if held_out.has_relevant(relevant):
            if model.overrides("recommend") or model.overrides("recommend_array"):
                own = _own_lists(model, known, held_out.relevant_users(relevant), k, popularity)
                lists = list_metrics(own, *held_out.relevant(relevant)[1], len(known.items), k)
            else:
                lists = held_out.lists(ranker, device, relevant)
            plain = Ranker(_by_popularity(predictor, relevant), RecommendOptions(k, 0.0))
            floor = replace(held_out, users=Ids(held_out.users.codes)).lists(
                plain, device, relevant
            )
            result |= {"k": k, **lists, **{f"popularity_{name}": floor[name] for name in floor}}
    if not result:
        raise DataError("there is nothing to measure: no held-out rating is relevant, or k is 0")
    return result | held_out.counts()
