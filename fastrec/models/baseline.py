"""User and item biases: the floor that every other model must beat."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from fastrec.data.training_data import TrainingData
from fastrec.kernels.layout import Array, FloatVector, Link
from fastrec.models.epoch_model import EpochModel
from fastrec.models.state import Learned
from fastrec.serving.embedding import EmbeddingScorer
from fastrec.serving.factor_matrices import FactorMatrices
from fastrec.serving.scorer import Scorer
from fastrec.settings import NON_NEGATIVE, Search, Settings, chosen, setting
from fastrec.storage.fitted import Parts, Shapes
from fastrec.training.biases import BiasSolver, usual_sweeps
from fastrec.training.loop import Arrays, Learner, State


class Baseline(EpochModel):
    """The mean plus a bias for the user and one for the item.

        r̂ = μ + b_u + b_i        L = Σ_Ω (r - r̂)² + λ_U ‖b_U‖² + λ_I ‖b_I‖²

    An epoch solves exactly for the users and then for the items. Each λ is `reg`, or by default is
    estimated from the data. An unknown id has a bias of 0.
    """

    name = "baseline"
    search_space: ClassVar[dict[str, Search]] = {"reg": Search.between(0.3, 100)}
    usual_popularity = 3.0  # its predictions say nothing personal about what to list

    reg: float | None = setting(None, NON_NEGATIVE, "The weight of the L2 penalty.")

    user_biases_ = Learned[FloatVector]()
    item_biases_ = Learned[FloatVector]()

    def _defaults(self, data: TrainingData) -> Settings:
        return {"epochs": usual_sweeps(data.history)}

    def seconds(self, data: TrainingData) -> float:
        return (2e-8 + 2e-9 * chosen(self.epochs)) * data.history.entries

    def memory(self, data: TrainingData) -> float:
        return 4 * data.local_ratings + 50 * sum(data.history.shape)

    def _learner(self, data: TrainingData) -> Learner:
        solver = BiasSolver(data.standardised(), data.item_counts, self.reg)
        return _BaselineLearner(solver, data.scale.spread)

    def _shapes(self, data: TrainingData) -> Shapes:
        return data.bias_shapes()

    def _scorer(self, data: TrainingData, arrays: Parts) -> Scorer:
        return EmbeddingScorer.of(
            FactorMatrices.of(Link(), data.standard_biases(arrays)), data, False
        )


@dataclass
class _BaselineLearner:
    solver: BiasSolver
    spread: float
    penalties: Array = field(default_factory=lambda: np.zeros(2))

    def state(self) -> State:
        solver = self.solver
        return State(
            None, [solver.rows.biases, solver.columns.biases, solver.error, self.penalties]
        )

    def run_epoch(self, epoch: int) -> float:
        rows, columns = self.solver.rows, self.solver.columns
        if epoch:
            rows.penalty, columns.penalty = self.penalties.tolist()
        loss = self.solver.sweep()
        self.penalties[:] = rows.penalty, columns.penalty
        return loss

    def learned(self) -> Arrays:
        sides = {"user_biases": self.solver.rows, "item_biases": self.solver.columns}
        return {
            name: (side.biases * self.spread).astype(np.float32) for name, side in sides.items()
        }
