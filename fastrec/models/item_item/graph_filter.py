"""A linear autoencoder in closed form: low-rank plus sparse."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import ClassVar

import numpy as np

from fastrec.data import splits
from fastrec.data.csr import Csr
from fastrec.data.ratings import RatingSet
from fastrec.data.training_data import TrainingData
from fastrec.devices import thread_count
from fastrec.kernels import cpu
from fastrec.kernels.device import Device
from fastrec.kernels.layout import (
    LANES,
    FloatArray,
    FloatMatrix,
    FloatVector,
    Link,
    aligned_zeros,
    pad,
    padded,
)
from fastrec.models.fitting import warm_start_for
from fastrec.models.item_item import graph, spectrum
from fastrec.models.item_item.base import ItemItem, with_recency
from fastrec.models.item_item.filter_scorer import FilterScorer
from fastrec.models.item_item.scorer import SparseScorer
from fastrec.models.shrinking import best_weight, is_thin
from fastrec.models.state import Learned
from fastrec.serving.predictor import Predictor
from fastrec.serving.scorer import Scorer
from fastrec.settings import NON_NEGATIVE, SIZE, Search, Settings, chosen, setting
from fastrec.storage.fitted import Fitted, Parts, Shapes, Sparse
from fastrec.training.checkpoint import Progress
from fastrec.training.loop import Monitor
from fastrec.training.shortlists import LISTED, Shortlists
from fastrec.training.validation import HeldOut, Trial

_MOST_FACTORS, _MOST_CELLS = 448, 1 << 28  # by default; the second is for all items together
_MIXES, _USUAL_MIX = (0.25, 0.5, 1.0, 2.0), 0.5
_DAMPINGS, _USUAL_DAMPING = (0.0, 0.12, 0.24), 0.12
_FIRST_ROUNDS, _LAST_ROUNDS = (1, 2), (2,)  # of subspace iteration; a trial takes the first alone
_COLUMNS_AT_ONCE = 128


class GraphFilter(ItemItem):
    """A linear autoencoder in closed form, with a low-rank and a sparse part.

        A = diag(d^(-β/2)) T diag(λ^-½)        G = AᵀA, with leading eigenpairs (e, V)
        W = V diag(e / (1 + e)) Vᵀ + mix / (1 + e_r) · (G - V diag(e) Vᵀ) on topK(G)
        s_u = t_u diag(s) W diag(1 / s)        s = c^α λ^-½        λ = 0.7 + 0.07 c

    T holds the positive preferences, d each user's count of ratings and c each item's. The first
    term is the leading part of a ridge regression of the items on each other. The second stands for
    the rest of it: what those r eigenpairs leave of G, at each item's K largest entries off the
    diagonal. Nothing has the size of items × items. After GF-CF (Shen and others 2021).

    Parameters
    ----------
    factors, mix : optional
        The rank r, and the weight of the sparse part. By default both are chosen on validation
        rows, from one decomposition, which is then refined on all rows. Rows that `fit` is given as
        `validation` stay held out.
    most_factors : int, optional
        The highest rank to try. By default 448, or less for very few or very many items.
    neighbours : int, default 64
        K.
    activity_damping : float, default 0.6
        β. The higher it is, the less a user with a long history counts.
    popularity_damping : float, optional
        α. The higher it is, the less often popular items are listed. By default it is chosen with
        the rank, from 0 to 0.24, and is 0.12 if nothing is to be chosen.
    recency, popularity_weight, split, objective
        As in `ItemItem`, which also has the settings of every `Model`. The open ones are chosen
        with the rank.

    Attributes
    ----------
    item_factors_, history_weights_ : array
        Q and h, for the low-rank part of the weights: diag(h) Q Qᵀ.
    weights_ : Csr
        Their sparse part.
    """

    name = "graph-filter"
    validated = "factors", "mix", "popularity_damping", "recency", "popularity_weight"
    search_space: ClassVar[dict[str, Search]] = {
        "neighbours": Search.among(20, 64, 200),
        "activity_damping": Search.between(0, 1.2),
        "popularity_damping": Search.between(0, 0.4),
    }

    factors: int | None = setting(None, SIZE, "The rank of the low-rank part.")
    most_factors: int | None = setting(None, SIZE, "The highest rank that validation tries.")
    mix: float | None = setting(None, NON_NEGATIVE, "The weight of the sparse part.")
    neighbours: int = setting(64, *graph.NEIGHBOURS)
    activity_damping: float = setting(0.6, *graph.ACTIVITY_DAMPING)
    popularity_damping: float | None = setting(None, *graph.POPULARITY_DAMPING)

    item_factors_ = Learned[FloatMatrix]()
    history_weights_ = Learned[FloatVector]()
    weights_ = Learned[Csr]()

    def _defaults(self, data: TrainingData) -> Settings:
        most = min(_MOST_FACTORS, min(data.history.shape) // 8, _MOST_CELLS // len(data.items))
        return {"most_factors": self.factors or max(most // LANES, 1) * LANES}

    @property
    def _rank(self) -> int:
        return self.factors or chosen(self.most_factors)

    @property
    def _damping(self) -> float:
        return _USUAL_DAMPING if self.popularity_damping is None else self.popularity_damping

    def seconds(self, data: TrainingData) -> float:
        items, entries, rank = len(data.items), data.history.entries, self._rank
        fit = 2e-7 * entries + rank * (8e-10 * entries + 2.5e-8 * items + 6e-11 * items * rank)
        return (fit + 2.5e-9 * rank**3) * (1 if self.factors else 1.2)

    def memory(self, data: TrainingData) -> float:
        users, items = data.history.shape
        sparse = 60 * data.local_ratings + 40 * items * min(self.neighbours, items)
        return sparse + 16 * items * padded(self._rank) + 4 * spectrum.PANEL * (users + items)

    def _decomposed(
        self, data: TrainingData, rounds: Sequence[int], start: FloatMatrix | None = None
    ) -> "_Decomposition":
        device, items = self.open_device(), graph.ItemGraph.of(data, self.activity_damping)
        vectors = (
            spectrum.random_vectors(device, len(data.items), self._rank, self.seed)
            if start is None
            else device.put(start)
        )
        values = spectrum.refine(items.by_user, items.by_item, device, vectors, rounds)
        nearest = items.nearest(self.neighbours, thread_count(self.threads))
        return _Decomposition(values, device.get(vectors), nearest, items.scales, device)

    def _earlier_vectors(self, data: TrainingData, earlier: Fitted) -> FloatMatrix:
        """V of an earlier fit, but for the lengths of its columns."""
        start, host = (
            warm_start_for(self, data, earlier),
            cpu.device.Cpu(thread_count(self.threads)),
        )
        fresh = spectrum.random_vectors(host, len(data.items), self._rank, self.seed) * 1e-4
        scales = start.onto("history_weights", np.ones(len(data.items), np.float32)) ** 0.5
        return pad(start.onto("item_factors", fresh) * scales[:, None], np.float32)

    def _choose(self, data: TrainingData, parts: "_Decomposition", rows: HeldOut) -> float:
        """Gives the open settings the values with the best lists, and returns their error."""
        most, device = self._rank, self.open_device()
        ranks = [most] if self.factors else sorted({max(most >> times, 1) for times in range(5)})
        sparse = dict(zip(ranks, parts.sparse(ranks, _USUAL_MIX, self._damping), strict=True))
        given, self.popularity_weight = self.popularity_weight, 0.0
        whole = self._predictor(
            data, parts.low_rank(most, self._damping) | {"weights": sparse[most]}
        )
        if self.recency is None and self.split in splits.ORDERED:
            self.recency, lists, _ = self._best_recency(whole, rows)
            whole = with_recency(whole, self.recency)
        else:
            lists = Shortlists.beside_popular([whole], rows, device, 5000)
        assert isinstance(whole.scorer, FilterScorer)
        tried = {}
        for rank, weights in sparse.items():
            scorers = (
                whole.scorer.truncated(rank, weights),
                SparseScorer(data, self._weighting, weights),
            )
            usual, part = (lists.scores(replace(whole, scorer=each), device) for each in scorers)
            for mix in _MIXES if self.mix is None else [self.mix]:
                tried[rank, mix] = usual + (mix / _USUAL_MIX - 1) * part
        self.factors, self.mix = best = _peak(
            {key: lists.ndcg(tried[key], LISTED) for key in tried}
        )
        if self.popularity_damping is None:
            weights = sparse[best[0]].converted(lambda values: values * (best[1] / _USUAL_MIX))
            chosen_filter = replace(whole, scorer=whole.scorer.truncated(best[0], weights))
            self.popularity_damping, tried[best] = _best_damping(chosen_filter, lists, device)
        if given is None:
            given = best_weight(lists, tried[best], data) if is_thin(data) else 0.0
        self.popularity_weight, shares = given, data.liked_shares()[lists.items]
        return 1 - lists.ndcg((1 - given) * tried[best] + given * shares, 10)

    def _train(
        self, data: TrainingData, ratings: RatingSet, checks: HeldOut | None, monitor: Monitor
    ) -> tuple[Parts, Progress]:
        progress, is_open = Progress(), None in (self.factors, self.mix)
        is_open |= self.recency is None and self.split in splits.ORDERED
        if (
            is_open
            and not checks
            and (
                trial := Trial.for_lists(ratings, self.seed, self.include_seen, chosen(self.split))
            )
        ):
            parts = self._decomposed(trial.data, _FIRST_ROUNDS)
            self._choose(trial.data, parts, trial.rows)
            start = aligned_zeros((len(data.items), width := padded(self._rank)), np.float32)
            start[data.items.lookup(trial.data.items.labels)] = parts.vectors[:, :width]
            del parts, trial
            parts = self._decomposed(data, _LAST_ROUNDS, start)
        elif earlier := monitor.warm_start:
            parts = self._decomposed(data, _LAST_ROUNDS, self._earlier_vectors(data, earlier))
        else:
            parts = self._decomposed(data, _FIRST_ROUNDS + _LAST_ROUNDS)
        if checks:
            progress.validation_errors.append(self._choose(data, parts, checks))
        self.factors, self.mix = self._rank, _USUAL_MIX if self.mix is None else self.mix
        self.recency, self.popularity_weight, _ = self._weighting
        self.popularity_damping = self._damping
        (weights,) = parts.sparse([self.factors], self.mix, self._damping)
        return parts.low_rank(self.factors, self._damping) | {"weights": weights}, progress

    def _shapes(self, data: TrainingData) -> Shapes:
        items = len(data.items)
        shapes = {"item_factors": (items, self.factors), "history_weights": (items,)}
        return {**shapes, "weights": Sparse((items, items))}

    def _scorer(self, data: TrainingData, learned: Parts) -> Scorer:
        return FilterScorer.of(data, self._weighting, **learned)


def _best_damping(usual: Predictor, lists: Shortlists, device: Device) -> tuple[float, FloatMatrix]:
    """The α at the top of a parabola through the figures of three, and its scores of `lists`."""
    scorer, counts = usual.scorer, usual.data.item_counts.astype(np.float32)
    assert isinstance(scorer, FilterScorer)

    def scores(damping: float) -> FloatMatrix:
        change = counts ** (damping - _USUAL_DAMPING)
        weights = graph.rescaled(scorer.weights, change, np.ones_like(change))
        changed = replace(scorer, weights=weights, history_weights=scorer.history_weights * change)
        found: FloatMatrix = (
            lists.scores(replace(usual, scorer=changed), device) / change[lists.items]
        )
        return found

    figures = [lists.ndcg(scores(damping), 3 * LISTED) for damping in _DAMPINGS]
    finer = np.linspace(_DAMPINGS[0], _DAMPINGS[-1], 9)
    smoothed = np.polyval(np.polyfit(_DAMPINGS, figures, 2), finer)
    best = round(float(finer[smoothed.argmax()]), 2) if np.ptp(figures) else _USUAL_DAMPING
    return best, scores(best)


def _peak(figures: dict[tuple[int, float], float]) -> tuple[int, float]:
    """The best rank and mix, by a quadratic through their figures, which evens out the noise."""
    x, y = np.log(np.array([*figures]) + 1e-3).T
    terms = np.column_stack([x**0, x, y, x * x, x * y, y * y])
    smoothed = terms @ np.linalg.lstsq(terms, [*figures.values()], rcond=None)[0]
    return [*figures][int(smoothed.round(9).argmax())]


@dataclass(frozen=True, eq=False)
class _Decomposition:
    """All that the weights need, at any rank up to its own."""

    values: FloatVector  # e, falling
    vectors: FloatMatrix  # V
    nearest: Csr  # topK(G)
    scales: Callable[[float], FloatVector]  # s, for an α
    device: Device

    def low_rank(self, rank: int, damping: float) -> dict[str, FloatArray | Csr]:
        gains = np.sqrt(self.values[:rank] / (1 + self.values[:rank]))
        factors = np.einsum(
            "ij,j,i->ij", self.vectors[:, :rank], gains, 1 / (scales := self.scales(damping))
        )
        return {"item_factors": factors, "history_weights": scales**2}

    def sparse(self, ranks: Sequence[int], mix: float, damping: float) -> Iterator[Csr]:
        """At each of these rising ranks."""
        nearest, device = self.nearest, self.device
        rows, columns = device.put(nearest.entry_rows()), device.put(nearest.indices)
        left_over, scales = nearest.values.copy(), self.scales(damping)
        explained = device.zeros(left_over.shape, np.float32)
        for first, rank in pairwise([0, *ranks]):
            for start in range(first, rank, _COLUMNS_AT_ONCE):
                own = self.vectors[:, start : min(start + _COLUMNS_AT_ONCE, rank)]
                part = aligned_zeros((len(own), padded(count := own.shape[1])), np.float32)
                np.multiply(own, np.sqrt(self.values[start : start + count]), out=part[:, :count])
                part = device.put(part)
                device.score_pairs(Link(), part, rows, part, columns, explained)
                left_over -= device.get(explained)
            weights = left_over * np.float32(mix / (1 + self.values[rank - 1]))
            yield graph.rescaled(nearest.with_values(weights), scales, 1 / scales)
