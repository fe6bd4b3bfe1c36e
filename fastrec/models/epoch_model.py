"""The base of the models that learn an epoch at a time."""

from abc import abstractmethod

import numpy as np

from fastrec.data.ratings import RatingSet
from fastrec.data.training_data import TrainingData
from fastrec.models.base import Model
from fastrec.models.fitting import warm_start_for
from fastrec.settings import chosen
from fastrec.storage.fitted import Parts
from fastrec.storage.tensors import checksum
from fastrec.training.checkpoint import Checkpoint, Progress
from fastrec.training.loop import Learner, Monitor, Trainer
from fastrec.training.validation import HeldOut
from fastrec.training.warm_start import WarmStart


class EpochModel(Model):
    """A model that the training loop fits, with early stopping, callbacks and checkpoints.

    A subclass gives `_learner` in place of `_learn`, and a value for `epochs` in `_defaults`. The
    learner has `run_epoch(epoch)`, `state()` and `learned()`; see `fastrec.training.loop.Learner`.
    For a `warm_start` it may give `_warm_learner` too, and fewer epochs in `_warm_defaults`.

    Parameters
    ----------
    epochs, patience, seed, threads, device, include_seen
        As in `Model`.
    """

    takes_cluster = True

    @abstractmethod
    def _learner(self, data: TrainingData) -> Learner:
        """A new fit of this model to `data`, before its first epoch."""

    def _warm_learner(self, data: TrainingData, start: WarmStart) -> Learner:
        """One that goes on from an earlier fit. By default it starts anew."""
        return self._learner(data)

    def _remedy(self) -> str | None:
        """What to change if the loss grows, or None if a large one means no harm."""
        return None

    def _train(
        self, data: TrainingData, ratings: RatingSet, checks: HeldOut | None, monitor: Monitor
    ) -> tuple[Parts, Progress]:
        def validate(learned: Parts) -> float:
            return chosen(checks).error(self._predictor(data, learned), self.open_device())

        def learner() -> Learner:
            if earlier:
                return self._warm_learner(data, warm_start_for(self, data, earlier))
            return self._learner(data)

        checkpoint, earlier = None, monitor.warm_start
        if monitor.checkpoint:
            rows = {"data": ratings.digest(), "validation": checks and checks.ratings.digest()}
            subject = {"model": self.name, **self.stored_params(), "threads": None, **rows}
            subject["warm start"] = earlier and checksum(dict(earlier.learned))
            checkpoint = Checkpoint(monitor.checkpoint / "fit.checkpoint", subject)
        trainer = Trainer(
            epochs=chosen(self.epochs),
            variance=1.0 if self.ranks(data) else data.scale.spread**2,
            remedy=self._remedy(),
            validate=validate if checks else None,
            patience=self.patience,
            monitor=monitor,
            checkpoint=checkpoint,
        )
        with np.errstate(over="ignore", invalid="ignore"):  # the trainer reports divergence
            progress = trainer.run(learner)
        return chosen(progress.best), progress
