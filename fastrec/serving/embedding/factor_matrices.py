"""Two matrices whose rows' dot products are a model's scores."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from fastrec.data.ids import Side
from fastrec.kernels.device import Device
from fastrec.kernels.layout import (
    LANES,
    Activation,
    FloatMatrix,
    FloatVector,
    Indices,
    Integers,
    Link,
    Offsets,
    aligned_zeros,
    pad,
    padded,
)
from fastrec.serving.overlay import Overlay

_CHUNK = 1 << 20  # pairs between chances to press Ctrl-C


@dataclass(frozen=True, eq=False)
class FactorMatrices:
    """link(users[u] @ items[i]) is the standardised prediction.

    Each matrix has one more row than there are ids. It stands for an unknown id, whose code is -1.
    """

    users: FloatMatrix
    items: FloatMatrix
    link: Link
    _on_device: dict[type, tuple[FloatMatrix, FloatMatrix]] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        link: Link,
        biases: tuple[FloatVector, FloatVector],
        *terms: tuple[FloatMatrix, FloatMatrix],
    ) -> Self:
        """The score b_u + b_i + Σ p_u·q_i, from biases and pairs of matrices, users first."""
        width = padded(2 + sum(users.shape[1] for users, _ in terms))
        sides = [aligned_zeros((len(side) + 1, width), np.float32) for side in biases]
        for side, matrix in enumerate(sides):
            matrix[:-1, side] = biases[side]
            matrix[:, 1 - side] = 1
            start = 2
            for term in terms:
                matrix[:-1, start : start + term[side].shape[1]] = term[side]
                start += term[side].shape[1]
        return cls(sides[0], sides[1], link)

    @classmethod
    def averaging(
        cls,
        link: Link,
        counts: tuple[Offsets | FloatVector, Offsets | FloatVector],
        *terms: tuple[FloatMatrix, FloatMatrix],
    ) -> Self:
        """The score Σ p_u·q_i, where an unknown id has the mean vector of the training ratings."""
        width = sum(users.shape[1] for users, _ in terms)
        sides = [aligned_zeros((len(count) + 1, padded(width)), np.float32) for count in counts]
        for side, (matrix, count) in enumerate(zip(sides, counts, strict=True)):
            np.concatenate([term[side] for term in terms], axis=1, out=matrix[:-1, :width])
            matrix[-1] = np.einsum("i,ij", count / count.sum(), matrix[:-1])
        return cls(sides[0], sides[1], link)

    @classmethod
    def joined(cls, parts: Sequence[tuple["FactorMatrices", float]]) -> Self:
        """The weighted sum of scores whose links only add a constant."""
        users = np.hstack([each.users * np.float32(weight) for each, weight in parts])
        items = np.hstack([each.items for each, _ in parts])
        origin = sum(each.link.origin * weight for each, weight in parts)
        return cls(pad(users, np.float32), pad(items, np.float32), Link(origin=float(origin)))

    @property
    def width(self) -> int:
        return int(self.users.shape[1])

    def matrix(self, side: Side) -> FloatMatrix:
        return self.items if side == Side.ITEM else self.users

    def fitted(self, side: Side) -> FloatMatrix:
        """Without the row for an unknown id."""
        return self.matrix(side)[:-1]

    def rows(self, side: Side, moved: Overlay[FloatVector], codes: Integers) -> FloatMatrix:
        """For each code its row in `moved`, or else here. Any other code gets the unknown id's."""
        matrix = self.matrix(side)
        vectors: FloatMatrix = matrix[codes.clip(-1, len(matrix) - 1)]
        if found := moved.among(codes):
            places, rows, which = found
            vectors[places] = np.array(rows)[which]
        return vectors

    def transposed(self) -> Self:
        return type(self)(self.items, self.users, self.link)

    def score(self, device: Device, user_codes: Indices, item_codes: Indices) -> FloatVector:
        if type(device) not in self._on_device:
            self._on_device[type(device)] = device.put(self.users), device.put(self.items)
        users, items = self._on_device[type(device)]
        scores = device.zeros(user_codes.shape, np.float32)
        for start in range(0, len(scores), _CHUNK):
            part = slice(start, start + _CHUNK)
            rows = device.put(_rows(user_codes[part], len(users) - 1))
            columns = device.put(_rows(item_codes[part], len(items) - 1))
            device.score_pairs(self.link, users, rows, items, columns, scores[part])
        return device.get(scores)


def apply_link(device: Device, link: Link, scores: FloatVector) -> FloatVector:
    """link(scores), by the same function as predictions."""
    if link == Link():
        return scores
    if not link.kind:
        return scores * link.gain + link.origin
    rows = -(-len(scores) // LANES)
    layer = np.zeros((rows, LANES), np.float32)
    layer.ravel()[: len(scores)] = scores * link.stretch
    layer, centre = device.put(layer), device.put(np.full((1, LANES), link.centre, np.float32))
    device.activate(Activation(link.kind), layer, centre, LANES)
    return device.get(layer).ravel()[: len(scores)] * link.gain + link.origin


def _rows(codes: Indices, unknown: int) -> Indices:
    """Read as unsigned, -1 is above every row."""
    rows: Indices = np.minimum(codes.view(np.uint32), np.uint32(unknown)).view(np.int32)
    return rows
