"""An autoencoder over the rows of a rating matrix, and its pass through them in batches."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from fastrec.data.csr import Csr, offsets
from fastrec.kernels.layout import FloatMatrix, Integers
from fastrec.models.autoencoder.config import AutoencoderConfig
from fastrec.models.autoencoder.network import Batch, Decoder, Encoder, RankingDecoder
from fastrec.models.autoencoder.views import TrainingView
from fastrec.training.batches import Workspace, partition
from fastrec.training.parameters import Weights, decay

_WARM_UP = 0.27  # the share of the steps in which the rate rises


# Given a batch and its codes, adds to their gradient that of a further term of the loss.
FurtherTerm = Callable[[Batch, FloatMatrix, FloatMatrix], None]


class Autoencoder:
    """Encodes [ratings ; features] and decodes the ratings alone."""

    def __init__(
        self, weights: Weights, config: AutoencoderConfig, view: TrainingView, features: Csr | None
    ) -> None:
        link, weight, noise = (config.ranking or config).link, config.weight, config.noise
        transform = replace(view.transform, link=link, weight=weight, noise=noise)
        self._weights, self._view = weights, replace(view, transform=transform)
        self._features = [TrainingView.plain(features)] if features else []
        rows, columns = view.matrix.shape
        self._row_sets = partition(rows, config.batch_size, np.random.default_rng(weights.seed))
        self._firsts = offsets(np.array([len(each) for each in self._row_sets]))
        self.most_rows = most = len(self._row_sets[0])
        self._losses = weights.device.zeros((rows,), np.float64)
        self._encoder = Encoder(weights, config, columns, features.columns if features else 0, most)
        decoder = weights, config, columns
        self.decoder = RankingDecoder(*decoder, most) if config.ranking else Decoder(*decoder)
        self._replay = weights.device.replayer()
        weights.plan(decay(config.learning_rate, config.epochs * len(self._row_sets), _WARM_UP))
        self._space = self._workspace([view, *self._features], self._row_sets)
        # A GPU replays a step on the same arrays, so there every batch is kept.
        self._keeps = view.matrix.entries <= config.kept_ratings or not weights.is_on_host
        self._kept: dict[int, Batch] = {}

    def _workspace(self, views: list[TrainingView], row_sets: list[Integers]) -> Workspace:
        """With scratch for the batch that has the most entries."""
        weights, matrices = self._weights, [view.matrix for view in views if view.matrix.local]
        counts = sum((each.row_counts() for each in matrices), np.zeros(len(self._losses), int))
        if further := views[0].transform.further:
            counts = counts + further.row_counts()
        scratch = weights.zeros(3, max(int(counts[rows].sum()) for rows in row_sets))
        return Workspace(weights.device, weights.seed, weights.optimizer.step, scratch)

    def _batch(self, number: int) -> Batch:
        if batch := self._kept.get(number):
            return batch
        rows, own = self._row_sets[number], slice(*self._firsts[number : number + 2])
        blocks = [view.batch(rows, self._space) for view in (self._view, *self._features)]
        placed = self._weights.device.put(rows.astype(np.int32))
        batch = Batch(placed, blocks, self._losses[own], len(rows) / len(self._losses))
        if self._keeps:
            self._kept[number] = batch
        return batch

    def _step(self, batch: Batch, further: FurtherTerm | None) -> None:
        codes = self._encoder.forward(batch.blocks, len(batch.rows))
        gradient = self._encoder.code_gradient(len(codes))
        self.decoder.backward(batch, codes, gradient)
        if further:
            further(batch, codes, gradient)
        self._encoder.backward(batch)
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

    def codes(self, view: TrainingView) -> Iterator[tuple[int, FloatMatrix]]:
        """For each run of consecutive rows: the first one's number, and the codes on the device."""
        everyone, views = np.arange(view.matrix.shape[0]), [view, *self._features]
        runs = np.split(everyone, everyone[self.most_rows :: self.most_rows])
        space = self._workspace(views, runs)
        for rows in runs:
            blocks = [each.batch(rows, space) for each in views]
            yield int(rows[0]), self._encoder.forward(blocks, len(rows))
