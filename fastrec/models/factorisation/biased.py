"""What the factorisations with biases share."""

import math

import numpy as np

from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.kernels.layout import FloatArray, FloatMatrix, FloatVector, Link
from fastrec.models.factorisation.learner import (
    KEPT,
    BiasColumns,
    FactorConfig,
    FactorLearner,
    bias_rate,
)
from fastrec.serving.embedding.factor_matrices import FactorMatrices
from fastrec.serving.embedding.scorer import EmbeddingScorer
from fastrec.serving.scorer import Scorer
from fastrec.storage.fitted import Parts
from fastrec.training.biases import Biases
from fastrec.training.loop import Arrays
from fastrec.training.parameters import Weights
from fastrec.training.warm_start import WarmStart

BIAS_COLUMNS = 2


def biased_scorer(data: TrainingData, learned: Parts, user_factors: FloatMatrix) -> Scorer:
    factors = user_factors / data.scale.spread, learned["item_factors"]
    matrices = FactorMatrices.of(Link(), data.standard_biases(learned), factors)
    return EmbeddingScorer.of(matrices, data)


class BiasedLearner(FactorLearner):
    """Vectors are (b_u, 1, p_u) and (1, b_i, q_i), so that one dot product is the whole score."""

    _factor_names = ("user_factors", "item_factors")

    def __init__(self, config: FactorConfig, data: TrainingData, weights: Weights) -> None:
        super().__init__(config, data, weights, BIAS_COLUMNS + config.factors)
        self._free = np.s_[:, BIAS_COLUMNS : self._width]
        for side, factors in zip(Side, self._factors, strict=True):
            weights.publish(f"{side}_biases", factors.parameter, np.s_[:, side])
            weights.publish(self._factor_names[side], factors.parameter, self._free)

    def _bias_columns(self, side: Side, biases: Biases) -> BiasColumns:
        order = -1 if side == Side.ITEM else 1
        start = np.column_stack([biases.biases, np.ones_like(biases.biases)][::order])
        penalty, rate_multiplier = (biases.penalty, 0), (bias_rate(biases), 0)
        return BiasColumns(start, penalty[::order], rate_multiplier[::order])

    def _bias_scores(self) -> FloatVector:
        return self._calibration.offsets(self._biases)

    def earlier(self, start: WarmStart, name: str, fresh: FloatArray) -> FloatArray:
        spread = start.fitted.data.scale.spread
        if not name.endswith("biases"):
            return start.onto(name, fresh, KEPT / math.sqrt(start.trust * spread))
        # The baseline's bias stands for the ratings that are new.
        return (
            fresh + (start.onto(name, fresh, 1 / spread) - fresh) * start.shares[start.sides[name]]
        )

    def _public_arrays(self, values: Arrays, trust: float) -> Arrays:
        for side in Side:
            learned = values.pop(f"{side}_biases") - self._biases[side].biases
            values[f"{side}_biases"] = self._baseline[side].biases + trust * learned
        spread = self._scale.spread
        for name, array in values.items():
            array *= spread if name.endswith("biases") else math.sqrt(trust * spread)
        return values
