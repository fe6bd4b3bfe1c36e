"""The two halves of an autoencoder over sparse rows, with their hand-written backward passes."""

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
    Rule,
    padded,
)
from fastrec.models.autoencoder.config import AutoencoderConfig
from fastrec.settings import chosen
from fastrec.training.batches import SparseBatch
from fastrec.training.parameters import Weights

FIRST_RATE, DENSE_RATE = 1.4, 0.25  # the encoder's rates, as multiples of the learning rate
FEATURE_RATE = 10.0  # a row has far fewer features than ratings
_DENSE_REG = 0.03  # the inner layers' penalty, as a multiple of reg
_SPARSE_DEVIATION = 0.009  # of the starting values of V and W


@dataclass(frozen=True, eq=False)
class Batch:
    rows: Indices
    blocks: list[SparseBatch]  # the ratings, and then any features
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
    """h = g(... g(x V + y F + a₁) ... U + aₙ) for sparse rows of ratings x and any features y."""

    def __init__(
        self, weights: Weights, config: AutoencoderConfig, columns: int, features: int, rows: int
    ) -> None:
        """`columns` is the width of x, `features` that of y or 0, and `rows` a batch's most."""
        self._weights, self._activation = weights, config.activation
        self._layers: list[_Layer] = []
        for inputs, units in itertools.pairwise((columns, *config.sizes)):
            self._add_layer(inputs, units, config.weight * config.reg, rows)
        self._sparse = [self._layers[0].matrix]
        if features:
            units, penalty = config.sizes[0], config.weight * config.feature_reg
            self._sparse.append(weights.add(features, units + 1, penalty, FEATURE_RATE))
            weights.publish("feature_weights", self._sparse[-1], np.s_[:, :units])
        self._initialise()

    def _add_layer(self, inputs: int, units: int, reg: float, rows: int) -> None:
        weights, number = self._weights, len(self._layers) + 1
        if number == 1:
            matrix = weights.add(inputs, units + 1, reg, FIRST_RATE)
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

    def forward(self, inputs: Sequence[SparseBatch], rows: int) -> FloatMatrix:
        """The codes of a batch. They stay valid until the next call."""
        device, below = self._weights.device, None
        for layer in self._layers:
            output, spare = layer.output[:rows], layer.gradient[:rows]
            if below is None:
                inputs[0].encode(layer.matrix.value, output)
                for source, matrix in zip(inputs[1:], self._sparse[1:], strict=True):
                    source.encode(matrix.value, spare)
                    device.add(output, spare, output)
            else:
                device.matmul(below, layer.matrix.value, output)
            device.activate(self._activation, output, layer.bias.value, layer.units)
            below = output
        return output

    def code_gradient(self, rows: int) -> FloatMatrix:
        """Where `backward` expects the gradient for the codes."""
        return self._layers[-1].gradient[:rows]

    def backward(self, batch: Batch) -> None:
        """Step every layer, from the last to the first."""
        device, optimizer, rows = self._weights.device, self._weights.optimizer, len(batch.rows)
        for depth, layer in reversed(list(enumerate(self._layers))):
            gradient = layer.gradient[:rows]
            device.activate_backward(self._activation, layer.output[:rows], gradient, layer.units)
            device.column_sums(gradient, layer.bias_gradient)
            device.update(layer.bias_gradient, 0.0, layer.bias, optimizer)
            if depth == 0:
                for block, matrix in zip(batch.blocks, self._sparse, strict=True):
                    block.step_encoder(gradient, matrix, optimizer)
                continue
            below = self._layers[depth - 1]
            device.matmul(gradient, layer.matrix.value.T, below.gradient[:rows])
            # Without the constant 1: this layer has its own bias.
            layer_inputs = below.output[:rows, : below.units]
            device.matmul(layer_inputs.T, gradient, layer.matrix_gradient[: below.units])
            device.update(layer.matrix_gradient, batch.share, layer.matrix, optimizer)

    def penalty(self, row_weights: Sequence[FloatVector]) -> float:
        dense = sum(self._weights.penalty(layer.matrix) for layer in self._layers[1:])
        return dense + sum(map(self._weights.penalty, self._sparse, row_weights))


class Decoder:
    """The squared error of link(offsets + h Wᵀ + b) on the observed entries alone."""

    def __init__(self, weights: Weights, config: AutoencoderConfig, columns: int) -> None:
        self._weights, units, reg = weights, config.sizes[-1], config.weight * config.reg
        # b is the column of W that meets the codes' constant 1, and has no penalty.
        self.matrix = weights.add(columns, units + 1, np.append(np.full(units, reg), 0))
        weights.randomize(self.matrix.value, units, _SPARSE_DEVIATION)
        weights.publish("decoder", self.matrix, np.s_[:, :units])
        weights.publish("decoder_bias", self.matrix, np.s_[:, units])

    def backward(self, batch: Batch, codes: FloatMatrix, gradient: FloatMatrix) -> None:
        """Fill the batch's `losses`, and `gradient` for the codes, then step W and b."""
        batch.blocks[0].decode(codes, gradient, batch.losses, self.matrix, self._weights.optimizer)

    def take_further_loss(self) -> float:
        """Any loss beyond the observed entries', since the last call."""
        return 0.0


class RankingDecoder(Decoder):
    """Adds w Σ (h Wᵀ + b)² over every cell, by Gram matrices. A step then moves all of W."""

    def __init__(
        self, weights: Weights, config: AutoencoderConfig, columns: int, rows: int
    ) -> None:
        super().__init__(weights, config, columns)
        width = self.matrix.value.shape[1]
        weight = config.weight * chosen(config.ranking).unseen_weight
        self._scale = weights.put(2 * weight * np.eye(width))
        self._gram, self._weighted = weights.zeros(width, width), weights.zeros(width, width)
        self._spare, self._step_loss = weights.zeros(rows, width), weights.zeros(width, width)
        self._loss = weights.zeros(width, width)  # its trace is twice the term, over all steps
        # Recording into `mean` adds the sparse part of the gradient to the dense part.
        no_penalty = weights.zeros(1, width)
        self._sum = self.matrix._replace(mean=weights.zeros(columns, width), penalty=no_penalty)

    def _weighted_gram(self, matrix: FloatMatrix) -> FloatMatrix:
        self._weights.device.matmul(matrix.T, matrix, self._gram)
        self._weights.device.matmul(self._gram, self._scale, self._weighted)
        return self._weighted

    def backward(self, batch: Batch, codes: FloatMatrix, gradient: FloatMatrix) -> None:
        device, optimizer, value = self._weights.device, self._weights.optimizer, self.matrix.value
        spare = self._spare[: len(codes)]
        device.matmul(value, self._weighted_gram(codes), self._sum.mean)
        recorder = optimizer._replace(rule=int(Rule.RECORD))
        batch.blocks[0].decode(codes, gradient, batch.losses, self._sum, recorder)
        device.matmul(codes, self._weighted_gram(value), spare)
        device.add(gradient, spare, gradient)
        device.matmul(codes.T, spare, self._step_loss)
        device.add(self._loss, self._step_loss, self._loss)
        device.update(self._sum.mean, batch.share, self.matrix, optimizer)

    def take_further_loss(self) -> float:
        loss = float(np.trace(self._weights.device.get(self._loss), dtype=np.float64)) / 2
        self._loss[:] = 0
        return loss
