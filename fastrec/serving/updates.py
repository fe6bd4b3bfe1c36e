"""Takes new ratings into a fitted model. The model as it was stays whole, for whoever reads it."""

from dataclasses import replace

import numpy as np

from fastrec.data.ids import Side
from fastrec.data.inputs import RatingsLike
from fastrec.data.ratings import Ratings
from fastrec.data.training_data import TrainingData
from fastrec.errors import DataError, counted, warn
from fastrec.io.convert import as_ratings, counts_as_ratings
from fastrec.kernels import cpu
from fastrec.kernels.layout import FloatVector, Indices, Integers
from fastrec.serving.codes import Ids
from fastrec.serving.history import EMPTY, History, merged
from fastrec.serving.predictor import Predictor
from fastrec.serving.scorer import Change, updated_scorer, vectors_of
from fastrec.storage.fitted import Updates

UPDATED_COUNTS = "updated item counts"  # in the summary of a model without its history


def _groups(own: Indices, others: Indices) -> dict[int, Integers]:
    """For each code in `own`, its positions, in the rising order of `others`."""
    order = np.lexsort((others, own))
    codes, starts = np.unique(own[order], return_index=True)
    return dict(zip(codes.tolist(), np.split(order, starts[1:]), strict=False))


def _held(history: History, user: int, items: Indices) -> tuple[FloatVector, FloatVector]:
    """The user's present value for each of the rising `items`, or 0, and its time, or NaN."""
    values, times = np.zeros(len(items), np.float32), np.full(len(items), np.nan)
    codes, own_values = history.row(user)
    _, asked, own = np.intersect1d(items, codes, return_indices=True)
    values[asked], times[asked] = own_values[own], history.times(user)[own]
    return values, times


def _newer_rows(model: Predictor, users: Indices, items: Indices, times: FloatVector) -> Integers:
    """The rows that are not older than the model's rating of their pair."""
    history, is_newer = model.history, np.ones(len(users), bool)
    fit = history.fitted_times
    for user, rows in _groups(users, items).items():
        _, held = _held(history, user, items[rows])
        is_newer[rows] = ~(times[rows] < held)
        if fit and fit.values is None:
            is_open = np.isnan(held) & (times[rows] < fit.latest)
            if len(both := np.intersect1d(items[rows][is_open], history.fitted_row(user)[0])):
                raise DataError(
                    f"user {str(model.data.users.labels[user])!r} has rated item "
                    f"{str(model.data.items.labels[both[0]])!r} before, and a model that a cluster "
                    "read cannot tell which rating is the later; leave out the rows that are older "
                    "than the fit, or their times with --time-column none (time=)"
                )
    if older := len(users) - int(is_newer.sum()):
        warn(f"left out {counted(older, 'rating')} older than the model's for the same pair")
    return np.flatnonzero(is_newer)


def updated(before: Predictor, rows: RatingsLike) -> Predictor:
    """A rating replaces its pair's earlier one, and events add up. An undated row is given now."""
    data, history = before.data, before.history
    if data.scale.of_events:
        ratings = as_ratings(rows, kind="events").strengths()
    else:
        ratings = counts_as_ratings(as_ratings(rows)).pairs()
    matrix, dated = ratings.by_user, ratings.entry_times()
    ids = data.users.extended(ratings.users.labels), data.items.extended(ratings.items.labels)
    users = ids[0].lookup(ratings.users.labels)[matrix.entry_rows()]
    items, values = ids[1].lookup(ratings.items.labels)[matrix.indices], _values(ratings, data)
    times = np.full(len(users), history.now if history.now > -np.inf else np.nan)
    if dated and dated.values is not None:
        times = np.where(np.isnan(dated.values), times, dated.values)
    if data.scale.of_events:
        for user, own in _groups(users, items).items():
            strengths, latest = _held(history, user, items[own])
            values[own] += strengths
            times[own] = np.fmax(times[own], latest)
    elif dated:
        kept = _newer_rows(before, users, items, times)
        users, items, values, times = users[kept], items[kept], values[kept], times[kept]
    elif ratings.time_problem and any(
        np.isin(items[own], history.row(user)[0]).any()
        for user, own in _groups(users, items).items()
    ):
        raise DataError(ratings.time_problem)
    return _merged_in(
        before, replace(data, users=ids[0], items=ids[1]), (users, items, values, times)
    )


def _values(pairs: Ratings, data: TrainingData) -> FloatVector:
    """A copy of the values of `pairs`, once it is clear that they suit the model's data."""
    values = pairs.by_user.values
    if pairs.rated or data.scale.of_events:
        data.scale.check(values)
        return values.copy()
    if not data.implicit:
        raise DataError("the model was fitted on ratings, and these rows have no rating column")
    return np.ones_like(values)


def _merged_in(
    before: Predictor,
    data: TrainingData,
    rows: tuple[Indices, Indices, FloatVector, FloatVector],
    saved: Updates | None = None,
) -> Predictor:
    """With these users, items, ratings and times. `data` has all ids, and the counts of before."""
    (users, items, values, times), history = rows, before.history
    counts = np.pad(data.item_counts, (0, len(data.items) - len(data.item_counts)))
    now, changed, dated = float(np.fmax.reduce(times, initial=history.now)), {}, {}
    for user, own in _groups(users, items).items():
        old = history.row(user)
        changed[user] = merged(old, (items[own], values[own]))
        if now > -np.inf:
            dated[user] = merged((old[0], history.times(user)), (items[own], times[own]))[1]
        counts[changed[user][0]] += 1
        counts[old[0]] -= 1
    new = np.flatnonzero(items >= len(before.fitted.items))
    raters = before.raters | {
        item: merged(before.raters.get(item, EMPTY), (users[new[own]], values[new[own]]))
        for item, own in _groups(items[new], users[new]).items()
    }
    data = replace(data, item_counts=counts)
    history = replace(
        history,
        now=now,
        changed=history.changed | changed,
        changed_times=history.changed_times | dated,
    )
    change = Change(data, history, raters, users, items, saved.vectors if saved else None)
    with cpu.blas.one_blas_thread:
        scorer = updated_scorer(before.scorer, change)
    return replace(before.changed(data, scorer), history=history, raters=raters)


def snapshot(model: Predictor) -> Updates | None:
    """What `updated` has changed, for the model file."""
    if not model.history.changed:
        return None
    data, (users, rows) = model.data, model.history.changed_rows
    times = np.concatenate([*map(model.history.times, users.tolist())])
    items = np.arange(len(model.fitted.items), len(data.items), dtype=np.int32)
    vectors = (
        vectors_of(model.scorer, Side.USER, Ids(users)),
        vectors_of(model.scorer, Side.ITEM, Ids(items)),
    )
    return Updates(
        data.users, data.items, users, replace(rows, columns=len(data.items)), times, vectors
    )


def restored(fitted: Predictor, updates: Updates) -> Predictor:
    """The inverse of `snapshot`. Raises ValueError if the parts do not fit together."""
    data, rows = replace(fitted.data, users=updates.users, items=updates.items), updates.history
    users = updates.user_codes[rows.entry_rows()]
    if not data.has_history:
        changed = fitted.history.changed | dict.fromkeys(updates.user_codes.tolist(), EMPTY)
        fitted = replace(fitted, history=replace(fitted.history, changed=changed))
        data = replace(data, item_counts=data.summarised(UPDATED_COUNTS, lambda: data.item_counts))
    return _merged_in(fitted, data, (users, rows.indices, rows.values, updates.times), updates)
