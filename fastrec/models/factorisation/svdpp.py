"""SVD++ (Koren 2008), in time linear in the number of ratings."""

from functools import partial
from typing import ClassVar

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.ids import Side
from fastrec.data.shards import Matrix
from fastrec.data.training_data import TrainingData
from fastrec.devices import usable_cores
from fastrec.kernels import cpu
from fastrec.kernels.layout import FloatMatrix, FloatVector, Rule
from fastrec.models.factorisation.base import Factorisation, vector_reg_setting
from fastrec.models.factorisation.biased import BIAS_COLUMNS, BiasedLearner, biased_scorer
from fastrec.models.factorisation.learner import FactorConfig
from fastrec.models.state import Learned
from fastrec.serving.scorer import Scorer
from fastrec.settings import NON_NEGATIVE, Search, setting
from fastrec.storage.fitted import Parts, Shapes
from fastrec.training.loop import Arrays
from fastrec.training.operands import SparseOperand, sparse_operand
from fastrec.training.parameters import Weights

_IMPLICIT_RATE = 0.3  # the rate of y, as a multiple of the learning rate


class SVDPlusPlus(Factorisation):
    """Biased SVD in which the items that a user has rated also shape that user's vector.

        r̂ = μ + b_u + b_i + q_i · v_u        v_u = p_u + |N(u)|^-½ Σ_{j ∈ N(u)} y_j

    The loss is `BiasedSVD`'s plus implicit_reg Σ ‖y_j‖², with twice `vector_reg` on p_u. It is
    minimised over v and y in place of p and y: the ordinary pass trains v with its penalty centred
    on the sum, and y then takes one step of a ridge regression onto v, by two sparse products.

    Parameters
    ----------
    implicit_reg : float, default 25
        The L2 penalty on each implicit vector y.
    reg : float, optional
        The L2 penalty for each rating; by default 0.025.
    factors, vector_reg, optimizer, learning_rate, calibrate, epochs
        As in `Factorisation`, which also has the settings of every `Model`.

    Attributes
    ----------
    user_biases_, item_biases_ : array
        b_u and b_i, in rating units.
    user_factors_, item_factors_ : array of shape (ids, factors)
        p and q.
    implicit_factors_ : array of shape (items, factors)
        y.
    user_vectors_ : array of shape (users, factors)
        v, with which it predicts.
    trust_ : float array
        The calibrated shrinkage towards the biases; the other arrays already include it.
    """

    name = "svd++"
    search_space: ClassVar[dict[str, Search]] = Factorisation.search_space | {
        "implicit_reg": Search.around(10)
    }

    vector_reg: float | None = vector_reg_setting()
    implicit_reg: float = setting(25.0, NON_NEGATIVE, "An L2 penalty on each implicit vector.")

    user_biases_ = Learned[FloatVector]()
    item_biases_ = Learned[FloatVector]()
    user_vectors_ = Learned[FloatMatrix]()
    implicit_factors_ = Learned[FloatMatrix]()

    def _usual_penalties(self, data: TrainingData) -> dict[str, float]:
        return {"reg": 0.025, "vector_reg": 4.0}

    def seconds(self, data: TrainingData) -> float:
        return 2 * super().seconds(data)

    def memory(self, data: TrainingData) -> float:
        return 2.2 * super().memory(data) + 12 * data.local_ratings

    def _gradient_learner(self, data: TrainingData, weights: Weights) -> "_Learner":
        return _Learner(self._config(data), self.implicit_reg, data, weights)

    def _shapes(self, data: TrainingData) -> Shapes:
        shapes = super()._shapes(data)
        extra = {"user_vectors": shapes["user_factors"], "implicit_factors": shapes["item_factors"]}
        return {**shapes, **data.bias_shapes(), **extra}

    def _scorer(self, data: TrainingData, learned: Parts) -> Scorer:
        return biased_scorer(data, learned, learned["user_vectors"])


def _repeat_along_rows(values: FloatVector, part: Csr) -> Csr:
    return part.with_values(cpu.grouping.take(usable_cores(), values, part.entry_rows()))


def _with_row_values(matrix: Matrix, values: FloatVector) -> Matrix:
    """Each entry has the value of its row."""
    return matrix.mapped(lambda place: partial(_repeat_along_rows, values[place.rows]))


class _Learner(BiasedLearner):
    reads_ratings_again = True
    _factor_names = ("user_vectors", "item_factors")

    def __init__(
        self, config: FactorConfig, implicit_reg: float, data: TrainingData, weights: Weights
    ) -> None:
        super().__init__(config, data, weights)
        self._history, self._rated = data.history, self._normalised(self._training)
        shape = self._factors[Side.USER].parameter.value.shape
        self._sums, self._gaps = weights.zeros(*shape), weights.zeros(*shape)
        self._priors = self._sums, weights.zeros(1, self._sums.shape[1])

        # The gradient of y_j is Σ_u pull_u (sum_u - v_u) over the users who rated j.
        counts = self._biases[Side.USER].counts
        user_penalties = config.reg * counts + self._vector_penalty(Side.USER)
        pulls = (2 * user_penalties / np.sqrt(np.maximum(counts, 1))).astype(weights.dtype)
        self._raters = sparse_operand(_with_row_values(self._training, pulls).transposed(), weights)
        items = self._training.columns
        self._gradient = weights.zeros(items, self._sums.shape[1])
        # Counts differ a thousandfold, so y takes Adam's steps, whatever the rule for the rest.
        self._adam = weights.branch(Rule.ADAM)
        self._adam.plan(self._rates, corrected=False)
        rate_multiplier = _IMPLICIT_RATE * (np.arange(self._width) >= BIAS_COLUMNS)
        self._implicit = self._adam.add(items, self._width, 2 * implicit_reg, rate_multiplier)
        weights.publish("implicit_factors", self._implicit, self._free)

    def _normalised(self, matrix: Matrix) -> SparseOperand:
        """|N(u)|^-½ at each item that the user has rated."""
        shares = self._weights.cast(np.maximum(matrix.row_counts(), 1) ** -0.5)
        return sparse_operand(_with_row_values(matrix, shares), self._weights)

    def _vector_penalty(self, side: Side) -> float:
        return super()._vector_penalty(side) * (2 if side == Side.USER else 1)

    def _step(self) -> None:
        device = self._weights.device
        self._rated.times(self._implicit.value, self._sums)
        super()._step()
        self._grid.fetch()
        device.subtract(self._sums, self._factors[Side.USER].parameter.value, self._gaps)
        self._raters.times(self._gaps, self._gradient)
        device.update(self._gradient, 1.0, self._implicit, self._adam.optimizer)
        device.advance(self._adam.optimizer)

    def loss(self) -> float:
        return super().loss() + self._weights.penalty(self._implicit)

    def _public_arrays(self, values: Arrays, trust: float) -> Arrays:
        device = self._weights.device
        self._normalised(self._history).times(self._implicit.value, self._gaps)
        values["user_factors"] = values["user_vectors"] - device.get(self._gaps)[self._free]
        return super()._public_arrays(values, trust)
