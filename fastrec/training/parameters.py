"""The parameters of one fit and their optimiser, on a device."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from fastrec.data.csr import Csr
from fastrec.devices import host_threads
from fastrec.kernels import cpu
from fastrec.kernels.device import Device
from fastrec.kernels.layout import (
    ADAM_BETA1,
    ADAM_BETA2,
    ADAM_EPSILON,
    FloatArray,
    FloatMatrix,
    FloatVector,
    Optimizer,
    Parameter,
    Pattern,
    Rule,
    pad,
    padded,
)
from fastrec.training.checkpoint import StateArrays
from fastrec.training.warm_start import WarmStart

Part = tuple[slice | int, ...]  # an index expression, such as np.s_[:, :4]
PerColumn = float | FloatVector  # one number for all columns, or one for each
_NO_MOMENTS = Rule.SGD, Rule.RECORD


def decay(rate: float, steps: int, warm_up: float = 0) -> FloatVector:
    """Each step's rate: a linear rise over the fraction `warm_up`, then a linear fall."""
    step, peak = np.arange(1, steps + 1), max(1.0, warm_up * steps)
    rates: FloatVector = rate * np.minimum(step / peak, (steps + 1 - step) / (steps + 1 - peak))
    return rates


@dataclass(eq=False)
class Weights:
    """Makes a fit's parameters, and keeps their names, their optimiser and their random seed."""

    device: Device
    dtype: type[np.floating] | np.dtype[np.floating]
    rule: Rule
    seed: int
    start: WarmStart | None = None
    prefix: str = ""  # of the public names
    optimizer: Optimizer = field(init=False)
    parameters: list[Parameter] = field(default_factory=list)
    _public: dict[str, tuple[Parameter, Part]] = field(default_factory=dict)
    _branches: list["Weights"] = field(default_factory=list)
    _stream: int = 0

    def plan(self, rates: FloatVector, corrected: bool = True) -> None:
        """Make the optimiser, with a rate for each step.

        Adam's bias corrections hold only if a step updates each row at most once.
        """
        epsilons = np.full(len(rates), ADAM_EPSILON)
        if self.rule not in _NO_MOMENTS and corrected:
            step = np.arange(1, len(rates) + 1)
            correction = np.sqrt(1 - ADAM_BETA2**step)
            rates, epsilons = rates * correction / (1 - ADAM_BETA1**step), epsilons * correction
        table = self.put(np.column_stack([rates, epsilons]))
        self.optimizer = Optimizer(int(self.rule), table, self.device.zeros((1,), np.int64))

    def put(self, numbers: FloatArray) -> FloatArray:
        """Host numbers on the device, in this fit's precision."""
        return self.device.put(np.ascontiguousarray(numbers, self.dtype))

    def put_padded(self, matrix: FloatMatrix) -> FloatMatrix:
        """`put`, with each row padded as the kernels need."""
        return self.device.put(pad(matrix, self.dtype))

    @property
    def cast(self) -> Callable[[FloatArray], FloatArray]:
        """To this fit's precision, on the host."""
        return partial(np.asarray, dtype=self.dtype)

    @property
    def is_on_host(self) -> bool:
        return hasattr(self.device, "threads")

    def hold(self, matrix: Csr) -> tuple[Pattern, FloatVector]:
        """A pattern and its values, for the device's sparse operations."""
        return matrix.pattern.moved(self.device.put), self.put(matrix.values)

    def zeros(self, *shape: int) -> FloatArray:
        return self.device.zeros(shape, self.dtype)

    def branch(self, rule: Rule, prefix: str = "") -> "Weights":
        """Further parameters of this fit, with their own rule, schedule and random draws."""
        rule = Rule.RECORD if self.rule == Rule.RECORD else rule
        seed = (self.seed + (len(self._branches) + 1) * 0x9E3779B97F4A7C15) % 2**63
        branch = Weights(self.device, self.dtype, rule, seed, None, prefix, _public=self._public)
        self._branches.append(branch)
        return branch

    def in_place_of_adam(self, rule: Rule) -> Rule:
        """This fit's rule, with `rule` standing for Adam."""
        return rule if self.rule == Rule.ADAM else self.rule

    def add(
        self,
        rows: int,
        width: int,
        penalty: PerColumn = 0.0,
        rate_multiplier: PerColumn = 1.0,
        rule: Rule | None = None,
    ) -> Parameter:
        """A new matrix of zeros, with the moments that `rule` needs: by default this fit's."""
        rule, value = self.rule if rule is None else rule, self.zeros(rows, padded(width))
        heights = rows * (rule != Rule.SGD), rows * (rule not in _NO_MOMENTS)
        mean = self.zeros(heights[0], 1 if rule == Rule.ROW_RMSPROP else padded(width))
        variance = self.zeros(heights[1], 1 if rule >= Rule.ROW_ADAM else padded(width))
        lanes = (np.broadcast_to(each, (1, width)) for each in (penalty, rate_multiplier))
        self.parameters.append(Parameter(value, mean, variance, *map(self.put_padded, lanes)))
        return self.parameters[-1]

    def randomize(self, matrix: FloatMatrix, units: int, deviation: float) -> None:
        self._stream -= 1  # streams from 0 up belong to the steps
        self.device.randomize(matrix, units, deviation * 3**0.5, self.seed, self._stream)

    def publish(self, name: str, parameter: Parameter, part: Part) -> None:
        """Give the index expression `part` of a padded matrix its public name."""
        self._public[self.prefix + name] = parameter, part

    def values(self) -> dict[str, FloatArray]:
        return {name: self._copy(each.value[part]) for name, (each, part) in self._public.items()}

    def gradients(self) -> dict[str, FloatArray]:
        """What `Rule.RECORD` has gathered."""
        return {name: self._copy(each.mean[part]) for name, (each, part) in self._public.items()}

    def assign(self, values: dict[str, FloatArray]) -> None:
        for name, (parameter, part) in self._public.items():
            parameter.value[part] = self.put(values[name])

    def state(self) -> StateArrays:
        """The live arrays that training changes. With the epoch's number, they resume a fit."""
        moving = (array for each in self.parameters for array in each[:3])
        return [self.optimizer.step, *moving, *(a for each in self._branches for a in each.state())]

    def penalty(self, parameter: Parameter, row_weights: float | FloatVector = 1.0) -> float:
        """The L2 term of a matrix."""
        value, penalty = self.device.get(parameter.value), self.device.get(parameter.penalty)
        return float(np.sum(row_weights * (value**2 * penalty).sum(axis=1, dtype=np.float64))) / 2

    def _copy(self, array: FloatArray) -> FloatArray:
        source = self.device.get(array)
        return cpu.blas.copy(
            host_threads(self.device), source, np.empty(source.shape, source.dtype)
        )
