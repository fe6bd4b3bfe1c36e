"""Alternating least squares for the ranking objective, by conjugate gradients on every row."""

import numpy as np

from fastrec.data.ids import Side
from fastrec.data.shards import Matrix
from fastrec.data.training_data import TrainingData
from fastrec.kernels import cpu
from fastrec.kernels.layout import LANES, FloatArray, FloatMatrix, FloatVector, Link, Rule, padded
from fastrec.models.factorisation.base import FACTORS, Factorisation, vector_reg_setting
from fastrec.models.factorisation.unbiased import unbiased_scorer
from fastrec.serving.scorer import Scorer
from fastrec.settings import Settings, chosen, setting
from fastrec.storage.fitted import Parts
from fastrec.training.loop import Arrays, State
from fastrec.training.objectives import (
    RankingLoss,
    objective_setting,
    popularity_weight_setting,
    unseen_weight_setting,
    usual_unseen_weight,
)
from fastrec.training.operands import sparse_operand
from fastrec.training.parameters import Weights
from fastrec.training.warm_start import WarmStart

_MOST_FACTORS, _MOST_CELLS = 256, 1 << 27  # by default; the second is for all ids together
_CG_STEPS = 2  # for each side in an epoch, starting from the last epoch's vectors


class ImplicitALS(Factorisation):
    """`MF` under the ranking objective (Hu, Koren and Volinsky 2008). With t the preferences:

    L = Σ_observed (t - p_u · q_i)² + unseen_weight Σ_unobserved (p_u · q_i)² + the L2 penalties
    """

    name = "mf"

    factors: int | None = setting(None, *FACTORS)
    vector_reg: float | None = vector_reg_setting()
    objective: str | None = objective_setting()
    unseen_weight: float | None = unseen_weight_setting()
    popularity_weight: float | None = popularity_weight_setting()

    def _defaults(self, data: TrainingData) -> Settings:
        ids, weight = sum(data.history.shape), usual_unseen_weight(data)
        usual_count = 2 * data.history.entries / ids
        # Sparser data needs more factors, and more of its penalty to follow the counts.
        factors = min(
            32 / weight, _MOST_FACTORS, max(_MOST_CELLS / ids, 64), min(data.history.shape) / 4
        )
        reg = min(0.8 * (1 - 2.4 * weight) / usual_count**0.75, 0.15)
        return {
            "objective": "ranking",
            "epochs": 6,
            "factors": max(round(factors / LANES), 1) * LANES,
            "unseen_weight": weight,
            "popularity_weight": 0.0,
            "reg": float(f"{reg:.2g}"),
            "vector_reg": float(f"{2.1 * weight * usual_count**0.5:.3g}"),
        }

    def _warm_defaults(self) -> Settings:
        return {"epochs": 1}

    def seconds(self, data: TrainingData) -> float:
        factors = chosen(self.factors)
        work = 4e-10 * data.history.entries + 5.5e-11 * sum(data.history.shape) * factors
        return chosen(self.epochs) * factors * work

    def memory(self, data: TrainingData) -> float:
        return 22 * data.local_ratings + 20 * padded(chosen(self.factors)) * sum(data.history.shape)

    def _gradient_learner(self, data: TrainingData, weights: Weights) -> "AlsLearner":
        loss = RankingLoss(chosen(self.unseen_weight), chosen(self.popularity_weight))
        return AlsLearner(data, weights, loss, chosen(self.factors), self._penalties())

    def _scorer(self, data: TrainingData, learned: Parts) -> Scorer:
        return unbiased_scorer(data, learned, Link(), 1.0, self.unseen_weight)

    def _remedy(self) -> str:
        return "raise --vector-reg"


class _HalfStep:
    """Solves for one side's vectors, with the other side's fixed.

    It works in the eigenbasis of the other side's Gram matrix. The unobserved cells then add only
    a diagonal to each row's system, which costs next to nothing and preconditions it.
    """

    def __init__(
        self,
        matrix: Matrix,
        factors: int,
        trained: int,
        penalties: FloatVector,
        weights: Weights,
        side: Side,
    ) -> None:
        """Only the first `trained` of the factors leave 0."""
        rows, self._weights, self._trained = matrix.shape[0], weights, trained
        self._targets = sparse_operand(matrix, weights)
        self.parameter, self._penalties = weights.add(rows, factors), weights.put(2 * penalties)
        weights.randomize(self.parameter.value, trained, 0.01)
        weights.publish(f"{side}_factors", self.parameter, np.s_[:, :factors])
        width = self.parameter.value.shape[1]
        self._turned, self.gram = weights.zeros(rows, width), weights.zeros(width, width)
        self.pull = weights.zeros(0, width)  # the gradient of any linear term of the loss
        self.losses = weights.device.zeros((rows,), np.float64)

    def _eigenbasis(self) -> tuple[FloatVector, FloatMatrix]:
        """Of `gram`. The columns that are not trained stay where they are."""
        weights, factors = self._weights, self._trained
        weights.device.matmul(self.parameter.value.T, self.parameter.value, self.gram)
        gram = np.nan_to_num(weights.device.get(self.gram)[:factors, :factors])
        values, axes = np.ones(len(self.gram)), np.eye(len(self.gram))
        with cpu.blas.one_blas_thread:
            values[:factors], axes[:factors, :factors] = np.linalg.eigh(gram)
        return values.clip(1e-6 * values.max()), weights.put(axes)

    def solve(self, other: "_HalfStep", loss: RankingLoss) -> None:
        weights, device, vectors = self._weights, self._weights.device, self.parameter.value
        values, axes = other._eigenbasis()
        pull = weights.zeros(*self.pull.shape)
        for plain, turned in ((vectors, self._turned), (other.parameter.value, other._turned)):
            device.matmul(plain, axes, turned)
        if len(pull):
            device.matmul(self.pull, axes, pull)
        gain, diagonal = (
            np.dtype(weights.dtype).type(loss.link.gain),
            weights.put(2 * loss.unseen_weight * values),
        )
        steps = 0 if weights.rule == Rule.RECORD else _CG_STEPS
        terms = gain, other._turned, diagonal, self._penalties, pull
        self._targets.solve(terms, steps, self._turned, self.losses)
        device.matmul(self._turned, axes.T, vectors if steps else self.parameter.mean)

    def penalty(self) -> float:
        get = self._weights.device.get
        return float(np.sum(get(self._penalties)[:, None] * get(self.parameter.value) ** 2)) / 2


class AlsLearner:
    def __init__(
        self,
        data: TrainingData,
        weights: Weights,
        loss: RankingLoss,
        factors: int,
        penalties: tuple[float, float],
    ) -> None:
        matrix = data.preferences().converted(weights.cast).converted(loss.targets)
        self._weights, self._loss, (reg, vector_reg) = weights, loss, penalties
        self._count, self._surplus = matrix.entries, loss.surplus(matrix)
        self._shares = data.liked_shares() if loss.popularity_weight else None
        trained = factors - (self._shares is not None)  # the last is kept for the popularity
        self._users, self._items = (
            _HalfStep(own, factors, trained, reg * data.counts(side) + vector_reg, weights, side)
            for side, own in zip(Side, (matrix, matrix.transposed()), strict=True)
        )
        weights.plan(np.zeros(1))

    def earlier(self, start: WarmStart, name: str, fresh: FloatArray) -> FloatArray:
        earlier = start.onto(name, fresh, 1 / start.trust if name == "item_factors" else 1.0)
        if self._shares is not None and name.endswith("factors"):
            earlier[:, -1] = 0  # the popularity's
        return earlier

    def state(self) -> State:
        return State(self._weights.device, self._weights.state())

    def run_epoch(self, epoch: int) -> float:
        """The loss is that between the two halves, where both Gram matrices hold."""
        self._users.solve(self._items, self._loss)
        self._items.solve(self._users, self._loss)
        get = self._weights.device.get
        everywhere = self._loss.unseen_weight * np.sum(
            get(self._users.gram) * get(self._items.gram)
        )
        return float(get(self._items.losses).sum() + everywhere - self._surplus) / self._count

    def loss(self) -> float:
        return self.run_epoch(0) * self._count + self._users.penalty() + self._items.penalty()

    def learned(self) -> Arrays:
        values, trust = self._weights.values(), np.float32(1 - self._loss.popularity_weight)
        if self._shares is not None:
            values["item_factors"] *= trust
            values["item_factors"][:, -1] = self._loss.popularity_weight * self._shares
            values["user_factors"][:, -1] = 1
        return values | {"trust": np.array(trust)}
