"""What the factorisations share: their settings, their defaults and their training."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fastrec.fitted import TrainingData
from fastrec.kernels.layout import Array, Factors, Link, Rule, padded
from fastrec.models.gradient import OPTIMIZERS, GradientModel
from fastrec.settings import NON_NEGATIVE, SIZE, Search, setting
from fastrec.training.biases import Biases, fit_biases
from fastrec.training.calibration import CalibrationSet
from fastrec.training.loop import Arrays, State
from fastrec.training.parameters import Weights, decay


def vector_reg_setting() -> Any:
    return setting(None, NON_NEGATIVE, "An L2 penalty on each vector, whatever its count.")


@dataclass(kw_only=True, eq=False, repr=False)
class Factorisation(GradientModel):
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

    factors: int = setting(20, SIZE, "The length of each user's and item's vector.")
    optimizer: str = setting("sgd", OPTIMIZERS, "The update rule.")

    @abstractmethod
    def penalties(self) -> tuple[float, float]:
        """For each rating, and for each vector."""

    def link(self, data: TrainingData) -> Link:
        return Link()

    def _usual_penalties(self, data: TrainingData) -> dict[str, float]:
        return {"reg": 0.03, "vector_reg": 4.0}

    def _defaults(self, data: TrainingData) -> dict[str, Any]:
        usual = self._usual_penalties(data)
        given = {name: value for name in usual if (value := getattr(self, name)) is not None}
        usual_epochs = min(max(self.usual_visits // data.history.entries, 12), 40)
        epochs = self.epochs or usual_epochs
        rate = self.usual_rate * math.sqrt(usual_epochs / epochs) / slope_at_mean(self.link(data))
        if self.optimizer == "adam":
            rate /= 2
        else:
            rate = min(rate, self.clone(**usual | given)._safe_rate(data))
        return usual | {"epochs": epochs, "learning_rate": float(f"{rate:.3g}")}

    def seconds(self, data: TrainingData) -> float:
        return (3e-8 + 1.3e-10 * self.epochs * padded(self.factors + 2)) * data.history.entries

    def memory(self, data: TrainingData) -> float:
        copies = 4 if self.optimizer == "adam" else 2
        return 13 * data.local_ratings + (4 * copies * padded(self.factors + 2) + 60) * sum(
            data.history.shape
        )

    def _stiffest_penalty(self) -> float:
        return sum(self.penalties())

    def _safe_rate(self, data: TrainingData) -> float:
        """SGD must not overshoot on a far rating, a steep link, or a lone rating's penalty."""
        scale, link = data.scale, self.link(data)
        farthest = max(scale.ceiling - scale.mean, scale.mean - scale.floor) / scale.spread
        return 1 / max(2 * farthest, link.gain**2 / 4, self._stiffest_penalty(), 2)

    def _shapes(self, data: TrainingData) -> dict[str, tuple[int, ...]]:
        users, items = data.history.shape
        shapes = {"user_factors": (users, self.factors), "item_factors": (items, self.factors)}
        return {**shapes, "trust": ()}


def slope_at_mean(link: Link) -> float:
    """How steeply the prediction follows the score, where it is the mean rating."""
    if not link.kind:
        return 1.0
    share = -link.origin / link.gain
    return link.gain * share * (1 - share)


def bias_rate_multiplier(side: Biases) -> float:
    """Biases start at the baseline's, with little way to go. A high penalty must not overshoot."""
    return 0.25 / max(1, side.penalty / 10)


@dataclass(frozen=True)
class BiasColumns:
    """The leading columns of one side, which carry its main effect, and how they are trained."""

    start: Array  # (rows, columns)
    penalty: tuple[float, ...]
    rate_multiplier: tuple[float, ...]


class FactorLearner(ABC):
    """A vector is an anchor and then free factors. Subclasses say what the anchor is."""

    reads_ratings_again = False  # unless it does, the device may reorder `_training`

    def __init__(
        self, model: Factorisation, data: TrainingData, weights: Weights, width: int
    ) -> None:
        self._model, self._scale, self._weights = model, data.scale, weights
        self._link, self._width = model.link(data), width
        self._priors: tuple[Array, Array] | None = None

        matrix = data.standardised()
        self._baseline = fit_biases(matrix, data.item_counts)
        self._calibrates = model.calibrate and weights.rule != Rule.RECORD
        self._calibration = CalibrationSet.of(matrix, self._calibrates, model.seed)
        self._sides, self._training = (
            self._calibration.hidden_from(self._baseline),
            matrix.without(self._calibration.entries),
        )
        del matrix
        own: Any = self._training.copy() if self.reads_ratings_again else self._training
        self._ratings = weights.device.arrange(own.converted(weights.cast), self._sides[1].counts)
        self._losses = weights.device.zeros((self._ratings.parts,), np.float64)
        self._replay = weights.device.replayer()
        self._factors = [self._add_side(number, side) for number, side in enumerate(self._sides)]
        # By custom, the rate of SGD is that for half the squared error.
        rate = model.learning_rate / (2 if weights.rule == Rule.SGD else 1)
        self._rates = decay(rate, model.epochs)
        weights.plan(self._rates, corrected=False)

    @abstractmethod
    def _bias_columns(self, number: int, side: Biases) -> BiasColumns: ...

    @abstractmethod
    def _plain_scores(self) -> Array:
        """The probe's scores at a trust of 0."""

    @abstractmethod
    def _arrays(self, values: Arrays, trust: float) -> Arrays:
        """The public arrays."""

    def _vector_penalty(self, number: int) -> float:
        return self._model.penalties()[1]

    def _further_pull(self, number: int) -> Array:
        """Each column's weight in any further term that `_priors` stand for."""
        return np.zeros(padded(self._width))

    def _add_side(self, number: int, side: Biases) -> Factors:
        weights, columns = self._weights, self._bias_columns(number, side)
        leading, lanes = len(columns.rate_multiplier), padded(self._width)
        penalty, rate_multiplier = (
            np.full(lanes, 2.0 * self._vector_penalty(number)),
            np.ones(lanes),
        )
        penalty[:leading], rate_multiplier[:leading] = (
            2 * np.array(columns.penalty),
            columns.rate_multiplier,
        )
        parameter = weights.add(
            len(side.counts), lanes, penalty + 2 * self._further_pull(number), rate_multiplier
        )
        deviation = (
            self._model.deviation * (20 / self._width) ** 0.25 / slope_at_mean(self._link) ** 0.5
        )
        weights.randomize(parameter.value, self._width, deviation)
        parameter.value[:, :leading] = weights.put(columns.start)
        each = np.array(2 * self._model.penalties()[0], weights.dtype)[()]
        return Factors(parameter, weights.put(1 / np.maximum(side.counts, 1)), each)

    def _step(self) -> None:
        (users, items), weights = self._factors, self._weights
        weights.device.step_ratings(
            self._ratings,
            users,
            items,
            self._priors,
            self._link,
            weights.optimizer,
            self._model.seed,
            self._losses,
        )
        weights.device.advance(weights.optimizer)

    def state(self) -> State:
        return State(self._weights.device, self._weights.state())

    def run_epoch(self, epoch: int) -> float:
        self._replay(0, self._step)
        return float(self._weights.device.get(self._losses).sum()) / self._training.entries

    def _penalty(self, number: int, prior: Array | None) -> float:
        """The L2 terms of one side."""
        get, factors = self._weights.device.get, self._factors[number]
        parameter = factors.parameter
        value = get(parameter.value) - (0 if prior is None else get(prior))
        penalty = get(parameter.penalty) - 2 * self._further_pull(number)
        penalty = penalty + factors.each * self._sides[number].counts[:, None]
        return float(np.sum(penalty * value**2, where=get(parameter.rate_multiplier) > 0)) / 2

    def loss(self) -> float:
        error = self.run_epoch(0) * self._training.entries
        return error + sum(map(self._penalty, (0, 1), self._priors or (None, None)))

    def _measure_trust(self) -> float:
        device, probe = self._weights.device, self._calibration
        users, items = (factors.parameter.value for factors in self._factors)
        rows, columns = device.put(probe.rows), device.put(probe.columns)
        full = self._weights.zeros(len(rows))
        device.score_pairs(Link(), users, rows, items, columns, full)
        return probe.trust(device, self._link, self._plain_scores(), device.get(full))

    def learned(self) -> Arrays:
        trust = self._measure_trust() if self._calibrates else 1.0
        arrays = self._arrays(self._weights.values(), trust) | {"trust": np.array(trust)}
        return {name: array.astype(np.float32, copy=False) for name, array in arrays.items()}
