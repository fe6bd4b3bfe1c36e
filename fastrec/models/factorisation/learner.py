"""One fit of a factorisation by stochastic gradient steps, a rating at a time."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.kernels.layout import Factors, FloatMatrix, FloatVector, Link, Rule, padded
from fastrec.training.biases import Biases, fit_biases
from fastrec.training.calibration import CalibrationSet
from fastrec.training.loop import Arrays, State
from fastrec.training.operands import Priors, rating_grid
from fastrec.training.parameters import Weights, decay

# Of the factors at a warm start. A cold fit stops early, which regularises it, so without some
# forgetting fit after fit would overfit.
KEPT = 0.87


@dataclass(frozen=True)
class FactorConfig:
    """A factorisation's settings, with every value chosen."""

    factors: int
    epochs: int
    learning_rate: float
    reg: float  # the L2 penalty for each rating
    vector_reg: float  # and for each vector
    link: Link
    deviation: float  # of the starting values, for 20 factors
    calibrate: bool


def slope_at_mean(link: Link) -> float:
    """How steeply the prediction follows the score, where it is the mean rating."""
    if not link.kind:
        return 1.0
    share = -link.origin / link.gain
    return link.gain * share * (1 - share)


def bias_rate(biases: Biases) -> float:
    """The biases' rate multiplier: low, as they start at the baseline's and must not overshoot."""
    return 0.25 / max(1, biases.penalty / 10)


@dataclass(frozen=True)
class BiasColumns:
    """The leading columns of one side, which carry its main effect, and how they are trained."""

    start: FloatMatrix  # (rows, columns)
    penalty: tuple[float, ...]
    rate_multiplier: tuple[float, ...]


class FactorLearner(ABC):
    """A vector is its `BiasColumns`, which each subclass defines, and then free factors."""

    reads_ratings_again = False  # unless it does, the device may reorder `_training`

    def __init__(
        self, config: FactorConfig, data: TrainingData, weights: Weights, width: int
    ) -> None:
        self._config, self._scale, self._weights = config, data.scale, weights
        self._link, self._width = config.link, width
        self._priors: Priors = None

        matrix = data.standardised()
        self._baseline = fit_biases(matrix, data.item_counts, weights.device)
        self._calibrates = config.calibrate and weights.rule != Rule.RECORD
        self._calibration = CalibrationSet.of(matrix, self._calibrates, weights.seed, weights.start)
        self._biases = self._calibration.hidden_from(self._baseline)
        self._training = matrix.without(self._calibration.entries)
        del matrix
        own = self._training.copy() if self.reads_ratings_again else self._training
        item_counts = self._biases[Side.ITEM].counts
        self._grid = rating_grid(own.converted(weights.cast), item_counts, weights)
        self._replay = weights.device.replayer()
        self._factors = self._add_side(Side.USER), self._add_side(Side.ITEM)
        # By custom, the rate of SGD is that for half the squared error.
        rate = config.learning_rate / (2 if weights.rule == Rule.SGD else 1)
        self._rates = decay(rate, config.epochs)
        weights.plan(self._rates, corrected=False)

    @abstractmethod
    def _bias_columns(self, side: Side, biases: Biases) -> BiasColumns: ...

    @abstractmethod
    def _bias_scores(self) -> FloatVector:
        """The calibration set's scores from the biases alone."""

    @abstractmethod
    def _public_arrays(self, values: Arrays, trust: float) -> Arrays:
        """The public arrays: `values` in rating units, shrunk towards the baseline by `trust`."""

    def _vector_penalty(self, side: Side) -> float:
        return self._config.vector_reg

    def _coupling_strength(self, side: Side) -> FloatVector:
        """Each column's weight in any further term of the loss that pulls towards `_priors`."""
        return np.zeros(padded(self._width))

    def _add_side(self, side: Side) -> Factors:
        weights, biases, lanes = self._weights, self._biases[side], padded(self._width)
        columns = self._bias_columns(side, biases)
        leading = len(columns.rate_multiplier)
        penalty, multiplier = np.full(lanes, 2.0 * self._vector_penalty(side)), np.ones(lanes)
        penalty[:leading] = 2 * np.array(columns.penalty)
        multiplier[:leading] = columns.rate_multiplier
        penalty += 2 * self._coupling_strength(side)
        parameter = weights.add(len(biases.counts), lanes, penalty, multiplier)
        deviation = self._config.deviation * (20 / self._width) ** 0.25
        deviation /= slope_at_mean(self._link) ** 0.5
        weights.randomize(parameter.value, self._width, deviation)
        parameter.value[:, :leading] = weights.put(columns.start)
        each = np.dtype(weights.dtype).type(2 * self._config.reg)
        return Factors(parameter, weights.put(1 / np.maximum(biases.counts, 1)), each)

    def _step(self) -> None:
        self._grid.step(*self._factors, self._priors, self._link)
        self._weights.device.advance(self._weights.optimizer)

    def state(self) -> State:
        self._grid.fetch()
        return State(self._weights.device, self._weights.state())

    def run_epoch(self, epoch: int) -> float:
        self._replay(0, self._step)
        return self._grid.loss() / self._training.entries

    def _penalty(self, side: Side, prior: FloatMatrix | None) -> float:
        """The L2 terms of one side."""
        get, factors = self._weights.device.get, self._factors[side]
        parameter = factors.parameter
        value = get(parameter.value) - (0 if prior is None else get(prior))
        penalty = get(parameter.penalty) - 2 * self._coupling_strength(side)
        penalty = penalty + factors.each * self._biases[side].counts[:, None]
        return float(np.sum(penalty * value**2, where=get(parameter.rate_multiplier) > 0)) / 2

    def loss(self) -> float:
        error = self.run_epoch(0) * self._training.entries
        return error + sum(map(self._penalty, Side, self._priors or (None, None)))

    def _measure_trust(self) -> float:
        device, held_out = self._weights.device, self._calibration
        users, items = (factors.parameter.value for factors in self._factors)
        rows, columns = device.put(held_out.rows), device.put(held_out.columns)
        full = self._weights.zeros(len(rows))
        device.score_pairs(Link(), users, rows, items, columns, full)
        return held_out.trust(device, self._link, self._bias_scores(), device.get(full))

    def learned(self) -> Arrays:
        self._grid.fetch()
        trust = self._measure_trust() if self._calibrates else 1.0
        arrays = self._public_arrays(self._weights.values(), trust) | {"trust": np.array(trust)}
        return {name: array.astype(np.float32, copy=False) for name, array in arrays.items()}
