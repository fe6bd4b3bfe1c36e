"""Searches a model's settings with Optuna, on validation rows only."""

import ast
import contextlib
import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastrec.cluster.tasks import spread
from fastrec.data.ratings import Ratings
from fastrec.errors import DivergenceError, SettingError, extra
from fastrec.evaluation.journal import Journal, unusable
from fastrec.io.convert import as_ratings
from fastrec.models.base import Model
from fastrec.models.registry import create
from fastrec.settings import COUNT, Search
from fastrec.training.loop import Epoch
from fastrec.training.validation import hold_out

_NEVER = 10**9


@dataclass(frozen=True)
class Trial:
    number: int  # from 0, which has the default settings
    settings: dict[str, Any]
    validation_error: float | None  # None if it was pruned or diverged


@dataclass(frozen=True)
class Tuning:
    """What `tune` found. `model` is unfitted, and has the best settings."""

    model: Model
    best: Trial
    trials: list[Trial]


def _suggest(trial: Any, name: str, search: Search, usual: Any) -> Any:
    if search.options:
        return trial.suggest_categorical(name, search.options)
    low, high = (end * usual if search.is_relative else end for end in search.ends)
    return float(f"{trial.suggest_float(name, low, high, log=low > 0):.3g}")


@dataclass(frozen=True, eq=False)
class _Objective:
    model: Model
    usual: dict[str, Any]
    rows: tuple[Ratings, Ratings]

    def space(self) -> dict[str, Search]:
        """Without what the user has set, and what this objective does not use."""
        own, defaults = self.model.get_params(), type(self.model)().get_params()
        return {
            name: search
            for name, search in self.model.search_space.items()
            if name in own
            and own[name] == defaults[name]
            and (self.usual[name] or not search.is_relative)
        }

    def run(self, earlier: list[Any], number: int) -> Any:
        """One trial, which depends on its arguments alone and so can run anywhere."""
        optuna = extra("optuna", "tune")
        with _quiet(optuna):
            study = optuna.create_study(
                sampler=optuna.samplers.TPESampler(seed=(self.model.seed + number) % 2**32),
                pruner=optuna.pruners.MedianPruner(),
            )
            study.add_trials(earlier)
            study.optimize(lambda trial: self._error(trial, number), 1, catch=DivergenceError)
        return study.trials[-1]

    def _error(self, trial: Any, number: int) -> float:
        space = self.space() if number else {}
        settings = {name: _suggest(trial, name, space[name], self.usual[name]) for name in space}
        trial.set_user_attr("settings", settings)

        def prune(epoch: Epoch) -> None:
            trial.report(epoch.validation_error, epoch.number)
            # The rate falls to the end, so the first epochs say little about the last.
            if 3 * epoch.number > epoch.epochs > epoch.number and trial.should_prune():
                raise extra("optuna", "tune").TrialPruned

        model = self.model.clone(**settings, patience=_NEVER)
        model.fit(self.rows[0], validation=self.rows[1], callback=prune)
        return model.fitted.validation_errors[-1]  # a fit without validation ends there


@contextlib.contextmanager
def _quiet(optuna: Any) -> Iterator[None]:
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.CRITICAL)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(before)


def _open_study(optuna: Any, path: str | os.PathLike[str] | None, subject: dict[str, Any]) -> Any:
    try:
        storage = None if path is None else optuna.storages.JournalStorage(Journal(Path(path)))
        study = optuna.create_study(storage=storage, study_name="fastrec", load_if_exists=True)
    except SettingError:
        raise
    except (ValueError, KeyError):
        raise unusable(path) from None
    if not study.user_attrs:
        study.set_user_attr("subject", repr(subject))
    if ast.literal_eval(study.user_attrs["subject"]) != subject:
        raise SettingError(f"{path} holds a study of other data or settings; name another file")
    return study


def _summary(number: int, trial: Any) -> Trial:
    error = trial.value if trial.state.name == "COMPLETE" else None
    return Trial(number, trial.user_attrs["settings"], error)


def tune(
    model: Model | str,
    data: Any,
    *,
    trials: int = 30,
    validation: Any = 0.1,
    study: str | os.PathLike[str] | None = None,
    callback: Callable[[Trial], object] | None = None,
    client: Any = None,
) -> Tuning:
    """Try `trials` settings from `model.search_space`, of which the first is the default.

    Settings that `model` has been given stay fixed. `validation` is a fraction of `data` or more
    ratings. With a file as `study`, a later call goes on from the trials that it holds.
    With a Dask `client`, its workers run several trials at once.
    """
    optuna = extra("optuna", "tune")
    model = create(model) if isinstance(model, str) else model.clone()
    COUNT.check("trials", trials)
    model.check_can_fit()
    training, held_out = hold_out(as_ratings(data), validation, model.seed)
    rows = training, as_ratings(held_out)
    objective = _Objective(
        model.clone(threads=1) if client else model, model.settings_for(training), rows
    )
    if not objective.space():
        raise SettingError(f"{model.name} has no setting left to tune")
    subject = model.clone(threads=None).stored_params() | {"model": model.name}
    with _quiet(optuna):
        record = _open_study(optuna, study, subject | {"rows": [each.digest() for each in rows]})
        # A job is made when there is room for it, and so knows every trial that has ended.
        numbers = range(len(record.trials), trials)
        jobs = ((record.trials, number) for number in numbers)
        for number, trial in zip(
            numbers, spread(client, _Objective.run, objective, jobs), strict=True
        ):
            record.add_trial(trial)
            if callback:
                callback(_summary(number, trial))
    done = [_summary(number, trial) for number, trial in enumerate(record.trials)]
    best = min(done, key=lambda t: math.inf if t.validation_error is None else t.validation_error)
    if best.validation_error is None:
        raise DivergenceError("every trial diverged; lower --learning-rate (learning_rate=)")
    return Tuning(model.clone(**best.settings), best, done)
