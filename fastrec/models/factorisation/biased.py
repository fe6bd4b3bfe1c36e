"""What the factorisations with biases share."""

import math

import numpy as np

from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.kernels.layout import Array, FloatMatrix, Link
from fastrec.models.factorisation.learner import (
    BiasColumns,
    FactorConfig,
    FactorLearner,
    bias_rate_multiplier,
)
from fastrec.serving.embedding import EmbeddingScorer
from fastrec.serving.factor_matrices import FactorMatrices
from fastrec.serving.scorer import Scorer
from fastrec.storage.fitted import Parts
from fastrec.training.biases import Biases
from fastrec.training.loop import Arrays
from fastrec.training.parameters import Weights

BIAS_COLUMNS = 2


def biased_scorer(data: TrainingData, arrays: Parts, user_factors: FloatMatrix) -> Scorer:
    factors = user_factors / data.scale.spread, arrays["item_factors"]
    matrices = FactorMatrices.of(Link(), data.standard_biases(arrays), factors)
    return EmbeddingScorer.of(matrices, data, False)


class BiasedLearner(FactorLearner):
    """Vectors are (b_u, 1, p_u) and (1, b_i, q_i), so that one dot product is the whole score."""

    _factor_names = ("user_factors", "item_factors")

    def __init__(self, config: FactorConfig, data: TrainingData, weights: Weights) -> None:
        super().__init__(config, data, weights, BIAS_COLUMNS + config.factors)
        self._free = np.s_[:, BIAS_COLUMNS : self._width]
        for number, factors in zip(Side, self._factors, strict=True):
            weights.publish(f"{number}_biases", factors.parameter, np.s_[:, number])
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
        for number, side in enumerate(Side):
            learned = values.pop(f"{side}_biases") - self._sides[number].biases
            values[f"{side}_biases"] = self._baseline[number].biases + trust * learned
        spread = self._scale.spread
        for name, array in values.items():
            array *= spread if name.endswith("biases") else math.sqrt(trust * spread)
        return values
