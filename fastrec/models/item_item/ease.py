"""EASE (Steck 2019)."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.ids import Side, distinct_integers
from fastrec.data.training_data import TrainingData
from fastrec.devices import thread_count
from fastrec.errors import DataError, SettingError
from fastrec.kernels import cpu
from fastrec.kernels.device import Device
from fastrec.kernels.layout import (
    FloatMatrix,
    FloatVector,
    Link,
    aligned_zeros,
    catalogue_width,
)
from fastrec.lazy import remembered
from fastrec.models.base import Model
from fastrec.models.item_item.scorer import ItemItemScorer
from fastrec.models.state import Learned
from fastrec.serving.codes import Ids
from fastrec.serving.query import Query
from fastrec.serving.scorer import Lists, Scorer
from fastrec.settings import POSITIVE, Search, Settings, chosen, setting
from fastrec.storage.fitted import Parts, Shapes
from fastrec.training.objectives import ranking_only, sum_of_squares

MOST_ITEMS = 30_000
_PAIRS_PER_BATCH = 4096
_RANDOM_READ_COST = 100  # relative to a sequential read


class EASE(Model):
    """Each item's score is a weighted sum of the user's other items, solved in closed form.

        s_u = t_u B        L = ‖T - T B‖² + reg ‖B‖², with diag B = 0
        B = I - P / diag P        P = (TᵀT + reg I)⁻¹

    T holds the preferences, and 0 where there is no rating. B has items × items entries, so it
    takes up to 30,000 items. A user without ratings gets the items' popularity.

    Parameters
    ----------
    reg : float, optional
        The L2 penalty. By default it is 0.55 ‖T‖.
    objective : {"ranking"}
        It only ranks.
    epochs, patience, seed, threads, device, include_seen
        As in `Model`.

    Attributes
    ----------
    weights_ : array
        B, with rows and columns as in `item_ids_`.
    """

    name = "ease"
    search_space: ClassVar[dict[str, Search]] = {"reg": Search.around(30)}

    objective: str = ranking_only()
    reg: float | None = setting(None, POSITIVE, "The weight of the L2 penalty.")

    weights_ = Learned[FloatMatrix]()

    def _defaults(self, data: TrainingData) -> Settings:
        if len(data.items) > MOST_ITEMS:
            raise DataError(
                f"ease takes up to {MOST_ITEMS:,} items, not {len(data.items):,}; "
                "keep the commoner ones with --core, or use mf with --objective ranking"
            )
        squares = sum_of_squares(data.preferences())
        return {"reg": float(f"{0.55 * squares**0.5:.3g}")}

    def seconds(self, data: TrainingData) -> float:
        return 5e-12 * len(data.items) ** 3 + 3e-10 * float(np.sum(data.counts(Side.USER) ** 2))

    def memory(self, data: TrainingData) -> float:
        return 8 * len(data.items) ** 2 + 20 * data.local_ratings

    def _learn(self, data: TrainingData) -> Parts:
        preferences = data.ratings().converted(data.scale.preferences)
        reg, threads = chosen(self.reg), thread_count(self.threads)
        weights = _lower_gram(preferences, threads)
        weights[np.diag_indices_from(weights)] += reg
        if not cpu.blas.invert(threads, weights):
            raise SettingError(f"reg={reg:g} is too small to solve for; raise it")
        diagonal = weights.diagonal().astype(np.float64)
        weights /= -diagonal.astype(np.float32)
        np.fill_diagonal(weights, 0)
        # An item's penalised error is 1 / P_jj - reg.
        penalty = reg * np.einsum("ij,ij->i", weights, weights).sum(dtype=np.float64)
        error = np.sum(1 / diagonal - reg) - penalty
        return {"weights": weights, "loss": float(error) / preferences.entries}

    def _shapes(self, data: TrainingData) -> Shapes:
        return {"weights": (len(data.items),) * 2}

    def _scorer(self, data: TrainingData, learned: Parts) -> Scorer:
        count = len(data.items)
        weights = aligned_zeros((count + 1, catalogue_width(count)), np.float32)
        weights[:-1, :count], weights[-1, :count] = learned["weights"], data.reach()
        return _DenseScorer(data, weights)


def _lower_gram(matrix: Csr, threads: int) -> FloatMatrix:
    by_item, gram = matrix.transposed(), np.zeros((matrix.columns,) * 2, np.float32)
    work = 4 * int(np.sum(matrix.row_counts() ** 2))
    operands = matrix.pattern, matrix.values, by_item.pattern, by_item.values, gram
    cpu.sparse.add_lower_gram(threads, work, *operands)
    return gram


@dataclass(frozen=True, eq=False)
class _DenseScorer(ItemItemScorer):
    weights: FloatMatrix
    _on_device: dict[object, FloatMatrix] = field(default_factory=dict)

    def _row(self, item: int) -> FloatVector:
        return self.weights[item, :]

    def _product(self, query: Query, device: Device) -> FloatMatrix:
        weights = remembered(self._on_device, type(device), lambda: device.put(self.weights))
        rated, out = (
            self._preferences(query),
            device.zeros((len(query), weights.shape[1]), np.float32),
        )
        device.spmm(rated.pattern.moved(device.put), device.put(rated.values), weights, out)
        return out

    def scores(self, query: Query, device: Device) -> FloatMatrix:
        return device.get(self._product(query, device))

    def top_items(self, query: Query, offsets: FloatMatrix, n: int, device: Device) -> Lists:
        if offsets.shape[1] > self.weights.shape[1]:  # updates have added items
            return super().top_items(query, offsets, n, device)
        scores, seen = self._product(query, device), query.masked.moved(device.put)
        return device.top_items(Link(), scores, None, offsets, seen, n)

    def score_pairs(self, query: Query, items: Ids, device: Device) -> FloatVector:
        """With few pairs for each user, it reads only the weights that they need."""
        users, width = query.users, self.weights.shape[1]
        if len(query) * _RANDOM_READ_COST >= len(distinct_integers(users.codes)[0]) * width:
            return super().score_pairs(query, items, device)
        columns = items.codes.clip(-1, width - 1)  # the last column is padding
        scores, order = np.empty(len(query), np.float32), np.argsort(columns, kind="stable")
        for first in range(0, len(order), _PAIRS_PER_BATCH):
            pairs = order[first : first + _PAIRS_PER_BATCH]
            rated = self._preferences(Query(users.take(pairs), query.history))
            weights = self.weights[rated.indices, np.repeat(columns[pairs], rated.row_counts())]
            scores[pairs] = np.add.reduceat(weights * rated.values, rated.indptr[:-1])
        return scores
