"""How well a model, or a table of lists, predicts and ranks rows that it has not seen."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fastrec.data.ids import Labels, Vocabulary
from fastrec.data.inputs import RatingsLike
from fastrec.data.ratings import Ratings
from fastrec.data.training_data import TrainingData
from fastrec.errors import DataError, FastrecWarning, SettingError
from fastrec.evaluation.lists import NO_USER_LISTED, ListsLike, ListTable
from fastrec.io.convert import as_ratings
from fastrec.kernels.layout import FloatVector, Indices
from fastrec.metrics import list_metrics
from fastrec.models.base import Model
from fastrec.models.popular import Popular
from fastrec.serving.codes import Ids
from fastrec.serving.popularity import PopularityScorer
from fastrec.serving.top_n import Ranker, RecommendOptions
from fastrec.settings import COUNT, Settings, real, several
from fastrec.training.validation import HeldOut, Relevant, as_held_out, threshold_for

Lengths = int | Sequence[int] | None  # the argument `k`
Measures = dict[str, float]

THRESHOLD = real("a number", lambda value: bool(np.isfinite(value)))
_USUAL_LENGTH = 10
_ABOVE_ZERO = float(np.finfo(np.float32).tiny)
_MOST_RANKED_CELLS = 2e10  # test users × items; beyond it a rating model ranks only if k is given


def evaluate(
    model: Model | ListsLike,
    test: RatingsLike,
    *,
    k: Lengths = None,
    relevant: float | None = None,
    popularity: float | None = None,
    include_seen: bool | None = None,
    train: RatingsLike | None = None,
) -> dict[str, float]:
    """Measure a fitted model, or the lists of any library, on held-out ratings or events.

    Parameters
    ----------
    model : Model or DataFrame
        A subclass's own `predict` and `recommend` are what is measured. A table of lists has the
        columns `user`, `rank` and `item`, with ranks from 1 or from 0.
    test : Ratings, or anything that `fit` takes
        Every row counts for the errors. One with an unseen id is scored by its features or the
        fallback. Lists are measured for the users with a relevant pair; for events, only for
        those of them who have training rows or features.
    k : int or sequence of int, optional
        The length of the lists, which rank the whole catalogue: 10, or 0 for none. With several,
        the names of the measures end in the length, as in `ndcg@5`.
    relevant : float, optional
        The least rating, or total weight of a pair's events, that counts as a hit. By default,
        the top quarter of the scale does, and for events every total above 0.
    popularity : float, optional
        As for `recommend`.
    include_seen : bool, optional
        Whether lists may repeat what a user had in training. If not, such pairs are not relevant.
        By default, the model's setting.
    train : Ratings, or anything that `fit` takes, optional
        For a table of lists: the rows that they were made from. The lists are then measured as a
        model's are, and a missing one is empty. Without it, users who have no list are left out,
        the scale is that of `test`, and there is no coverage and no baseline.

    Returns
    -------
    dict
        `rmse` and `mae`, if the model predicts ratings and `test` has ratings or weights.
        `precision`, `recall`, `ndcg`, `map`, `hit_rate`, `mrr` and `coverage`, and the same with
        `popularity_` in front for the list of `popular`: the items most often liked, or where
        the data has times, liked lately. What those rest on: `users`,
        `relevant_rows` (a pair counts once), `threshold`, `left_out_seen` (pairs) and
        `left_out_users`. `rows`, and how many of them are `unseen`, `unseen_users` and
        `unseen_items`.

    Examples
    --------
    >>> train, test = fastrec.synthetic_ratings().split(0.1)
    >>> fastrec.evaluate(fastrec.BiasedSVD().fit(train), test)["rmse"] < 0.7
    True
    """
    lengths = _lengths(k)
    if relevant is not None:
        THRESHOLD.check("relevant", relevant)
    if not isinstance(model, Model):
        if popularity is not None or not lengths:
            raise SettingError("a table of lists takes no popularity, and needs a k above 0")
        train = None if train is None else as_ratings(train)
        test = as_held_out(test, train is not None and train.kind == "events")
        table = ListTable.of(model, test.columns)
        if train is not None:
            return _of_table(table, test, train, lengths, relevant, include_seen)
        if include_seen is False:
            raise SettingError("to leave out seen pairs, give the training rows: --train (train=)")
        return _of_table_alone(table, test, lengths, relevant)
    if train is not None:
        raise SettingError("--train (train=) is for a table of lists; a model has its own rows")

    ranker = model.ranker(max(lengths, default=1), popularity, include_seen=include_seen)
    data = ranker.predictor.data
    test = as_held_out(test, data.scale.of_events)
    held_out = HeldOut.of(test, data, ranker.options.include_seen)
    is_rated = not ranker.predictor.ranks and test.rated
    result = _errors(model, ranker, held_out) if is_rated else {}
    is_affordable = (
        len(held_out.users.codes) * len(data.items) <= _MOST_RANKED_CELLS and data.has_history
    )
    if lengths and (k is not None or not result):
        data.require_history("measuring lists")
    if not lengths and not result:
        raise DataError("there is nothing to measure: there are no ratings to predict, and k is 0")
    if lengths and (k is not None or is_affordable or not result):
        wanted = _relevant(ranker, held_out, relevant)
        if len(wanted.users) or not result:
            _require_some(wanted)
            given = {"popularity": popularity, "include_seen": include_seen}
            lists = _lists(model, ranker, held_out, wanted, given)
            result |= _measures(lists, wanted, len(data.items), lengths)
            result |= _baseline(model, ranker, held_out, wanted, lengths)
        result |= wanted.basis()
    return result | _row_counts(test, held_out, data)


def _lengths(k: Lengths) -> list[int]:
    """The distinct lengths in rising order. There are none for 0."""
    if k is None:
        return [_USUAL_LENGTH]
    given = list(k) if isinstance(k, list | tuple | range | np.ndarray) else [k]
    if given == [0]:
        return []
    if len(given) == 1:
        COUNT.check("k", given[0])
    several(COUNT).check("k", given)
    return sorted(set(np.array(given).tolist()))


def _row_counts(test: Ratings, held_out: HeldOut, data: TrainingData) -> Measures:
    users = np.repeat(held_out.users.codes < 0, test.by_user.row_counts())
    codes = held_out.items.codes
    items = ((codes < 0) | (data.item_counts[codes.clip(0)] == 0))[test.by_user.indices]
    unseen = {"unseen": users | items, "unseen_users": users, "unseen_items": items}
    return {"rows": len(users)} | {name: int(rows.sum()) for name, rows in unseen.items()}


def _errors(model: Model, ranker: Ranker, held_out: HeldOut) -> dict[str, float]:
    if model.overrides("predict"):
        test = held_out.ratings
        users, items = test.users.labels[test.user_codes], test.items.labels[test.item_codes]
        with warnings.catch_warnings(action="ignore", category=FastrecWarning):  # of unseen ids
            errors: FloatVector = np.asarray(model.predict(users, items)) - test.values
    else:
        errors = held_out.residuals(ranker.predictor, model.open_device())
    return {"rmse": float(np.sqrt(np.mean(errors**2))), "mae": float(np.mean(np.abs(errors)))}


def _relevant(ranker: Ranker, held_out: HeldOut, least: float | None) -> Relevant:
    threshold = threshold_for(held_out.ratings, ranker.predictor.data.scale, least)
    return held_out.relevant(threshold, ranker.predictor.history)


def _require_some(relevant: Relevant) -> None:
    if not len(relevant.users):
        raise DataError(f"there is nothing to measure: {relevant.why_none()}")


def _measures(lists: Indices, relevant: Relevant, catalogue: int, lengths: list[int]) -> Measures:
    at = {
        k: list_metrics(lists[:, :k], relevant.rows, relevant.items, catalogue, k) for k in lengths
    }
    if len(lengths) == 1:
        return {"k": lengths[0], **at[lengths[0]]}
    return {f"{name}@{k}": at[k][name] for name in at[lengths[0]] for k in lengths}


def _baseline(
    model: Model, ranker: Ranker, held_out: HeldOut, relevant: Relevant, lengths: list[int]
) -> Measures:
    """The measures of `popular`, for the same users and pairs."""
    predictor, data = ranker.predictor, ranker.predictor.data
    least = relevant.threshold
    if held_out.ratings.kind == "events":
        least = max(least, _ABOVE_ZERO)
    counted = predictor.fitted, predictor.history, len(data.items)
    scorer = PopularityScorer.of(*counted, predictor.half_life, least)
    options = RecommendOptions(lengths[-1], include_seen=ranker.options.include_seen)
    popular = Ranker(replace(predictor, scorer=scorer, ranks=True), options)
    lists, _ = popular.lists(model.open_device(), held_out.users.take(relevant.users))
    measures = _measures(lists, relevant, len(data.items), lengths)
    return {f"popularity_{name}": value for name, value in measures.items() if name != "k"}


def _of_table(
    table: ListTable,
    test: Ratings,
    train: Ratings,
    lengths: list[int],
    least: float | None,
    include_seen: bool | None,
) -> Measures:
    """With the users, the pairs and the baseline that a model of `train` would have."""
    model = Popular().fit(train)
    ranker = model.ranker(lengths[-1], include_seen=include_seen)
    held_out = HeldOut.of(test, ranker.predictor.data, ranker.options.include_seen)
    # Another library may list items that have no training rows.
    catalogue = ranker.predictor.data.items.extended(table.items.labels)
    listable = replace(held_out, items=Ids(catalogue.lookup(test.items.labels)))
    _require_some(relevant := _relevant(ranker, listable, least))
    lists = table.lists(test.users.labels[relevant.users], catalogue, lengths[-1])
    result = _measures(lists, relevant, len(catalogue), lengths)
    result |= _baseline(model, ranker, held_out, _relevant(ranker, held_out, least), lengths)
    return result | relevant.basis() | _row_counts(test, held_out, ranker.predictor.data)


def _of_table_alone(
    table: ListTable, test: Ratings, lengths: list[int], least: float | None
) -> Measures:
    """For the users who have a list. The catalogue and what they have seen are not known."""
    users, items = table.users.lookup(test.users.labels), table.items.lookup(test.items.labels)
    held_out = HeldOut(test.pairs(), Ids(users), Ids(items))
    relevant = held_out.relevant(threshold_for(test, None, least), None, only_known=True)
    if not len(relevant.users) and relevant.left_out_users:
        raise DataError(NO_USER_LISTED)
    _require_some(relevant)
    lists = table.lists(test.users.labels[relevant.users], table.items, lengths[-1])
    result = _measures(lists, relevant, len(table.items), lengths) | relevant.basis()
    unknown = "coverage", "left_out_seen"
    return {key: result[key] for key in result if not key.startswith(unknown)} | {"rows": len(test)}


def _lists(
    model: Model, ranker: Ranker, held_out: HeldOut, relevant: Relevant, given: Settings
) -> Indices:
    """A row of item codes for each user with a relevant pair."""
    if not (model.overrides("recommend") or model.overrides("recommend_array")):
        return ranker.lists(model.open_device(), held_out.users.take(relevant.users))[0]
    users, items = held_out.ratings.users.labels[relevant.users], ranker.predictor.data.items
    options = {name: value for name, value in given.items() if value is not None}
    return _subclass_lists(model, items, users, ranker.options.n, options)


def _subclass_lists(
    model: Model, items: Vocabulary, users: Labels, k: int, options: Settings
) -> Indices:
    """From an overridden `recommend` or `recommend_array`."""
    with warnings.catch_warnings(action="ignore", category=FastrecWarning):  # of unseen users
        if not model.overrides("recommend"):
            return model.recommend_array(users, k, **options)[0]
        table = model.recommend(users, k, **options).groupby("user").head(k)
    lists = np.full((len(users), min(k, len(table))), -1, np.int32)
    places = Vocabulary(users).lookup(table["user"]), table.groupby("user").cumcount()
    lists[places] = items.lookup(table["item"])
    return lists
