"""What the factorisations without biases share."""

import math

import numpy as np

from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.kernels.layout import Array, Link, pad
from fastrec.models.factorisation.learner import (
    BiasColumns,
    FactorConfig,
    FactorLearner,
    bias_rate_multiplier,
    slope_at_mean,
)
from fastrec.serving.embedding import EmbeddingScorer
from fastrec.serving.factor_matrices import FactorMatrices
from fastrec.serving.scorer import Scorer
from fastrec.storage.fitted import Parts
from fastrec.training.biases import Biases
from fastrec.training.loop import Arrays
from fastrec.training.parameters import Weights


def mean_link(data: TrainingData) -> Link:
    """Makes a dot product stand for the whole rating, and not for its distance from the mean."""
    return Link(origin=-data.scale.mean / data.scale.spread)


def unbiased_scorer(
    data: TrainingData, arrays: Parts, link: Link, unit: float, ranks: bool = False
) -> Scorer:
    """`unit` is the public p · q for a score of 1."""
    factors = arrays["user_factors"] / unit, arrays["item_factors"]
    counts = data.counts(Side.USER), data.counts(Side.ITEM)
    return EmbeddingScorer.of(FactorMatrices.averaging(link, factors, counts), data, ranks)


def _score_for(link: Link, standard: Array) -> Array:
    """The inverse of a shift or of a sigmoid, which stops short of the sigmoid's flat ends."""
    if not link.kind:
        return standard - link.origin
    share = np.clip((standard - link.origin) / link.gain, 0.05, 0.95)
    scores: Array = np.log(share / (1 - share))
    return scores


class UnbiasedLearner(FactorLearner):
    """Around a prior of a and b, (a + x)(b + y) has b x and a y in the part of biases.

    That needs a mean score ab well away from 0. Otherwise each side gets its own factor for it.
    """

    def __init__(
        self, config: FactorConfig, unit: float, data: TrainingData, weights: Weights
    ) -> None:
        link, self._unit = config.link, unit
        mean = float(_score_for(link, np.zeros(())))
        root, slope = math.sqrt(abs(mean)), slope_at_mean(link)
        if root * slope >= 1 or config.factors < 4:
            self._centres = np.array([[math.copysign(root, mean)], [root]])
        else:
            self._centres = np.array([[mean * slope / 2, 1 / slope], [1 / slope, mean * slope / 2]])
        super().__init__(config, data, weights, config.factors)
        users, items = (pad(each[None], weights.dtype, config.factors) for each in self._centres)
        self._priors = weights.device.put(users), weights.device.put(items)
        for side, factors in zip(Side, self._factors, strict=True):
            weights.publish(f"{side}_factors", factors.parameter, np.s_[:, : config.factors])

    def _bias_columns(self, number: int, side: Biases) -> BiasColumns:
        columns = self._centres.shape[1]
        own = number % columns
        # How strongly the prediction follows the factor that stands for this side's bias.
        slope = slope_at_mean(self._link)
        lever = self._centres[1 - number, own] * slope
        stiffness = max(1.0, lever**2)
        start = np.tile(self._centres[number], (len(side.biases), 1))
        shifts = _score_for(self._link, side.biases) - _score_for(self._link, np.zeros(()))
        start[:, own] += shifts * slope * lever / stiffness
        penalty, rate_multiplier = [self._vector_penalty(number)] * columns, [1.0] * columns
        penalty[own], rate_multiplier[own] = (
            side.penalty * stiffness,
            bias_rate_multiplier(side) / stiffness,
        )
        return BiasColumns(start, tuple(penalty), tuple(rate_multiplier))

    def _leading(self, number: int, sides: tuple[Biases, Biases]) -> Array:
        """The leading factors that stand for these biases."""
        return self._bias_columns(number, sides[number]).start

    def _plain_scores(self) -> Array:
        users, items = (self._leading(number, self._sides) for number in (0, 1))
        scores: Array = (users[self._calibration.rows] * items[self._calibration.columns]).sum(
            axis=1
        )
        return scores

    def _arrays(self, values: Arrays, trust: float) -> Arrays:
        for number, side in enumerate(Side):
            factors, columns = values[f"{side}_factors"], self._centres.shape[1]
            learned = factors[:, :columns] - self._leading(number, self._sides)
            factors[:, :columns] = self._leading(number, self._baseline) + trust * learned
            factors[:, columns:] *= math.sqrt(trust)
            factors *= math.sqrt(self._unit)
        return values
