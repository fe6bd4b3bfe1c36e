"""One fit of an AutoRec. Rows are what it encodes: items for I-AutoRec, users for U-AutoRec."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fastrec.data.csr import Csr
from fastrec.fitted import Known
from fastrec.kernels.layout import Activation, Array, Link, Pattern, Rule, Targets
from fastrec.models.biases import Side, fit_biases
from fastrec.models.blocks import Block, partition
from fastrec.models.network import Decoder, Encoder
from fastrec.models.probe import Probe
from fastrec.training import Arrays
from fastrec.weights import Weights, decay

if TYPE_CHECKING:
    from fastrec.models.autorec import AutoRec

_WARM_UP = 0.27


@dataclass(frozen=True, eq=False)
class _View:
    """Standardised ratings as the network sees them."""

    matrix: Csr
    sides: tuple[Side, Side]  # of the rows and the columns
    inputs: Array

    @property
    def biases(self) -> list[Array]:
        return [side.biases.astype(np.float32) for side in self.sides]


@dataclass(frozen=True, eq=False)
class _Batch:
    block: Block
    inputs: Array
    targets: Targets
    losses: Array
    share: float


class AutoRecLearner:
    def __init__(self, model: AutoRec, known: Known, weights: Weights) -> None:
        self._model, self._scale, self._weights = model, known.scale, weights
        self._link = known.scale.link(Activation[model.output_activation.upper()])
        rng = np.random.default_rng(model.seed)

        matrix = known.standardised().transposed() if model.encodes_items else known.standardised()
        self._usual_count = len(matrix.values) / matrix.shape[0]
        baseline = fit_biases(matrix, matrix.column_counts())
        self._all = self._training = self._view(matrix, baseline)
        self._calibrates = model.calibrate and model.residual and weights.rule != Rule.RECORD
        self._probe = probe = Probe.of(matrix, self._calibrates, model.seed)
        if self._calibrates:
            self._training = self._view(matrix.without(probe.entries), probe.hidden_from(baseline))

        counts = self._training.sides[1].counts
        self._column_weights = (
            np.sqrt(counts / counts.mean()) if model.residual else np.sign(counts)
        )
        self._row_sets = partition(matrix.shape[0], model.batch_size, rng)
        self._losses = weights.device.zeros((matrix.shape[0],), np.float64)
        self._batches = self._make_batches(self._column_weights / np.maximum(counts, 1))

        rows = max(map(len, self._row_sets))
        entries = max(batch.block.entries for batch in self._batches)
        activation = Activation[model.activation.upper()]
        sizes, columns = model.sizes, matrix.columns
        self._encoder = Encoder(weights, columns, sizes, activation, model.reg, (rows, entries))
        self._decoder = Decoder(weights, columns, sizes[-1], model.reg, entries)
        self._masked = weights.zeros(entries)
        weights.plan(decay(model.learning_rate, model.epochs * len(self._batches), _WARM_UP))

    def _view(self, matrix: Csr, sides: tuple[Side, Side]) -> _View:
        if self._model.residual:
            row_biases, column_biases = (side.biases.astype(np.float32) for side in sides)
            counts = matrix.row_counts()
            inputs = matrix.values - np.repeat(row_biases, counts) - column_biases[matrix.indices]
            gains = 2 * np.sqrt(self._usual_count / np.maximum(counts, 1))
            # The shift lets the encoder see which ratings exist, not only how they deviate.
            inputs = (np.clip(inputs, -3, 3) + 0.9) * np.repeat(gains.astype(np.float32), counts)
        else:
            scale = self._scale
            low, span = scale.floor - scale.mean, (scale.ceiling - scale.floor) or 1.0
            inputs = 1 + (matrix.values - low / scale.spread) * (4 * scale.spread / span)
        return _View(matrix, sides, inputs)

    def _make_batches(self, penalty_per_entry: Array) -> list[_Batch]:
        view, put = self._training, self._weights.put
        row_offsets, column_offsets = view.biases
        if not self._model.residual:
            row_offsets, column_offsets = np.zeros_like(row_offsets), np.zeros_like(column_offsets)
        column_offsets = put(column_offsets)
        batches, first = [], 0
        for rows in self._row_sets:
            part = view.matrix.take_rows(rows)
            values = put(view.matrix.values[part.values])
            batches.append(
                _Batch(
                    Block.of(part, penalty_per_entry, self._weights),
                    put(view.inputs[part.values]),
                    Targets(values, put(row_offsets[rows]), column_offsets, self._link),
                    self._losses[first : first + len(rows)],
                    len(rows) / len(row_offsets),
                )
            )
            first += len(rows)
        return batches

    def _step(self, batch: _Batch) -> None:
        device, optimizer = self._weights.device, self._weights.optimizer
        block, inputs = batch.block, batch.inputs
        if self._model.noise:
            inputs = self._masked[: block.entries]
            device.mask(batch.inputs, self._model.noise, self._model.seed, optimizer.step, inputs)
        codes = self._encoder.forward(block.by_row, inputs)
        gradient = self._encoder.code_gradient(block.rows)
        self._decoder.backward(block, batch.targets, codes, gradient, batch.losses)
        self._encoder.backward(block, inputs, batch.share)
        device.advance(optimizer)

    def run_epoch(self, epoch: int) -> float:
        rng = np.random.default_rng([self._model.seed, epoch, 1])
        for number in rng.permutation(len(self._batches)):
            self._step(self._batches[number])
        error = float(self._weights.device.get(self._losses).sum())
        return error / len(self._training.inputs)

    def loss(self) -> float:
        return (
            self.run_epoch(0) * len(self._training.inputs)
            + self._encoder.penalty(self._column_weights)
            + self._weights.penalty(self._decoder.matrix, self._column_weights)
        )

    def _codes(self, view: _View) -> Iterator[tuple[int, Array]]:
        """Each run of rows, by its first, with its codes on the device."""
        device, indptr = self._weights.device, view.matrix.indptr
        indices, inputs = device.put(view.matrix.indices), self._weights.put(view.inputs)
        step = max(map(len, self._row_sets))
        for first in range(0, view.matrix.shape[0], step):
            offsets = indptr[first : first + step + 1]
            entries = slice(offsets[0], offsets[-1])
            pattern = Pattern(device.put(offsets - offsets[0]), indices[entries])
            yield first, self._encoder.forward(pattern, inputs[entries])

    def _measure_trust(self) -> float:
        """On the probe, which neither the weights nor the inputs of `_training` have seen."""
        device, rows, columns = self._weights.device, self._probe.rows, self._probe.columns
        network = self._weights.zeros(len(rows))
        for first, codes in self._codes(self._training):
            part = slice(*np.searchsorted(rows, [first, first + len(codes)]))
            local_rows, decoder = device.put(rows[part] - first), self._decoder.matrix.value
            device.score_pairs(
                Link(), codes, local_rows, decoder, device.put(columns[part]), network[part]
            )
        offsets = self._probe.offsets(self._training.sides)
        return self._probe.trust(device, self._link, offsets, offsets + device.get(network))

    def learned(self) -> Arrays:
        codes = np.empty((len(self._losses), self._model.sizes[-1]), np.float32)
        for first, part in self._codes(self._all):
            codes[first : first + len(part)] = self._weights.device.get(part)[:, : codes.shape[1]]
        users, items = self._all.biases[:: -1 if self._model.encodes_items else 1]
        return self._weights.values() | {
            "codes": codes,
            "trust": np.array(self._measure_trust() if self._calibrates else 1, np.float32),
            "user_biases": users * self._scale.spread,
            "item_biases": items * self._scale.spread,
        }
