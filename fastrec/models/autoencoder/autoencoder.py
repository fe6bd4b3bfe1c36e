"""An autoencoder over the rows of a rating matrix, and its pass through them in batches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastrec.data.csr import Csr, offsets
from fastrec.kernels.layout import Activation, Array, Link
from fastrec.models.autoencoder.network import Decoder, Encoder, RankingDecoder
from fastrec.models.autoencoder.views import TrainingView
from fastrec.training.batches import SparseBatch, Workspace, partition, sparse_batch
from fastrec.training.parameters import Weights, decay

_WARM_UP = 0.27
KEPT_RATINGS = 100_000_000  # batches take 20 bytes a rating; with more, each step lays out its own


@dataclass(frozen=True)
class AutoencoderConfig:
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
    kept_ratings: int = KEPT_RATINGS


@dataclass(frozen=True, eq=False)
class Batch:
    rows: Array
    blocks: list[SparseBatch]  # the ratings, and then any features
    losses: Array
    share: float


# Given a batch and its codes, adds to their gradient that of a further term of the loss.
FurtherTerm = Callable[[Batch, Array, Array], None]


class Autoencoder:
    """Encodes [ratings ; features] and decodes the ratings alone."""

    def __init__(
        self, weights: Weights, config: AutoencoderConfig, view: TrainingView, features: Csr | None
    ) -> None:
        self._weights, self._features = weights, [TrainingView.plain(features)] if features else []
        self._view = view.changed(link=config.link, weight=config.weight, noise=config.noise)
        rows, columns = view.matrix.shape
        self._row_sets = partition(rows, config.batch_size, np.random.default_rng(weights.seed))
        self._firsts, self.most_rows = (
            offsets(np.array([*map(len, self._row_sets)])),
            len(self._row_sets[0]),
        )
        self._losses = weights.device.zeros((rows,), np.float64)
        reg = config.weight * config.reg
        extra = (features.columns, config.weight * config.feature_reg) if features else None
        self._encoder = Encoder(
            weights, columns, extra, config.sizes, config.activation, reg, self.most_rows
        )
        decoder = weights, columns, config.sizes[-1], reg
        self.decoder = (
            RankingDecoder(*decoder, self.most_rows) if config.ranks else Decoder(*decoder)
        )
        self._replay = weights.device.replayer()
        weights.plan(decay(config.learning_rate, config.epochs * len(self._row_sets), _WARM_UP))
        self._space = self._workspace([view, *self._features], self._row_sets)
        # A GPU replays a step on the same arrays, so there every batch is kept.
        self._keeps = view.matrix.entries <= config.kept_ratings or not weights.is_on_host
        self._kept: dict[int, Batch] = {}

    def _workspace(self, views: list[TrainingView], row_sets: list[Array]) -> Workspace:
        weights, matrices = (
            self._weights,
            [view.matrix for view in views if view.matrix.local],
        )
        counts = sum((each.row_counts() for each in matrices), np.zeros(len(self._losses), int))
        if further := views[0].transform.further:
            counts = counts + further.row_counts()
        scratch = weights.zeros(3, max(int(counts[rows].sum()) for rows in row_sets))
        return Workspace(weights.device, weights.seed, weights.optimizer.step, scratch)

    def _batch(self, number: int) -> Batch:
        if batch := self._kept.get(number):
            return batch
        rows, own = self._row_sets[number], slice(*self._firsts[number : number + 2])
        blocks = [_block(view, rows, self._space) for view in (self._view, *self._features)]
        placed = self._weights.device.put(rows.astype(np.int32))
        batch = Batch(placed, blocks, self._losses[own], len(rows) / len(self._losses))
        if self._keeps:
            self._kept[number] = batch
        return batch

    def _step(self, batch: Batch, further: FurtherTerm | None) -> None:
        codes = self._encoder.forward(batch.blocks, len(batch.rows))
        gradient = self._encoder.code_gradient(len(codes))
        self.decoder.backward(batch.blocks[0], codes, gradient, batch.losses, batch.share)
        if further:
            further(batch, codes, gradient)
        self._encoder.backward(batch.blocks, len(codes), batch.share)
        self._weights.device.advance(self._weights.optimizer)

    def run_epoch(self, epoch: int, further: FurtherTerm | None = None) -> float:
        """Step on every batch, and return the weighted sum of squared errors."""
        rng = np.random.default_rng([self._weights.seed, epoch, 1])
        for number in rng.permutation(len(self._row_sets)).tolist():
            self._replay(number, partial(self._step, self._batch(number), further))
        errors = float(self._weights.device.get(self._losses).sum())
        return errors + self.decoder.take_further_loss()

    def penalty(self) -> float:
        row_weights = [view.column_weights for view in (self._view, *self._features)]
        decoder = self._weights.penalty(self.decoder.matrix, row_weights[0])
        return decoder + self._encoder.penalty(row_weights)

    def codes(self, view: TrainingView) -> Iterator[tuple[int, Array]]:
        """Each run of rows, by its first, with its codes on the device."""
        everyone, views = np.arange(view.matrix.shape[0]), [view, *self._features]
        runs = np.split(everyone, everyone[self.most_rows :: self.most_rows])
        space = self._workspace(views, runs)
        for rows in runs:
            blocks = [_block(each, rows, space) for each in views]
            yield int(rows[0]), self._encoder.forward(blocks, len(rows))


def _block(view: TrainingView, rows: Array, space: Workspace) -> SparseBatch:
    return sparse_batch(view.matrix, rows, view.transform, space)
