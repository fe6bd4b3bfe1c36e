"""All that a fitted model knows. A model file holds exactly this."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.features import Features
from fastrec.data.ids import Vocabulary
from fastrec.data.ratings import RatingSet
from fastrec.data.scale import Scale
from fastrec.data.shards import Matrix
from fastrec.data.times import Times
from fastrec.errors import DataError
from fastrec.kernels.layout import Array

SIDES = ("user", "item")  # a side is a position in this


@dataclass(frozen=True, eq=False)
class TrainingData:
    """What the training rows say, whatever the model."""

    users: Vocabulary
    items: Vocabulary
    history: Matrix  # each user's ratings
    item_counts: Array
    scale: Scale
    titles: Mapping[str, str]
    features: tuple[Features | None, Features | None] = (None, None)
    times: Times | None = None  # of the history

    @classmethod
    def of(cls, ratings: RatingSet, with_features: bool = False) -> Self:
        history, titles = ratings.by_user, ratings.titles
        if titles:
            spelled = map(str, ratings.items.labels.tolist())
            titles = {item: titles[item] for item in spelled if item in titles}
        scale = Scale.of(history)
        features = (ratings.user_features, ratings.item_features) if with_features else (None, None)
        counts = history.column_counts()
        data = cls(ratings.users, ratings.items, history, counts, scale, titles, features)
        for role, table, ids in zip(SIDES, features, data.vocabularies, strict=True):
            if table and table.ids.lookup(ids.labels).max() < 0:
                raise DataError(
                    f"no id of the {role} features is among the {role}s of the ratings; "
                    "put the ids in the first column or the index, spelled as in the ratings"
                )
        return data

    def with_history_of(self, ratings: RatingSet) -> Self:
        """With those of `ratings` whose ids are known as the history, and with their times."""
        history, times, counts = ratings.by_user, ratings.entry_times(), self.item_counts
        if isinstance(history, Csr) and history.shape != self.history.shape:
            users = self.users.lookup(ratings.users.labels)[history.entry_rows()]
            items = self.items.lookup(ratings.items.labels)[history.indices]
            kept = np.flatnonzero((users | items) >= 0)
            triples = [users[kept], items[kept], history.values[kept]]
            history, order = Csr.sorted(triples, self.history.shape)
            if times and times.values is not None:
                times = replace(times, values=times.values[kept[order]])
        if history is not self.history:
            counts = history.column_counts()
        return replace(self, history=history, item_counts=counts, times=times)

    @property
    def local_ratings(self) -> int:
        """How many of the ratings are in this process."""
        return self.history.entries if isinstance(self.history, Csr) else 0

    @property
    def vocabularies(self) -> tuple[Vocabulary, Vocabulary]:
        return self.users, self.items

    @property
    def implicit(self) -> bool:
        return self.scale.low == self.scale.high == 1

    def counts(self, side: int) -> Array:
        return self.item_counts if side else self.history.row_counts()

    def feature_rows(self, side: int) -> Csr | None:
        """A row for each id of the ratings."""
        features = self.features[side]
        return features.for_ids(self.vocabularies[side].labels) if features else None

    def standardised(self) -> Matrix:
        return self.history.converted(self.scale.standardise)

    def preferences(self) -> Matrix:
        return self.history.converted(self.scale.preferences)

    def bias_shapes(self) -> dict[str, tuple[int, ...]]:
        return {"user_biases": (len(self.users),), "item_biases": (len(self.items),)}

    def standard_biases(self, arrays: Mapping[str, Array]) -> tuple[Array, Array]:
        return arrays["user_biases"] / self.scale.spread, arrays["item_biases"] / self.scale.spread


@dataclass(frozen=True, eq=False)
class Updates:
    """What `update` has changed since the fit."""

    users: Vocabulary  # the fitted ids, and then the new ones
    items: Vocabulary
    user_codes: Array  # of the users who gave ratings
    history: Csr  # all ratings of those users
    times: Array  # of those ratings; NaN for one that is undated or is as `fit` saw it
    user_vectors: Array  # their scoring rows
    item_vectors: Array  # the scoring rows of the new items


@dataclass(frozen=True, eq=False)
class Fitted:
    model: str
    given: dict[str, Any]  # the settings as the user gave them
    settings: dict[str, Any]  # the settings as they were used
    data: TrainingData
    arrays: dict[str, Array]
    losses: list[float] = field(default_factory=list)
    validation_errors: list[float] = field(default_factory=list)
    best_epoch: int = 0
    updates: Updates | None = None
    report: tuple[dict[str, Any], ...] = ()  # what a blend chose, and why
