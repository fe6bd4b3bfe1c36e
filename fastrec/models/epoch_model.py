"""The base of every single model: one that a learner fits, an epoch at a time."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np

from fastrec.cluster.device import Cluster
from fastrec.data.csr import Csr
from fastrec.data.ratings import RatingSet
from fastrec.evaluation.evaluate import HeldOut, hold_out
from fastrec.fitted import Fitted, TrainingData
from fastrec.io.convert import as_ratings
from fastrec.kernels.device import Device
from fastrec.models.base import Model
from fastrec.training.checkpoint import Checkpoint
from fastrec.training.loop import Arrays, Learner, Monitor, Trainer
from fastrec.training.memory import require


@dataclass(kw_only=True, eq=False, repr=False)
class EpochModel(Model):
    """A subclass gives `_defaults`, `seconds`, `memory`, `_learner`, `_shapes` and `_scorer`.

    All but the first are called on a copy in which every setting has its value.
    """

    @abstractmethod
    def _learner(self, data: TrainingData) -> Learner: ...

    def _remedy(self) -> str | None:
        """What to change if the loss grows, or None if a large one means no harm."""
        return None

    @abstractmethod
    def seconds(self, data: TrainingData) -> float:
        """Roughly how long a fit takes on two recent cores."""

    @abstractmethod
    def memory(self, data: TrainingData) -> float:
        """Roughly how many bytes a fit adds to this process."""

    def _training_device(self, data: TrainingData) -> Device:
        device = self.open_device()
        return device if isinstance(data.history, Csr) else cast(Device, Cluster(device))

    def _require_memory(self, data: TrainingData) -> None:
        sizes = [f"--{name}" for name in ("hidden", "factors") if name in self.get_params()]
        remedy = f"lower {' or '.join(sizes)}, or keep" if sizes else "keep"
        subject = f"{self.name} on {len(data.users):,} users and {len(data.items):,} items"
        if self.device == "cpu":  # a GPU refuses by itself
            require(self.memory(data), subject, f"{remedy} fewer ids with --core")

    def _checkpoint(self, path: Path, ratings: RatingSet, validation: Any) -> Checkpoint:
        rows = {"data": ratings.digest(), "validation": validation and validation.digest()}
        return Checkpoint(
            path, {"model": self.name, **self.stored_params(), "threads": None, **rows}
        )

    def _fit(self, ratings: RatingSet, validation: Any, monitor: Monitor) -> Fitted:
        training, validation = hold_out(ratings, validation, self.seed)
        validation = None if validation is None else as_ratings(validation)
        data = self._know(training)
        plan = self.resolved(data)
        plan._require_memory(data)
        trainer = Trainer(
            plan.epochs,
            1.0 if plan.ranks(data) else data.scale.spread**2,
            plan._remedy(),
            validation and plan._validator(data, validation),
            plan.patience,
            monitor,
            plan._checkpoint(monitor.checkpoint, training, validation)
            if monitor.checkpoint
            else None,
        )
        with np.errstate(over="ignore", invalid="ignore"):  # the trainer reports divergence
            state = trainer.run(lambda: plan._learner(data))
        # What a user has rated must not be recommended, held out or not.
        data = data.with_history_of(ratings)
        record = state.losses, state.validation_errors, state.best_epoch
        return Fitted(
            self.name, self.stored_params(), plan.stored_params(), data, state.best or {}, *record
        )

    def _validator(self, data: TrainingData, validation: Any) -> Callable[[Arrays], float]:
        rows = HeldOut.of(validation, data)
        return lambda arrays: rows.validation_error(
            self._predictor(data, arrays), self.open_device()
        )
