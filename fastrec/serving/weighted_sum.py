"""An ensemble's scorer: a weighted sum of other scorers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.kernels.device import Device
from fastrec.kernels.layout import FloatArray, FloatMatrix, FloatVector, catalogue_width
from fastrec.serving.codes import Ids
from fastrec.serving.embedding.factor_matrices import FactorMatrices
from fastrec.serving.embedding.scorer import EmbeddingScorer
from fastrec.serving.history import History
from fastrec.serving.neighbours import similarities
from fastrec.serving.query import Query
from fastrec.serving.scorer import (
    Change,
    ListsByFeatures,
    Scorer,
    Uncertainty,
    updated_scorer,
    vectors_of,
    widened,
)


def weighted_sum(scorers: Sequence[Scorer], weights: Sequence[float], items: int) -> Scorer:
    """Plain dot products join into one longer one, which lists as fast as any single model."""
    linear: list[tuple[EmbeddingScorer, float]] = []
    parts = []
    uncertainty = next(filter(None, (scorer.uncertainty for scorer in scorers)), None)
    for scorer, weight in zip(scorers, weights, strict=True):
        # New users are folded in under one loss, so only scorers that share it can join.
        if (
            isinstance(scorer, EmbeddingScorer)
            and not scorer.matrices.link.kind
            and all(
                each.fold_in.unseen_weight == scorer.fold_in.unseen_weight for each, _ in linear
            )
        ):
            linear.append((scorer, weight))
        else:
            parts.append((scorer, weight))
    if linear:
        share, first = sum(weight for _, weight in linear), linear[0][0].fold_in
        joined = FactorMatrices.joined([(each.matrices, weight / share) for each, weight in linear])
        scorer = EmbeddingScorer.of(joined, first.fitted, first.unseen_weight)
        parts.insert(0, (replace(scorer, uncertainty=uncertainty), share))
    scorers, weights = zip(*parts, strict=True)
    return (
        scorers[0] if len(parts) == 1 else WeightedSumScorer(scorers, weights, items, uncertainty)
    )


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

    def width(self, items: int) -> int:
        return items + sum(scorer.width(items) for scorer in self.scorers)

    def scores(self, query: Query, device: Device) -> FloatMatrix:
        shape = len(query), catalogue_width(self.items)
        return self._sum(widened(each.scores(query, device), *shape) for each in self.scorers)

    def score_pairs(self, query: Query, items: Ids, device: Device) -> FloatVector:
        return self._sum(scorer.score_pairs(query, items, device) for scorer in self.scorers)

    def similarities(
        self, side: Side, code: int, data: TrainingData, history: History
    ) -> FloatVector:
        return self._sum(similarities(each, side, code, data, history) for each in self.scorers)

    def vectors(self, side: Side, ids: Ids) -> FloatMatrix:
        return np.hstack([vectors_of(scorer, side, ids) for scorer in self.scorers])

    def with_items(self, items: Ids) -> Self:
        scorers = [
            each.with_items(items) if isinstance(each, ListsByFeatures) else each
            for each in self.scorers
        ]
        return replace(self, scorers=scorers, items=self.items + len(items.codes))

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
