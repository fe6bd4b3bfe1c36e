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
from fastrec.fitted import Fitted, Known
from fastrec.io.convert import as_ratings
from fastrec.kernels.device import Device
from fastrec.models.base import Model
from fastrec.training.checkpoint import Checkpoint
from fastrec.training.loop import Arrays, Learner, Monitor, Trainer
from fastrec.training.memory import require


@dataclass(kw_only=True, eq=False, repr=False)
class Iterative(Model):
    """A subclass gives `_defaults`, `seconds`, `memory`, `_learner`, `_shapes` and `_scorer`.

    All but the first are called on a copy in which every setting has its value.
    """

    @abstractmethod
    def _learner(self, known: Known) -> Learner: ...

    def _remedy(self) -> str | None:
        """What to change if the loss grows, or None if a large one means no harm."""
        return None

    @abstractmethod
    def seconds(self, known: Known) -> float:
        """Roughly how long a fit takes on two recent cores."""

    @abstractmethod
    def memory(self, known: Known) -> float:
        """Roughly how many bytes a fit adds to this process."""

    def _training_device(self, known: Known) -> Device:
        device = self.open_device()
        return device if isinstance(known.history, Csr) else cast(Device, Cluster(device))

    def _require_memory(self, known: Known) -> None:
        sizes = [f"--{name}" for name in ("hidden", "factors") if name in self.get_params()]
        remedy = f"lower {' or '.join(sizes)}, or keep" if sizes else "keep"
        subject = f"{self.name} on {len(known.users):,} users and {len(known.items):,} items"
        if self.device == "cpu":  # a GPU refuses by itself
            require(self.memory(known), subject, f"{remedy} fewer ids with --core")

    def _checkpoint(self, path: Path, ratings: RatingSet, validation: Any) -> Checkpoint:
        rows = {"data": ratings.digest(), "validation": validation and validation.digest()}
        return Checkpoint(
            path, {"model": self.name, **self.stored_params(), "threads": None, **rows}
        )

    def _fit(self, ratings: RatingSet, validation: Any, monitor: Monitor) -> Fitted:
        training, validation = hold_out(ratings, validation, self.seed)
        validation = None if validation is None else as_ratings(validation)
        known = self._know(training)
        plan = self.resolved(known)
        plan._require_memory(known)
        trainer = Trainer(
            plan.epochs,
            1.0 if plan.ranks(known) else known.scale.spread**2,
            plan._remedy(),
            validation and plan._validator(known, validation),
            plan.patience,
            monitor,
            plan._checkpoint(monitor.checkpoint, training, validation)
            if monitor.checkpoint
            else None,
        )
        with np.errstate(over="ignore", invalid="ignore"):  # the trainer reports divergence
            state = trainer.run(lambda: plan._learner(known))
        # What a user has rated must not be recommended, held out or not.
        known = known.with_history_of(ratings)
        record = state.losses, state.validation_errors, state.best_epoch
        return Fitted(
            self.name, self.stored_params(), plan.stored_params(), known, state.best or {}, *record
        )

    def _validator(self, known: Known, validation: Any) -> Callable[[Arrays], float]:
        rows = HeldOut.of(validation, known)
        return lambda arrays: rows.validation_error(
            self._predictor(known, arrays), self.open_device()
        )
