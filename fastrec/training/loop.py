"""The one training loop: epochs, progress, early stopping and the check for divergence."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np

from fastrec.errors import DivergenceError
from fastrec.kernels.device import Device
from fastrec.kernels.layout import Array
from fastrec.training.checkpoint import Checkpoint, Progress
from fastrec.training.progress_bar import progress_bar

# In units of the ratings' variance, so predicting their mean scores 1.
_WORST_LOSS, _WORST_FINAL_LOSS = 100.0, 2.0

Arrays = dict[str, Array]


@dataclass(frozen=True)
class State:
    """The live arrays that training changes. Random draws depend on the epoch alone."""

    device: Device | None
    arrays: list[Array]

    def _holder(self, array: Array) -> Device | None:
        is_there = self.device and isinstance(array, type(self.device.zeros((1,), np.float32)))
        return self.device if is_there else None

    def fetch(self) -> list[Array]:
        return [
            device.get(each) if (device := self._holder(each)) else each for each in self.arrays
        ]

    def restore(self, saved: list[Array]) -> None:
        for array, values in zip(self.arrays, saved, strict=True):
            array[:] = device.put(values) if (device := self._holder(array)) else values


class Learner(Protocol):
    """One fit of one model, with its buffers."""

    def run_epoch(self, epoch: int) -> float:
        """Train on every rating once, and return their mean squared error, standardised."""

    def state(self) -> State: ...

    def learned(self) -> Arrays:
        """Copies of all that scoring needs, as of now."""


@dataclass(frozen=True)
class Epoch:
    """What a callback is told. It stops the fit by returning True."""

    number: int  # from 1
    epochs: int
    loss: float  # the mean squared error of the training ratings during this epoch
    validation_error: float | None


@dataclass(frozen=True)
class Monitor:
    """Who follows a fit, and where it keeps its checkpoint."""

    callback: Callable[[Epoch], object] | None = None
    progress: bool = False
    checkpoint: Path | None = None  # a folder
    resume: bool = False


@dataclass(frozen=True)
class Trainer:
    epochs: int
    variance: float
    remedy: str | None  # what to change after divergence; None if the model cannot diverge
    validate: Callable[[Arrays], float] | None
    patience: int
    monitor: Monitor
    checkpoint: Checkpoint | None

    def run(self, make_learner: Callable[[], Learner]) -> Progress:
        """Train to the end, or until the callback stops it. `best` is then what was learned."""
        checkpoint, monitor = self.checkpoint, self.monitor
        state, saved = checkpoint.start(monitor.resume) if checkpoint else (Progress(), [])
        if state.is_finished:
            return state
        learner = make_learner()
        if state.losses:
            learner.state().restore(saved)
        del saved
        with progress_bar(self.epochs) if monitor.progress else contextlib.nullcontext() as show:
            stopped = False
            while not (stopped or self._is_over(state)):
                epoch = self._run_epoch(learner, state)
                if show:
                    show(epoch)
                if checkpoint and checkpoint.is_due and not self._is_over(state):
                    checkpoint.write(state, learner.state().fetch)
                verdict = monitor.callback(epoch) if monitor.callback else None
                stopped = isinstance(verdict, bool | np.bool_) and bool(verdict)
        result = replace(state, best=self._checked(learner, state), is_finished=True)
        if checkpoint:
            checkpoint.write(
                *((result, list) if self._is_over(state) else (state, learner.state().fetch))
            )
        return result

    def _is_over(self, state: Progress) -> bool:
        done = len(state.losses)
        return done >= self.epochs or done - state.best_epoch >= self.patience

    def _checked(self, learner: Learner, state: Progress) -> Arrays:
        learned, loss = state.best or learner.learned(), state.losses[state.best_epoch - 1]
        # The extremes show any NaN or infinity, and need no array of flags.
        finite = all(np.isfinite([each.min(), each.max()]).all() for each in learned.values())
        if not finite or (self.remedy and loss > _WORST_FINAL_LOSS * self.variance):
            raise self._diverged(state.best_epoch)
        return learned

    def _run_epoch(self, learner: Learner, state: Progress) -> Epoch:
        number = len(state.losses) + 1
        loss = learner.run_epoch(number - 1)
        if not math.isfinite(loss) or (self.remedy and loss > _WORST_LOSS):
            raise self._diverged(number)
        state.losses.append(loss * self.variance)
        if not self.validate:
            return Epoch(number, self.epochs, state.losses[-1], None)
        learned = learner.learned()
        if not math.isfinite(rmse := self.validate(learned)):
            raise self._diverged(number)
        state.validation_errors.append(rmse)
        if state.best_epoch == number:
            state.best = learned
        return Epoch(number, self.epochs, state.losses[-1], rmse)

    def _diverged(self, number: int) -> DivergenceError:
        return DivergenceError(
            f"training diverged by epoch {number}; {self.remedy or 'try another seed'}"
        )
