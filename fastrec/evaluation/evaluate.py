"""How well a model predicts, and ranks, ratings that it has not seen."""

import warnings
from dataclasses import replace

import numpy as np

from fastrec.data.ids import Labels, Vocabulary
from fastrec.data.inputs import RatingsLike
from fastrec.errors import DataError, FastrecWarning
from fastrec.io.convert import as_ratings
from fastrec.kernels.layout import FloatVector, Indices
from fastrec.metrics import list_metrics
from fastrec.models.base import Model
from fastrec.models.popular import PopularityScorer
from fastrec.serving.top_n import Ranker, RecommendOptions
from fastrec.settings import COUNT, Settings, real
from fastrec.training.validation import HeldOut

_MOST_RANKED_CELLS = 2e10  # test users × items; beyond it a rating model ranks only if k is given
_FINITE = real("a number", lambda value: bool(np.isfinite(value)))


def evaluate(
    model: Model,
    test: RatingsLike,
    *,
    k: int | None = None,
    relevant: float | None = None,
    popularity: float | None = None,
) -> dict[str, float]:
    """Measure a fitted model on ratings that it has not seen.

    Parameters
    ----------
    model : Model
        A subclass's own `predict` and `recommend` are what is measured.
    test : Ratings, or anything that `fit` takes
        Every row counts. One with an unseen id is scored by its features or the fallback.
    k : int, optional
        The length of the lists, which rank all unrated items: 10, or 0 for none.
    relevant : float, optional
        The least rating that counts as a hit. By default, the top quarter of the scale does.
    popularity : float, optional
        As for `recommend`.

    Returns
    -------
    dict
        `rmse` and `mae`, unless the model ranks. `precision`, `recall`, `ndcg`, `map` and
        `coverage`, and the same with `popularity_` in front for the items most often liked. `rows`,
        and how many of them are `unseen`, `unseen_users` and `unseen_items`.

    Examples
    --------
    >>> train, test = fastrec.synthetic_ratings().split(0.1)
    >>> fastrec.evaluate(fastrec.BiasedSVD().fit(train), test)["rmse"] < 0.7
    True
    """
    if k not in (None, 0):
        COUNT.check("k", k)
    ranker = model.ranker(k or 10, popularity)
    data = ranker.predictor.data
    held_out = HeldOut.of(as_ratings(test), data, ranker.options.include_seen)
    is_rated = not ranker.predictor.ranks and held_out.ratings.rated
    result = _errors(model, ranker, held_out) if is_rated else {}
    is_affordable = len(held_out.users.codes) * len(data.items) <= _MOST_RANKED_CELLS
    if k or (k is None and (is_affordable or not result)):
        relevant = data.scale.liked if relevant is None else relevant
        _FINITE.check("relevant", relevant)
        result |= _list_measures(model, ranker, held_out, relevant, popularity)
    if not result:
        raise DataError("there is nothing to measure: no held-out rating is relevant, or k is 0")
    users = np.repeat(held_out.users.codes < 0, held_out.ratings.by_user.row_counts())
    items = (held_out.items.codes < 0)[held_out.ratings.by_user.indices]
    unseen = {"unseen": users | items, "unseen_users": users, "unseen_items": items}
    return result | {"rows": len(users)} | {name: int(rows.sum()) for name, rows in unseen.items()}


def _errors(model: Model, ranker: Ranker, held_out: HeldOut) -> dict[str, float]:
    if model.overrides("predict"):
        test = held_out.ratings
        users, items = test.users.labels[test.user_codes], test.items.labels[test.item_codes]
        with warnings.catch_warnings(action="ignore", category=FastrecWarning):  # of unseen ids
            errors: FloatVector = np.asarray(model.predict(users, items)) - test.values
    else:
        errors = held_out.residuals(ranker.predictor, model.open_device())
    return {"rmse": float(np.sqrt(np.mean(errors**2))), "mae": float(np.mean(np.abs(errors)))}


def _list_measures(
    model: Model, ranker: Ranker, held_out: HeldOut, least: float, popularity: float | None
) -> dict[str, float]:
    predictor, k, device = ranker.predictor, ranker.options.n, model.open_device()
    if not len((relevant := held_out.relevant(least)).users):
        return {}
    if model.overrides("recommend") or model.overrides("recommend_array"):
        users = held_out.ratings.users.labels[relevant.users]
        lists = _subclass_lists(model, predictor.data.items, users, k, popularity)
        own = list_metrics(lists, relevant.rows, relevant.items, len(predictor.data.items), k)
    else:
        own = held_out.list_metrics(ranker, device, relevant)
    scorer = PopularityScorer.of(predictor.data, predictor.history, least)
    options = RecommendOptions(k, include_seen=held_out.include_seen)
    popular = Ranker(replace(predictor, scorer=scorer, ranks=True, offsets={}), options)
    baseline = held_out.list_metrics(popular, device, relevant)
    return {"k": k, **own, **{f"popularity_{name}": baseline[name] for name in baseline}}


def _subclass_lists(
    model: Model, items: Vocabulary, users: Labels, k: int, popularity: float | None
) -> Indices:
    """A row of item codes for each user, from an overridden `recommend` or `recommend_array`."""
    options: Settings = {} if popularity is None else {"popularity": popularity}
    with warnings.catch_warnings(action="ignore", category=FastrecWarning):  # of unseen users
        if not model.overrides("recommend"):
            return model.recommend_array(users, k, **options)[0]
        table = model.recommend(users, k, **options).groupby("user").head(k)
    lists = np.full((len(users), min(k, len(table))), -1, np.int32)
    places = Vocabulary(users).lookup(table["user"]), table.groupby("user").cumcount()
    lists[places] = items.lookup(table["item"])
    return lists
