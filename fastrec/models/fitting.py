"""`fit`, and its steps around a model's hooks."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from numpy.typing import ArrayLike

from fastrec.cluster.reading import on_cluster, wants_cluster
from fastrec.data import splits
from fastrec.data.ids import Side
from fastrec.data.inputs import Client, ClusterSource, FeaturesOption, PathLike
from fastrec.data.ratings import RatingSet
from fastrec.data.training_data import TrainingData
from fastrec.devices import thread_count, thread_limit
from fastrec.errors import SettingError
from fastrec.io.convert import as_ratings, counts_as_ratings
from fastrec.models.axes import id_axes
from fastrec.models.methods.scikit_learn import rows_of
from fastrec.settings import Settings, plain
from fastrec.storage.fitted import Fitted, Parts, members_of, misfits
from fastrec.training.checkpoint import Progress
from fastrec.training.loop import Epoch, Monitor
from fastrec.training.memory import require
from fastrec.training.validation import HeldOut, Validation, hold_out, usual_split
from fastrec.training.warm_start import WarmStart

if TYPE_CHECKING:
    from fastrec.models.base import Model

MOST_FETCHED_HISTORY = 20_000_000  # ratings; a larger history stays on its cluster, or in shards
MOST_AT_ONCE = 4  # small fits; each then has a quarter of the threads


def fit[AnyModel: Model](
    self: AnyModel,
    data: ClusterSource,
    y: ArrayLike | None = None,
    *,
    user_features: FeaturesOption = None,
    item_features: FeaturesOption = None,
    validation: Validation | None = None,
    split: str | None = None,
    callback: Callable[[Epoch], object] | None = None,
    progress: bool = False,
    checkpoint: PathLike | None = None,
    resume: bool = False,
    warm_start: Model | None = None,
    client: Client | None = None,
) -> AnyModel:
    """Learn from ratings. A fit that fails leaves the model as it was.

    Parameters
    ----------
    data : Ratings, DataFrame, sparse matrix or tuple of arrays
        The arrays are users, items, and any ratings and times.
    y : array, optional
        The ratings, as scikit-learn passes them. `data` then has two columns: users and items.
    user_features, item_features : DataFrame, matrix, path or False, optional
        A DataFrame is indexed by id. False ignores those that came with `data`.
    validation : float, int, date or ratings, optional
        What to hold out of `data`, as `test` in `Ratings.split`, or more ratings. The best
        epoch on them is kept.
    split : {"random", "user", "time", "last"}, optional
        How to hold it out, as `by` there. By default at random, or as the setting `split` says.
    callback : callable, optional
        Is given each `Epoch`, and stops the fit by returning True. A closed form has none.
    progress : bool
        Show a bar on standard error.
    checkpoint : path, optional
        A folder in which to keep the fit's state between epochs.
    resume : bool
        Go on from the state in `checkpoint`, if there is one.
    warm_start : Model, optional
        A fitted model of the same kind, such as last night's. Its arrays start this fit, which by
        default then takes far fewer epochs, and it keeps what that one chose on validation rows.
    client : dask.distributed.Client, optional
        Keep the ratings on its workers. `data` may then be a Dask DataFrame or a path.

    Returns
    -------
    self

    Examples
    --------
    >>> fastrec.BiasedSVD().fit((["ann", "ann", "bo"], [1, 2, 1], [5, 3, 4])).scale_
    (3.0, 5.0)
    """
    data = data if y is None else rows_of(data, y)
    features, is_spread = (user_features, item_features), wants_cluster(client, data)
    is_given = any(each is not None and each is not False for each in features)
    self.check_can_fit(features=is_given, cluster=is_spread)
    if split is not None:
        splits.KIND.check("split", split)
    if resume and checkpoint is None:
        raise SettingError("--resume (resume=) needs the folder of --checkpoint (checkpoint=)")
    earlier = None if warm_start is None else _earlier_fit(self, warm_start)
    folder = None if checkpoint is None else Path(checkpoint).expanduser()
    with thread_limit(self.threads):
        only_rates = self.only_rates()
        if is_spread:
            ratings: RatingSet = on_cluster(client, data, only_rates)
        else:
            ratings = counts_as_ratings(as_ratings(data)) if only_rates else as_ratings(data)
        monitor = Monitor(callback, progress, folder, resume, earlier)
        fitted = self._fit(ratings.with_features(*features), validation, split, monitor)
    return self._adopt(with_small_history_fetched(fitted))


def is_small(ratings: RatingSet) -> bool:
    """Whether a fit of them is too short to keep many threads busy, and needs little memory."""
    matrix = ratings.by_user
    return bool(matrix.local) and matrix.entries <= 1_000_000 and min(matrix.shape) <= 5000


def fits_at_once(models: Iterable[Model], ratings: RatingSet) -> int:
    """How many fits of these models to run side by side."""
    threads = (thread_count(each.threads) if each.device == "cpu" else 1 for each in models)
    is_tiny = ratings.by_user.entries < 10_000  # most of such a fit holds Python's lock
    return min(MOST_AT_ONCE, *threads) if is_small(ratings) and not is_tiny else 1


def _earlier_fit(model: Model, earlier: object) -> Fitted:
    if not hasattr(type(earlier), "fitted"):
        raise SettingError(f"warm_start must be a fitted model, not {earlier!r}; see fastrec.load")
    fitted = cast("Model", earlier).fitted
    if fitted.model != model.name:
        raise SettingError(f"{model.name} cannot start from a fit of {fitted.model}")
    given, before = plain(model.stored_params()), plain(fitted.given)
    for name in ("members", "weights"):
        if given.get(name) not in (None, before.get(name)):
            raise SettingError(f"the warm start has other {name}; fit without it to change them")
    return fitted


def require_alike(plan: Model, earlier: Fitted) -> None:
    """Refuse a warm start whose arrays mean something else."""
    own = plan.get_params()
    for name in own.keys() & earlier.settings.keys() & {"objective", *plan.form}:
        if own[name] != (before := earlier.settings[name]):
            raise SettingError(f"the warm start has {name}={before!r}, and this fit {own[name]!r}")


def warm_start_for(plan: Model, data: TrainingData, earlier: Fitted) -> WarmStart:
    sides = {name: side for side in Side for name, axis in id_axes(plan, data, side) if not axis}
    return WarmStart.of(earlier, data, sides)


def choices(model: Model, settings: Settings) -> Settings:
    """Those of a fit's `settings` that it may have chosen on validation rows."""
    names = {*model.validated, "popularity_weight", "recency"} & settings.keys()
    return {name: settings[name] for name in names}


def fit_single(
    self: Model,
    ratings: RatingSet,
    validation: Validation | None,
    split: str | None,
    monitor: Monitor,
) -> Fitted:
    """Holds out any validation rows, chooses the settings that are open, and trains."""
    has_split = "split" in self.get_params()
    if split and validation is None and not has_split:
        raise SettingError("split needs validation, which says how much to hold out")
    split = split or self.get_params().get("split")
    is_log = ratings.kind == "events" and not self.only_rates()
    own_split = split or usual_split(
        is_log, ratings.entry_times() if is_log else None, ratings.by_user
    )
    is_by_pairs = not (self.needs_events or self.include_seen or own_split in splits.ORDERED)
    if is_by_pairs and validation is None and not self.only_rates():
        ratings = ratings.strengths()  # once, for all of the steps below
    training, checks = ratings, None
    if validation is not None:
        training, checks = hold_out(ratings, validation, self.seed, split or "random")
    asked = self.clone(split=split) if has_split else self
    if earlier := monitor.warm_start:
        kept = choices(self, earlier.settings).items()
        asked = asked.clone(**{name: own for name, own in kept if getattr(asked, name) is None})
    plan = asked.resolved(data := self.training_data(training))
    if earlier:
        require_alike(plan, earlier)
        shorter = plan._warm_defaults().items()
        plan.set_params(**{name: own for name, own in shorter if getattr(asked, name) is None})
    if plan.device == "cpu":  # a GPU refuses by itself
        subject = f"{plan.name} on {len(data.users):,} users and {len(data.items):,} items"
        remedy = ", or ".join([*plan._lighter(), "keep fewer ids with --core"])
        require(plan.memory(data), subject, remedy)
    if has_split:
        plan.set_params(split=plan.get_params()["split"] or own_split)
    if not (plan.validated or earlier):
        plan.set_params(**self._validated(training, data, own_split))
    if checks and has_split:
        data = data.with_history_of(training)  # with the times, by which it may score them
    held_out = HeldOut.of(checks, data, self.include_seen) if checks else None
    learned, progress = plan._train(data, training, held_out, monitor)
    data = data.with_history_of(ratings)  # what a user has rated is not listed, held out or not
    record = progress.losses, progress.validation_errors, progress.best_epoch
    return Fitted(self.name, self.stored_params(), plan.stored_params(), data, learned, *record)


def solve(
    self: Model, data: TrainingData, ratings: RatingSet, checks: HeldOut | None, monitor: Monitor
) -> tuple[Parts, Progress]:
    """Trains a closed form. A number that `_learn` returns as "loss" goes to `loss_history_`."""
    learned, progress = dict(self._learn(data)), Progress()
    if "loss" in learned:
        progress.losses.append(float(learned.pop("loss")))
    if wrong := misfits(learned, self._shapes(data)):
        raise TypeError(f"{type(self).__name__}._learn and _shapes disagree on {wrong}")
    for name, member in members_of(learned).items():
        if member.data.users is not data.users:  # a file holds one set of ids for all its models
            raise TypeError(f"the model {name!r} must be fitted on data.to_ratings()")
    if checks:
        error = checks.error(self._predictor(data, learned), self.open_device())
        progress.validation_errors.append(error)
    return learned, progress


def with_small_history_fetched(fitted: Fitted) -> Fitted:
    """So that a model that was fitted on a cluster outlives it."""
    history = fitted.data.history
    if history.local or history.entries > MOST_FETCHED_HISTORY:
        return fitted
    fetched = history.row_range(0, history.shape[0])
    return replace(fitted, data=replace(fitted.data, history=fetched))
