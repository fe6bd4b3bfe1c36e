"""The one training loop: epochs, progress, early stopping and the check for divergence."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol, cast

import numpy as np
from numpy.typing import NDArray

from fastrec.errors import DivergenceError, LostWorkerError
from fastrec.kernels.device import Device
from fastrec.kernels.layout import FloatArray
from fastrec.storage.fitted import Fitted
from fastrec.training.checkpoint import Checkpoint, Progress, StateArrays
from fastrec.training.progress_bar import progress_bar

# Losses that count as divergence, in any epoch and in the one that is kept.
# They are in units of the ratings' variance, so predicting their mean scores 1.
_WORST_LOSS, _WORST_FINAL_LOSS = 100.0, 2.0
_MOST_LOST_WORKERS = 5

Arrays = dict[str, FloatArray]


@dataclass(frozen=True)
class State:
    """The live arrays that training changes. Random draws depend on the epoch alone."""

    device: Device | None
    arrays: StateArrays

    def _device_of(self, array: NDArray[np.number]) -> Device | None:
        """The device, if the array is on it and not on the host."""
        is_there = self.device and isinstance(array, type(self.device.zeros((1,), np.float32)))
        return self.device if is_there else None

    def fetch(self) -> StateArrays:
        return [on.get(each) if (on := self._device_of(each)) else each for each in self.arrays]

    def restore(self, saved: StateArrays) -> None:
        for array, values in zip(self.arrays, saved, strict=True):
            array[:] = on.put(values) if (on := self._device_of(array)) else values


class Learner(Protocol):
    """One fit of one model, with its buffers."""

    def run_epoch(self, epoch: int) -> float:
        """Train on every rating once, and return their mean squared error, standardised."""

    def state(self) -> State:
        """What a checkpoint saves and restores."""

    def learned(self) -> Arrays:
        """Copies of all that scoring needs, as of now."""


@dataclass(frozen=True)
class Epoch:
    """What the `callback` of `Model.fit` is given after each epoch.

    Attributes
    ----------
    number : int
        Counted from 1.
    epochs : int
        How many are planned.
    loss : float
        The mean squared error of the training ratings during this epoch.
    validation_error : float or None
        The RMSE of the validation rows, or under ranking 1 - nDCG@10. None without such rows.

    Examples
    --------
    A callback stops the fit by returning True.

    >>> model = fastrec.BiasedSVD()
    >>> model = model.fit(fastrec.synthetic_ratings(), callback=lambda epoch: epoch.number == 2)
    >>> len(model.loss_history_)
    2
    """

    number: int
    epochs: int
    loss: float
    validation_error: float | None


@dataclass(frozen=True)
class Monitor:
    """Who follows a fit, where it keeps its checkpoint, and what it starts from."""

    callback: Callable[[Epoch], object] | None = None
    progress: bool = False
    checkpoint: Path | None = None  # a folder
    resume: bool = False
    warm_start: Fitted | None = None


@dataclass(frozen=True)
class Trainer:
    epochs: int
    variance: float  # of the ratings; turns a standardised loss into their units
    remedy: str | None  # what to change after divergence; None if the model cannot diverge
    validate: Callable[[Arrays], float] | None
    patience: int
    monitor: Monitor
    checkpoint: Checkpoint | None

    def run(self, make_learner: Callable[[], Learner]) -> Progress:
        """Train to the end, or until the callback stops it. `best` is then what was learned."""
        stops: dict[int, bool] = {}
        for _ in range(_MOST_LOST_WORKERS):
            with contextlib.suppress(LostWorkerError):
                return self._attempt(make_learner, stops)
        return self._attempt(make_learner, stops)

    def _attempt(self, make_learner: Callable[[], Learner], stops: dict[int, bool]) -> Progress:
        """`stops` has the callback's answer for each epoch, so that it sees none twice."""
        checkpoint, monitor = self.checkpoint, self.monitor
        progress, saved = Progress(), cast("StateArrays", [])
        if checkpoint:
            progress, saved = checkpoint.start(monitor.resume or checkpoint.is_written)
        if progress.is_finished:
            return progress
        learner = make_learner()
        if progress.losses:
            learner.state().restore(saved)
        del saved
        with progress_bar(self.epochs) if monitor.progress else contextlib.nullcontext() as show:
            while not (stops.get(len(progress.losses)) or self._is_over(progress)):
                epoch = self._run_epoch(learner, progress)
                if show:
                    show(epoch.number, epoch.loss, epoch.validation_error)
                if checkpoint and checkpoint.is_due and not self._is_over(progress):
                    checkpoint.write(progress, learner.state().fetch)
                if monitor.callback and epoch.number not in stops:
                    verdict = monitor.callback(epoch)
                    stops[epoch.number] = isinstance(verdict, bool | np.bool_) and bool(verdict)
        result = replace(progress, best=self._checked(learner, progress), is_finished=True)
        if checkpoint and self._is_over(progress):
            checkpoint.write(result, list)  # a finished fit needs none of the learner's state
        elif checkpoint:
            checkpoint.write(progress, learner.state().fetch)
        return result

    def _is_over(self, progress: Progress) -> bool:
        done = len(progress.losses)
        return done >= self.epochs or done - progress.best_epoch >= self.patience

    def _checked(self, learner: Learner, progress: Progress) -> Arrays:
        learned = progress.best or learner.learned()
        loss = progress.losses[progress.best_epoch - 1]
        # The extremes show any NaN or infinity, and need no array of flags.
        finite = all(np.isfinite([each.min(), each.max()]).all() for each in learned.values())
        if not finite or (self.remedy and loss > _WORST_FINAL_LOSS * self.variance):
            raise self._diverged(progress.best_epoch)
        return learned

    def _run_epoch(self, learner: Learner, progress: Progress) -> Epoch:
        number = len(progress.losses) + 1
        loss = learner.run_epoch(number - 1)
        if not math.isfinite(loss) or (self.remedy and loss > _WORST_LOSS):
            raise self._diverged(number)
        progress.losses.append(loss * self.variance)
        error = None
        if self.validate:
            learned = learner.learned()
            if not math.isfinite(error := self.validate(learned)):
                raise self._diverged(number)
            progress.validation_errors.append(error)
            if progress.best_epoch == number:
                progress.best = learned
        return Epoch(number, self.epochs, progress.losses[-1], error)

    def _diverged(self, number: int) -> DivergenceError:
        remedy = self.remedy or "try another seed"
        return DivergenceError(f"training diverged by epoch {number}; {remedy}")
