"""User and item biases: the floor that every other model must beat."""

from typing import ClassVar

import numpy as np

from fastrec.data.training_data import TrainingData
from fastrec.devices import thread_count
from fastrec.kernels.layout import FloatVector, Link
from fastrec.models.epoch_model import EpochModel
from fastrec.models.state import Learned
from fastrec.serving.embedding.factor_matrices import FactorMatrices
from fastrec.serving.embedding.scorer import EmbeddingScorer
from fastrec.serving.scorer import Scorer
from fastrec.settings import NON_NEGATIVE, Search, Settings, chosen, setting
from fastrec.storage.fitted import Parts, Shapes
from fastrec.training.biases import BiasSolver, usual_sweeps
from fastrec.training.loop import Arrays, Learner, State
from fastrec.training.warm_start import WarmStart


class Baseline(EpochModel):
    """The mean plus a bias for the user and one for the item.

        r̂ = μ + b_u + b_i        L = Σ_Ω (r - r̂)² + λ_U ‖b_U‖² + λ_I ‖b_I‖²

    An epoch solves exactly for the users and then for the items. Each λ is `reg`, or by default is
    estimated from the data. An unknown id has a bias of 0.

    Parameters
    ----------
    reg : float, optional
        The penalty λ on each bias. By default, the ratio of the noise's variance to that side's.
    epochs : int, optional
        By default 3, or 8 on sparse data.
    patience, seed, threads, device, include_seen
        As in `Model`.

    Attributes
    ----------
    user_biases_, item_biases_ : array
        b_u and b_i, in rating units.

    Examples
    --------
    >>> fastrec.Baseline().fit((["ann", "ann", "bo"], [1, 2, 1], [5, 3, 4])).item_biases_.shape
    (2,)
    """

    name = "baseline"
    search_space: ClassVar[dict[str, Search]] = {"reg": Search.between(0.3, 100)}
    usual_popularity = 3.0  # its predictions say nothing personal about what to list

    reg: float | None = setting(None, NON_NEGATIVE, "The weight of the L2 penalty.")

    user_biases_ = Learned[FloatVector]()
    item_biases_ = Learned[FloatVector]()

    def _defaults(self, data: TrainingData) -> Settings:
        return {"epochs": usual_sweeps(data.history)}

    def _warm_defaults(self) -> Settings:
        return {"epochs": 2}

    def seconds(self, data: TrainingData) -> float:
        return (2e-8 + 2e-9 * chosen(self.epochs)) * data.history.entries

    def memory(self, data: TrainingData) -> float:
        return 4 * data.local_ratings + 50 * sum(data.history.shape)

    def _learner(self, data: TrainingData, start: WarmStart | None = None) -> Learner:
        return _BaselineLearner(data, self.reg, thread_count(self.threads), start)

    _warm_learner = _learner

    def _shapes(self, data: TrainingData) -> Shapes:
        return data.bias_shapes()

    def _scorer(self, data: TrainingData, learned: Parts) -> Scorer:
        matrices = FactorMatrices.of(Link(), data.standard_biases(learned))
        return EmbeddingScorer.of(matrices, data)


class _BaselineLearner:
    def __init__(
        self, data: TrainingData, reg: float | None, threads: int, start: WarmStart | None
    ) -> None:
        self._solver = BiasSolver(data.standardised(), data.item_counts, threads, reg)
        self._users, self._items = self._solver.rows, self._solver.columns
        self._spread = data.scale.spread
        # Both sides' penalties again, as an array that a checkpoint can restore.
        self._penalties = np.array([self._users.penalty, self._items.penalty])
        if start:
            self._items.biases[:] = start.onto("item_biases", self._items.biases, 1 / self._spread)

    def state(self) -> State:
        biases = self._users.biases, self._items.biases
        return State(None, [*biases, self._solver.error, self._penalties])

    def run_epoch(self, epoch: int) -> float:
        self._users.penalty, self._items.penalty = self._penalties.tolist()
        loss = self._solver.sweep()
        self._penalties[:] = self._users.penalty, self._items.penalty
        return loss

    def learned(self) -> Arrays:
        sides = {"user_biases": self._users.biases, "item_biases": self._items.biases}
        return {name: (each * self._spread).astype(np.float32) for name, each in sides.items()}
