"""How well a model predicts, and ranks, ratings that it has not seen."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from fastrec.data.convert import as_ratings
from fastrec.data.csr import positions
from fastrec.data.ids import distinct_integers
from fastrec.data.ratings import Ratings, RatingSet
from fastrec.errors import DataError
from fastrec.fitted import Known
from fastrec.kernels.device import Device
from fastrec.kernels.layout import Array, Link
from fastrec.metrics import list_metrics
from fastrec.scoring.codes import UNKNOWN, Ids
from fastrec.scoring.predictor import Predictor
from fastrec.scoring.ranking import Choice, Ranker
from fastrec.scoring.rows import Rows
from fastrec.scoring.scorer import Scorer
from fastrec.settings import COUNT, FRACTION, real

_MOST_UNASKED_CELLS = 2e10  # test users × items that a rating model ranks without being asked
_CHUNK = 1 << 22
Training = TypeVar("Training", bound=RatingSet)
_ANY_NUMBER = real("a number", lambda value: bool(np.isfinite(value)))


class Measurable(Protocol):
    """What `evaluate` needs of a fitted model."""

    @property
    def predictor(self) -> Predictor: ...

    def open_device(self) -> Device: ...

    def choice(self, n: int, popularity: float | None) -> Choice: ...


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
    def of(cls, data: Any, known: Known) -> Self:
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

    def errors(self, predictor: Predictor, device: Device) -> dict[str, float]:
        errors = self.residuals(predictor, device)
        return {"rmse": float(np.sqrt(np.mean(errors**2))), "mae": float(np.mean(np.abs(errors)))}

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

    def lists(
        self, predictor: Predictor, device: Device, choice: Choice, relevant: float
    ) -> dict[str, float]:
        users, pairs = self.relevant(relevant)
        lists, _ = Ranker(predictor).lists(device, users, choice)
        return list_metrics(lists, *pairs, len(predictor.known.items), choice.n)

    def validation_error(self, predictor: Predictor, device: Device) -> float:
        """The RMSE, or under the ranking objective 1 - nDCG@10."""
        if not predictor.ranks and self.ratings.rated:
            return self.errors(predictor, device)["rmse"]
        return (
            1 - self.lists(predictor, device, Choice(10, 0.0), predictor.known.scale.liked)["ndcg"]
        )


def _by_popularity(predictor: Predictor, relevant: float) -> Predictor:
    """Ranks by each item's count of relevant training ratings."""
    known = predictor.known
    least, counts = -np.inf if known.implicit else relevant, np.zeros(len(known.items))
    for users in np.array_split(positions(len(known.users)), known.history.entries // _CHUNK + 1):
        if len(users):
            rows = predictor.history.rows(users)
            counts += np.bincount(rows.indices[rows.values >= np.float32(least)], None, len(counts))
    scorer = Scorer.of(Link(), (np.zeros(len(known.users)), counts))
    return Predictor(known, known, Rows(scorer, known, True), True, predictor.history)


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
    predictor, device = model.predictor, model.open_device()
    held_out, known = HeldOut.of(test, predictor.known), predictor.known
    result: dict[str, float] = {}
    if not predictor.ranks and held_out.ratings.rated:
        result = held_out.errors(predictor, device)
    if k is None:
        is_affordable = len(held_out.users.codes) * len(known.items) <= _MOST_UNASKED_CELLS
        k = 10 if is_affordable or not result else 0
    if k != 0:
        COUNT.check("k", k)
        relevant = known.scale.liked if relevant is None else relevant
        _ANY_NUMBER.check("relevant", relevant)
        choice = model.choice(k, popularity)
        if held_out.has_relevant(relevant):
            lists = held_out.lists(predictor, device, choice, relevant)
            plain = _by_popularity(predictor, relevant)
            floor = replace(held_out, users=Ids(held_out.users.codes)).lists(
                plain, device, Choice(k, 0.0), relevant
            )
            result |= {"k": k, **lists, **{f"popularity_{name}": floor[name] for name in floor}}
    if not result:
        raise DataError("there is nothing to measure: no held-out rating is relevant, or k is 0")
    return result | held_out.counts()
