"""An autoencoder over the rows of a rating matrix, and its pass through them in batches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.scale import Scale
from fastrec.kernels.layout import Activation, Array, Link, Targets
from fastrec.models.biases import Side
from fastrec.models.blocks import Block, partition
from fastrec.models.network import Decoder, Encoder, Input, RankingDecoder
from fastrec.objective import observed_targets
from fastrec.weights import Weights, decay

_WARM_UP = 0.27


@dataclass(frozen=True, eq=False)
class View:
    """Standardised ratings as the network sees them."""

    matrix: Csr
    sides: tuple[Side, Side]  # the biases of the rows and the columns
    inputs: Array
    offsets: tuple[Array, Array]  # the fixed part of each score
    column_weights: Array  # of the penalty

    @classmethod
    def residual(cls, matrix: Csr, sides: tuple[Side, Side], usual_count: float) -> Self:
        rows, columns = (side.biases.astype(np.float32) for side in sides)
        counts = matrix.row_counts()
        left = matrix.values - np.repeat(rows, counts) - columns[matrix.indices]
        gains = (2 * np.sqrt(usual_count / np.maximum(counts, 1))).astype(np.float32)
        # The shift lets the encoder see which ratings exist, not only how they deviate.
        inputs = (np.clip(left, -3, 3) + 0.9) * np.repeat(gains, counts)
        weights = np.sqrt(sides[1].counts / sides[1].counts.mean())
        return cls(matrix, sides, inputs, (rows, columns), weights)

    @classmethod
    def plain(cls, matrix: Csr, sides: tuple[Side, Side], scale: Scale) -> Self:
        """Inputs are 1 to 5, since the encoder cannot tell an input of 0 from a missing one."""
        low, span = scale.floor - scale.mean, (scale.ceiling - scale.floor) or 1.0
        inputs = 1 + (matrix.values - low / scale.spread) * (4 * scale.spread / span)
        offsets = np.zeros(matrix.shape[0]), np.zeros(matrix.columns)
        return cls(matrix, sides, inputs, offsets, np.ones(matrix.columns))

    @classmethod
    def ranking(cls, preferences: Csr) -> Self:
        counts = preferences.row_counts(), preferences.column_counts()
        rows, columns = (Side(each, np.zeros(len(each)), 0) for each in counts)
        gains = np.sqrt(counts[0].mean() / counts[0]).astype(np.float32)
        inputs = preferences.values * np.repeat(gains, counts[0])
        targets = preferences.with_values(observed_targets(preferences.values))
        return cls(
            targets,
            (rows, columns),
            inputs,
            (rows.biases, columns.biases),
            np.ones(preferences.columns),
        )


@dataclass(frozen=True)
class Design:
    sizes: tuple[int, ...]
    activation: Activation
    link: Link
    noise: float
    reg: float
    feature_reg: float
    batch_size: int
    learning_rate: float
    epochs: int
    weight: float = 1.0  # of the whole loss
    ranks: bool = False


@dataclass(frozen=True, eq=False)
class Batch:
    rows: Array
    ratings: Input
    features: Input | None
    targets: Targets
    losses: Array
    share: float


# Given a batch and its codes, adds to their gradient that of a further term of the loss.
FurtherTerm = Callable[[Batch, Array, Array], None]


class Autoencoder:
    """Encodes [ratings ; features] and decodes the ratings alone."""

    def __init__(self, weights: Weights, design: Design, view: View, features: Csr | None) -> None:
        self._weights, self._design, self._view, self._features = weights, design, view, features
        rows, columns = view.matrix.shape
        row_sets = partition(rows, design.batch_size, np.random.default_rng(weights.seed))
        self._losses = weights.device.zeros((rows,), np.float64)
        self._batches = list(self._make_batches(row_sets))
        self.most_rows = len(row_sets[0])
        entries = max(len(batch.ratings.values) for batch in self._batches)

        reg, extra = design.weight * design.reg, None
        if features:
            extra = features.columns, design.weight * design.feature_reg
            entries = max(
                entries, *(len(each.features.values) for each in self._batches if each.features)
            )
        capacity = self.most_rows, entries
        self._encoder = Encoder(
            weights, columns, extra, design.sizes, design.activation, reg, capacity
        )
        decoder = weights, columns, design.sizes[-1], reg
        self.decoder = (
            RankingDecoder(*decoder, capacity) if design.ranks else Decoder(*decoder, entries)
        )
        self._replay = weights.device.replayer()
        self._masked = weights.zeros(entries)
        weights.plan(decay(design.learning_rate, design.epochs * len(row_sets), _WARM_UP))

    def _make_batches(self, row_sets: list[Array]) -> Iterator[Batch]:
        view, weights, link = self._view, self._weights, self._design.link
        put, first = weights.put, 0
        # A squared error is weighted by scaling both the prediction and the target.
        root = self._design.weight**0.5
        link = link._replace(origin=link.origin * root, gain=link.gain * root)
        column_offsets = put(view.offsets[1])
        per_rating = view.column_weights / np.maximum(view.sides[1].counts, 1)
        per_feature = 1 / np.maximum(self._features.column_counts(), 1) if self._features else None
        for rows in row_sets:
            part, features = view.matrix.take_rows(rows), None
            if self._features and per_feature is not None:
                own = self._features.rows_or_empty(rows)
                features = Input(Block.of(own, per_feature, weights), put(own.values))
            values = put(view.matrix.values[part.values] * np.float64(root))
            yield Batch(
                weights.device.put(rows.astype(np.int32)),
                Input(Block.of(part, per_rating, weights), put(view.inputs[part.values])),
                features,
                Targets(values, put(view.offsets[0][rows]), column_offsets, link),
                self._losses[first : first + len(rows)],
                len(rows) / len(self._losses),
            )
            first += len(rows)

    def _step(self, batch: Batch, further: FurtherTerm | None) -> None:
        weights, ratings = self._weights, batch.ratings
        device, optimizer = weights.device, weights.optimizer
        if self._design.noise:
            masked = self._masked[: len(ratings.values)]
            device.mask(ratings.values, self._design.noise, weights.seed, optimizer.step, masked)
            ratings = Input(ratings.block, masked)
        inputs = [ratings, batch.features] if batch.features else [ratings]
        codes = self._encoder.forward([(each.block.by_row, each.values) for each in inputs])
        gradient = self._encoder.code_gradient(len(codes))
        self.decoder.backward(
            ratings.block, batch.targets, codes, gradient, batch.losses, batch.share
        )
        if further:
            further(batch, codes, gradient)
        self._encoder.backward(inputs, batch.share)
        device.advance(optimizer)

    def run_epoch(self, epoch: int, further: FurtherTerm | None = None) -> float:
        """Step on every batch, and return the weighted sum of squared errors."""
        rng = np.random.default_rng([self._weights.seed, epoch, 1])
        for number in rng.permutation(len(self._batches)):
            self._replay(int(number), partial(self._step, self._batches[number], further))
        return (
            float(self._weights.device.get(self._losses).sum()) + self.decoder.take_further_loss()
        )

    def penalty(self) -> float:
        row_weights = [self._view.column_weights]
        if self._features:
            row_weights.append(np.sign(self._features.column_counts()))
        decoder = self._weights.penalty(self.decoder.matrix, row_weights[0])
        return decoder + self._encoder.penalty(row_weights)

    def codes(self, view: View) -> Iterator[tuple[int, Array]]:
        """Each run of rows, by its first, with its codes on the device."""
        device, put = self._weights.device, self._weights.put
        matrices = [view.matrix.with_values(view.inputs), *filter(None, [self._features])]
        for first in range(0, view.matrix.shape[0], self.most_rows):
            parts = (matrix.row_range(first, first + self.most_rows) for matrix in matrices)
            inputs = [(part.pattern.moved(device.put), put(part.values)) for part in parts]
            yield first, self._encoder.forward(inputs)
