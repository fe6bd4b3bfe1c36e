"""An autoencoder's input weights V and output weights W, which have a row for each column.

What they give the rest of the network is a sum over the columns. So on a cluster each worker keeps
a range of them, and `fastrec.cluster` registers a version of `outer_layers` that adds those up.
"""

from dataclasses import dataclass
from functools import singledispatch
from typing import NamedTuple, Protocol

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.shards import Matrix
from fastrec.kernels.layout import FloatMatrix, FloatVector, Integers, Parameter, Rule
from fastrec.settings import chosen
from fastrec.training.batches import Block, InputTransform
from fastrec.training.parameters import Weights


class Layer(NamedTuple):
    parameter: Parameter
    rule: Rule


@dataclass(frozen=True, eq=False)
class Batches:
    """How a matrix is gone through."""

    transform: InputTransform
    row_sets: list[Integers]  # each batch's rows
    are_kept: bool  # or else each step lays out its own
    unseen_weight: float | None  # of every cell's squared score, under the ranking objective
    first_column: int = 0


class OuterLayers(Protocol):
    """X stands for the inputs of batch `number`, with this step's noise."""

    def encode(self, number: int, out: FloatMatrix) -> None:
        """out = X V"""

    def decode(
        self, number: int, codes: FloatMatrix, gradient: FloatMatrix, losses: FloatVector
    ) -> None:
        """Fill each row's `losses`, and the `gradient` for the codes. Then step W."""

    def step_encoder(self, number: int, gradient: FloatMatrix) -> None:
        """Step V, given the gradient for X V."""

    def encode_rows(self, rows: Integers, transform: InputTransform, out: FloatMatrix) -> None:
        """`encode` for any rows, with a `transform` that is for them alone."""

    def take_further_loss(self) -> float:
        """Any loss beyond the observed entries', since the last call."""

    def fetch(self, with_moments: bool) -> None:
        """Bring V and W back from wherever they are stepped. Only the first step sends them."""


class DeviceLayers:
    """`OuterLayers` for the squared error of link(offsets + h Wᵀ) on the observed entries."""

    def __init__(
        self, matrix: Csr, batches: Batches, encoder: Layer, decoder: Layer, weights: Weights
    ) -> None:
        self._matrix, self._batches, self._weights = matrix, batches, weights
        self._encoder, self._decoder, self._blocks = encoder, decoder, dict[int, Block]()
        counts = matrix.row_counts()
        self._errors = weights.zeros(max(int(counts[rows].sum()) for rows in batches.row_sets))

    def _block_of(self, rows: Integers, transform: InputTransform) -> Block:
        first = self._batches.first_column
        return Block(self._matrix.rows_or_empty(rows), transform, self._weights, first)

    def _block(self, number: int) -> Block:
        if number not in self._blocks:
            # A GPU replays a step on the same arrays, so there every batch is kept.
            if not self._batches.are_kept and self._weights.is_on_host:
                self._blocks.clear()
            rows = self._batches.row_sets[number]
            self._blocks[number] = self._block_of(rows, self._batches.transform.of_rows(rows))
        return self._blocks[number]

    def encode(self, number: int, out: FloatMatrix) -> None:
        self._block(number).encode(self._encoder.parameter.value, out)

    def decode(
        self, number: int, codes: FloatMatrix, gradient: FloatMatrix, losses: FloatVector
    ) -> None:
        self._block(number).decode(codes, gradient, losses, self._errors, *self._decoder)

    def step_encoder(self, number: int, gradient: FloatMatrix) -> None:
        self._block(number).step_encoder(gradient, *self._encoder)

    def encode_rows(self, rows: Integers, transform: InputTransform, out: FloatMatrix) -> None:
        self._block_of(rows, transform).encode(self._encoder.parameter.value, out)

    def take_further_loss(self) -> float:
        return 0.0

    def fetch(self, with_moments: bool) -> None:
        """The weights never leave the device."""


class RankingLayers(DeviceLayers):
    """Adds w Σ (h Wᵀ)² over every cell, by Gram matrices. A step then moves all of W."""

    def __init__(
        self, matrix: Csr, batches: Batches, encoder: Layer, decoder: Layer, weights: Weights
    ) -> None:
        columns, width = decoder.parameter.value.shape
        # Recording into `mean` adds the sparse part of the gradient to the dense part.
        sums, no_penalty = weights.zeros(columns, width), weights.zeros(1, width)
        recorder = Layer(decoder.parameter._replace(mean=sums, penalty=no_penalty), Rule.RECORD)
        super().__init__(matrix, batches, encoder, recorder, weights)
        self._stepped = decoder
        self._scale = weights.put(2 * chosen(batches.unseen_weight) * np.eye(width))
        self._gram, self._weighted = weights.zeros(width, width), weights.zeros(width, width)
        self._spare = weights.zeros(max(map(len, batches.row_sets)), width)
        self._step_loss = weights.zeros(width, width)
        self._loss = weights.zeros(width, width)  # its trace is twice the term, over all steps

    def _weighted_gram(self, matrix: FloatMatrix) -> FloatMatrix:
        self._weights.device.matmul(matrix.T, matrix, self._gram)
        self._weights.device.matmul(self._gram, self._scale, self._weighted)
        return self._weighted

    def decode(
        self, number: int, codes: FloatMatrix, gradient: FloatMatrix, losses: FloatVector
    ) -> None:
        device, spare = self._weights.device, self._spare[: len(codes)]
        (value, sums, *_), (parameter, rule) = self._decoder.parameter, self._stepped
        device.matmul(value, self._weighted_gram(codes), sums)
        super().decode(number, codes, gradient, losses)
        device.matmul(codes, self._weighted_gram(value), spare)
        device.add(gradient, spare, gradient)
        device.matmul(codes.T, spare, self._step_loss)
        device.add(self._loss, self._step_loss, self._loss)
        optimizer = self._weights.optimizer._replace(rule=int(rule))
        device.update(sums, len(codes) / self._matrix.shape[0], parameter, optimizer)

    def take_further_loss(self) -> float:
        loss = float(np.trace(self._weights.device.get(self._loss), dtype=np.float64)) / 2
        self._loss[:] = 0
        return loss


@singledispatch
def outer_layers(
    matrix: Matrix, batches: Batches, encoder: Layer, decoder: Layer, weights: Weights
) -> OuterLayers:
    kind = DeviceLayers if batches.unseen_weight is None else RankingLayers
    return kind(chosen(matrix.local), batches, encoder, decoder, weights)
