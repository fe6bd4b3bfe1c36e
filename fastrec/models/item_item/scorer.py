"""Scores a user from their history alone, as preferences @ weights. It keeps no user vectors."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.kernels.layout import FloatVector
from fastrec.serving.history import History
from fastrec.serving.neighbours import cosines
from fastrec.serving.query import Query
from fastrec.serving.scorer import Scorer


@dataclass(frozen=True, eq=False)
class ItemItemScorer(Scorer):
    """The weights have a row for each fitted item, and a last one for a user without any."""

    fitted: TrainingData

    @abstractmethod
    def _row(self, item: int) -> FloatVector: ...

    def _preferences(self, query: Query) -> Csr:
        ratings = query.ratings()
        blank = np.flatnonzero(ratings.row_counts() == 0)
        indptr = ratings.indptr + np.searchsorted(blank, np.arange(len(ratings.indptr)))
        indices = np.insert(ratings.indices, ratings.indptr[blank], ratings.columns)
        values = np.insert(self.fitted.scale.preferences(ratings.values), ratings.indptr[blank], 1)
        return Csr(indptr, indices, values, ratings.columns + 1)

    def similarities(
        self, side: Side, code: int, data: TrainingData, history: History
    ) -> FloatVector:
        """An item's weights, and for users the cosine of their sets of items."""
        if side == Side.USER:
            return cosines(side, code, data, history)
        alike, count = np.zeros(len(data.items), np.float32), len(self.fitted.items)
        alike[:count] = self._row(code)[:count] if code < count else 0
        return alike
