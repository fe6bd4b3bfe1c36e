"""What the factorisations without biases share."""

import math
from dataclasses import dataclass

import numpy as np

from fastrec.fitted import SIDES, TrainingData
from fastrec.kernels.layout import Array, Link, pad
from fastrec.models.factorisation.base import (
    BiasColumns,
    Factorisation,
    FactorLearner,
    bias_rate_multiplier,
    slope_at_mean,
    vector_reg_setting,
)
from fastrec.models.gradient import GradientLearner
from fastrec.serving.factor_matrices import FactorMatrices
from fastrec.training.biases import Biases
from fastrec.training.loop import Arrays
from fastrec.training.parameters import Weights


@dataclass(kw_only=True, eq=False, repr=False)
class Unbiased(Factorisation):
    def unit(self, data: TrainingData) -> float:
        """The public p · q for a score of 1."""
        return 1.0

    def _gradient_learner(self, data: TrainingData, weights: Weights) -> GradientLearner:
        return UnbiasedLearner(self, data, weights)

    def _scorer(self, data: TrainingData, arrays: Arrays) -> FactorMatrices:
        factors = arrays["user_factors"] / self.unit(data), arrays["item_factors"]
        counts = data.counts(0), data.counts(1)
        return FactorMatrices.averaging(self.link(data), factors, counts)


@dataclass(kw_only=True, eq=False, repr=False)
class LinearMF(Unbiased):
    """The dot product of a user's and an item's vector.

        r̂ = p_u · q_i

    The loss is `Factorisation`'s. The first factor, or the first two where the mean rating is near
    0, does the work of biases: it is pulled towards values that predict the mean, by the baseline's
    penalties. An unknown id has the mean vector of the training ratings.
    """

    vector_reg: float = vector_reg_setting()

    def penalties(self) -> tuple[float, float]:
        return self.reg, self.vector_reg

    def link(self, data: TrainingData) -> Link:
        return Link(origin=-data.scale.mean / data.scale.spread)

    def unit(self, data: TrainingData) -> float:
        return data.scale.spread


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

    def __init__(self, model: Unbiased, data: TrainingData, weights: Weights) -> None:
        link, self._unit = model.link(data), model.unit(data)
        mean = float(_score_for(link, np.zeros(())))
        root, slope = math.sqrt(abs(mean)), slope_at_mean(link)
        if root * slope >= 1 or model.factors < 4:
            self._centres = np.array([[math.copysign(root, mean)], [root]])
        else:
            self._centres = np.array([[mean * slope / 2, 1 / slope], [1 / slope, mean * slope / 2]])
        super().__init__(model, data, weights, model.factors)
        users, items = (pad(each[None], weights.dtype, model.factors) for each in self._centres)
        self._priors = weights.device.put(users), weights.device.put(items)
        for side, factors in zip(SIDES, self._factors, strict=True):
            weights.publish(f"{side}_factors", factors.parameter, np.s_[:, : model.factors])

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
        for number, side in enumerate(SIDES):
            factors, columns = values[f"{side}_factors"], self._centres.shape[1]
            learned = factors[:, :columns] - self._leading(number, self._sides)
            factors[:, :columns] = self._leading(number, self._baseline) + trust * learned
            factors[:, columns:] *= math.sqrt(trust)
            factors *= math.sqrt(self._unit)
        return values
