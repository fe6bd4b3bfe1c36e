"""Matrix factorisation without biases: plain, and probabilistic."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastrec.fitted import SIDES, Known
from fastrec.kernels.layout import Activation, Array, Link, pad
from fastrec.models.als import AlsLearner
from fastrec.models.biases import Side
from fastrec.models.factorisation import (
    Anchor,
    Factorisation,
    FactorLearner,
    bias_pace,
    slope_at_mean,
    vector_reg_setting,
)
from fastrec.models.gradient import GradientLearner
from fastrec.objective import objective_setting
from fastrec.scoring import Scorer
from fastrec.settings import SIZE, setting
from fastrec.training import Arrays
from fastrec.weights import Weights


@dataclass(kw_only=True, eq=False, repr=False)
class _Unbiased(Factorisation):
    def unit(self, known: Known) -> float:
        """The public p · q for a score of 1."""
        return 1.0

    def _gradient_learner(self, known: Known, weights: Weights) -> GradientLearner:
        return UnbiasedLearner(self, known, weights)

    def _scorer(self, known: Known, arrays: Arrays) -> Scorer:
        factors = arrays["user_factors"] / self.unit(known), arrays["item_factors"]
        counts = known.counts(0), known.counts(1)
        return Scorer.averaging(self.link(known), factors, counts)


@dataclass(kw_only=True, eq=False, repr=False)
class LinearMF(_Unbiased):
    """The dot product of a user's and an item's vector.

        r̂ = p_u · q_i

    The loss is `Factorisation`'s. The first factor, or the first two where the mean rating is near
    0, does the work of biases: it is pulled towards values that predict the mean, by the baseline's
    penalties. An unknown id has the mean vector of the training ratings.
    """

    vector_reg: float = vector_reg_setting()

    def penalties(self) -> tuple[float, float]:
        return self.reg, self.vector_reg

    def link(self, known: Known) -> Link:
        return Link(origin=-known.scale.mean / known.scale.spread)

    def unit(self, known: Known) -> float:
        return known.scale.spread


@dataclass(kw_only=True, eq=False, repr=False)
class MF(LinearMF):
    """The dot product of a user's and an item's vector.

    For ratings it is `LinearMF`. Under the ranking objective it is implicit ALS (Hu, Koren and
    Volinsky 2008), which needs no learning rate. With t the preferences:

        L = Σ_observed (t - p_u · q_i)² + ⅓ Σ_unobserved (p_u · q_i)² + `Factorisation`'s penalties
    """

    name = "mf"

    factors: int = setting(None, SIZE, "The length of each user's and item's vector.")
    objective: str = objective_setting()

    def link(self, known: Known) -> Link:
        return Link() if self.ranks(known) else super().link(known)

    def unit(self, known: Known) -> float:
        return 1.0 if self.ranks(known) else super().unit(known)

    def _defaults(self, known: Known) -> dict[str, Any]:
        if not self.ranks(known):
            return super()._defaults(known) | {"factors": 20, "objective": "rating"}
        usual_count = 2 * len(known.history.values) / sum(known.history.shape)
        vector_reg = float(f"{0.7 * usual_count**0.5:.3g}")
        return {
            "factors": 64,
            "objective": "ranking",
            "epochs": 8,
            "reg": 0.005,
            "vector_reg": vector_reg,
        }

    def _gradient_learner(self, known: Known, weights: Weights) -> GradientLearner:
        if self.ranks(known):
            return AlsLearner(known, weights, self.factors, self.reg, self.vector_reg)
        return super()._gradient_learner(known, weights)

    def _remedy(self) -> str:
        return super()._remedy() if self.objective == "rating" else "raise --vector-reg"


@dataclass(kw_only=True, eq=False, repr=False)
class PMF(_Unbiased):
    """Probabilistic matrix factorisation: a dot product, squashed onto the rating scale.

        r̂ = low + (high - low) (10 σ(p_u · q_i) - 1) / 8
        L = Σ_Ω (z - ẑ)² + reg (Σ ‖p_u‖² + Σ ‖q_i‖²)

    After Salakhutdinov and Mnih (2007). Its Gaussian priors give one penalty for each vector. The
    leading factors have priors of their own, as in `MF`. An unknown id has the mean vector of the
    training ratings.
    """

    name = "pmf"
    # With no penalty for each rating, a tiny start is what keeps weak factors from growing.
    usual_rate, deviation = 0.1, 0.0004

    def penalties(self) -> tuple[float, float]:
        return 0.0, self.reg

    def link(self, known: Known) -> Link:
        # The margins let a finite score reach the ends of the scale.
        link = known.scale.link(Activation.SIGMOID)
        if link == Link():
            return link
        return Link(link.kind, link.origin - link.gain / 8, link.gain * 10 / 8)

    def _usual_penalties(self, known: Known) -> dict[str, float]:
        usual_count = 2 * len(known.history.values) / sum(known.history.shape)
        reg = (2.5 + 0.06 * min(usual_count, 300)) * slope_at_mean(self.link(known))
        return {"reg": float(f"{reg:.3g}")}


class UnbiasedLearner(FactorLearner):
    """Around a prior of a and b, (a + x)(b + y) has b x and a y in the part of biases.

    That needs a mean score ab well away from 0. Otherwise each side gets its own factor for it.
    """

    def __init__(self, model: _Unbiased, known: Known, weights: Weights) -> None:
        link, self._unit = model.link(known), model.unit(known)
        mean = math.log(-link.origin / (link.gain + link.origin)) if link.kind else -link.origin
        root, slope = math.sqrt(abs(mean)), slope_at_mean(link)
        if root * slope >= 1 or model.factors < 4:
            self._centres = np.array([[math.copysign(root, mean)], [root]])
        else:
            self._centres = np.array([[mean * slope / 2, 1 / slope], [1 / slope, mean * slope / 2]])
        super().__init__(model, known, weights, model.factors)
        users, items = (pad(each[None], weights.dtype, model.factors) for each in self._centres)
        self._priors = weights.device.put(users), weights.device.put(items)
        for side, factors in zip(SIDES, self._factors, strict=True):
            weights.publish(f"{side}_factors", factors.parameter, np.s_[:, : model.factors])

    def _anchor(self, number: int, side: Side) -> Anchor:
        columns = self._centres.shape[1]
        own = number % columns
        # How strongly the prediction follows the factor that stands for this side's bias.
        lever = self._centres[1 - number, own] * slope_at_mean(self._link)
        stiffness = max(1.0, lever**2)
        start = np.tile(self._centres[number], (len(side.biases), 1))
        start[:, own] += side.biases * lever / stiffness
        penalty, pace = [self._vector_penalty(number)] * columns, [1.0] * columns
        penalty[own], pace[own] = side.penalty * stiffness, bias_pace(side) / stiffness
        return Anchor(start, tuple(penalty), tuple(pace))

    def _plain_scores(self, users: Array, items: Array) -> Array:
        scores: Array = (users * items)[:, : self._centres.shape[1]].sum(axis=1)
        return scores

    def _arrays(self, values: Arrays, trust: float) -> Arrays:
        is_free = np.arange(self._width) >= self._centres.shape[1]
        scales = np.sqrt(self._unit * np.where(is_free, trust, 1)).astype(np.float32)
        return values | {f"{side}_factors": values[f"{side}_factors"] * scales for side in SIDES}
