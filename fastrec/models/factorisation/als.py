"""Alternating least squares for the ranking objective, by conjugate gradients on every row."""

import numpy as np

from fastrec.data.ids import Side
from fastrec.data.scale import UNSEEN_WEIGHT
from fastrec.data.shards import Matrix
from fastrec.data.training_data import TrainingData
from fastrec.kernels.layout import FloatMatrix, FloatVector, Link, Rule, padded
from fastrec.models.factorisation.base import FACTORS, Factorisation, vector_reg_setting
from fastrec.models.factorisation.unbiased import unbiased_scorer
from fastrec.serving.scorer import Scorer
from fastrec.settings import Settings, chosen, setting
from fastrec.storage.fitted import Parts
from fastrec.training.loop import Arrays, State
from fastrec.training.objectives import OBSERVED_LINK, objective_setting, observed_targets, surplus
from fastrec.training.operands import SparseOperand, sparse_operand
from fastrec.training.parameters import Weights

_CG_STEPS = 3  # for each side in an epoch, starting from the last epoch's vectors


class ImplicitALS(Factorisation):
    """`MF` under the ranking objective (Hu, Koren and Volinsky 2008). With t the preferences:

    L = Σ_observed (t - p_u · q_i)² + ⅓ Σ_unobserved (p_u · q_i)² + `Factorisation`'s penalties
    """

    name = "mf"

    factors: int | None = setting(None, *FACTORS)
    vector_reg: float | None = vector_reg_setting()
    objective: str | None = objective_setting()

    def _defaults(self, data: TrainingData) -> Settings:
        usual_count = 2 * data.history.entries / sum(data.history.shape)
        reg = min(max(4 / usual_count**2, 0.005), 0.1)  # sparse data overfits sooner
        penalties = {
            "reg": float(f"{reg:.2g}"),
            "vector_reg": float(f"{0.7 * usual_count**0.5:.3g}"),
        }
        return {"factors": 64, "objective": "ranking", "epochs": 8, **penalties}

    def seconds(self, data: TrainingData) -> float:
        factors = chosen(self.factors)
        work = 6e-10 * data.history.entries + 2e-10 * sum(data.history.shape) * factors
        return chosen(self.epochs) * factors * work

    def memory(self, data: TrainingData) -> float:
        return 22 * data.local_ratings + 24 * padded(chosen(self.factors)) * sum(data.history.shape)

    def _gradient_learner(self, data: TrainingData, weights: Weights) -> "AlsLearner":
        return AlsLearner(data, weights, chosen(self.factors), *self._penalties())

    def _scorer(self, data: TrainingData, learned: Parts) -> Scorer:
        return unbiased_scorer(data, learned, Link(), 1.0, ranks=True)

    def _remedy(self) -> str:
        return "raise --vector-reg"


class _HalfStep:
    """Solves for one side's vectors, with the other side's fixed."""

    def __init__(
        self, matrix: Matrix, factors: int, penalties: FloatVector, weights: Weights, side: Side
    ) -> None:
        rows, self._weights = matrix.shape[0], weights
        self._targets = sparse_operand(matrix, weights)
        self._zero_targets, self._errors = self._targets.zeros(), self._targets.zeros()
        self.parameter, self._penalties = weights.add(rows, factors), weights.put(2 * penalties)
        weights.randomize(self.parameter.value, factors, 0.03)
        weights.publish(f"{side}_factors", self.parameter, np.s_[:, :factors])
        width = self.parameter.value.shape[1]
        self._gradient, self._direction, self._image, self._spare = (
            weights.zeros(rows, width) for _ in range(4)
        )
        self.gram, self._weighted_gram = weights.zeros(width, width), weights.zeros(width, width)
        self._scale = weights.put(2 * UNSEEN_WEIGHT * np.eye(width))
        self.pull: FloatMatrix | None = None  # the gradient of any linear term of the loss
        self.losses, self._unused = (weights.device.zeros((rows,), np.float64) for _ in range(2))

    def _derivative(
        self, point: FloatMatrix, targets: SparseOperand, others: FloatMatrix, losses: FloatVector
    ) -> None:
        """Put the gradient at `point` in `_image`. With zero targets, that is Hessian @ `point`."""
        device = self._weights.device
        targets.reconstruct(OBSERVED_LINK, point, others, self._errors, self._image, losses)
        device.matmul(point, self._weighted_gram, self._spare)
        device.add(self._image, self._spare, self._image)

    def solve(self, other: "_HalfStep") -> None:
        device, vectors, others = self._weights.device, self.parameter.value, other.parameter.value
        device.matmul(others.T, others, other.gram)
        device.matmul(other.gram, self._scale, self._weighted_gram)
        state = self._penalties, vectors, self._gradient, self._direction, self._image
        self._derivative(vectors, self._targets, others, self.losses)
        if self.pull is not None:
            device.add(self._image, self.pull, self._image)
        device.cg_step(*state, True)
        if self._weights.rule == Rule.RECORD:
            device.update(self._gradient, 0.0, self.parameter, self._weights.optimizer)
            return
        for _ in range(_CG_STEPS):
            self._derivative(self._direction, self._zero_targets, others, self._unused)
            device.cg_step(*state, False)

    def penalty(self) -> float:
        get = self._weights.device.get
        return float(np.sum(get(self._penalties)[:, None] * get(self.parameter.value) ** 2)) / 2


class AlsLearner:
    def __init__(
        self, data: TrainingData, weights: Weights, factors: int, reg: float, vector_reg: float
    ) -> None:
        matrix = data.preferences().converted(weights.cast).converted(observed_targets)
        self._weights, self._count, self._surplus = weights, matrix.entries, surplus(matrix)
        self._users, self._items = (
            _HalfStep(own, factors, reg * data.counts(side) + vector_reg, weights, side)
            for side, own in zip(Side, (matrix, matrix.transposed()), strict=True)
        )
        self._replay = weights.device.replayer()
        weights.plan(np.zeros(1))

    def state(self) -> State:
        return State(self._weights.device, self._weights.state())

    def _step(self) -> None:
        self._users.solve(self._items)
        self._items.solve(self._users)

    def run_epoch(self, epoch: int) -> float:
        """The loss is that between the two halves, where both Gram matrices hold."""
        self._replay(0, self._step)
        get = self._weights.device.get
        everywhere = UNSEEN_WEIGHT * np.sum(get(self._users.gram) * get(self._items.gram))
        return float(get(self._items.losses).sum() + everywhere - self._surplus) / self._count

    def loss(self) -> float:
        return self.run_epoch(0) * self._count + self._users.penalty() + self._items.penalty()

    def learned(self) -> Arrays:
        return self._weights.values() | {"trust": np.ones((), np.float32)}
