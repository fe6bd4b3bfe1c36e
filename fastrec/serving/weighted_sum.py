"""An ensemble's scorer: a weighted sum of other scorers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.kernels.device import Device
from fastrec.kernels.layout import (
    FloatArray,
    FloatMatrix,
    FloatVector,
    Indices,
    Link,
    catalogue_width,
)
from fastrec.serving.codes import Ids
from fastrec.serving.embedding.factor_matrices import FactorMatrices
from fastrec.serving.embedding.scorer import EmbeddingScorer
from fastrec.serving.history import History
from fastrec.serving.neighbours import neighbours_of
from fastrec.serving.query import Query
from fastrec.serving.scorer import (
    Change,
    Described,
    ListsByFeatures,
    Scorer,
    Uncertainty,
    updated_scorer,
    vectors_of,
)


def joined(scorers: Sequence[Scorer], weights: Sequence[float]) -> tuple[list[int], Scorer | None]:
    """Plain dot products join into one longer one, which lists as fast as any single model.

    Returns which of the scorers do, and their weighted mean.
    """
    plain = {
        number: scorer
        for number, scorer in enumerate(scorers)
        if isinstance(scorer, EmbeddingScorer) and not scorer.matrices.link.kind
    }
    if not plain:
        return [], None
    # New users are folded in under one loss, so only scorers that share it can join.
    first = plain[min(plain)].fold_in
    numbers = [at for at in plain if plain[at].fold_in.unseen_weight == first.unseen_weight]
    share = sum(weights[at] for at in numbers)
    matrices = FactorMatrices.joined([(plain[at].matrices, weights[at] / share) for at in numbers])
    scorer = EmbeddingScorer.of(matrices, first.fitted, first.unseen_weight)
    return numbers, replace(scorer, uncertainty=_uncertainty(scorers))


def _uncertainty(scorers: Iterable[Scorer]) -> Uncertainty | None:
    return next(filter(None, (scorer.uncertainty for scorer in scorers)), None)


def weighted_sum(
    together: Scorer | None, others: Mapping[int, Scorer], weights: Sequence[float], items: int
) -> Scorer:
    """Of some scorers by their numbers in `weights`, and the `joined` one of all the rest."""
    parts = [(scorer, weights[number]) for number, scorer in others.items()]
    if together:
        parts.insert(0, (together, sum(w for at, w in enumerate(weights) if at not in others)))
    if len(parts) == 1:
        return parts[0][0]
    scorers, weights = zip(*parts, strict=True)
    return WeightedSumScorer(scorers, weights, items, _uncertainty(scorers))


@dataclass(frozen=True, eq=False)
class WeightedSumScorer(Scorer):
    """Its vectors are those of the parts, end to end."""

    scorers: Sequence[Scorer]
    weights: Sequence[float]
    items: int
    uncertainty: Uncertainty | None

    def _sum(self, terms: Iterable[FloatArray]) -> FloatArray:
        weighted = (term * np.float32(w) for term, w in zip(terms, self.weights, strict=True))
        total = next(weighted)
        for term in weighted:
            total += term
        return total

    @property
    def reads_history(self) -> bool:
        return any(scorer.reads_history for scorer in self.scorers)

    def width(self, items: int) -> int:
        return items + sum(scorer.width(items) for scorer in self.scorers)

    def scores_on(self, device: Device, query: Query, width: int) -> tuple[Link, FloatMatrix]:
        total = device.zeros((len(query), width), np.float32)
        for scorer, weight in zip(self.scorers, self.weights, strict=True):
            device.add_scores(*scorer.scores_on(device, query, width), weight, total)
        return Link(), total

    def scores(self, query: Query, device: Device) -> FloatMatrix:
        return device.get(self.scores_on(device, query, catalogue_width(self.items))[1])

    def score_pairs(self, query: Query, items: Ids, device: Device) -> FloatVector:
        return self._sum(scorer.score_pairs(query, items, device) for scorer in self.scorers)

    def score_at(self, query: Query, rows: Indices, items: Indices, device: Device) -> FloatVector:
        return self._sum(scorer.score_at(query, rows, items, device) for scorer in self.scorers)

    def contributions(self, query: Query, items: Indices, device: Device) -> FloatMatrix:
        return self._sum(scorer.contributions(query, items, device) for scorer in self.scorers)

    def dot_form(self, data: TrainingData) -> tuple[FloatMatrix, FloatMatrix] | None:
        forms = [form for scorer in self.scorers if (form := scorer.dot_form(data))]
        if len(forms) < len(self.scorers):
            return None
        users = [form[0] * np.float32(w) for form, w in zip(forms, self.weights, strict=True)]
        return np.hstack(users), np.hstack([items for _, items in forms])

    def neighbours(self, side: Side, data: TrainingData, history: History) -> Scorer:
        scorers = [neighbours_of(each, side, data, history) for each in self.scorers]
        return replace(self, scorers=scorers, items=len(data.vocabularies[side]))

    def vectors(self, side: Side, ids: Ids) -> FloatMatrix:
        return np.hstack([vectors_of(scorer, side, ids) for scorer in self.scorers])

    def with_items(self, described: Described) -> Self:
        scorers = [
            each.with_items(described) if isinstance(each, ListsByFeatures) else each
            for each in self.scorers
        ]
        return replace(self, scorers=scorers, items=described.items)

    def apply_updates(self, change: Change) -> Self:
        changes = [change] * len(self.scorers)
        if change.saved:
            nobody = Ids(np.empty(0, np.int32))
            ends = np.cumsum(
                [vectors_of(each, Side.USER, nobody).shape[1] for each in self.scorers]
            )
            users, items = (np.split(vectors, ends[:-1], axis=1) for vectors in change.saved)
            changes = [replace(change, saved=own) for own in zip(users, items, strict=True)]
        scorers = list(map(updated_scorer, self.scorers, changes))
        return replace(self, scorers=scorers, items=len(change.data.items))
