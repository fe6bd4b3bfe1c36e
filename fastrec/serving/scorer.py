"""How a fitted model is asked. Predictions, lists, neighbours and updates are built on this."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Protocol, Self, runtime_checkable

import numpy as np

from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.kernels.device import Device
from fastrec.kernels.layout import FloatMatrix, FloatVector, Indices, Link, pad
from fastrec.serving.codes import Ids
from fastrec.serving.history import History, Row
from fastrec.serving.overlay import Overlay
from fastrec.serving.query import Query

BLOCK_CELLS = 1 << 22  # of the scores or vectors that are held at once
Lists = tuple[Indices, FloatMatrix]  # a row of items for each user, and their scores


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """A rating's variance is noise[user] noise[item] + doubt[user] + doubt[item], standardised.

    `doubt` is the posterior variance of an id's scores. Each array ends in an entry for the ids
    that were not fitted.
    """

    noise: tuple[FloatVector, FloatVector]
    doubt: tuple[FloatVector, FloatVector]

    def deviations(self, users: Indices, items: Indices) -> FloatVector:
        users, items = (
            users.clip(-1, len(self.noise[0]) - 1),
            items.clip(-1, len(self.noise[1]) - 1),
        )
        noise = self.noise[0][users] * self.noise[1][items]
        return np.sqrt(noise + self.doubt[0][users] + self.doubt[1][items], dtype=np.float64)


class Scorer(ABC):
    """Scores items for the users of a `Query`. A subclass needs only `scores`.

    A ranking model's scores may have any scale. A rating model's are standardised: 0 is the mean
    rating, and 1 is a standard deviation more. Override the other methods where there is a faster
    way than scoring every item.
    """

    uncertainty: Uncertainty | None = None  # an optional ability, for `predict(return_std=True)`

    @abstractmethod
    def scores(self, query: Query, device: Device) -> FloatMatrix:
        """Every item's score for each user.

        Parameters
        ----------
        query : Query
        device : Device
            Where the model is to compute. NumPy code can ignore it.

        Returns
        -------
        array of shape (len(query), items)
            On the host. Items past its last column, which `update` has added, score 0.
        """

    def width(self, items: int) -> int:
        """How many numbers `top_items` holds for each user. It decides the size of a query."""
        return items

    def score_pairs(self, query: Query, items: Ids, device: Device) -> FloatVector:
        """Each user's score for the item beside it.

        Parameters
        ----------
        query : Query
            With a user for each pair.
        items : Ids
            Its `codes` has an item for each pair. An unknown one is negative, and scores 0 here.
        device : Device

        Returns
        -------
        array of float32
        """
        found, size = np.zeros(len(query), np.float32), BLOCK_CELLS // query.history.fitted.columns
        for some, rows, pairs in query.by_user(size + 1, items.codes >= 0):
            block, columns = self.scores(some, device), items.codes[pairs]
            is_scored = columns < block.shape[1]
            found[pairs[is_scored]] = block[rows[is_scored], columns[is_scored]]
        return found

    def top_items(self, query: Query, offsets: FloatMatrix, n: int, device: Device) -> Lists:
        """Each user's best items by score plus offset, leaving out those of `query.masked`.

        Parameters
        ----------
        query : Query
        offsets : array of shape (1, items and some padding)
            On the device. It is -inf for an item that may not be listed.
        n : int
            The length of a list.
        device : Device

        Returns
        -------
        items, scores : arrays of shape (len(query), n)
            On the host. Ties go to the lower code, and a list that runs out ends in -1 and -inf.
        """
        scores = device.put(widened(self.scores(query, device), len(query), offsets.shape[1]))
        return device.top_items(Link(), scores, None, offsets, query.masked.moved(device.put), n)


def widened(scores: FloatMatrix, rows: int, width: int) -> FloatMatrix:
    """As float32 that a kernel can walk, with zeros in any further columns."""
    if scores.ndim != 2 or len(scores) != rows or scores.shape[1] > width:
        raise ValueError(
            f"scores needs a row for each of {rows} users, not the shape {scores.shape}"
        )
    if scores.shape[1] < width:
        return pad(scores, np.float32, width)
    return np.require(scores, np.float32, ["C", "W"])


@runtime_checkable
class HasNeighbours(Protocol):
    """An optional ability. Without it, neighbours are those who share the most ratings."""

    def similarities(
        self, side: Side, code: int, data: TrainingData, history: History
    ) -> FloatVector:
        """How alike each id of one side is to the id with this code."""


@dataclass(frozen=True, eq=False)
class Change:
    """A model's ratings after an update, and the pairs that it was given."""

    data: TrainingData
    history: History
    raters: Overlay[Row]  # the ratings of each item that `fit` did not see
    users: Indices
    items: Indices
    saved: tuple[FloatMatrix, FloatMatrix] | None = None  # when loading: `Updates.vectors`


@runtime_checkable
class Updatable(Protocol):
    """An optional ability. Without it, an update changes only the histories in queries."""

    def apply_updates(self, change: Change) -> Self:
        """A scorer that follows the change. This one stays as it is, for whoever still uses it."""


@runtime_checkable
class HasVectors(Protocol):
    """An optional ability: what `apply_updates` found is saved, and comes back in the change."""

    def vectors(self, side: Side, ids: Ids) -> FloatMatrix: ...


@runtime_checkable
class HasSignals(Protocol):
    """An optional ability: to tell a re-ranker more than the score."""

    def proposals(self, query: Query, offsets: FloatMatrix, n: int, device: Device) -> Lists:
        """`top_items`, or a cheaper stand-in for them."""

    def signals(
        self,
        query: Query,
        recencies: tuple[float, ...],
        rows: Indices,
        items: Indices,
        device: Device,
    ) -> FloatMatrix:
        """A row for each signal, and a column for each of the rising `rows` and its item."""


@runtime_checkable
class ListsByFeatures(Protocol):
    """An optional ability: to list items that have features and no ratings."""

    def with_items(self, items: Ids) -> Self:
        """A scorer in which these items follow its own. This one stays as it is."""


def updated_scorer(scorer: Scorer, change: Change) -> Scorer:
    return scorer.apply_updates(change) if isinstance(scorer, Updatable) else scorer


def vectors_of(scorer: Scorer, side: Side, ids: Ids) -> FloatMatrix:
    if isinstance(scorer, HasVectors):
        return scorer.vectors(side, ids)
    return np.empty((len(ids.codes), 0), np.float32)
