"""What follows what."""

from typing import ClassVar

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.events import Events
from fastrec.data.training_data import TrainingData
from fastrec.devices import thread_count
from fastrec.kernels import cpu
from fastrec.kernels.layout import LANES, FloatMatrix, FloatVector, Indices, padded
from fastrec.models.item_item import graph, spectrum
from fastrec.models.item_item.base import ItemItem
from fastrec.models.item_item.filter_scorer import FilterScorer
from fastrec.models.state import Learned
from fastrec.serving.scorer import Scorer
from fastrec.settings import FRACTION, NON_NEGATIVE, SIZE, Search, Settings, chosen, setting
from fastrec.storage.fitted import Parts, Shapes, Sparse

_REACH = 10  # how many events apart two may be
_MOST_FACTORS, _MOST_CELLS = 128, 1 << 26  # by default; the second is for all items together


class NextItem(ItemItem):
    """Scores an item by how often it came soon after the user's latest ones.

        T_ij = Σ fading^(gap - 1) over the times that j follows i, plus `backward` × that for i, j
        N = diag(s^-½) topK(T without its diagonal) diag(s^-½)        s = 10 + the row sums of T
        B = diag(s^-½) (N + mix · N V Vᵀ) diag(s^0.35)        s_u = t_u B

    A gap is up to ten events, and V has the leading right singular vectors of N. t holds the
    preferences, weighted by their recency. Events with the same time, as in one basket, are put
    in an arbitrary order. So are all of a user's if there are no times.

    Parameters
    ----------
    fading : float, default 0.7
        What a transition keeps of its weight for each event in between.
    backward : float, default 0.4
        The weight of a transition in the other direction.
    neighbours : int, default 100
        K.
    factors : int, optional
        The rank of V. By default 128, or less for very few or very many items.
    mix : float, default 1
        The weight of the low-rank part.
    recency, popularity_weight, split, objective
        As in `ItemItem`, which also has the settings of every `Model`. Without rows to choose it
        on, `recency` is 1.

    Attributes
    ----------
    weights_ : Csr
        The sparse part of B.
    source_factors_, item_factors_ : array
        Its low-rank part is `source_factors_ @ item_factors_.T`.

    Examples
    --------
    >>> log = ["ann", "ann", "bo", "bo"], ["tea", "milk", "bread", "jam"], [1] * 4, [1, 2, 3, 4]
    >>> model = fastrec.NextItem().fit(log)
    >>> model.recommend_for(["bread", "tea"], n=1)["item"].item()
    'milk'
    """

    name = "next-item"
    needs_events = True
    usual_recency = 1.0
    search_space: ClassVar[dict[str, Search]] = {
        "fading": Search.between(0.3, 0.95),
        "backward": Search.between(0, 1),
        "mix": Search.around(5),
    }

    fading: float = setting(0.7, FRACTION, "What a transition keeps for each event in between.")
    backward: float = setting(0.4, NON_NEGATIVE, "The weight of a transition the other way.")
    neighbours: int = setting(100, *graph.NEIGHBOURS)
    factors: int | None = setting(None, SIZE, "The rank of the low-rank part.")
    mix: float = setting(1.0, NON_NEGATIVE, "The weight of the low-rank part.")

    weights_ = Learned[Csr]()
    source_factors_ = Learned[FloatMatrix]()
    item_factors_ = Learned[FloatMatrix]()

    def _defaults(self, data: TrainingData) -> Settings:
        most = min(_MOST_FACTORS, len(data.items) // 8, _MOST_CELLS // len(data.items))
        return super()._defaults(data) | {"factors": max(most // LANES, 1) * LANES}

    def seconds(self, data: TrainingData) -> float:
        return 6e-7 * data.history.entries + 1.5e-7 * len(data.items) * chosen(self.factors)

    def memory(self, data: TrainingData) -> float:
        items = len(data.items)
        sparse = 60 * data.local_ratings + 25 * items * min(self.neighbours, items)
        return sparse + 16 * items * padded(chosen(self.factors))

    def _transitions(self, data: TrainingData) -> tuple[Csr, FloatVector]:
        """topK(T), and the row sums of the whole of T."""
        count, threads = len(data.items), thread_count(self.threads)
        users, items = _sequences(data.events(), data.scale.of_events, threads)
        forward = self.fading ** np.arange(_REACH)
        window = np.r_[self.backward * forward[::-1], 0, forward].astype(np.float32)
        log = cpu.products.Sequences(users, items, *cpu.grouping.group(threads, items, count))
        largest = cpu.products.top_transitions(threads, log, window, min(self.neighbours, count))
        reached, sums = np.r_[0, forward.cumsum()], np.zeros(count)
        for order, weight in ((slice(None), self.backward), (slice(None, None, -1), 1.0)):
            places = np.arange(len(users))
            firsts = np.maximum.accumulate(places * (np.diff(users[order], prepend=-1) != 0))
            sums += weight * np.bincount(
                items[order], reached[(places - firsts).clip(0, _REACH)], count
            )
        return graph.as_csr(*largest), sums.astype(np.float32)

    def _learn(self, data: TrainingData) -> Parts:
        transitions, sums = self._transitions(data)
        roots, device, rank = (10 + sums) ** -0.5, self.open_device(), chosen(self.factors)
        normal = graph.rescaled(transitions, roots, roots)
        vectors = spectrum.random_vectors(device, len(roots), rank, self.seed)
        spectrum.refine(normal, normal.transposed(), device, vectors, (1, 2))
        sources = device.zeros(vectors.shape, np.float32)
        device.spmm(*normal.moved(device.put), vectors, sources)
        out = roots**-0.7
        return {
            "weights": graph.rescaled(normal, roots, out),
            "source_factors": device.get(sources)[:, :rank]
            * (np.float32(self.mix) * roots[:, None]),
            "item_factors": device.get(vectors)[:, :rank] * out[:, None],
        }

    def _shapes(self, data: TrainingData) -> Shapes:
        items = len(data.items)
        factors = dict.fromkeys(("source_factors", "item_factors"), (items, self.factors))
        return {**factors, "weights": Sparse((items, items))}

    def _scorer(self, data: TrainingData, learned: Parts) -> Scorer:
        return FilterScorer.of(data, self._weighting, **learned)


def _sequences(events: Events, has_returns: bool, threads: int) -> tuple[Indices, Indices]:
    """The users and items of the events, without returns, and with ties in time shuffled."""
    users, items, times = events.users, events.items, np.nan_to_num(events.times, nan=np.inf)
    if has_returns and events.weights.min() <= 0:
        kept = events.weights > 0
        users, items, times = users[kept], items[kept], times[kept]
    is_first = np.r_[True, (users[1:] != users[:-1]) | (times[1:] != times[:-1]), True]
    # By a hash, since ids that are spelled alike would otherwise seem to follow each other.
    keys = (items.view(np.uint32) ^ users.view(np.uint32) * np.uint32(40503)) * np.uint32(
        2654435761
    )
    items = items.copy()
    cpu.grouping.sort_rows(
        threads, np.flatnonzero(is_first), (keys >> 16).view(np.int32), items, 1 << 16
    )
    return users, items
