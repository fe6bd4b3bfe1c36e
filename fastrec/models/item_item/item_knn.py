"""Item-to-item nearest neighbours."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fastrec.data.csr import Csr, offsets
from fastrec.data.training_data import TrainingData
from fastrec.devices import thread_count, usable_cores
from fastrec.kernels import cpu
from fastrec.kernels.device import Device
from fastrec.kernels.layout import FloatMatrix, FloatVector, catalogue_width
from fastrec.models.base import Model
from fastrec.models.item_item.scorer import ItemItemScorer
from fastrec.models.state import Learned
from fastrec.serving.query import Query
from fastrec.serving.scorer import Scorer
from fastrec.settings import COUNT, NON_NEGATIVE, Search, setting
from fastrec.storage.fitted import Parts, Shapes, Sparse
from fastrec.training.objectives import ranking_only


class ItemKNN(Model):
    """Each item's score is a weighted sum of the user's items that have it as a near neighbour.

        A = diag(d^(-β/2)) T diag(λ^-½)        λ = 1 + c / 5
        B = diag(c^α λ^-½) topK(AᵀA without its diagonal) diag(c^-α λ^½)        s_u = t_u B

    T holds the positive preferences, d each user's count of ratings and c each item's. A user
    without ratings gets the items' popularity. It always computes on the host.

    Parameters
    ----------
    neighbours : int, default 100
        K, how many weights each item keeps.
    activity_damping : float, default 0.8
        β. The higher it is, the less a user with a long history counts.
    popularity_damping : float, default 0.3
        α. The higher it is, the less often popular items are listed.
    objective : {"ranking"}
        It only ranks.
    epochs, patience, seed, threads, device, include_seen
        As in `Model`.

    Attributes
    ----------
    weights_ : Csr
        B, with rows and columns as in `item_ids_`. `to_scipy()` converts it.
    """

    name = "item-knn"
    search_space: ClassVar[dict[str, Search]] = {
        "neighbours": Search.among(20, 50, 100, 300),
        "activity_damping": Search.between(0, 1.5),
        "popularity_damping": Search.between(0, 0.6),
    }

    objective: str = ranking_only()
    neighbours: int = setting(100, COUNT, "How many weights each item keeps.")
    activity_damping: float = setting(0.8, NON_NEGATIVE, "How little long histories count.")
    popularity_damping: float = setting(0.3, NON_NEGATIVE, "How far popular items are held back.")

    weights_ = Learned[Csr]()

    def memory(self, data: TrainingData) -> float:
        kept = len(data.items) * min(self.neighbours, len(data.items))
        return 20 * data.local_ratings + 25 * kept

    def _learn(self, data: TrainingData) -> Parts:
        ratings, counts = data.ratings(), data.item_counts
        users = np.repeat(
            ratings.row_counts() ** (-self.activity_damping / 2), ratings.row_counts()
        )
        items = (1 + counts / 5) ** -0.5
        scaled = data.scale.preferences(ratings.values).clip(0) * users * items[ratings.indices]
        matrix = ratings.with_values(scaled.astype(np.float32))
        left, size = matrix.transposed(), min(self.neighbours, len(counts))
        operands = left.pattern, left.values, matrix.pattern, matrix.values
        nearest, weights = cpu.products.top_of_rows(thread_count(self.threads), *operands, size)
        is_kept, scales = nearest >= 0, counts**self.popularity_damping * items
        weights *= scales[:, None] / scales[nearest]
        indptr = offsets(is_kept.sum(axis=1))
        return {"weights": Csr(indptr, nearest[is_kept], weights[is_kept], len(counts))}

    def _shapes(self, data: TrainingData) -> Shapes:
        return {"weights": Sparse((len(data.items), len(data.items)))}

    def _scorer(self, data: TrainingData, learned: Parts) -> Scorer:
        count, shares = len(data.items), data.reach()
        popularity = Csr(np.array([0, count]), np.arange(count, dtype=np.int32), shares, count)
        return _SparseScorer(data, Csr.stacked([learned["weights"], popularity]))


@dataclass(frozen=True, eq=False)
class _SparseScorer(ItemItemScorer):
    weights: Csr

    def _row(self, item: int) -> FloatVector:
        row, (items, weights) = np.zeros(self.weights.columns, np.float32), self.weights.row(item)
        row[items] = weights
        return row

    def scores(self, query: Query, device: Device) -> FloatMatrix:
        rated, weights = self._preferences(query), self.weights
        out = np.zeros((len(query), catalogue_width(weights.columns)), np.float32)
        threads = getattr(device, "threads", None) or usable_cores()
        cpu.products.add_product(
            threads, rated.pattern, rated.values, weights.pattern, weights.values, out
        )
        return out
