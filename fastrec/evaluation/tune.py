"""Searches a model's settings with Optuna, on validation rows only."""

from __future__ import annotations

import ast
import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fastrec.cluster.tasks import spread
from fastrec.data import splits
from fastrec.data.inputs import Client, PathLike, RatingsLike
from fastrec.data.ratings import Ratings
from fastrec.devices import thread_count
from fastrec.errors import DivergenceError, SettingError, extra
from fastrec.evaluation.evaluate import THRESHOLD
from fastrec.evaluation.journal import Journal, unusable
from fastrec.io.convert import as_ratings
from fastrec.models.base import Model
from fastrec.models.fitting import MOST_AT_ONCE, fits_at_once, is_small
from fastrec.models.registry import create
from fastrec.settings import COUNT, Search, Settings
from fastrec.training.loop import Epoch
from fastrec.training.validation import HeldOut, Validation, hold_out, reaching

if TYPE_CHECKING:
    from optuna import Study
    from optuna.trial import BaseTrial, FrozenTrial

_STUDY = "fastrec"  # its name in the file
_NO_EARLY_STOPPING = 10**9  # as a patience


@dataclass(frozen=True)
class Trial:
    """One fit of a search.

    Attributes
    ----------
    number : int
        From 0, which has the default settings.
    settings : dict
        Those that the search chose.
    validation_error : float or None
        After the last epoch. None if the trial was pruned or diverged.
    """

    number: int
    settings: Settings
    validation_error: float | None


@dataclass(frozen=True)
class Tuning:
    """What `tune` found.

    Attributes
    ----------
    model : Model
        Unfitted, with the best settings.
    best : Trial
        The one with the lowest validation error.
    trials : list of Trial
        In order, with those of an earlier call on the same study.
    basis : dict
        For a model that ranks, what the errors rest on: `users`, `threshold` and the others
        that `evaluate` gives.
    """

    model: Model
    best: Trial
    trials: list[Trial]
    basis: dict[str, float]


@contextlib.contextmanager
def _quiet_optuna() -> Iterator[None]:
    from optuna import logging

    before = logging.get_verbosity()
    logging.set_verbosity(logging.CRITICAL)
    try:
        yield
    finally:
        logging.set_verbosity(before)


def _suggest(trial: BaseTrial, name: str, search: Search, default: float) -> object:
    if search.options:
        return trial.suggest_categorical(name, search.options)
    low, high = (end * default if search.is_relative else end for end in search.ends)
    return float(f"{trial.suggest_float(name, low, high, log=low > 0):.3g}")


@dataclass(frozen=True, eq=False)
class _Objective:
    model: Model
    resolved: Settings  # the model's settings, with the defaults for this data
    training: Ratings
    validation: Ratings

    def space(self) -> dict[str, Search]:
        """The model's search space, less what the user has set and what a fit would not use."""
        own, defaults = self.model.get_params(), type(self.model)().get_params()
        return {
            name: search
            for name, search in self.model.search_space.items()
            if name in own
            and own[name] == defaults[name]
            and (self.resolved[name] or not search.is_relative)
        }

    def run(self, earlier: list[FrozenTrial], number: int) -> FrozenTrial:
        """One trial, which depends on its arguments alone and so can run anywhere."""
        optuna = extra("optuna", "tune")
        with _quiet_optuna():
            study: Study = optuna.create_study(
                sampler=optuna.samplers.TPESampler(seed=(self.model.seed + number) % 2**32),
                pruner=optuna.pruners.MedianPruner(),
            )
            study.add_trials(earlier)
            study.optimize(lambda trial: self._error(trial, number), 1, catch=DivergenceError)
        return study.trials[-1]

    def _error(self, trial: BaseTrial, number: int) -> float:
        space = self.space() if number else {}
        settings = {key: _suggest(trial, key, space[key], self.resolved[key]) for key in space}
        trial.set_user_attr("settings", settings)

        def prune(epoch: Epoch) -> None:
            if epoch.validation_error is None:  # a member's epoch
                return
            trial.report(epoch.validation_error, epoch.number)
            # The learning rate decays over the whole fit, so the first third says little.
            if 3 * epoch.number > epoch.epochs > epoch.number and trial.should_prune():
                raise extra("optuna", "tune").TrialPruned

        model = self.model.clone(**settings, patience=_NO_EARLY_STOPPING)
        model.fit(self.training, validation=self.validation, callback=prune)
        return model.fitted.validation_errors[-1]  # not the best: the final fit runs every epoch


def _open_study(path: PathLike | None, subject: Settings) -> Study:
    """A new study, or the one in `path`, which must have the same data and settings: `subject`."""
    optuna = extra("optuna", "tune")
    try:
        storage = None if path is None else optuna.storages.JournalStorage(Journal(Path(path)))
        study: Study = optuna.create_study(storage=storage, study_name=_STUDY, load_if_exists=True)
    except SettingError:
        raise
    except (ValueError, KeyError):
        raise unusable(path) from None
    if not study.user_attrs:
        study.set_user_attr("subject", repr(subject))
    if ast.literal_eval(study.user_attrs["subject"]) != subject:
        raise SettingError(f"{path} holds a study of other data or settings; name another file")
    return study


def _for_lists(
    model: Model, training: Ratings, held_out: Ratings, least: float | None
) -> tuple[Ratings, dict[str, float]]:
    """The validation rows by which a fit applies the threshold `least`, and their basis."""
    data = model.training_data(training)
    if not model.ranks(data) and held_out.rated:
        if least is not None:
            raise SettingError(
                "--relevant (relevant=) needs --objective ranking; an RMSE has no threshold"
            )
        return held_out, {}
    if least is not None:
        THRESHOLD.check("relevant", least)
    rows = HeldOut.of(held_out, data, model.include_seen)
    relevant = rows.liked(data, least)
    if least is not None:  # a fit takes no threshold, but counts every row that has no rating
        below = np.flatnonzero(~reaching(rows.ratings, relevant.threshold))
        held_out = rows.ratings.without(below).amended(rated=False)
        held_out = held_out.amended(by_user=held_out.by_user.converted(np.ones_like))
    return held_out, relevant.basis()


def _summary(number: int, trial: FrozenTrial) -> Trial:
    error = trial.value if trial.state.name == "COMPLETE" else None
    return Trial(number, trial.user_attrs["settings"], error)


def tune(
    model: Model | str,
    data: RatingsLike,
    *,
    trials: int = 30,
    validation: Validation | None = None,
    split: str = "random",
    relevant: float | None = None,
    study: PathLike | None = None,
    callback: Callable[[Trial], object] | None = None,
    client: Client | None = None,
) -> Tuning:
    """Search `model.search_space` for the settings with the lowest validation error.

    It needs the extra `tune`.

    Parameters
    ----------
    model : Model or str
        Or its name. Settings that it has been given stay fixed.
    data : Ratings, or anything that `fit` takes
    trials : int
        How many fits in all. The first has the default settings.
    validation : float, int, date or ratings, optional
        What to hold out of `data`, as `test` in `Ratings.split`, or more ratings. By default a
        tenth, or by "last" one row of each user.
    split : {"random", "user", "time", "last"}
        How to hold it out, as `by` there.
    relevant : float, optional
        As for `evaluate`. It needs a model that ranks, whose error is 1 - nDCG@10.
    study : path, optional
        A file that keeps the trials. A later call goes on from those that it holds.
    callback : callable, optional
        Is given each `Trial` as it ends.
    client : dask.distributed.Client, optional
        Have its workers run several trials at once.

    Returns
    -------
    Tuning
        An unfitted `model` with the best settings, the `best` trial, and all `trials`.

    Examples
    --------
    >>> data = fastrec.synthetic_ratings(100, 80, 3000)
    >>> result = fastrec.tune("biased-svd", data, trials=3)
    >>> result.best.validation_error <= result.trials[0].validation_error
    True
    >>> model = result.model.fit(data)
    """
    extra("optuna", "tune")  # so that its absence is reported before any work
    model = create(model) if isinstance(model, str) else model.clone()
    COUNT.check("trials", trials)
    model.check_can_fit()
    if validation is None:
        validation = splits.usual_size(split)
    training, held_out = hold_out(as_ratings(data), validation, model.seed, split)
    held_out, basis = _for_lists(model, training, held_out, relevant)
    at_once = fits_at_once([model], training)
    to_fit = model.clone(threads=1 if client else thread_count(model.threads) // at_once)
    objective = _Objective(to_fit, model.settings_for(training), training, held_out)
    if not objective.space():
        raise SettingError(f"{model.name} has no setting left to tune")
    subject = model.clone(threads=None).stored_params()
    if not model.include_seen:
        del subject["include_seen"]  # so that a study from before that setting still resumes
    subject |= {"model": model.name, "rows": [training.digest(), held_out.digest()]}
    with _quiet_optuna():
        record = _open_study(study, subject)
        # Small fits go in rounds, whose trials do not see each other on any number of threads.
        size = trials if client else MOST_AT_ONCE if is_small(training) else 1
        remaining = range(len(record.trials), trials)
        for finished, group in itertools.groupby(remaining, lambda number: number - number % size):
            numbers = list(group)
            # On a cluster, a job is made when a worker has room, and sees all finished trials.
            jobs = ((record.trials[: None if client else finished], number) for number in numbers)
            results = spread(client, _Objective.run, objective, jobs, at_once)
            for number, trial in zip(numbers, results, strict=True):
                record.add_trial(trial)
                if callback:
                    callback(_summary(number, trial))
    done = [_summary(number, trial) for number, trial in enumerate(record.trials)]
    best = min(done, key=lambda t: math.inf if t.validation_error is None else t.validation_error)
    if best.validation_error is None:
        raise DivergenceError("every trial diverged; lower --learning-rate (learning_rate=)")
    return Tuning(model.clone(**best.settings), best, done, basis)
