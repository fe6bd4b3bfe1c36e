"""Alternating least squares for the ranking objective, by conjugate gradients on every row."""

import numpy as np

from fastrec.data.shards import Matrix
from fastrec.fitted import SIDES, TrainingData
from fastrec.kernels.layout import Array, Rule, Targets
from fastrec.training.loop import Arrays, State
from fastrec.training.objectives import OBSERVED_LINK, UNSEEN_WEIGHT, observed_targets, surplus
from fastrec.training.parameters import Weights

_STEPS = 3  # of conjugate gradients in a half-epoch, from where the last one ended


def _zeros(values: Array) -> Array:
    return np.zeros(len(values), values.dtype)  # pages that are never written take no memory


class _Side:
    def __init__(
        self, matrix: Matrix, factors: int, penalties: Array, weights: Weights, name: str
    ) -> None:
        (rows, columns), self._weights = matrix.shape, weights
        self._pattern, values = weights.hold(matrix)
        self.parameter, self._penalties = weights.add(rows, factors), weights.put(2 * penalties)
        weights.randomize(self.parameter.value, factors, 0.03)
        weights.publish(f"{name}_factors", self.parameter, np.s_[:, :factors])
        offsets = weights.zeros(rows), weights.zeros(columns)
        self._targets = Targets(values, *offsets, OBSERVED_LINK)
        zeros, self._errors = (weights.hold(matrix.converted(_zeros))[1] for _ in range(2))
        self._no_targets = self._targets._replace(values=zeros)
        width = self.parameter.value.shape[1]
        self._gradient, self._direction, self._image, self._spare = (
            weights.zeros(rows, width) for _ in range(4)
        )
        self.gram, self._weighted_gram = weights.zeros(width, width), weights.zeros(width, width)
        self._scale = weights.put(2 * UNSEEN_WEIGHT * np.eye(width))
        self.losses, self._unused = (weights.device.zeros((rows,), np.float64) for _ in range(2))

    def _derivative(self, point: Array, targets: Targets, others: Array, losses: Array) -> None:
        """Without targets, the gradient at `point` is the Hessian times `point`."""
        device = self._weights.device
        device.reconstruct(self._pattern, targets, point, others, self._errors, self._image, losses)
        device.matmul(point, self._weighted_gram, self._spare)
        device.add(self._image, self._spare, self._image)

    def solve(self, other: "_Side") -> None:
        device, vectors, others = self._weights.device, self.parameter.value, other.parameter.value
        device.matmul(others.T, others, other.gram)
        device.matmul(other.gram, self._scale, self._weighted_gram)
        state = self._penalties, vectors, self._gradient, self._direction, self._image
        self._derivative(vectors, self._targets, others, self.losses)
        device.cg_step(*state, True)
        if self._weights.rule == Rule.RECORD:
            device.update(self._gradient, 0.0, self.parameter, self._weights.optimizer)
            return
        for _ in range(_STEPS):
            self._derivative(self._direction, self._no_targets, others, self._unused)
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
            _Side(own, factors, reg * data.counts(side) + vector_reg, weights, SIDES[side])
            for side, own in enumerate((matrix, matrix.transposed()))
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
