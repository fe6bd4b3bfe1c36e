"""An autoencoder over the rows of a rating matrix, and its pass through them in batches."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from fastrec.data.csr import Csr, offsets
from fastrec.kernels.layout import FloatMatrix, Integers
from fastrec.models.autoencoder.config import AutoencoderConfig
from fastrec.models.autoencoder.network import Batch, Encoder, add_decoder
from fastrec.models.autoencoder.views import TrainingView
from fastrec.training.batches import Block, InputTransform, partition
from fastrec.training.outer_layers import Batches, outer_layers
from fastrec.training.parameters import Weights, decay

_WARM_UP = 0.27  # the share of the steps in which the rate rises


# Given a batch and its codes, adds to their gradient that of a further term of the loss.
FurtherTerm = Callable[[Batch, FloatMatrix, FloatMatrix], None]


class Autoencoder:
    """Encodes [ratings ; features] and decodes the ratings alone."""

    def __init__(
        self, weights: Weights, config: AutoencoderConfig, view: TrainingView, features: Csr | None
    ) -> None:
        rows, columns = view.matrix.shape
        self._weights, self._view, self._features = weights, view, features
        self._feature_view = features and TrainingView.plain(features)
        row_sets = partition(rows, config.batch_size, np.random.default_rng(weights.seed))
        self.most_rows = most = len(row_sets[0])
        self._encoder = Encoder(weights, config, columns, features.columns if features else 0, most)
        decoder = add_decoder(weights, config, columns)
        self.decoder, self._replay = decoder.parameter, weights.device.replayer()
        weights.plan(decay(config.learning_rate, config.epochs * len(row_sets), _WARM_UP))

        link, weight, noise = (config.ranking or config).link, config.weight, config.noise
        transform = replace(view.transform, link=link, weight=weight, noise=noise)
        unseen_weight = weight * config.ranking.unseen_weight if config.ranking else None
        are_kept = view.matrix.entries <= config.kept_ratings
        batches = Batches(transform, row_sets, are_kept, unseen_weight)
        self.outer = outer_layers(view.matrix, batches, self._encoder.inputs, decoder, weights)
        self._losses, self._batches = weights.device.zeros((rows,), np.float64), list[Batch]()
        firsts = offsets(np.array([len(each) for each in row_sets]))
        for number, own in enumerate(row_sets):
            placed, losses = (
                weights.device.put(own.astype(np.int32)),
                self._losses[slice(*firsts[number : number + 2])],
            )
            self._batches.append(
                Batch(number, placed, self._features_of(own), losses, len(own) / rows)
            )

    def _features_of(self, rows: Integers) -> Block | None:
        if not (self._features and self._feature_view):
            return None
        transform = self._feature_view.transform.of_rows(rows)
        return Block(self._features.rows_or_empty(rows), transform, self._weights)

    def _step(self, batch: Batch, further: FurtherTerm | None) -> None:
        encoder, rows = self._encoder, len(batch.rows)
        self.outer.encode(batch.number, encoder.sums(rows))
        codes, gradient = encoder.forward(batch.features, rows), encoder.code_gradient(rows)
        self.outer.decode(batch.number, codes, gradient, batch.losses)
        if further:
            further(batch, codes, gradient)
        self.outer.step_encoder(batch.number, encoder.backward(batch))
        self._weights.device.advance(self._weights.optimizer)

    def run_epoch(self, epoch: int, further: FurtherTerm | None = None) -> float:
        """Step on every batch, and return the weighted sum of squared errors."""
        rng = np.random.default_rng([self._weights.seed, epoch, 1])
        for number in rng.permutation(len(self._batches)).tolist():
            self._replay(number, partial(self._step, self._batches[number], further))
        errors = float(self._weights.device.get(self._losses).sum())
        return errors + self.outer.take_further_loss()

    def penalty(self) -> float:
        row_weights = [view.column_weights for view in (self._view, self._feature_view) if view]
        decoder = self._weights.penalty(self.decoder, row_weights[0])
        return decoder + self._encoder.penalty(row_weights)

    def codes(self, transform: InputTransform) -> Iterator[tuple[int, FloatMatrix]]:
        """For each run of consecutive rows: the first one's number, and the codes on the device."""
        everyone = np.arange(len(self._losses))
        for rows in np.split(everyone, everyone[self.most_rows :: self.most_rows]):
            self.outer.encode_rows(rows, transform.of_rows(rows), self._encoder.sums(len(rows)))
            yield int(rows[0]), self._encoder.forward(self._features_of(rows), len(rows))
