"""One fit of a factorisation by stochastic gradient steps, a rating at a time."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.kernels.layout import Array, Factors, Link, Rule, padded
from fastrec.training.biases import Biases, fit_biases
from fastrec.training.calibration import CalibrationSet
from fastrec.training.loop import Arrays, State
from fastrec.training.operands import Priors, rating_grid
from fastrec.training.parameters import Weights, decay


@dataclass(frozen=True)
class FactorConfig:
    """A factorisation's settings, with every value chosen."""

    factors: int
    epochs: int
    learning_rate: float
    reg: float  # the L2 penalty for each rating
    vector_reg: float  # and for each vector
    link: Link
    deviation: float  # of 20 factors at the start
    calibrate: bool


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
        self, config: FactorConfig, data: TrainingData, weights: Weights, width: int
    ) -> None:
        self._config, self._scale, self._weights = config, data.scale, weights
        self._link, self._width = config.link, width
        self._priors: Priors = None

        matrix = data.standardised()
        self._baseline = fit_biases(matrix, data.item_counts)
        self._calibrates = config.calibrate and weights.rule != Rule.RECORD
        self._calibration = CalibrationSet.of(matrix, self._calibrates, weights.seed)
        self._sides, self._training = (
            self._calibration.hidden_from(self._baseline),
            matrix.without(self._calibration.entries),
        )
        del matrix
        own = self._training.copy() if self.reads_ratings_again else self._training
        self._grid = rating_grid(own.converted(weights.cast), self._sides[1].counts, weights)
        self._replay = weights.device.replayer()
        self._factors = [self._add_side(number, side) for number, side in enumerate(self._sides)]
        # By custom, the rate of SGD is that for half the squared error.
        rate = config.learning_rate / (2 if weights.rule == Rule.SGD else 1)
        self._rates = decay(rate, config.epochs)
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
        return self._config.vector_reg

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
            self._config.deviation * (20 / self._width) ** 0.25 / slope_at_mean(self._link) ** 0.5
        )
        weights.randomize(parameter.value, self._width, deviation)
        parameter.value[:, :leading] = weights.put(columns.start)
        each = np.array(2 * self._config.reg, weights.dtype)[()]
        return Factors(parameter, weights.put(1 / np.maximum(side.counts, 1)), each)

    def _step(self) -> None:
        self._grid.step(
            self._factors[Side.USER], self._factors[Side.ITEM], self._priors, self._link
        )
        self._weights.device.advance(self._weights.optimizer)

    def state(self) -> State:
        self._grid.fetch()
        return State(self._weights.device, self._weights.state())

    def run_epoch(self, epoch: int) -> float:
        self._replay(0, self._step)
        return self._grid.loss() / self._training.entries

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
        self._grid.fetch()
        trust = self._measure_trust() if self._calibrates else 1.0
        arrays = self._arrays(self._weights.values(), trust) | {"trust": np.array(trust)}
        return {name: array.astype(np.float32, copy=False) for name, array in arrays.items()}
