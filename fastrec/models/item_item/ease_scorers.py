"""EASE's scores, from its weights or from the users' system."""

from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from fastrec.data.csr import Csr
from fastrec.devices import host_threads, usable_cores
from fastrec.kernels import cpu
from fastrec.kernels.device import Device
from fastrec.kernels.layout import (
    FloatMatrix,
    FloatVector,
    Indices,
    Pattern,
    catalogue_width,
    pad,
    padded,
)
from fastrec.lazy import remembered
from fastrec.models.item_item.scorer import ItemItemScorer, pattern_of
from fastrec.serving.scorer import BLOCK_CELLS
from fastrec.storage.tensors import Tensors
from fastrec.training.memory import require


@dataclass(frozen=True, eq=False)
class DenseScorer(ItemItemScorer):
    """The weights have a row for each fitted item, and a last one with the items' shares."""

    weights: FloatMatrix
    _on_device: dict[object, FloatMatrix] = field(default_factory=dict)

    def laid_out(self) -> Tensors:
        return {"weights": self.weights}

    def _parts(
        self, rated: Csr, rows: Indices, items: Indices, device: Device
    ) -> list[FloatVector]:
        """With few pairs for each user, it reads only the weights that they need."""
        if len(items) * self.pair_cost >= rated.shape[0] * rated.columns:
            return [device.get(self._product(rated, device))[rows, items]]
        wanted, found = pattern_of(rated, rows, items), np.zeros(len(items), np.float32)
        operands = rated.pattern, rated.values, self.weights, wanted, found
        cpu.products.add_dense_entries(host_threads(device), *operands)
        return [found]

    def _product(self, rated: Csr, device: Device) -> FloatMatrix:
        weights = remembered(self._on_device, type(device), lambda: device.put(self.weights))
        out = device.zeros((rated.shape[0], weights.shape[1]), np.float32)
        device.spmm(*rated.moved(device.put), weights, out)
        return out

    def _scores_on(self, device: Device, rated: Csr) -> FloatMatrix:
        """Each user gets a last entry, which weighs the shares."""
        last = np.full(count := rated.shape[0], rated.columns, np.int32)
        shares = Csr(np.arange(count + 1), last, self._popularity_weights(rated), 0)
        return self._product(rated.beside(shares), device)


def user_weights(by_item: Csr, inverse: FloatMatrix, device: Device) -> FloatMatrix:
    """Tᵀ K on the device, for K = (T Tᵀ + reg I)⁻¹. It turns histories into weights of users."""
    out = device.zeros((by_item.shape[0], padded(len(inverse))), np.float32)
    operands = device.put(by_item.values), device.put(pad(inverse, np.float32)), out
    device.spmm(by_item.pattern.moved(device.put), *operands)
    return out


@dataclass(frozen=True, eq=False)
class UserSystemScorer(ItemItemScorer):
    """B = (M - diag M) / (1 - diag M), where M = Tᵀ K T is never stored."""

    inverse: FloatMatrix  # K
    by_item: Csr  # Tᵀ
    own_weights: FloatVector  # diag M
    to_users: dict[object, FloatMatrix] = field(default_factory=dict)  # Tᵀ K, by kind of device
    _on_device: dict[object, tuple[Pattern, FloatVector]] = field(default_factory=dict)

    def _to_users(self, device: Device) -> FloatMatrix:
        make = partial(user_weights, self.by_item, self.inverse, device)
        return remembered(self.to_users, type(device), make)

    def laid_out(self) -> Tensors:
        return {"to_users": self._to_users(cpu.device.Cpu(usable_cores()))}

    def _product(self, rated: Csr, device: Device) -> FloatMatrix:
        """rated @ B"""

        (count, items), own = rated.shape, self.own_weights
        to_users = self._to_users(device)
        pattern, values = remembered(
            self._on_device, type(device), lambda: self.by_item.moved(device.put)
        )
        alike = device.zeros((count, to_users.shape[1]), np.float32)
        device.spmm(*rated.moved(device.put), to_users, alike)
        columns = device.zeros((items, padded(count)), np.float32)
        device.spmm(pattern, values, device.put(pad(device.get(alike).T, np.float32)), columns)
        scores = np.zeros((count, catalogue_width(items)), np.float32)
        scores[:, :items] = device.get(columns)[:, :count].T
        scores[rated.entry_rows(), rated.indices] -= rated.values * own[rated.indices]
        scores[:, :items] /= 1 - own
        return scores

    def _parts(
        self, rated: Csr, rows: Indices, items: Indices, device: Device
    ) -> list[FloatVector]:
        return [self._product(rated, device)[rows, items]]

    def _rows(self, items: Indices) -> FloatMatrix:
        ones = Csr(
            np.arange(len(items) + 1), items, np.ones(len(items), np.float32), len(self.own_weights)
        )
        rows = self._product(ones, cpu.device.Cpu(usable_cores()))[:, : ones.columns]
        rows[np.arange(len(items)), items] = 0  # and not a rounding error
        return rows

    @cached_property
    def weights(self) -> FloatMatrix:
        count = len(self.own_weights)
        require(4 * count**2, f"weights_ for {count:,} items", "similar_items gives an item's best")
        weights = np.empty((count, count), np.float32)
        for items in np.array_split(np.arange(count, dtype=np.int32), count**2 // BLOCK_CELLS + 1):
            weights[items] = self._rows(items)
        weights.flags.writeable = False
        return weights

    def _scores_on(self, device: Device, rated: Csr) -> FloatMatrix:
        scores = device.put(self._product(rated, device))
        if self._popularity_weights(rated).any():
            device.add(scores, self._popularity_on(device, rated), scores)
        return scores
