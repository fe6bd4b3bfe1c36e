"""The scorer of most models: a dot product of a user's and an item's vector."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from fastrec.data.ids import Side, distinct_integers
from fastrec.data.training_data import TrainingData
from fastrec.devices import usable_cores
from fastrec.kernels import cpu
from fastrec.kernels.device import Device
from fastrec.kernels.layout import (
    Activation,
    FloatMatrix,
    FloatVector,
    Indices,
    Link,
    aligned_zeros,
    catalogue_width,
    pad,
    padded,
)
from fastrec.lazy import remembered
from fastrec.serving.codes import UNKNOWN, Ids
from fastrec.serving.embedding.cold_start import ColdStart
from fastrec.serving.embedding.factor_matrices import FactorMatrices, apply_link
from fastrec.serving.embedding.fold_in import FoldIn, Moved
from fastrec.serving.history import History
from fastrec.serving.query import Query
from fastrec.serving.scorer import (
    Change,
    Described,
    Lists,
    Scorer,
    Uncertainty,
    adding_up,
    every_pair,
    mapped_catalogue,
    with_column,
)
from fastrec.storage.fitted import checked
from fastrec.storage.tensors import Tensors


@dataclass(frozen=True, eq=False)
class EmbeddingScorer(Scorer):
    """The fitted vectors, and vectors for other ids from their features or their ratings."""

    matrices: FactorMatrices
    fold_in: FoldIn
    items: int
    uncertainty: Uncertainty | None = None
    moved: Moved = field(default_factory=Moved)
    boost: float = 1.0  # of the vectors of items that have features alone
    _cold_starts: dict[object, ColdStart] = field(default_factory=dict)
    # By side: what was derived from its present vectors, until an update changes them.
    _derived: tuple[dict[object, Any], ...] = field(default_factory=lambda: ({}, {}))

    @classmethod
    def of(
        cls, matrices: FactorMatrices, fitted: TrainingData, unseen_weight: float | None = None
    ) -> Self:
        """`unseen_weight` is that of the ranking objective, or None for a model of ratings."""
        return cls(matrices, FoldIn(matrices, fitted, unseen_weight), len(fitted.items))

    def laid_out(self) -> Tensors:
        if type(self) is not EmbeddingScorer:  # `mapped` would not give that subclass
            return {}
        matrices, weight = self.matrices, self.fold_in.unseen_weight
        arrays = {"users": matrices.users, "items": matrices.items}
        arrays["catalogue"] = self._catalogue(cpu.device.Cpu(1))
        arrays["form"] = np.array([*matrices.link, weight or 0], np.float64)
        if self.uncertainty:
            parts = zip(Side, self.uncertainty.noise, self.uncertainty.doubt, strict=True)
            arrays |= {f"{side}_variances": np.stack(own) for side, *own in parts}
        return arrays

    @classmethod
    def mapped(cls, fitted: TrainingData, arrays: Tensors) -> Self:
        """From what `laid_out` gave, without a copy."""
        rows, width = np.add(fitted.history.shape, 1), padded(arrays["users"].shape[-1])
        users, items = (checked(arrays, f"{side}s", (rows[side], width)) for side in Side)
        kind, *link, weight = map(float, arrays["form"].reshape(6))
        matrices = FactorMatrices(users, items, Link(Activation(int(kind)).value, *link))
        scorer = cls.of(matrices, fitted, weight or None)
        if (catalogue := mapped_catalogue(arrays, len(fitted.items), width)) is not None:
            scorer._derived[Side.ITEM][cpu.device.Cpu] = catalogue
        if "user_variances" not in arrays:
            return scorer
        own = (checked(arrays, f"{side}_variances", (2, rows[side])) for side in Side)
        return replace(scorer, uncertainty=Uncertainty(*zip(*own, strict=True)))

    @property
    def reads_history(self) -> bool:
        return False

    def width(self, items: int) -> int:
        return self.matrices.width

    def vectors(self, side: Side, ids: Ids) -> FloatMatrix:
        vectors = self.matrices.rows(side, self.moved.vectors[side], ids.codes)
        if ids.features:
            cold = ids.codes < UNKNOWN
            features = ids.features.rows_or_empty(-2 - ids.codes[cold])
            start = remembered(self._cold_starts, side, lambda: self._cold_start(side))
            vectors[cold] = start.vectors(features) * (self.boost if side == Side.ITEM else 1)
        return vectors

    def _cold_start(self, side: Side) -> ColdStart:
        data, fallback = self.fold_in.fitted, self.matrices.matrix(side)[UNKNOWN]
        if side == Side.USER:
            data.require_history("scoring a user by features")
        features = data.feature_rows(side)
        assert features
        return ColdStart.of(features, self.matrices.fitted(side), data.counts(side), fallback)

    def _users(self, query: Query) -> FloatMatrix:
        if len(codes := query.users.codes) == 1:
            if (user := codes.item()) >= 0:  # one user's list takes only microseconds in all
                moved = self.moved.vectors[Side.USER]
                return (
                    moved[user][None]
                    if moved and user in moved
                    else self.matrices.users[user : user + 1]
                )
            if query.seen.entries:  # someone new, who is always asked about alone
                with cpu.blas.one_blas_thread:
                    return self.fold_in.new_user(query.seen.row(0), self.moved)
        return self.vectors(Side.USER, query.users)

    def _all_vectors(self, side: Side, count: int) -> FloatMatrix:
        if moved := self.moved.vectors[side]:
            return self.matrices.rows(side, moved, np.arange(count))
        return self.matrices.fitted(side)

    def _catalogue(self, device: Device) -> FloatMatrix:
        derived = self._derived[Side.ITEM]
        if (catalogue := derived.get(type(device))) is None:
            items = self._all_vectors(Side.ITEM, self.items)
            depth = 1 + int(np.flatnonzero(items.any(axis=0)).max(initial=0))
            padding = (0, catalogue_width(self.items) - self.items), (0, 0)
            catalogue = derived[type(device)] = device.catalogue(np.pad(items[:, :depth], padding))
        return catalogue

    def scores_on(self, device: Device, query: Query, width: int) -> tuple[Link, FloatMatrix]:
        out = device.zeros((len(query), catalogue_width(self.items)), np.float32)
        device.score_items(device.put(self._users(query)), self._catalogue(device), out)
        return self.matrices.link, out

    def scores(self, query: Query, device: Device) -> FloatMatrix:
        link, out = self.scores_on(device, query, catalogue_width(self.items))
        return apply_link(device, link, device.get(out).ravel()).reshape(out.shape)

    def score_at(self, query: Query, rows: Indices, items: Indices, device: Device) -> FloatVector:
        def vectors() -> FloatMatrix:
            return device.put(self._all_vectors(Side.ITEM, self.items))

        right = remembered(self._derived[Side.ITEM], (type(device), "rows"), vectors)
        left, out = device.put(self._users(query)), device.put(np.empty(len(rows), np.float32))
        device.score_pairs(
            self.matrices.link, left, device.put(rows), right, device.put(items), out
        )
        return device.get(out)

    def score_pairs(self, query: Query, items: Ids, device: Device) -> FloatVector:
        sides, moved = (query.users, items), self.moved.vectors
        scores = self.matrices.score(device, query.users.codes, items.codes)
        if not (query.users.features or items.features or any(moved)):
            return scores
        is_other = np.minimum(query.users.codes, items.codes) < UNKNOWN  # than `matrices` has
        for side in Side:
            is_other |= moved[side].has(sides[side].codes)
        if len(others := np.flatnonzero(is_other)):
            codes, rows = zip(*(distinct_integers(ids.codes[others]) for ids in sides), strict=True)
            left, right = (
                self.vectors(side, Ids(codes[side], sides[side].features)) for side in Side
            )
            scores[others] = FactorMatrices(left, right, self.matrices.link).score(device, *rows)
        return scores

    def top_items(self, query: Query, offsets: FloatMatrix, n: int, device: Device) -> Lists:
        users, seen = device.put(self._users(query)), query.masked.moved(device.put)
        return device.top_items(
            self.matrices.link, users, self._catalogue(device), offsets, seen, n, query.floor
        )

    def contributions(self, query: Query, items: Indices, device: Device) -> FloatMatrix:
        """Each rating's pull in a fold-in of this user, from nothing or from an unknown user."""
        with cpu.blas.one_blas_thread:
            pulls = self.fold_in.pulls(query.seen.row(0), items, self.moved)
        totals = self.score_at(query, *every_pair(1, items), device)
        if not self.fold_in.ranks:
            nobody = Query(Ids(np.array([UNKNOWN], np.int32)), query.history)
            totals -= self.score_at(nobody, *every_pair(1, items), device)
        return adding_up(pulls, totals)

    def dot_form(self, data: TrainingData) -> tuple[FloatMatrix, FloatMatrix] | None:
        if (link := self.matrices.link).kind:
            return None
        users, items = (self._all_vectors(side, len(data.vocabularies[side])) for side in Side)
        used = np.flatnonzero(users.any(axis=0) & items.any(axis=0))
        users, items = users.take(used, axis=1), items.take(used, axis=1)
        if link.origin or not len(used):
            return with_column(users, 1), with_column(items, link.origin)
        return users, items

    def neighbours(self, side: Side, data: TrainingData, history: History) -> Scorer:
        """The correlation of two ids' scores, beyond what all ids share."""

        def of_unit_vectors() -> Scorer:
            count, prior = len(data.vocabularies[side]), self.fold_in.prior
            centred = self._all_vectors(side, count) - prior(side).mean.astype(np.float32)
            root = pad(prior(side.other).root, np.float32, prior(side.other).root.shape[1] or 1)
            units = aligned_zeros((count + 1, root.shape[1]), np.float32)
            cpu.blas.matmul(usable_cores(), centred, root, units[:-1])
            units /= np.maximum(np.sqrt(np.einsum("ij,ij->i", units, units)), 1e-6)[:, None]
            return EmbeddingScorer(FactorMatrices(units, units, Link()), self.fold_in, count)

        scorer: Scorer = remembered(self._derived[side], "neighbours", of_unit_vectors)
        return scorer

    def with_items(self, described: Described) -> Self:
        grown = replace(self, items=described.items, boost=described.boost, _derived=({}, {}))
        vectors, before = grown.vectors(Side.ITEM, described.features), self.moved.vectors
        items = before[Side.ITEM] | dict(zip(described.codes.tolist(), vectors, strict=True))
        return replace(grown, moved=replace(self.moved, vectors=(before[Side.USER], items)))

    def apply_updates(self, change: Change) -> Self:
        count = len(change.data.items)
        if change.saved:
            codes = change.history.changed_rows[0].tolist(), range(self.items, count)
            users, items = (
                moved
                | dict(
                    zip(
                        own,
                        saved.astype(np.float32).reshape(len(own), self.matrices.width),
                        strict=True,
                    )
                )
                for moved, own, saved in zip(self.moved.vectors, codes, change.saved, strict=True)
            )
            moved = Moved((users, items))
        else:
            moved = self.fold_in.after(self.moved, change)
        is_same = moved.vectors[Side.ITEM] is self.moved.vectors[Side.ITEM]
        of_items = self._derived[Side.ITEM] if is_same else {}
        return replace(self, items=count, moved=moved, _derived=({}, of_items))
