"""Matrix factorisation with biases (Koren, Bell and Volinsky 2009)."""

import math
from dataclasses import dataclass

import numpy as np

from fastrec.fitted import SIDES, TrainingData
from fastrec.kernels.layout import Array, Link
from fastrec.models.factorisation.base import (
    BiasColumns,
    Factorisation,
    FactorLearner,
    bias_rate_multiplier,
    vector_reg_setting,
)
from fastrec.models.gradient import GradientLearner
from fastrec.serving.factor_matrices import FactorMatrices
from fastrec.training.biases import Biases
from fastrec.training.loop import Arrays
from fastrec.training.parameters import Weights

BIAS_COLUMNS = 2


@dataclass(kw_only=True, eq=False, repr=False)
class BiasedSVD(Factorisation):
    """Biases plus the dot product of a user's and an item's vector.

        r̂ = μ + b_u + b_i + p_u · q_i

    The loss is `Factorisation`'s. Biases have `reg` too, and the baseline's penalties in place of
    `vector_reg`. An unknown id has a bias and a vector of 0.
    """

    name = "biased-svd"

    vector_reg: float = vector_reg_setting()

    def penalties(self) -> tuple[float, float]:
        return self.reg, self.vector_reg

    def _gradient_learner(self, data: TrainingData, weights: Weights) -> GradientLearner:
        return BiasedLearner(self, data, weights)

    def _shapes(self, data: TrainingData) -> dict[str, tuple[int, ...]]:
        return super()._shapes(data) | data.bias_shapes()

    def _scorer(self, data: TrainingData, arrays: Arrays) -> FactorMatrices:
        factors = arrays["user_factors"] / data.scale.spread, arrays["item_factors"]
        return FactorMatrices.of(Link(), data.standard_biases(arrays), factors)


class BiasedLearner(FactorLearner):
    """Vectors are (b_u, 1, p_u) and (1, b_i, q_i), so that one dot product is the whole score."""

    _factor_names = ("user_factors", "item_factors")

    def __init__(self, model: BiasedSVD, data: TrainingData, weights: Weights) -> None:
        super().__init__(model, data, weights, BIAS_COLUMNS + model.factors)
        self._free = np.s_[:, BIAS_COLUMNS : self._width]
        for number, factors in enumerate(self._factors):
            weights.publish(f"{SIDES[number]}_biases", factors.parameter, np.s_[:, number])
            weights.publish(self._factor_names[number], factors.parameter, self._free)

    def _bias_columns(self, number: int, side: Biases) -> BiasColumns:
        order = -1 if number else 1
        start = np.column_stack([side.biases, np.ones_like(side.biases)][::order])
        return BiasColumns(
            start, (side.penalty, 0)[::order], (bias_rate_multiplier(side), 0)[::order]
        )

    def _plain_scores(self) -> Array:
        return self._calibration.offsets(self._sides)

    def _arrays(self, values: Arrays, trust: float) -> Arrays:
        for number, side in enumerate(SIDES):
            learned = values.pop(f"{side}_biases") - self._sides[number].biases
            values[f"{side}_biases"] = self._baseline[number].biases + trust * learned
        spread = self._scale.spread
        for name, array in values.items():
            array *= spread if name.endswith("biases") else math.sqrt(trust * spread)
        return values
