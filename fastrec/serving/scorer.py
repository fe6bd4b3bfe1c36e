"""How a fitted model is asked. Predictions, lists, neighbours and updates are built on this."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Protocol, Self, runtime_checkable

import numpy as np

from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.kernels import cpu
from fastrec.kernels.device import Device
from fastrec.kernels.layout import FloatMatrix, FloatVector, Indices, Link, catalogue_width, pad
from fastrec.serving.codes import Ids
from fastrec.serving.history import History, Row
from fastrec.serving.overlay import Overlay
from fastrec.serving.query import Query
from fastrec.storage.fitted import checked
from fastrec.storage.tensors import Tensors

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
    pair_cost: ClassVar[int] = 8  # of a pair in `score_at`, beside an item in `top_items`
    users_at_once: ClassVar[int | None] = None  # in `score_at`; by default as memory allows
    is_log_scale: ClassVar[bool] = False  # whether ranking scores differ, rather than multiply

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

    @property
    def reads_history(self) -> bool:
        """Whether it needs the ratings of a user whom the model knows."""
        return True

    def width(self, items: int) -> int:
        """How many numbers `top_items` holds for each user. It decides the size of a query."""
        return items

    def scores_on(self, device: Device, query: Query, width: int) -> tuple[Link, FloatMatrix]:
        """`scores` as a link and a new matrix on the device, with up to `width` padded columns."""
        return Link(), device.put(widened(self.scores(query, device), len(query), width))

    def score_at(self, query: Query, rows: Indices, items: Indices, device: Device) -> FloatVector:
        """The scores of some items for each user.

        Parameters
        ----------
        query : Query
        rows, items : array of int32
            For each pair, its user's position in `query`, in rising order, and its item's code.
        device : Device

        Returns
        -------
        array of float32
        """
        block = self.scores(query, device)
        found: FloatVector = block[rows, items.clip(max=block.shape[1] - 1)].astype(np.float32)
        found[items >= block.shape[1]] = 0
        return found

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
        found = np.zeros(len(query), np.float32)
        size = self.users_at_once or BLOCK_CELLS // query.history.fitted.columns + 1
        for some, rows, pairs in query.by_user(size, items.codes >= 0):
            found[pairs] = self.score_at(some, rows, items.codes[pairs], device)
        return found

    def top_items(self, query: Query, offsets: FloatMatrix, n: int, device: Device) -> Lists:
        """Each user's best items by score plus offset, leaving out those of `query.masked`.

        Parameters
        ----------
        query : Query
        offsets : array of shape (1, items and some padding)
            On the device. It is -inf for an item that may not be listed. A score below
            `query.floor` gains nothing from it.
        n : int
            The length of a list.
        device : Device

        Returns
        -------
        items, scores : arrays of shape (len(query), n)
            On the host. Ties go to the lower code, and a list that runs out ends in -1 and -inf.
        """
        width, masked = offsets.shape[1], query.masked.moved(device.put)
        link, scores = self.scores_on(device, query, width)
        if scores.shape[1] < width:  # updates have added items
            narrow, scores = scores, device.zeros((len(query), width), np.float32)
            device.add_scores(Link(), narrow, 1.0, scores)
        return device.top_items(link, scores, None, offsets, masked, n, query.floor)

    def contributions(self, query: Query, items: Indices, device: Device) -> FloatMatrix:
        """What each item of a history does for some items' scores: here, what they lose without it.

        Parameters
        ----------
        query : Query
            Of one user.
        items : array of int32
        device : Device

        Returns
        -------
        array of shape (query.seen.entries, len(items))
        """
        count = query.seen.entries
        size = BLOCK_CELLS // (count + query.history.fitted.columns) + 1
        others = (
            self.score_at(query.leaving_one_out(some), *every_pair(len(some), items), device)
            for some in np.array_split(np.arange(count), -(-count // size))
        )
        whole = self.score_at(query, *every_pair(1, items), device)
        return whole - np.concatenate([*others]).reshape(count, len(items))

    def dot_form(self, data: TrainingData) -> tuple[FloatMatrix, FloatMatrix] | None:
        """Rows for all users and items of `data`, whose dot products are the scores; or None."""
        return None

    def laid_out(self) -> Tensors:
        """Its large copies of the learned arrays, for a file that processes are to share."""
        return {}


def mapped_catalogue(arrays: Tensors, items: int, width: int) -> FloatMatrix | None:
    """The CPU's catalogue from a file; None if that was laid out for another kind of processor."""
    catalogue = checked(arrays, "catalogue", (None, None))
    depth, rest = divmod(catalogue.size, catalogue_width(items))
    if rest or not 0 < depth <= width:
        raise ValueError("its catalogue does not fit the model")
    return catalogue if catalogue.shape[1] == cpu.simd.PANEL else None


def every_pair(users: int, items: Indices) -> tuple[Indices, Indices]:
    """The arguments of `score_at` for these items and each of so many users."""
    return np.arange(users, dtype=np.int32).repeat(len(items)), np.tile(items, users)


def with_column(matrix: FloatMatrix, values: FloatVector | float) -> FloatMatrix:
    return np.column_stack([matrix, np.broadcast_to(values, len(matrix)).astype(np.float32)])


def adding_up(contributions: FloatMatrix, totals: FloatVector) -> FloatMatrix:
    """With what they lack of each item's total shared out equally."""
    whole: FloatMatrix = contributions + (totals - contributions.sum(axis=0)) / len(contributions)
    return whole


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

    def neighbours(self, side: Side, data: TrainingData, history: History) -> Scorer:
        """Scores how alike two ids of one side are. Each id in a query has had just itself."""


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


@dataclass(frozen=True, eq=False)
class Described:
    """Items that have features and no ratings."""

    codes: Indices  # past those of the fitted items
    features: Ids
    items: int  # in the catalogue, with these
    boost: float = 1.0  # multiplies their ranking scores, or on a log scale their odds


@runtime_checkable
class ListsByFeatures(Protocol):
    """An optional ability: to list items that have features and no ratings."""

    def with_items(self, described: Described) -> Self:
        """A scorer that has these items too. This one stays as it is."""


def updated_scorer(scorer: Scorer, change: Change) -> Scorer:
    return scorer.apply_updates(change) if isinstance(scorer, Updatable) else scorer


def vectors_of(scorer: Scorer, side: Side, ids: Ids) -> FloatMatrix:
    if isinstance(scorer, HasVectors):
        return scorer.vectors(side, ids)
    return np.empty((len(ids.codes), 0), np.float32)
