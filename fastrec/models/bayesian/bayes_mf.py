"""Bayesian factorisation (Salakhutdinov and Mnih 2008; Rendle, Zhang and Koren 2019)."""

import math
from dataclasses import replace
from typing import ClassVar

import numpy as np

from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.kernels.layout import FloatMatrix, FloatVector, Link, Rule, padded
from fastrec.models.bayesian.sampler import Sampler
from fastrec.models.epoch_model import EpochModel
from fastrec.models.state import Learned
from fastrec.serving.embedding.factor_matrices import FactorMatrices
from fastrec.serving.embedding.scorer import EmbeddingScorer
from fastrec.serving.scorer import Scorer, Uncertainty
from fastrec.settings import COUNT, Search, Settings, chosen, setting, whole
from fastrec.storage.fitted import Parts, Shapes
from fastrec.training.loop import Learner
from fastrec.training.parameters import Weights
from fastrec.training.warm_start import WarmStart

_FACTORS = whole(1, 511)
_SWEEP_RANGE = 60, 200  # of the default `epochs`


class BayesMF(EpochModel):
    """Bayesian factorisation by Gibbs sampling: the most accurate here, with nothing to tune.

        z_ui ~ N(b_u + b_i + p_u · q_i, 1 / (α w_u w_i))
        (b_u, p_u) ~ N(m + |N(u)|^-½ Σ_{j ∈ N(u)} y_j + x_u F, Λ⁻¹)        and likewise for items

    z is the standardised rating, N(u) what the user has rated, and x any features. (m, Λ) has a
    Normal-Wishart prior, the rows of y and of F are normal with Wishart precisions, and α and the
    w are Gamma. Skewed or heavy-tailed ratings get firmer priors.

    An epoch draws each of them once. The mean prediction of the samples is kept at the rank
    2 (factors + 1), and that is the model: r̂ = μ + user_factors[u] · item_factors[i]. An unknown
    id has the mean vector of the ids.

    Parameters
    ----------
    factors : int, optional
        By default 15, or 31 from 50 ratings for each id. One less than a multiple of 16 wastes no
        work.
    epochs : int, optional
        Gibbs sweeps. By default 200, and down to 60 on large data; more gain little.
    patience : int, default 50
        With validation rows, how many epochs without a lower error end the fit.
    seed, threads, device
        As in `Model`.

    Attributes
    ----------
    user_factors_, item_factors_ : array of shape (ids, 2 (factors + 1))
        The posterior mean prediction, as a product.
    user_noise_, item_noise_ : array
        Their product is a pair's noise variance, standardised. The last entry is an unknown id's.
    user_doubt_, item_doubt_ : array
        The posterior variance that each id's vector adds to a prediction, likewise.
    """

    name = "bayes-mf"
    takes_features, takes_cluster = True, False
    search_space: ClassVar[dict[str, Search]] = {"factors": Search.among(7, 15, 31, 47, 63)}

    factors: int | None = setting(None, _FACTORS, "The length of each user's and item's vector.")
    patience: int = setting(50, COUNT, "Epochs without a better validation error before stopping.")

    user_factors_ = Learned[FloatMatrix]()
    item_factors_ = Learned[FloatMatrix]()
    user_noise_ = Learned[FloatVector]()
    item_noise_ = Learned[FloatVector]()
    user_doubt_ = Learned[FloatVector]()
    item_doubt_ = Learned[FloatVector]()

    @property
    def _rank(self) -> int:
        return 2 * (chosen(self.factors) + 1)

    def _defaults(self, data: TrainingData) -> Settings:
        is_dense = data.history.entries >= 50 * sum(data.history.shape)
        factors = self.factors or (31 if is_dense else 15)
        # With more ratings the posterior is narrower, so its mean needs fewer samples.
        sweeps = round(200 * (9000 / data.history.entries) ** 0.2, -1)
        return {"factors": factors, "epochs": int(np.clip(sweeps, *_SWEEP_RANGE))}

    def _warm_defaults(self) -> Settings:
        return {"epochs": math.ceil(chosen(self.epochs) / 4)}

    def seconds(self, data: TrainingData) -> float:
        width = padded(chosen(self.factors) + 1)
        rows = 1.2e-11 * data.history.entries + 7e-10 * sum(data.history.shape)
        return chosen(self.epochs) * (1e-3 + 3e-9 * width**3 + rows * width * (width + 16))

    def memory(self, data: TrainingData) -> float:
        width = padded(chosen(self.factors) + 1)
        return 22 * data.local_ratings + 72 * width * sum(data.history.shape)

    def _learner(self, data: TrainingData, start: WarmStart | None = None) -> Learner:
        weights = Weights(self.open_device(), np.float32, Rule.SGD, self.seed, start)
        return Sampler(data, weights, chosen(self.factors), self._rank, chosen(self.epochs))

    _warm_learner = _learner

    def _shapes(self, data: TrainingData) -> Shapes:
        shapes: dict[str, tuple[int, ...]] = {}
        for side, rows in zip(Side, data.history.shape, strict=True):
            shapes[f"{side}_factors"] = rows, self._rank
            shapes[f"{side}_noise"] = shapes[f"{side}_doubt"] = (rows + 1,)
        return shapes

    def _scorer(self, data: TrainingData, learned: Parts) -> Scorer:
        factors = learned["user_factors"] / data.scale.spread, learned["item_factors"]
        counts = np.ones(len(data.users)), np.ones(len(data.items))
        scorer = EmbeddingScorer.of(FactorMatrices.averaging(Link(), counts, factors), data)
        noise = learned["user_noise"], learned["item_noise"]
        doubt = learned["user_doubt"], learned["item_doubt"]
        return replace(scorer, uncertainty=Uncertainty(noise, doubt))
