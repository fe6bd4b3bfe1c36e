"""What the factorisations share: their settings and their defaults."""

import math
from abc import abstractmethod
from typing import ClassVar

from fastrec.data.training_data import TrainingData
from fastrec.kernels.layout import FloatArray, FloatMatrix, Link, padded
from fastrec.models import gradients
from fastrec.models.epoch_model import EpochModel
from fastrec.models.factorisation.learner import FactorConfig, slope_at_mean
from fastrec.models.state import Learned
from fastrec.settings import NON_NEGATIVE, SIZE, Kind, Search, Settings, chosen, setting
from fastrec.storage.fitted import Shapes
from fastrec.training.parameters import Weights

FACTORS: tuple[Kind, str] = SIZE, "The length of each user's and item's vector."


def vector_reg_setting() -> float | None:
    return setting(None, NON_NEGATIVE, "An L2 penalty on each vector, whatever its count.")


class Factorisation(EpochModel):
    """The base of the models that score a pair by the dot product of two vectors.

        L = Σ_Ω [(z - ẑ)² + reg (‖p_u‖² + ‖q_i‖²)] + vector_reg (Σ ‖p_u‖² + Σ ‖q_i‖²)

    z is the standardised rating, and Ω the observed pairs. The first penalty grows with a vector's
    count of ratings, and the second does not: sparse data wants some of each.

    Parameters
    ----------
    factors : int, default 20
        The length of each user's and item's vector.
    reg : float, optional
        The L2 penalty for each rating; by default 0.03.
    vector_reg : float, optional
        The L2 penalty for each vector; by default 4. Every subclass but `PMF` declares it.
    optimizer : {"sgd", "adam"}, default "sgd"
        Either takes a step for each rating.
    learning_rate : float, optional
        By default 0.07, and lower for more epochs, heavy tails or a high penalty.
    calibrate : bool, default True
        Hold out a few ratings, and shrink the model towards its biases as far as they say.
    epochs : int, optional
        By default 12, and up to 40 on small data.
    patience, seed, threads, device, include_seen
        As in `Model`.

    Attributes
    ----------
    user_factors_, item_factors_ : array of shape (ids, factors)
        p and q.
    trust_ : float array
        The calibrated shrinkage towards the biases; the other arrays already include it.
    """

    usual_rate: ClassVar[float] = 0.07
    # Ratings times epochs. Factors grow from near 0 step by step, so few ratings need more epochs.
    usual_visits: ClassVar[int] = 1_000_000
    deviation: ClassVar[float] = 0.01  # of the starting values, for 20 factors
    search_space: ClassVar[dict[str, Search]] = {
        "factors": Search.among(14, 20, 30, 64, 126),
        "learning_rate": Search.around(3),
        "reg": Search.around(10),
        "vector_reg": Search.around(10),
    }

    learning_rate: float | None = setting(None, *gradients.LEARNING_RATE)
    reg: float | None = setting(None, *gradients.REG)
    optimizer: str = setting("sgd", *gradients.OPTIMIZER)
    calibrate: bool = setting(True, *gradients.CALIBRATE)
    factors: int | None = setting(20, *FACTORS)

    user_factors_ = Learned[FloatMatrix]()
    item_factors_ = Learned[FloatMatrix]()
    trust_ = Learned[FloatArray]()

    initial_parameters = gradients.initial_parameters
    loss_and_gradient = gradients.loss_and_gradient
    with_parameters = gradients.with_parameters
    _learner = _warm_learner = gradients.learner
    _remedy = gradients.remedy

    @abstractmethod
    def _gradient_learner(self, data: TrainingData, weights: Weights) -> gradients.GradientLearner:
        """A new fit of this model to `data`, whose parameters are made by `weights`."""

    def _penalties(self) -> tuple[float, float]:
        """For each rating, and for each vector. `vector_reg` is not declared here: PMF has none."""
        return chosen(self.reg), self.get_params()["vector_reg"]

    def _link(self, data: TrainingData) -> Link:
        return Link()

    def _config(self, data: TrainingData) -> FactorConfig:
        schedule = chosen(self.factors), chosen(self.epochs), chosen(self.learning_rate)
        penalties, link = self._penalties(), self._link(data)
        return FactorConfig(*schedule, *penalties, link, self.deviation, self.calibrate)

    @property
    def _width(self) -> int:
        """The length of a vector with its biases and padding, as the kernels hold it."""
        return padded(chosen(self.factors) + 2)

    def _usual_penalties(self, data: TrainingData) -> dict[str, float]:
        return {"reg": 0.03, "vector_reg": 4.0}

    def _defaults(self, data: TrainingData) -> Settings:
        usual = self._usual_penalties(data)
        given = {name: value for name in usual if (value := getattr(self, name)) is not None}
        usual_epochs = min(max(self.usual_visits // data.history.entries, 12), 40)
        epochs = self.epochs or usual_epochs
        rate = self.usual_rate * math.sqrt(usual_epochs / epochs) / slope_at_mean(self._link(data))
        if self.optimizer == "adam":
            rate /= 2
        else:
            rate = min(rate, self.clone(**usual | given)._safe_rate(data))
        return usual | {"epochs": epochs, "learning_rate": float(f"{rate:.3g}")}

    def _warm_defaults(self) -> Settings:
        rate = float(f"{0.35 * chosen(self.learning_rate):.3g}")
        return {"epochs": math.ceil(chosen(self.epochs) / 6), "learning_rate": rate}

    def seconds(self, data: TrainingData) -> float:
        return (3e-8 + 1.3e-10 * chosen(self.epochs) * self._width) * data.history.entries

    def memory(self, data: TrainingData) -> float:
        copies = 4 if self.optimizer == "adam" else 2
        return 13 * data.local_ratings + (4 * copies * self._width + 60) * sum(data.history.shape)

    def _largest_penalty(self) -> float:
        """The whole L2 penalty in one step of a vector that has a single rating."""
        return sum(self._penalties())

    def _safe_rate(self, data: TrainingData) -> float:
        """SGD must not overshoot on a far rating, a steep link, or a lone rating's penalty."""
        scale, link = data.scale, self._link(data)
        farthest = max(scale.ceiling - scale.mean, scale.mean - scale.floor) / scale.spread
        return 1 / max(2 * farthest, link.gain**2 / 4, self._largest_penalty(), 2)

    def _shapes(self, data: TrainingData) -> Shapes:
        users, items = data.history.shape
        shapes = {"user_factors": (users, self.factors), "item_factors": (items, self.factors)}
        return {**shapes, "trust": ()}
