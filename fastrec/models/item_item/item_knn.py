"""Item-to-item nearest neighbours."""

from typing import ClassVar

from fastrec.data.csr import Csr
from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.devices import thread_count
from fastrec.models.item_item import graph
from fastrec.models.item_item.base import ItemItem
from fastrec.models.item_item.scorer import SparseScorer
from fastrec.models.state import Learned
from fastrec.serving.scorer import Scorer
from fastrec.settings import Search, Settings, chosen, setting
from fastrec.storage.fitted import Parts, Shapes, Sparse


class ItemKNN(ItemItem):
    """Each item's score is a weighted sum of the user's items that have it as a near neighbour.

        A = diag(d^(-β/2)) T diag(λ^-½)        λ = 0.7 + 0.07 c
        B = diag(c^α λ^-½) topK(AᵀA without its diagonal) diag(c^-α λ^½)        s_u = t_u B

    T holds the positive preferences, d each user's count of ratings and c each item's. In a history
    of over 256 items, each is paired with a sample of the others, which is scaled to stand for them
    all. A list reads only the neighbours of the user's items, and popular items fill it up. A user
    without ratings gets the items' popularity. It always computes on the host.

    Parameters
    ----------
    neighbours : int, optional
        K, how many weights each item keeps. By default from 20 on dense data to 100 on sparse.
    activity_damping : float, default 0.7
        β. The higher it is, the less a user with a long history counts.
    popularity_damping : float, default 0.1
        α. The higher it is, the less often popular items are listed.
    recency, popularity_weight, split, objective
        As in `ItemItem`, which also has the settings of every `Model`.

    Attributes
    ----------
    weights_ : Csr
        B, with rows and columns as in `item_ids_`. `to_scipy()` converts it.
    """

    name, takes_gpu = "item-knn", False
    search_space: ClassVar[dict[str, Search]] = {
        "neighbours": Search.among(20, 50, 100, 300),
        "activity_damping": Search.between(0, 1.5),
        "popularity_damping": Search.between(0, 0.6),
    }

    neighbours: int | None = setting(None, *graph.NEIGHBOURS)
    activity_damping: float = setting(0.7, *graph.ACTIVITY_DAMPING)
    popularity_damping: float = setting(0.1, *graph.POPULARITY_DAMPING)

    weights_ = Learned[Csr]()

    def _defaults(self, data: TrainingData) -> Settings:
        # On dense data, all but the nearest neighbours are the same popular items.
        return super()._defaults(data) | {
            "neighbours": min(max(round(4 / data.density**0.5), 20), 100)
        }

    def seconds(self, data: TrainingData) -> float:
        lengths = data.counts(Side.USER)
        return 5e-8 * data.history.entries + 2e-9 * float(lengths @ lengths.clip(max=256))

    def memory(self, data: TrainingData) -> float:
        kept = len(data.items) * min(chosen(self.neighbours), len(data.items))
        return 28 * data.local_ratings + 17 * kept

    def _learn(self, data: TrainingData) -> Parts:
        items = graph.ItemGraph.of(data, self.activity_damping)
        nearest = items.nearest(chosen(self.neighbours), thread_count(self.threads))
        scales = items.scales(self.popularity_damping)
        return {"weights": graph.rescaled(nearest, scales, 1 / scales)}

    def _shapes(self, data: TrainingData) -> Shapes:
        return {"weights": Sparse((len(data.items), len(data.items)))}

    def _scorer(self, data: TrainingData, learned: Parts) -> Scorer:
        return SparseScorer(data, self._weighting, learned["weights"])
