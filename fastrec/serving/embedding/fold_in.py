"""Fold-in: the vectors of users and items from ratings that came after the fit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.kernels.layout import FloatMatrix, FloatVector, Indices
from fastrec.lazy import remembered
from fastrec.serving.embedding.factor_matrices import FactorMatrices
from fastrec.serving.embedding.prior import Prior
from fastrec.serving.history import History, Row, matrix_of
from fastrec.serving.overlay import Overlay
from fastrec.serving.scorer import Change

Vectors = Overlay[FloatVector]
_BATCH = 1000


@dataclass(frozen=True, eq=False)
class Moved:
    """The vectors that updates have changed or added."""

    vectors: tuple[Vectors, Vectors] = Overlay(), Overlay()
    anchors: Vectors = field(default_factory=Overlay)  # users' vectors from the fitted items alone
    growth: float = 1.0  # of the ratings since the fit


def _batches(codes: list[int]) -> Iterator[list[int]]:
    return (codes[first : first + _BATCH] for first in range(0, len(codes), _BATCH))


@dataclass(frozen=True, eq=False)
class FoldIn:
    matrices: FactorMatrices
    fitted: TrainingData
    unseen_weight: float | None  # under the ranking objective only
    _priors: dict[object, Prior] = field(default_factory=dict)

    @property
    def ranks(self) -> bool:
        return self.unseen_weight is not None

    def prior(self, side: Side) -> Prior:
        """The mean and the covariance of one side's fitted vectors."""
        vectors, link = self.matrices.fitted(side), self.matrices.link
        return remembered(
            self._priors, side, lambda: Prior.of(vectors, self.fitted.counts(side), link)
        )

    def _before_ratings(self, side: Side) -> Prior:
        """What is known of a vector of this side before any of its ratings."""

        def make() -> Prior:
            others = self.matrices.fitted(side.other)
            if self.unseen_weight:
                return self.prior(side).given_nothing_seen(others, self.unseen_weight)
            return self.prior(side).with_room_for_a_bias(len(self.matrices.fitted(side)), others)

        return remembered(self._priors, (side, "before ratings"), make)

    def _targets(self, ratings: FloatVector) -> FloatVector:
        scale = self.fitted.scale
        return scale.preferences(ratings) if self.ranks else scale.standardise(ratings)

    def _positions(
        self, side: Side, others: Vectors, rows: Sequence[Row], weight: float = 1.0
    ) -> FloatMatrix:
        targets = matrix_of(rows, 0).converted(self._targets)
        others_at = partial(self.matrices.rows, side.other, others)
        return self._before_ratings(side).positions(others_at, targets, weight)

    def new_user(self, row: Row, moved: Moved) -> FloatMatrix:
        positions = self._positions(Side.USER, moved.vectors[Side.ITEM], [row])
        return self._before_ratings(Side.USER).vectors(positions)

    def pulls(self, row: Row, items: Indices, moved: Moved) -> FloatMatrix:
        """How far each rating of `row` moves a new user's score of each of `items`."""
        vectors = partial(self.matrices.rows, Side.ITEM, moved.vectors[Side.ITEM])
        prior = self._before_ratings(Side.USER)
        return prior.pulls(vectors(row[0]), self._targets(row[1]), vectors(items))

    def after(self, moved: Moved, change: Change) -> Moved:
        """Folds in the users who gave ratings, and the items that `fit` did not see.

        If users and new items were each fitted to the other, call after call, they would chase
        each other outwards. So new items are fitted to the users' anchors: their vectors as the
        fitted items alone would make them. Users are then fitted to all of their items.
        """
        count, history = len(self.fitted.items), change.history
        users, growth = np.unique(change.users).tolist(), self._growth(change.data)
        shifted = np.unique(change.users[change.items < count]).tolist()  # their anchors move
        touched = np.concatenate([change.items, *(history.row(user)[0] for user in shifted)])
        stale = np.unique(touched[touched >= count]).tolist()
        raters = {
            item: change.raters[item]
            for item in (stale if growth == moved.growth else sorted(change.raters))
        }

        needed = np.unique(np.concatenate([change.users, *(own for own, _ in raters.values())]))
        lacking = needed[history.changed.has(needed) & ~moved.anchors.has(needed)].tolist()
        anchors = moved.anchors | self._users(sorted({*shifted, *lacking}), history, None)
        items = moved.vectors[Side.ITEM] | self._items(raters, anchors, growth)
        with_new_items = [user for user in users if history.row(user)[0][-1] >= count]
        vectors = {user: anchors[user] for user in users}
        vectors |= self._users(with_new_items, history, items)
        return Moved((moved.vectors[Side.USER] | vectors, items), anchors, growth)

    def _growth(self, data: TrainingData) -> float:
        """Under ranking, more ratings in all mean that more users have passed an item over.

        It rises in steps of a tenth, since each step changes every new item.
        """
        if not self.ranks:
            return 1.0
        ratio = data.item_counts[: len(self.fitted.items)].sum() / self.fitted.history.entries
        return float(1.1 ** (np.log(max(ratio, 1)) // np.log(1.1)))

    def _users(
        self, users: list[int], history: History, new_items: Vectors | None
    ) -> dict[int, FloatVector]:
        """A fitted vector moves by the difference that the new ratings make, and keeps the rest."""
        count, vectors = len(self.fitted.items), dict[int, FloatVector]()
        for batch in _batches(users):
            old, new = list(map(history.fitted_row, batch)), list(map(history.row, batch))
            if new_items is None:
                new = [(codes[codes < count], values[codes < count]) for codes, values in new]
            before, after = np.split(
                self._positions(Side.USER, new_items or Overlay(), old + new), 2
            )
            prior, codes = self._before_ratings(Side.USER), np.array(batch)
            is_fitted = (codes < len(self.fitted.users))[:, None]
            starts = np.where(
                is_fitted, self.matrices.rows(Side.USER, Overlay(), codes), prior.mean
            )
            vectors.update(zip(batch, prior.vectors(after - before, starts), strict=True))
        return vectors

    def _items(
        self, raters: dict[int, Row], anchors: Vectors, growth: float
    ) -> dict[int, FloatVector]:
        vectors: dict[int, FloatVector] = {}
        for batch in _batches(list(raters)):
            rows = [raters[item] for item in batch]
            positions = self._positions(Side.ITEM, anchors, rows, 1 / growth)
            found = self._before_ratings(Side.ITEM).vectors(positions)
            if self.ranks:
                found *= self._before_ratings(Side.USER).left_by_zeros(found)[:, None]
            vectors.update(zip(batch, found, strict=True))
        return vectors
