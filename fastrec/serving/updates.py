"""Takes new ratings into a fitted model. The model as it was stays whole, for whoever reads it."""

from dataclasses import replace

import numpy as np

from fastrec.data.ratings import Ratings
from fastrec.errors import DataError, counted, warn
from fastrec.fitted import Updates
from fastrec.kernels import cpu
from fastrec.kernels.layout import Array
from fastrec.serving.codes import Ids
from fastrec.serving.history import EMPTY, Row, merged
from fastrec.serving.predictor import Predictor
from fastrec.serving.scorer import Change

_NO_TIMES: Row = EMPTY[0], np.empty(0)


def _rows(own: Array, others: Array, values: Array) -> dict[int, Row]:
    order = np.lexsort((others, own))
    codes, starts = np.unique(own[order], return_index=True)
    parts = zip(
        np.split(others[order], starts[1:]), np.split(values[order], starts[1:]), strict=True
    )
    return dict(zip(codes.tolist(), parts, strict=False))


def _at(row: Row, codes: Array) -> Array:
    """A row's value for each of the rising `codes`, or NaN."""
    values = np.full(len(codes), np.nan)
    _, asked, held = np.intersect1d(codes, row[0], assume_unique=True, return_indices=True)
    values[asked] = row[1][held]
    return values


def _held_times(model: Predictor, user: int, items: Array, given: Array) -> Array:
    """When the user's present ratings of these items were given; NaN for none, or undated."""
    held, times = _at(model.times.get(user, _NO_TIMES), items), model.fitted.times
    if times is None or user >= len(model.fitted.users):
        return held
    rated = model.history.fitted_row(user)[0]
    if times.values is not None:
        own = times.values[slice(*model.fitted.history.indptr[user : user + 2])]
        return np.fmax(held, _at((rated, own), items))
    if (is_open := np.isin(items, rated) & (given < times.latest)).any():
        data = model.data
        raise DataError(
            f"user {str(data.users.labels[user])!r} has rated item "
            f"{str(data.items.labels[items[is_open][0]])!r} before, and a model that a cluster "
            "read cannot tell which rating is the later; leave out the rows that are older than "
            "the fit, or their times with --time-column none (time=)"
        )
    return held


def _newer(
    model: Predictor, users: Array, items: Array, given: Array
) -> tuple[Array, dict[int, Row]]:
    """The rows that are not older than the model's rating of their pair, and their users' times."""
    is_newer, times = np.ones(len(users), bool), {}
    for user, (own, rows) in _rows(users, items, np.arange(len(users))).items():
        held = _held_times(model, user, own, given[rows])
        is_newer[rows] = kept = ~(given[rows] < held)
        times[user] = merged(
            model.times.get(user, _NO_TIMES), (own[kept], np.fmax(given[rows], held)[kept])
        )
    if older := len(users) - int(is_newer.sum()):
        warn(f"left out {counted(older, 'rating')} older than the model's for the same pair")
    return is_newer, times


def updated(before: Predictor, ratings: Ratings) -> Predictor:
    """A rating replaces an earlier one of its pair. An undated one counts as given now."""
    data = before.data
    if ratings.rated:
        data.scale.check(ratings.values)
    elif not data.implicit:
        raise DataError("the model was fitted on ratings, and these rows have no rating column")
    ids = data.users.extended(ratings.users.labels), data.items.extended(ratings.items.labels)
    (users, items), values, times = ratings.codes_in(*ids), ratings.values, dict[int, Row]()
    if ratings.timestamps is not None:
        is_newer, times = _newer(before, users, items, ratings.timestamps)
        users, items, values = users[is_newer], items[is_newer], values[is_newer]
    elif ratings.time_problem and _repeats_a_pair(before, users, items):
        raise DataError(ratings.time_problem)

    counts, rows = np.pad(data.item_counts, (0, len(ids[1]) - len(data.items))), {}
    for user, row in _rows(users, items, values).items():
        old = before.history.row(user)
        rows[user] = merged(old, row)
        counts[rows[user][0]] += 1
        counts[old[0]] -= 1
    is_new = items >= len(before.fitted.items)
    raters = {
        item: merged(before.raters.get(item, EMPTY), row)
        for item, row in _rows(items[is_new], users[is_new], values[is_new]).items()
    }
    change = Change(
        replace(data, users=ids[0], items=ids[1], item_counts=counts),
        replace(before.history, changed=before.history.changed | rows),
        before.raters | raters,
        users,
        items,
    )
    with cpu.blas.one_blas_thread:
        return before.after(change, before.form.updated(change), times)


def _repeats_a_pair(model: Predictor, users: Array, items: Array) -> bool:
    pairs = _rows(users, items, items).items()
    return any(np.isin(own, model.history.row(user)[0]).any() for user, (own, _) in pairs)


def snapshot(predictor: Predictor) -> Updates | None:
    """What `updated` has changed, for the model file."""
    if not predictor.history.changed:
        return None
    data, fitted, form = predictor.data, predictor.fitted, predictor.form
    codes, history = predictor.history.changed_rows
    times = np.full(history.entries, np.nan)
    for place, user in enumerate(codes.tolist()):
        if user in predictor.times:
            own = slice(*history.indptr[place : place + 2])
            times[own] = _at(predictor.times[user], history.indices[own])
    history = replace(history, columns=len(data.items))
    new = np.arange(len(fitted.items), len(data.items))
    vectors = form.vectors(0, Ids(codes)), form.vectors(1, Ids(new))
    return Updates(data.users, data.items, codes, history, times, *vectors)


def restored(before: Predictor, updates: Updates) -> Predictor:
    """The inverse of `snapshot`. Raises ValueError if the parts do not fit together."""
    data, fitted, codes, history = before.data, before.fitted, updates.user_codes, updates.history
    counts = history.column_counts()
    counts[: len(fitted.items)] += data.item_counts - before.history.rows(codes).column_counts()
    users, items, values = codes[history.entry_rows()], history.indices, history.values
    is_new, is_dated = items >= len(fitted.items), ~np.isnan(updates.times)
    change = Change(
        replace(data, users=updates.users, items=updates.items, item_counts=counts),
        replace(before.history, changed=before.history.changed | _rows(users, items, values)),
        before.raters | _rows(items[is_new], users[is_new], values[is_new]),
        users,
        items,
    )
    times = _rows(users[is_dated], items[is_dated], updates.times[is_dated])
    return before.after(change, before.form.restored(updates), times)
