"""EASE (Steck 2019)."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fastrec.data.csr import Csr
from fastrec.errors import DataError, SettingError
from fastrec.fitted import Known
from fastrec.kernels import cpu
from fastrec.kernels.device import Device
from fastrec.kernels.layout import Array
from fastrec.models.iterative import Iterative
from fastrec.scoring.item_weights import ItemWeights
from fastrec.settings import POSITIVE, Search, one_of, setting
from fastrec.training import Arrays, Learner

MOST_ITEMS = 30_000
_PANEL = 128  # columns of the Gram matrix that are formed at once


@dataclass(kw_only=True, eq=False, repr=False)
class EASE(Iterative):
    """Each item's score is a weighted sum of the user's other items, solved in closed form.

        s_u = t_u B        L = ‖T - T B‖² + reg ‖B‖², with diag B = 0
        B = I - P / diag P        P = (TᵀT + reg I)⁻¹

    T holds the preferences, and 0 where there is no rating. B has items × items entries, so it
    takes up to 30,000 items. A user without ratings gets the items' popularity.
    """

    name = "ease"
    search_space: ClassVar = {"reg": Search.around(30)}

    objective: str = setting("ranking", one_of("ranking"), "It only ranks.")
    reg: float = setting(None, POSITIVE, "The weight of the L2 penalty.")

    def _defaults(self, known: Known) -> dict[str, Any]:
        if len(known.items) > MOST_ITEMS:
            raise DataError(
                f"ease takes up to {MOST_ITEMS:,} items, not {len(known.items):,}; "
                "keep the commoner ones with --core, or use mf with --objective ranking"
            )
        squares = np.square(known.preferences().values).sum(dtype=np.float64)
        return {"epochs": 1, "reg": float(f"{0.55 * squares**0.5:.3g}")}

    def seconds(self, known: Known) -> float:
        items = len(known.items)
        return 8e-12 * items**3 + 3e-11 * items * len(known.history.values)

    def _learner(self, known: Known) -> Learner:
        return _Learner(known.preferences(), self.reg, self.open_device())

    def _shapes(self, known: Known) -> dict[str, tuple[int, ...]]:
        return {"weights": (len(known.items),) * 2}

    def _scorer(self, known: Known, arrays: Arrays) -> ItemWeights:
        return ItemWeights.of(arrays["weights"], known.item_counts / len(known.users), known.scale)


def _gram(matrix: Csr, device: Device) -> Array:
    by_item, items = matrix.transposed(), matrix.columns
    pattern, values = by_item.pattern.moved(device.put), device.put(by_item.values)
    gram, out = np.empty((items, items), np.float32), device.zeros((items, _PANEL), np.float32)
    panel = np.zeros((matrix.shape[0], _PANEL), np.float32)
    for first in range(0, items, _PANEL):
        part = by_item.row_range(first, first + _PANEL)
        cells = part.indices, part.entry_rows()
        panel[cells] = part.values
        device.spmm(pattern, values, device.put(panel), out)
        gram[:, first : first + _PANEL] = device.get(out)[:, : part.shape[0]]
        panel[cells] = 0
    return gram


@dataclass
class _Learner:
    preferences: Csr
    reg: float
    device: Device
    weights: Array | None = None
    error: float = 0.0

    def run_epoch(self, epoch: int) -> float:
        if self.weights is None:
            self._solve()
        return self.error

    def _solve(self) -> None:
        from scipy.linalg import lapack

        gram = _gram(self.preferences, self.device)
        gram[np.diag_indices_from(gram)] += self.reg
        with cpu.blas.one_blas_thread:  # so that the number of threads cannot change a bit
            factor, failed = lapack.spotrf(gram.T, lower=True, overwrite_a=True, clean=False)
            inverse, _ = lapack.spotri(factor, lower=True, overwrite_c=True)
        if failed:
            raise SettingError(f"reg={self.reg:g} is too small to solve for; raise it")
        weights = inverse.T
        for first in range(0, len(weights), _PANEL):  # LAPACK fills one triangle
            rows = slice(first, first + _PANEL)
            weights[rows, :first] = weights[:first, rows].T
            weights[rows, rows] = np.triu(weights[rows, rows]) + np.triu(weights[rows, rows], 1).T
        diagonal = weights.diagonal().astype(np.float64)
        weights /= -diagonal.astype(np.float32)
        np.fill_diagonal(weights, 0)
        # An item's penalised error is 1 / P_jj - reg.
        penalty = self.reg * np.einsum("ij,ij->i", weights, weights).sum(dtype=np.float64)
        error = np.sum(1 / diagonal - self.reg) - penalty
        self.weights, self.error = weights, float(error) / len(self.preferences.values)

    def learned(self) -> Arrays:
        assert self.weights is not None
        return {"weights": self.weights}
