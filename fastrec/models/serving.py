"""What a fitted model does: predict, recommend, find neighbours and take in new ratings."""

from __future__ import annotations

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from fastrec.data.ids import Vocabulary, as_id_column
from fastrec.devices import open_device, side_by_side, thread_limit
from fastrec.errors import DataError, UnknownIdError, counted, warn
from fastrec.fitted import SIDES
from fastrec.io.convert import as_ratings
from fastrec.io.roles import role_named
from fastrec.kernels import cpu
from fastrec.kernels.device import Device
from fastrec.kernels.layout import Array
from fastrec.serving.codes import UNKNOWN, Ids, paired
from fastrec.serving.history import matrix_of
from fastrec.serving.predictor import Predictor
from fastrec.serving.top_n import Ranker, RecommendOptions
from fastrec.serving.updates import updated
from fastrec.settings import COUNT, NON_NEGATIVE, one_of

if TYPE_CHECKING:
    import pandas as pd

Columns = dict[str, Array]
# Held to replace what a model has learned. A fork waits for it, so the child finds no lock taken.
changing = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=changing.acquire,
        after_in_parent=changing.release,
        after_in_child=changing.release,
    )


def _frame(columns: Columns) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(columns, copy=False)


class Serving(ABC):
    threads: int | None
    usual_popularity: ClassVar[float] = 1.0

    @property
    @abstractmethod
    def predictor(self) -> Predictor: ...

    @abstractmethod
    def _serve(self, predictor: Predictor) -> None: ...

    @abstractmethod
    def open_device(self) -> Device: ...

    def overrides(self, method: str) -> bool:
        """Whether a subclass has its own version of this public method."""
        return getattr(getattr(self, method), "__func__", None) is not getattr(Serving, method)

    def predict(
        self,
        users: Any,
        items: Any,
        *,
        user_features: Any = None,
        item_features: Any = None,
        unknown: str = "fallback",
        clip: bool = True,
        return_std: bool = False,
    ) -> Any:
        """The rating of each user for the item beside it. A single id goes with every other one.

        An id without ratings is scored from its features, given here or to `fit`. `unknown` says
        what a pair gets if it has neither: "fallback" (from the other id alone, with one warning),
        "nan" or "error". `clip` keeps to the rating scale; ranking scores are never clipped.
        `return_std` adds a second array: how far each true rating may lie, as a standard deviation.
        """
        one_of("fallback", "nan", "error").check("unknown", unknown)
        predictor, columns = self.predictor, (as_id_column(users), as_id_column(items))
        sides = side_by_side(
            self.threads,
            len(columns[0]),
            lambda: Ids.given(columns[0], predictor.data, 0, user_features),
            lambda: Ids.given(columns[1], predictor.data, 1, item_features),
        )
        user_ids, item_ids = paired(*sides)
        predictions = predictor.predict(self.open_device(), user_ids, item_ids, clip)
        unseen = (user_ids.codes == UNKNOWN) | (item_ids.codes == UNKNOWN)
        if count := int(np.count_nonzero(unseen)):
            problem = f"{count:,} of {counted(len(unseen), 'pair')} had an id unseen in training"
            if unknown == "error":
                row = int(unseen.argmax())
                side = int(user_ids.codes[row] != UNKNOWN)
                first = np.asarray(columns[side], object)[row % len(columns[side])]
                raise UnknownIdError(f"{problem}, the first being {SIDES[side]} {first!r}")
            if unknown == "nan":
                predictions[unseen] = np.nan
            else:
                warn(f"{problem}, and got a fallback prediction")
        if not return_std:
            return predictions
        deviations = predictor.deviations(user_ids, item_ids)
        return predictions, np.where(np.isnan(predictions), np.nan, deviations)

    def ranker(
        self, n: int, popularity: float | None = None, candidates: Any = None, exclude: Any = None
    ) -> Ranker:
        """The model as it stands, with the options of `recommend`, checked."""
        predictor = self.predictor
        if type(n) is not int or n < 1:
            COUNT.check("n", n)
        if popularity is None:
            popularity = 0.0 if predictor.ranks else self.usual_popularity
        else:
            NON_NEGATIVE.check("popularity", popularity)
        if candidates is not None:
            candidates = predictor.data.items.lookup(as_id_column(candidates))
            if unseen := int(np.count_nonzero(candidates < 0)):
                warn(f"left out {counted(unseen, 'candidate')} unseen in training")
            candidates = candidates[candidates >= 0]
        if exclude is not None:
            exclude = predictor.data.items.lookup(as_id_column(exclude))
            if len(exclude) and exclude.max() < 0:
                warn("excluded nothing: none of those items was in training")
            exclude = exclude[exclude >= 0]
        return Ranker(predictor, RecommendOptions(int(n), float(popularity), candidates, exclude))

    def _users(self, predictor: Predictor, users: Any, features: Any = None) -> tuple[Array, Ids]:
        data = predictor.data
        if users is None:
            return data.users.labels, Ids(np.arange(len(data.users), dtype=np.int32))
        column = as_id_column(users)
        if features is None and (codes := data.users.codes_if_known(column)) is not None:
            return data.users.labels[codes], Ids(codes)
        vocabulary, codes = Vocabulary.encode(column)
        ids = Ids.given(vocabulary.labels, data, 0, features).take(codes)
        if unseen := int(np.count_nonzero(ids.codes == UNKNOWN)):
            asked = counted(len(codes), "user")
            warn(f"{unseen:,} of {asked} had no ratings, and got a general list")
        labels = vocabulary.labels[codes]
        if labels.dtype != data.users.labels.dtype and ids.codes.min(initial=0) >= 0:
            labels = data.users.labels[ids.codes]
        return labels, ids

    def recommend_blocks(
        self, users: Any, ranker: Ranker, user_features: Any = None, client: Any = None
    ) -> Iterator[Columns]:
        """The columns of `recommend`, a block of users at a time."""
        predictor, device = (
            ranker.predictor,
            self.open_device() if client is None else open_device("cpu", 1),
        )
        labels, ids = self._users(predictor, users, user_features)
        blocks = ranker.blocks(device, ids, client)
        nothing = slice(0), np.empty((0, 1), np.int32), np.empty((0, 1))
        for part, items, scores in blocks if len(labels) else [nothing]:
            rows = np.nonzero(items >= 0)[0]
            yield {
                "user": labels[part][rows],
                **_listed(ranker, items, scores),
            }

    def recommend(
        self,
        users: Any = None,
        n: int = 10,
        *,
        candidates: Any = None,
        exclude: Any = None,
        popularity: float | None = None,
        user_features: Any = None,
        client: Any = None,
    ) -> pd.DataFrame:
        """The best `n` unrated items for one user, several, or by default all.

        The columns are `user`, `rank`, `item` and `score`. A rating model's score is its unclipped
        prediction plus `popularity` (1) × the ratings' spread × log(1 + the item's count), and it
        adds the column `prediction`. Ties go to the item that is first in `item_ids_`. With a
        Dask `client`, its workers make the lists.
        """
        ranker = self.ranker(n, popularity, candidates, exclude)
        blocks = list(self.recommend_blocks(users, ranker, user_features, client))
        return _frame({name: np.concatenate([each[name] for each in blocks]) for name in blocks[0]})

    def recommend_array(
        self,
        users: Any = None,
        n: int = 10,
        *,
        candidates: Any = None,
        exclude: Any = None,
        popularity: float | None = None,
    ) -> tuple[Array, Array]:
        """`recommend` as positions in `item_ids_` and scores, with a row for each user.

        A single id gives flat arrays. A list that runs out ends in -1 and -inf.
        """
        ranker = self.ranker(n, popularity, candidates, exclude)
        predictor, is_single = ranker.predictor, isinstance(users, str | int | np.integer)
        if is_single and (code := predictor.data.users.code_of(users)) >= 0:
            vectors, seen = predictor.one_user(code)
            items, scores = ranker.top(self.open_device(), vectors, seen)
        else:
            items, scores = ranker.lists(self.open_device(), self._users(predictor, users)[1])
        return (items[0], scores[0]) if is_single else (items, scores)

    def recommend_for(
        self,
        items: Any,
        n: int = 10,
        *,
        candidates: Any = None,
        exclude: Any = None,
        popularity: float | None = None,
    ) -> pd.DataFrame:
        """`recommend` for someone who was not in training. The model is not changed.

        `items` maps items to ratings, or is a plain list of items that they liked.
        """
        return _frame(
            self.recommend_for_columns(items, self.ranker(n, popularity, candidates, exclude))
        )

    def recommend_for_columns(self, items: Any, ranker: Ranker) -> Columns:
        predictor = ranker.predictor
        row = predictor.row_of(
            _from_series(items) if hasattr(items, "to_dict") and items.ndim == 1 else items
        )
        with cpu.blas.one_blas_thread:
            vectors = predictor.form.fold_in(row)
        found = ranker.top(self.open_device(), vectors, matrix_of([row], 0))
        return _listed(ranker, *found)

    def similar_columns(self, side: int, label: Any, n: int) -> Columns:
        COUNT.check("n", n)
        predictor = self.predictor
        ids = predictor.data.vocabularies[side]
        [code] = ids.lookup([label])
        if code < 0:
            raise UnknownIdError(f"the {SIDES[side]} {label!r} was not in training")
        with thread_limit(self.threads):
            codes, scores = predictor.nearest(side, int(code), n)
        return {
            "rank": np.arange(1, len(codes) + 1),
            SIDES[side]: ids.labels[codes],
            "score": scores,
        }

    def similar_items(self, item: Any, n: int = 10) -> pd.DataFrame:
        """The `n` items whose scores vary most like this one's: `rank`, `item`, `score`."""
        return _frame(self.similar_columns(1, item, n))

    def similar_users(self, user: Any, n: int = 10) -> pd.DataFrame:
        """The `n` users whose scores vary most like this one's: `rank`, `user`, `score`."""
        return _frame(self.similar_columns(0, user, n))

    def update(self, new_ratings: Any) -> Self:
        """Merge new ratings, users and items into the model, without training it again.

        A rating replaces an earlier one of its pair. Only the users who gave the ratings, and
        items that `fit` did not see, get new vectors. It takes effect at once or not at all.
        """
        with changing, thread_limit(self.threads):
            self._serve(updated(self.predictor, as_ratings(new_ratings)))
        return self


def _from_series(series: Any) -> Any:
    """Its values may be items or their ratings; only its name, or text, can tell which."""
    role = role_named(str(series.name))
    if role == "rating":
        return series.to_dict()
    if role == "item" or series.dtype.kind not in "iuf":
        return series.tolist()
    raise DataError("pass this Series as .to_dict() if it holds ratings, or .tolist() if items")


def _listed(ranker: Ranker, items: Array, scores: Array) -> Columns:
    predictor, popularity = ranker.predictor, ranker.choice.popularity
    filled, data = items >= 0, predictor.data
    codes, scores = items[filled], scores[filled]
    columns = {
        "rank": np.nonzero(filled)[1] + 1,
        "item": data.items.labels[codes],
        "score": scores,
    }
    if not predictor.ranks:
        bonus = popularity * data.scale.spread * np.log1p(data.item_counts[codes])
        columns["prediction"] = np.clip(scores - bonus, data.scale.low, data.scale.high)
    return columns
