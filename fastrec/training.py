"""The one training loop: epochs, progress, early stopping and the check for divergence."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Protocol, Self

import numpy as np

from fastrec.errors import DivergenceError
from fastrec.kernels.layout import Array

# In units of the ratings' variance, so predicting their mean scores 1.
_WORST_LOSS, _WORST_FINAL_LOSS = 100.0, 2.0

Arrays = dict[str, Array]


class Learner(Protocol):
    """One fit of one model, with its buffers."""

    def run_epoch(self, epoch: int) -> float:
        """Train on every rating once, and return their mean squared error, standardised."""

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
    """Who follows a fit."""

    callback: Callable[[Epoch], object] | None = None
    progress: bool = False

    def within(self, part: str) -> Self:
        """For one of the fits that make up a blend."""
        return self


@dataclass
class TrainingState:
    """The loop's own state. The rest is `Weights.state()`; random draws need none."""

    losses: list[float] = field(default_factory=list)
    validation_errors: list[float] = field(default_factory=list)
    best: Arrays | None = None

    @property
    def best_epoch(self) -> int:
        if self.validation_errors:
            return int(np.argmin(self.validation_errors)) + 1
        return len(self.losses)


@dataclass(frozen=True)
class Trainer:
    epochs: int
    variance: float
    remedy: str | None  # what to change after divergence; None if the model cannot diverge
    validate: Callable[[Arrays], float] | None = None
    patience: int = 1
    monitor: Monitor = Monitor()

    def run(self, learner: Learner, state: TrainingState) -> Arrays:
        """Train from `state` on, and return what was learned by the best epoch."""
        monitor = self.monitor
        with _progress_bar(self.epochs) if monitor.progress else contextlib.nullcontext() as show:
            while len(state.losses) < self.epochs:
                epoch = self._run_epoch(learner, state)
                if show:
                    show(epoch)
                verdict = monitor.callback(epoch) if monitor.callback else None
                stopped = isinstance(verdict, bool | np.bool_) and verdict
                if stopped or epoch.number - state.best_epoch >= self.patience:
                    break
        learned = state.best or learner.learned()
        finite = all(np.isfinite(array).all() for array in learned.values())
        loss = state.losses[state.best_epoch - 1] / self.variance
        if not finite or (self.remedy and loss > _WORST_FINAL_LOSS):
            raise self._diverged(state.best_epoch)
        return learned

    def _run_epoch(self, learner: Learner, state: TrainingState) -> Epoch:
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


@contextlib.contextmanager
def _progress_bar(epochs: int) -> Iterator[Callable[[Epoch], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = (
        "epoch",
        MofNCompleteColumn(),
        BarColumn(),
        TimeRemainingColumn(),
        "{task.description}",
    )
    console = Console(stderr=True)
    with Progress(*columns, console=console, redirect_stdout=False, redirect_stderr=False) as bar:
        task = bar.add_task("", total=epochs)

        def show(epoch: Epoch) -> None:
            text = f"loss {epoch.loss:.4g}"
            if epoch.validation_error is not None:
                text += f", validation error {epoch.validation_error:.4f}"
            bar.update(task, completed=epoch.number, description=text)

        yield show
