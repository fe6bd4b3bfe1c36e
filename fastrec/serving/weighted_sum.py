"""A blend's form: a weighted sum of other forms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastrec.data.csr import Csr
from fastrec.fitted import TrainingData, Updates
from fastrec.kernels.device import Device
from fastrec.kernels.layout import Array, Link
from fastrec.lazy import cached_property
from fastrec.serving.codes import Ids
from fastrec.serving.embedding import EmbeddingScorer
from fastrec.serving.factor_matrices import FactorMatrices
from fastrec.serving.history import History, Row
from fastrec.serving.scorer import Change, Scorer


def mixed(forms: Sequence[Scorer], weights: Sequence[float]) -> Scorer:
    """Plain dot products join into one longer one, which lists as fast as any single model."""
    linear, parts = [], []
    for form, weight in zip(forms, weights, strict=True):
        if isinstance(form, EmbeddingScorer) and not form.scorer.link.kind:
            linear.append((form, weight))
        else:
            parts.append((form, weight))
    if linear:
        share = sum(weight for _, weight in linear)
        scorer = FactorMatrices.joined([(form.scorer, weight / share) for form, weight in linear])
        parts.insert(0, (EmbeddingScorer(scorer, linear[0][0].fitted, linear[0][0].ranks), share))
    return parts[0][0] if len(parts) == 1 else WeightedSumScorer(*zip(*parts, strict=True))


@dataclass(frozen=True, eq=False)
class WeightedSumScorer:
    """A vector is those of the parts, end to end."""

    forms: Sequence[Scorer]
    weights: Sequence[float]

    @property
    def width(self) -> int:
        return sum(form.width for form in self.forms)

    @cached_property
    def _ends(self) -> Array:
        return np.cumsum([form.vector_of(0).shape[1] for form in self.forms[:-1]])

    def _split(self, vectors: Array) -> list[tuple[Scorer, Array]]:
        parts = map(np.ascontiguousarray, np.split(vectors, self._ends, axis=1))
        return list(zip(self.forms, parts, strict=True))

    def _sum(self, terms: Sequence[Array]) -> Array:
        total = terms[0] * np.float32(self.weights[0])
        for term, weight in zip(terms[1:], self.weights[1:], strict=True):
            total += term * np.float32(weight)
        return total

    def vectors(self, side: int, ids: Ids) -> Array:
        return np.hstack([form.vectors(side, ids) for form in self.forms])

    def vector_of(self, user: int) -> Array:
        return np.hstack([form.vector_of(user) for form in self.forms])

    def fold_in(self, row: Row) -> Array:
        return np.hstack([form.fold_in(row) for form in self.forms])

    def score(self, device: Device, users: Ids, items: Ids, history: History) -> Array:
        return self._sum([form.score(device, users, items, history) for form in self.forms])

    def operands(
        self, device: Device, vectors: Array, seen: Csr, items: int
    ) -> tuple[Link, Array, Array | None]:
        return Link(), device.put(self.all_scores(device, vectors, seen, items)), None

    def all_scores(self, device: Device, vectors: Array, seen: Csr, items: int) -> Array:
        parts = self._split(vectors)
        return self._sum([form.all_scores(device, own, seen, items) for form, own in parts])

    def similarities(self, side: int, code: int, data: TrainingData, history: History) -> Array:
        return self._sum([form.similarities(side, code, data, history) for form in self.forms])

    def updated(self, change: Change) -> Self:
        return type(self)([form.updated(change) for form in self.forms], self.weights)

    def restored(self, updates: Updates) -> Self:
        parts = zip(*map(self._split, (updates.user_vectors, updates.item_vectors)), strict=True)
        forms = [
            form.restored(replace(updates, user_vectors=users, item_vectors=items))
            for (form, users), (_, items) in parts
        ]
        return type(self)(forms, self.weights)
