"""EASE (Steck 2019)."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fastrec.data.csr import Csr
from fastrec.devices import thread_count
from fastrec.errors import DataError, SettingError
from fastrec.fitted import TrainingData
from fastrec.kernels import cpu
from fastrec.kernels.layout import Array
from fastrec.models.epoch_model import EpochModel
from fastrec.serving.item_item import ItemItemScorer
from fastrec.settings import POSITIVE, Search, one_of, setting
from fastrec.training.loop import Arrays, Learner, State
from fastrec.training.objectives import sum_of_squares

MOST_ITEMS = 30_000


@dataclass(kw_only=True, eq=False, repr=False)
class EASE(EpochModel):
    """Each item's score is a weighted sum of the user's other items, solved in closed form.

        s_u = t_u B        L = ‖T - T B‖² + reg ‖B‖², with diag B = 0
        B = I - P / diag P        P = (TᵀT + reg I)⁻¹

    T holds the preferences, and 0 where there is no rating. B has items × items entries, so it
    takes up to 30,000 items. A user without ratings gets the items' popularity.
    """

    name = "ease"
    takes_cluster = False
    search_space: ClassVar[dict[str, Search]] = {"reg": Search.around(30)}

    objective: str = setting("ranking", one_of("ranking"), "It only ranks.")
    reg: float = setting(None, POSITIVE, "The weight of the L2 penalty.")

    def _defaults(self, data: TrainingData) -> dict[str, Any]:
        if len(data.items) > MOST_ITEMS:
            raise DataError(
                f"ease takes up to {MOST_ITEMS:,} items, not {len(data.items):,}; "
                "keep the commoner ones with --core, or use mf with --objective ranking"
            )
        squares = sum_of_squares(data.preferences())
        return {"epochs": 1, "reg": float(f"{0.55 * squares**0.5:.3g}")}

    def seconds(self, data: TrainingData) -> float:
        return 5e-12 * len(data.items) ** 3 + 3e-10 * float(np.sum(data.counts(0) ** 2))

    def memory(self, data: TrainingData) -> float:
        return 8 * len(data.items) ** 2 + 20 * data.local_ratings

    def _learner(self, data: TrainingData) -> Learner:
        preferences = data.preferences()
        assert isinstance(preferences, Csr)
        return _Learner(preferences, self.reg, thread_count(self.threads))

    def _shapes(self, data: TrainingData) -> dict[str, tuple[int, ...]]:
        return {"weights": (len(data.items),) * 2}

    def _scorer(self, data: TrainingData, arrays: Arrays) -> ItemItemScorer:
        return ItemItemScorer.of(arrays["weights"], data.item_counts / len(data.users), data.scale)


def _lower_gram(matrix: Csr, threads: int) -> Array:
    by_item, gram = matrix.transposed(), np.zeros((matrix.columns,) * 2, np.float32)
    work = 4 * int(np.sum(matrix.row_counts() ** 2))
    tasks = min(cpu.threads.tasks_for(threads, work), matrix.columns)
    operands = matrix.pattern, matrix.values, by_item.pattern, by_item.values, gram
    cpu.threads.run_tasks(threads, tasks, cpu.sparse.lower_gram, *operands, work=work)
    return gram


@dataclass
class _Learner:
    preferences: Csr
    reg: float
    threads: int
    weights: Array | None = None
    error: float = 0.0

    def state(self) -> State:
        return State(None, [])

    def run_epoch(self, epoch: int) -> float:
        if self.weights is None:
            self._solve()
        return self.error

    def _solve(self) -> None:
        weights = _lower_gram(self.preferences, self.threads)
        weights[np.diag_indices_from(weights)] += self.reg
        if not cpu.blas.invert(self.threads, weights):
            raise SettingError(f"reg={self.reg:g} is too small to solve for; raise it")
        diagonal = weights.diagonal().astype(np.float64)
        weights /= -diagonal.astype(np.float32)
        np.fill_diagonal(weights, 0)
        # An item's penalised error is 1 / P_jj - reg.
        penalty = self.reg * np.einsum("ij,ij->i", weights, weights).sum(dtype=np.float64)
        error = np.sum(1 / diagonal - self.reg) - penalty
        self.weights, self.error = weights, float(error) / len(self.preferences.values)

    def learned(self) -> Arrays:
        self.run_epoch(0)
        assert self.weights is not None
        return {"weights": self.weights}
