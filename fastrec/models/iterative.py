"""The base of every single model: one that a learner fits, an epoch at a time."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastrec.data.ratings import Ratings
from fastrec.evaluation import HeldOut, hold_out
from fastrec.fitted import Fitted, Known
from fastrec.models.base import Model
from fastrec.training import Arrays, Learner, Monitor, Trainer, TrainingState


@dataclass(kw_only=True, eq=False, repr=False)
class Iterative(Model):
    """A subclass gives `_defaults`, `seconds`, `_learner`, `_shapes` and `_scorer`.

    All but the first are called on a copy in which every setting has its value.
    """

    @abstractmethod
    def _learner(self, known: Known) -> Learner: ...

    def _remedy(self) -> str | None:
        """What to change if the loss grows, or None if a large one means no harm."""
        return None

    def _fit(self, ratings: Ratings, validation: Any, monitor: Monitor) -> Fitted:
        training, validation = hold_out(ratings, validation, self.seed)
        known = self._know(training)
        plan = self.resolved(known)
        validate = None if validation is None else plan._validator(known, validation)
        variance = 1.0 if plan.ranks(known) else known.scale.spread**2
        trainer = Trainer(plan.epochs, variance, plan._remedy(), validate, plan.patience, monitor)
        state = TrainingState()
        with np.errstate(over="ignore", invalid="ignore"):  # the trainer reports divergence
            arrays = trainer.run(plan._learner(known), state)
        if training is not ratings:
            # What a user has rated must not be recommended, held out or not.
            known = known.with_history_of(ratings)
        record = state.losses, state.validation_errors, state.best_epoch
        return Fitted(self.name, self.stored_params(), plan.stored_params(), known, arrays, *record)

    def _validator(self, known: Known, validation: Any) -> Callable[[Arrays], float]:
        rows = HeldOut.of(validation, known)
        return lambda arrays: rows.validation_error(
            self._predictor(known, arrays), self.open_device()
        )
