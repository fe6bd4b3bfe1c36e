"""What the factorisations without biases share."""

import math

import numpy as np

from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.kernels.layout import FloatArray, FloatMatrix, FloatVector, Link, pad
from fastrec.models.factorisation.learner import (
    KEPT,
    BiasColumns,
    FactorConfig,
    FactorLearner,
    bias_rate,
    slope_at_mean,
)
from fastrec.serving.embedding.factor_matrices import FactorMatrices
from fastrec.serving.embedding.scorer import EmbeddingScorer
from fastrec.serving.scorer import Scorer
from fastrec.storage.fitted import Parts
from fastrec.training.biases import Biases, BiasPair
from fastrec.training.loop import Arrays
from fastrec.training.parameters import Weights
from fastrec.training.warm_start import WarmStart


def mean_link(data: TrainingData) -> Link:
    """Makes a dot product stand for the whole rating, and not for its distance from the mean."""
    return Link(origin=-data.scale.mean / data.scale.spread)


def unbiased_scorer(
    data: TrainingData, learned: Parts, link: Link, unit: float, unseen_weight: float | None = None
) -> Scorer:
    """`unit` is the dot product of the stored vectors that makes a score of 1."""
    factors = learned["user_factors"] / unit, learned["item_factors"]
    counts = data.counts(Side.USER), data.counts(Side.ITEM)
    return EmbeddingScorer.of(FactorMatrices.averaging(link, counts, factors), data, unseen_weight)


def _score_for(link: Link, standard: FloatArray) -> FloatArray:
    """The inverse of a shift or of a sigmoid, which stops short of the sigmoid's flat ends."""
    if not link.kind:
        return standard - link.origin
    share = np.clip((standard - link.origin) / link.gain, 0.05, 0.95)
    scores: FloatArray = np.log(share / (1 - share))
    return scores


class UnbiasedLearner(FactorLearner):
    """Has no biases, so the leading factors do their work.

    Near the prior means a and b of one factor, (a + x)(b + y) ≈ ab + b x + a y, so x and y act as
    biases. That needs a mean score ab well away from 0. Otherwise each side gets its own factor.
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

    def _bias_columns(self, side: Side, biases: Biases) -> BiasColumns:
        columns = self._centres.shape[1]
        own = side % columns  # the factor that stands for this side's bias
        slope = slope_at_mean(self._link)
        sensitivity = self._centres[side.other, own] * slope  # of the prediction to that factor
        curvature = max(1.0, sensitivity**2)
        start = np.tile(self._centres[side], (len(biases.biases), 1))
        shifts = _score_for(self._link, biases.biases) - _score_for(self._link, np.zeros(()))
        start[:, own] += shifts * slope * sensitivity / curvature
        penalty, multiplier = [self._vector_penalty(side)] * columns, [1.0] * columns
        penalty[own], multiplier[own] = biases.penalty * curvature, bias_rate(biases) / curvature
        return BiasColumns(start, tuple(penalty), tuple(multiplier))

    def _leading(self, side: Side, biases: BiasPair) -> FloatMatrix:
        """The leading factors that stand for these biases."""
        return self._bias_columns(side, biases[side]).start

    def _bias_scores(self) -> FloatVector:
        users = self._leading(Side.USER, self._biases)[self._calibration.rows]
        items = self._leading(Side.ITEM, self._biases)[self._calibration.columns]
        scores: FloatVector = (users * items).sum(axis=1)
        return scores

    def earlier(self, start: WarmStart, name: str, fresh: FloatArray) -> FloatArray:
        if not name.endswith("factors"):
            return fresh
        earlier, columns = start.onto(name, fresh, self._unit**-0.5), self._centres.shape[1]
        earlier[:, columns:] *= KEPT / math.sqrt(start.trust)
        # The baseline's bias stands for the ratings that are new.
        new = 1 - start.shares[start.sides[name]][:, None]
        earlier[:, :columns] += new * (fresh - earlier)[:, :columns]
        return earlier

    def _public_arrays(self, values: Arrays, trust: float) -> Arrays:
        for side in Side:
            factors, columns = values[f"{side}_factors"], self._centres.shape[1]
            learned = factors[:, :columns] - self._leading(side, self._biases)
            factors[:, :columns] = self._leading(side, self._baseline) + trust * learned
            factors[:, columns:] *= math.sqrt(trust)
            factors *= math.sqrt(self._unit)
        return values
