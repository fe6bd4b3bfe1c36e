"""What the factorisations share: their settings and their defaults."""

import math
from typing import ClassVar

from fastrec.data.training_data import TrainingData
from fastrec.kernels.layout import (
    FloatArray,
    FloatMatrix,
    Link,
    padded,
)
from fastrec.models import gradients
from fastrec.models.epoch_model import EpochModel
from fastrec.models.factorisation.learner import FactorConfig, slope_at_mean
from fastrec.models.state import Learned
from fastrec.settings import NON_NEGATIVE, SIZE, Kind, Search, Settings, chosen, setting
from fastrec.storage.fitted import Shapes

FACTORS: tuple[Kind, str] = SIZE, "The length of each user's and item's vector."


def vector_reg_setting() -> float | None:
    return setting(None, NON_NEGATIVE, "An L2 penalty on each vector, whatever its count.")


class Factorisation(EpochModel):
    """L = Σ_Ω [(z - ẑ)² + reg (‖p_u‖² + ‖q_i‖²)] + vector_reg (Σ ‖p_u‖² + Σ ‖q_i‖²)

    z is the standardised rating. The first penalty grows with a vector's count of ratings, and the
    second does not: sparse data wants some of each.
    """

    usual_rate: ClassVar[float] = 0.07
    # Factors grow from near 0 by each rating's step, so few ratings need more epochs.
    usual_visits: ClassVar[int] = 1_000_000
    deviation: ClassVar[float] = 0.01  # of 20 factors at the start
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
    _learner = gradients.learner
    _remedy = gradients.remedy

    def _penalties(self) -> tuple[float, float]:
        """For each rating, and for each vector."""
        return chosen(self.reg), self.get_params()["vector_reg"]

    def _link(self, data: TrainingData) -> Link:
        return Link()

    def _config(self, data: TrainingData) -> FactorConfig:
        schedule = chosen(self.factors), chosen(self.epochs), chosen(self.learning_rate)
        return FactorConfig(
            *schedule, *self._penalties(), self._link(data), self.deviation, self.calibrate
        )

    @property
    def _width(self) -> int:
        """Of a vector with its biases, as the kernels hold it."""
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

    def seconds(self, data: TrainingData) -> float:
        return (3e-8 + 1.3e-10 * chosen(self.epochs) * self._width) * data.history.entries

    def memory(self, data: TrainingData) -> float:
        copies = 4 if self.optimizer == "adam" else 2
        return 13 * data.local_ratings + (4 * copies * self._width + 60) * sum(data.history.shape)

    def _stiffest_penalty(self) -> float:
        return sum(self._penalties())

    def _safe_rate(self, data: TrainingData) -> float:
        """SGD must not overshoot on a far rating, a steep link, or a lone rating's penalty."""
        scale, link = data.scale, self._link(data)
        farthest = max(scale.ceiling - scale.mean, scale.mean - scale.floor) / scale.spread
        return 1 / max(2 * farthest, link.gain**2 / 4, self._stiffest_penalty(), 2)

    def _shapes(self, data: TrainingData) -> Shapes:
        users, items = data.history.shape
        shapes = {"user_factors": (users, self.factors), "item_factors": (items, self.factors)}
        return {**shapes, "trust": ()}
