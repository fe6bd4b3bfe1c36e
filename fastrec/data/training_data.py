"""What a model learns from."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.events import Events
from fastrec.data.features import Features
from fastrec.data.ids import Side, Vocabulary
from fastrec.data.ratings import RatingSet
from fastrec.data.scale import Scale
from fastrec.data.shards import Matrix
from fastrec.data.times import Times
from fastrec.errors import DataError
from fastrec.kernels.layout import Array, FloatVector, Offsets


@dataclass(frozen=True, eq=False)
class TrainingData:
    """The training rows, with ids replaced by codes: their positions in `users` and `items`.

    Attributes
    ----------
    users, items : Vocabulary
        The ids; `len` counts them and `labels` lists them.
    history : Csr
        One rating for each user and item, with a row for each user. On a cluster it is in shards.
    item_counts : array of int64
        The number of ratings of each item.
    scale : Scale
        The ratings' `low`, `high`, `mean` and `spread`.
    features : pair of Features or None
        Of the users and of the items, for a model that `takes_features`.
    """

    users: Vocabulary
    items: Vocabulary
    history: Matrix
    item_counts: Offsets
    scale: Scale
    titles: Mapping[str, str]
    features: tuple[Features | None, Features | None] = (None, None)
    times: Times | None = None  # of the history; during a fit, only for a model that needs events

    @classmethod
    def of(cls, ratings: RatingSet, with_features: bool = False, with_times: bool = False) -> Self:
        history, titles = ratings.by_user, ratings.titles
        if titles:
            spelled = map(str, ratings.items.labels.tolist())
            titles = {item: titles[item] for item in spelled if item in titles}
        scale = Scale.of(history)
        features = (ratings.user_features, ratings.item_features) if with_features else (None, None)
        counts = history.column_counts()
        data = cls(
            ratings.users,
            ratings.items,
            history,
            counts,
            scale,
            titles,
            features,
            ratings.entry_times() if with_times else None,
        )
        for role, table, ids in zip(Side, features, data.vocabularies, strict=True):
            if table and table.ids.lookup(ids.labels).max() < 0:
                raise DataError(
                    f"no id of the {role} features is among the {role}s of the ratings; "
                    "put the ids in the first column or the index, spelled as in the ratings"
                )
        return data

    def with_history_of(self, ratings: RatingSet) -> Self:
        """With those of `ratings` whose ids are known as the history, and with their times."""
        history, times, counts = ratings.by_user, ratings.entry_times(), self.item_counts
        if (whole := history.local) and whole.shape != self.history.shape:
            users = self.users.lookup(ratings.users.labels)[whole.entry_rows()]
            items = self.items.lookup(ratings.items.labels)[whole.indices]
            kept = np.flatnonzero((users | items) >= 0)
            triples = [users[kept], items[kept], whole.values[kept]]
            history, order = Csr.sorted(triples, self.history.shape)
            times = times and times.only(kept[order])
        if history is not self.history:
            counts = history.column_counts()
        return replace(self, history=history, item_counts=counts, times=times)

    @property
    def local_ratings(self) -> int:
        """How many of the ratings are in this process."""
        return self.history.entries if self.history.local else 0

    @property
    def vocabularies(self) -> tuple[Vocabulary, Vocabulary]:
        return self.users, self.items

    @property
    def implicit(self) -> bool:
        return self.scale.low == self.scale.high == 1

    def counts(self, side: Side) -> Offsets:
        return self.item_counts if side else self.history.row_counts()

    def feature_rows(self, side: Side) -> Csr | None:
        """The features, with a row for each id of the ratings."""
        features = self.features[side]
        return features.for_ids(self.vocabularies[side].labels) if features else None

    def ratings(self) -> Csr:
        """`history`, for a model that is fitted on one machine."""
        if not self.history.local:
            raise DataError("these ratings are in shards")
        return self.history.local

    def events(self) -> Events:
        """Each user's events in order, for a model that `needs_events`."""
        return Events.of(self.ratings(), self.times.values if self.times else None)

    def standardised(self) -> Matrix:
        """`history`, with a mean of 0 and a standard deviation of 1."""
        return self.history.converted(self.scale.standardise)

    def preferences(self) -> Matrix:
        """`history` as targets for ranking: 0.2 to 1 over the scale, or 1 without ratings."""
        return self.history.converted(self.scale.preferences)

    def bias_shapes(self) -> dict[str, tuple[int, ...]]:
        return {"user_biases": (len(self.users),), "item_biases": (len(self.items),)}

    def standard_biases(self, arrays: Mapping[str, Array]) -> tuple[FloatVector, FloatVector]:
        return arrays["user_biases"] / self.scale.spread, arrays["item_biases"] / self.scale.spread
