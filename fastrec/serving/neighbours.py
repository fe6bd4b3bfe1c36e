"""How alike two users, or two items, are where a model has no measure of its own."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.devices import host_threads
from fastrec.kernels import cpu
from fastrec.kernels.device import Device
from fastrec.kernels.layout import FloatMatrix, FloatVector
from fastrec.serving.history import History
from fastrec.serving.query import Query
from fastrec.serving.scorer import HasNeighbours, Scorer

_FEW = 8  # ids, for which a pass over the ratings each is quicker than transposing those


def neighbours_of(scorer: Scorer, side: Side, data: TrainingData, history: History) -> Scorer:
    measure = scorer.neighbours if isinstance(scorer, HasNeighbours) else Cosines
    return measure(side, data, history)


@dataclass(frozen=True, eq=False)
class Cosines(Scorer):
    """Between two users' sets of items, or between two items' sets of users."""

    side: Side
    data: TrainingData
    history: History

    def __post_init__(self) -> None:
        self.data.require_history(f"finding this model's similar {self.side}s")

    @cached_property
    def _unit_rows(self) -> tuple[Csr, Csr]:
        """A row of norm 1 for each id, and the transposed."""
        rated = self.history.rows(np.arange(len(self.data.users)))
        rows = Csr(rated.indptr, rated.indices, rated.values, len(self.data.items))
        rows = rows.transposed() if self.side == Side.ITEM else rows
        counts = rows.row_counts()
        rows = rows.with_values((counts.clip(1) ** -0.5).astype(np.float32).repeat(counts))
        return rows, rows.transposed()

    def _of_user(self, user: int) -> FloatVector:
        history, is_own = self.history, np.zeros(len(self.data.items), bool)
        is_own[history.row(user)[0]] = True
        found, count = np.zeros(len(self.data.users)), history.fitted.shape[0]
        fitted = np.arange(count, dtype=np.int32), history.fitted.row_range(0, count)
        # The changed rows come last, and so replace the fitted ones.
        for users, rated in (fitted, history.changed_rows):
            shared = np.add.reduceat(is_own.take(rated.indices), rated.indptr[:-1], dtype=np.int64)
            found[users] = shared / np.sqrt(rated.row_counts() * is_own.sum())
        return found

    def scores(self, query: Query, device: Device) -> FloatMatrix:
        if self.side == Side.USER and len(query) <= _FEW:
            return np.array([*map(self._of_user, query.users.codes.tolist())])
        rows, columns = self._unit_rows
        own = rows.rows_or_empty(query.users.codes)
        product = cpu.products.Product(own.pattern, own.values, columns.pattern, columns.values)
        scores = np.zeros((len(query), columns.columns), np.float32)
        cpu.products.add_product(host_threads(device), product, scores)
        return scores
