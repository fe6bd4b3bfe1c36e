"""The layers of an autoencoder over sparse rows, with their hand-written backward passes."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fastrec.kernels.layout import (
    Activation,
    FloatMatrix,
    FloatVector,
    Indices,
    Parameter,
    padded,
)
from fastrec.models.autoencoder.config import AutoencoderConfig
from fastrec.training.batches import Block
from fastrec.training.outer_layers import Layer
from fastrec.training.parameters import Weights

FIRST_RATE, DENSE_RATE = 1.4, 0.25  # the encoder's rates, as multiples of the learning rate
FEATURE_RATE = 10.0  # a row has far fewer features than ratings
_DENSE_REG = 0.03  # the inner layers' penalty, as a multiple of reg
_SPARSE_DEVIATION = 0.009  # of the starting values of V and W


@dataclass(frozen=True, eq=False)
class Batch:
    number: int
    rows: Indices
    features: Block | None
    losses: FloatVector
    share: float  # of all rows, and so of the dense layers' penalty


@dataclass(frozen=True, eq=False)
class _Layer:
    units: int
    matrix: Parameter  # (inputs, units)
    bias: Parameter
    output: FloatMatrix  # (batch, units + 1): the last is a constant 1
    gradient: FloatMatrix  # for the output
    bias_gradient: FloatMatrix
    matrix_gradient: FloatMatrix  # no rows in the first layer, whose gradient is never stored


def _wrapped_identity(inputs: int, units: int) -> FloatMatrix:
    """Joins every input to a unit and every unit to an input, with columns of length 1."""
    matrix, links = np.zeros((inputs, units)), np.arange(max(inputs, units))
    matrix[links % inputs, links % units] = 1
    matrix /= np.sqrt(matrix.sum(axis=0))
    return matrix


class Encoder:
    """h = g(... g(x V + y F + a₁) ... U + aₙ) for sparse rows of ratings x and any features y.

    The product x V and the steps of V, which is `inputs`, are left to `OuterLayers`.
    """

    def __init__(
        self, weights: Weights, config: AutoencoderConfig, columns: int, features: int, rows: int
    ) -> None:
        """`columns` is the width of x, `features` that of y or 0, and `rows` a batch's most."""
        self._weights, self._activation = weights, config.activation
        self._layers: list[_Layer] = []
        self._rule = rule = weights.in_place_of_adam(config.rules[0])
        for inputs, units in itertools.pairwise((columns, *config.sizes)):
            self._add_layer(inputs, units, config.weight * config.reg, rows)
        self.inputs = Layer(self._layers[0].matrix, rule)
        self._sparse = [self._layers[0].matrix]
        if features:
            units, penalty = config.sizes[0], config.weight * config.feature_reg
            self._sparse.append(weights.add(features, units + 1, penalty, FEATURE_RATE, rule))
            weights.publish("feature_weights", self._sparse[-1], np.s_[:, :units])
        self._initialise()

    def _add_layer(self, inputs: int, units: int, reg: float, rows: int) -> None:
        weights, number = self._weights, len(self._layers) + 1
        if number == 1:
            matrix = weights.add(inputs, units + 1, reg, FIRST_RATE, self._rule)
        else:
            matrix = weights.add(padded(inputs + 1), units + 1, _DENSE_REG * reg, DENSE_RATE)
        bias = weights.add(1, units + 1)
        weights.publish(f"weights{number}", matrix, np.s_[:inputs, :units])
        weights.publish(f"bias{number}", bias, np.s_[0, :units])
        heights = rows, rows, 1, 0 if number == 1 else len(matrix.value)
        buffers = (weights.zeros(height, padded(units + 1)) for height in heights)
        self._layers.append(_Layer(units, matrix, bias, *buffers))

    def _initialise(self) -> None:
        """Deeper layers start by passing their input on, so that they learn from step one."""
        weights, first = self._weights, self._layers[0]
        sigmoid = self._activation == Activation.SIGMOID
        weights.randomize(first.matrix.value, first.units, _SPARSE_DEVIATION)
        if sigmoid and len(self._layers) == 1:
            # Sigmoids that are mostly off share less of a constant, which eases the decoder's job.
            first.bias.value[0, : first.units] = -1.5
        gain, resting_input, resting_output = (5, -1, 0.5) if sigmoid else (1, 0, 0)
        for below, layer in itertools.pairwise(self._layers):
            part = np.s_[: below.units, : layer.units]
            deviation = 0.36 / below.units**0.5
            weights.randomize(layer.matrix.value[: below.units], layer.units, deviation)
            start = weights.device.get(layer.matrix.value[part])
            start = gain * (start + _wrapped_identity(below.units, layer.units))
            layer.matrix.value[part] = weights.put(start)
            bias = resting_input - resting_output * start.sum(axis=0)
            layer.bias.value[0, : layer.units] = weights.put(bias)
            resting_output = sigmoid / (1 + math.exp(-resting_input))

    def sums(self, rows: int) -> FloatMatrix:
        """Where `forward` expects x V."""
        return self._layers[0].output[:rows]

    def forward(self, features: Block | None, rows: int) -> FloatMatrix:
        """The codes of a batch. They stay valid until the next call."""
        device, below = self._weights.device, None
        for layer in self._layers:
            output, spare = layer.output[:rows], layer.gradient[:rows]
            if below is not None:
                device.matmul(below, layer.matrix.value, output)
            elif features:
                features.encode(self._sparse[1].value, spare)
                device.add(output, spare, output)
            device.activate(self._activation, output, layer.bias.value, layer.units)
            below = output
        return output

    def code_gradient(self, rows: int) -> FloatMatrix:
        """Where `backward` expects the gradient for the codes."""
        return self._layers[-1].gradient[:rows]

    def backward(self, batch: Batch) -> FloatMatrix:
        """Step every layer, from the last to the first, and return the gradient for x V."""
        device, optimizer, rows = self._weights.device, self._weights.optimizer, len(batch.rows)
        for depth, layer in reversed(list(enumerate(self._layers))):
            gradient = layer.gradient[:rows]
            device.activate_backward(self._activation, layer.output[:rows], gradient, layer.units)
            device.column_sums(gradient, layer.bias_gradient)
            device.update(layer.bias_gradient, 0.0, layer.bias, optimizer)
            if depth == 0:
                break
            below = self._layers[depth - 1]
            device.matmul(gradient, layer.matrix.value.T, below.gradient[:rows])
            # Without the constant 1: this layer has its own bias.
            layer_inputs = below.output[:rows, : below.units]
            device.matmul(layer_inputs.T, gradient, layer.matrix_gradient[: below.units])
            device.update(layer.matrix_gradient, batch.share, layer.matrix, optimizer)
        if batch.features:
            batch.features.step_encoder(gradient, self._sparse[1], self._rule)
        return gradient

    def penalty(self, row_weights: Sequence[FloatVector]) -> float:
        dense = sum(self._weights.penalty(layer.matrix) for layer in self._layers[1:])
        return dense + sum(map(self._weights.penalty, self._sparse, row_weights))


def add_decoder(weights: Weights, config: AutoencoderConfig, columns: int) -> Layer:
    """W, and b as the column that meets the codes' constant 1 and has no penalty."""
    units, rule = config.sizes[-1], weights.in_place_of_adam(config.rules[1])
    penalty = np.append(np.full(units, config.weight * config.reg), 0)
    matrix = weights.add(columns, units + 1, penalty, rule=rule)
    weights.randomize(matrix.value, units, _SPARSE_DEVIATION)
    weights.publish("decoder", matrix, np.s_[:, :units])
    weights.publish("decoder_bias", matrix, np.s_[:, units])
    return Layer(matrix, rule)
