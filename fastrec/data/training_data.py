"""What a model learns from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastrec.data.csr import Csr, positions
from fastrec.data.events import Events
from fastrec.data.features import Features
from fastrec.data.ids import Side, Vocabulary
from fastrec.data.ratings import Ratings, RatingSet
from fastrec.data.scale import Scale
from fastrec.data.shards import Matrix
from fastrec.data.times import Times
from fastrec.errors import DataError
from fastrec.kernels.layout import FloatArray, FloatVector, Offsets


def likes_in(items: int, least: float, ratings: Csr) -> Offsets:
    return np.bincount(ratings.indices[ratings.values >= np.float32(least)], minlength=items)


@dataclass(frozen=True, eq=False)
class TrainingData:
    """The training rows, with ids replaced by codes: their positions in `users` and `items`.

    Attributes
    ----------
    users, items : Vocabulary
        The ids; `len` counts them and `labels` lists them.
    history : Csr
        One rating, or the strength of the events, for each user and item, with a row for each
        user. On a cluster it is in shards.
    item_counts : array of int64
        The number of ratings of each item.
    scale : Scale
        The ratings' `low`, `high`, `mean` and `spread`.
    titles : mapping
        The titles of items, by the id as text.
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
    log: Ratings | None = None  # likewise during a fit: the events, before a pair's were summed
    # For a model that is saved without its history: the figures that it needs of that, by name.
    summary: dict[str, NDArray[Any]] | None = None

    @classmethod
    def of(cls, ratings: RatingSet, with_features: bool = False, with_times: bool = False) -> Self:
        """From ratings, with their features and times only if the model needs them."""
        log = ratings if with_times and isinstance(ratings, Ratings) else None
        ratings = ratings.strengths()
        history, users, items = ratings.by_user, ratings.users, ratings.items
        if titles := ratings.titles:
            described = ratings.item_features if with_features else None
            listed = items.labels.tolist() + (described.ids.labels.tolist() if described else [])
            spelled = map(str, listed)
            titles = {item: titles[item] for item in spelled if item in titles}
        features = (ratings.user_features, ratings.item_features) if with_features else (None, None)
        for side, table, ids in zip(Side, features, (users, items), strict=True):
            if table and table.ids.lookup(ids.labels).max() < 0:
                raise DataError(
                    f"no id of the {side} features is among the {side}s of the ratings; "
                    "put the ids in the first column or the index, spelled as in the ratings"
                )
        scale = Scale.of(history, events=ratings.kind == "events")
        counts, times = history.column_counts(), ratings.entry_times() if with_times else None
        log = None if log is ratings else log
        return cls(users, items, history, counts, scale, titles, features, times, log)

    def with_history_of(self, ratings: RatingSet) -> Self:
        """With `ratings` and their times as the history, less those of ids that are not here."""
        ratings = ratings.strengths() if self.scale.of_events else ratings.pairs()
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
        return replace(self, history=history, item_counts=counts, times=times, log=None)

    @property
    def has_history(self) -> bool:
        """False for a model that was saved with `history=False`."""
        return self.history.entries > 0

    def require_history(self, task: str) -> None:
        """Refuse a `task` that cannot do without the ratings."""
        if not self.has_history:
            raise DataError(f"{task} needs the ratings, and the model was saved without them")

    def summarised(self, name: str, make: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        """`make()`, a figure from the ratings of all users together, which can outlast them."""
        if self.summary is None:
            return make()
        if name not in self.summary:
            self.require_history(f"counting {name}")
            self.summary[name] = make()
        return self.summary[name]

    @property
    def local_ratings(self) -> int:
        """How many of the ratings are in this process."""
        return self.history.entries if self.history.local else 0

    @property
    def vocabularies(self) -> tuple[Vocabulary, Vocabulary]:
        """`users` and `items`, to be indexed by a `Side`."""
        return self.users, self.items

    @property
    def implicit(self) -> bool:
        """Whether the data has no ratings: it is of events, or every value is 1."""
        return self.scale.of_events or self.scale.low == self.scale.high == 1

    @property
    def density(self) -> float:
        """The share of all pairs of a user and an item that have a rating."""
        return self.history.entries / (len(self.users) * len(self.items))

    def clock_times(self) -> NDArray[np.number] | None:
        """The time of each entry of `history`, if those are known and compare across users."""
        ratings = self.history.local
        if self.times and ratings and not self.times.are_places(ratings.indptr):
            return self.times.values
        return None

    def likes(self, least: float | None = None) -> Offsets:
        """How many of each item's ratings reach `least`: by default, those that count as liked."""
        least = self.scale.liked if least is None else least
        job = partial(likes_in, len(self.items), least)
        return self.summarised(
            f"likes from {least:g}", lambda: np.sum(self.history.collect(lambda _: job), axis=0)
        )

    def liked_shares(self) -> FloatVector:
        """The share of the users who liked each item."""
        return (self.likes() / len(self.users)).astype(np.float32)

    def reach(self) -> FloatVector:
        """The share of the users who have each item, other than by a dislike or a return."""
        has_dislikes = self.scale.of_events and self.scale.low <= 0
        counts = self.likes() if has_dislikes else self.item_counts
        return (counts / len(self.users)).astype(np.float32)

    def counts(self, side: Side) -> Offsets:
        """The number of ratings of each user, or of each item.

        Parameters
        ----------
        side : Side or int
            0 for users, 1 for items.

        Returns
        -------
        array of int64
        """
        return self.item_counts if side else self.summarised("user counts", self.history.row_counts)

    def feature_rows(self, side: Side) -> Csr | None:
        """The features of each user or item, for a model that `takes_features`.

        Parameters
        ----------
        side : Side or int
            0 for users, 1 for items.

        Returns
        -------
        Csr or None
            A row for each code, which is empty for an id without features. None if there are none.
        """
        features = self.features[side]
        return features.for_ids(self.vocabularies[side].labels) if features else None

    def ratings(self) -> Csr:
        """The ratings, for a model that is fitted on one machine.

        Returns
        -------
        Csr
            A row for each user and a column for each item.

        Raises
        ------
        DataError
            If the ratings are in shards.
        """
        if not self.history.local:
            raise DataError("these ratings are in shards")
        return self.history.local

    def to_ratings(self) -> Ratings:
        """The same rows with their ids, to fit another model on.

        Returns
        -------
        Ratings
        """
        if self.log:
            return self.log.amended(user_features=self.features[0], item_features=self.features[1])
        rows = Ratings(
            users=self.users,
            items=self.items,
            by_user=self.ratings(),
            order=positions(self.history.entries),
            kind="events" if self.scale.of_events else "ratings",
            rated=not self.scale.of_events,  # strengths are damped already
        )
        return rows.amended(kept_times=self.times).with_features(*self.features)

    def events(self) -> Events:
        """What each user did, in order, for a model that `needs_events`.

        Returns
        -------
        Events
        """
        matrix = self.log.by_user if self.log else self.ratings()
        times = self.log.entry_times() if self.log else self.times
        return Events.of(matrix, times.values if times else None)

    def standardised(self) -> Matrix:
        """The ratings as targets for predicting.

        Returns
        -------
        Csr, or its shards on a cluster
            `history`, with a mean of 0 and a standard deviation of 1.
        """
        return self.history.converted(self.scale.standardise)

    def preferences(self) -> Matrix:
        """The ratings as targets for ranking.

        Returns
        -------
        Csr, or its shards on a cluster
            `history`, with values from -0.1 to 1 over a scale of ratings. For events they grow
            slowly with the strength, and the mean strength has 1.
        """
        return self.history.converted(self.scale.preferences)

    def bias_shapes(self) -> dict[str, tuple[int, ...]]:
        """The names and shapes under which a model stores its biases."""
        return {"user_biases": (len(self.users),), "item_biases": (len(self.items),)}

    def standard_biases(self, arrays: Mapping[str, FloatArray]) -> tuple[FloatVector, FloatVector]:
        """A model's stored biases of users and of items, on the standardised scale."""
        return arrays["user_biases"] / self.scale.spread, arrays["item_biases"] / self.scale.spread
