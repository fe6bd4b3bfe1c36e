"""Items that have features and no ratings, and their place in the lists.

A guess from features is near the mean, so such an item would never beat the best of the rated ones,
and never get a rating. Their scores are therefore raised until they fill a set share of the lists.
"""

from dataclasses import replace

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.features import Features
from fastrec.data.ids import Side
from fastrec.data.inputs import FeaturesLike
from fastrec.data.training_data import TrainingData
from fastrec.devices import open_device
from fastrec.errors import DataError
from fastrec.io.features import as_features
from fastrec.kernels.layout import FloatMatrix, Indices, catalogue_width
from fastrec.serving.codes import Ids
from fastrec.serving.history import History
from fastrec.serving.predictor import Predictor
from fastrec.serving.query import Query
from fastrec.serving.scorer import BLOCK_CELLS, Described, ListsByFeatures, Scorer

_EXPOSURE, _MOST_PLACES = 0.5, 0.05  # they get half of their share of the catalogue, up to this
_USERS, _LISTED = 500, 10  # whose lists are measured, and their length
_MOST_BOOST = 1e4


def with_described(model: Predictor) -> Predictor:
    """With a code and scores for each item that has features and no ratings."""
    data, features, scorer = model.data, model.data.features[Side.ITEM], model.scorer
    if not (features and isinstance(scorer, ListsByFeatures)):
        return model
    rows = np.flatnonzero(model.fitted.items.lookup(features.ids.labels) < 0)
    if not len(rows):
        return model
    labels, ids = features.ids.labels[rows], Ids((-2 - rows).astype(np.int32), features.matrix)
    items = data.items.appended(labels[data.items.lookup(labels) < 0])
    counts = np.pad(data.item_counts, (0, len(items) - len(data.items)))
    codes = items.lookup(labels)
    lift = float(model.fitted.summarised("lift", lambda: np.array(_lift(model, ids))))
    unrated = np.flatnonzero(counts[codes] == 0)
    boost = float(np.exp(lift)) if model.ranks else 1.0
    grown = scorer.with_items(Described(codes[unrated], ids.take(unrated), len(items), boost))
    model = model.changed(replace(data, items=items, item_counts=counts), grown)
    return model if model.ranks else replace(model, credit=(codes, lift))


def _lift(model: Predictor, features: Ids) -> float:
    """The log count, or under ranking the log of the boost, that gives these items their share.

    It rests on the fit alone, so that updates and a save do not change it.
    """
    fitted, scorer = model.fitted, model.scorer_of_fit or model.scorer
    assert isinstance(scorer, ListsByFeatures)
    count, total = len(fitted.items), len(fitted.items) + len(features.codes)
    scorer = scorer.with_items(Described(np.arange(count, total, dtype=np.int32), features, total))
    rated, described = np.full((2, 1, catalogue_width(total)), -np.inf, np.float32)
    logs = np.log1p(fitted.item_counts)
    rated[0, :count], described[0, count:total] = 0 if model.ranks else logs, 0
    floor = -np.inf if model.ranks else fitted.scale.disliked
    users = np.linspace(0, len(fitted.users) - 1, min(len(fitted.users), _USERS)).astype(np.int32)
    # A user's kth best of them enters the list by beating the kth from its end.
    rivals = _best_scores(scorer, fitted, users, rated, floor)[:, ::-1]
    own = _best_scores(scorer, fitted, users, described, floor)
    with np.errstate(all="ignore"):
        if model.ranks and not scorer.is_log_scale:
            rivals, own = np.log(rivals.clip(0)), np.log(own.clip(0))
        needed = np.where(own > floor, rivals - own, np.inf)
    share = min(_EXPOSURE * len(features.codes) / total, _MOST_PLACES)
    if not len(needed := np.sort(needed[np.isfinite(needed)])):
        return 0.0
    lift = needed[min(int(share * rivals.size), len(needed) - 1)] + 1e-4
    limit = np.log(_MOST_BOOST)
    return float(np.clip(lift, -limit, limit) if model.ranks else np.clip(lift, 0, logs.max()))


def _best_scores(
    scorer: Scorer, fitted: TrainingData, users: Indices, offsets: FloatMatrix, floor: float
) -> FloatMatrix:
    history, device = History.of(fitted), open_device("cpu", None)
    blocks = np.array_split(users, len(users) * scorer.width(offsets.size) // BLOCK_CELLS + 1)
    queries = (Query(Ids(each), history, floor=floor) for each in blocks if len(each))
    return np.vstack([scorer.top_items(each, offsets, _LISTED, device)[1] for each in queries])


def with_item_features(model: Predictor, given: FeaturesLike) -> Predictor:
    """With these features for the items that `fit` saw no ratings of."""
    data, before = model.data, model.data.features[Side.ITEM]
    if not before:
        raise DataError("the model was fitted without item features")
    new = as_features(given, "item", before)
    labels = new.ids.labels[model.fitted.items.lookup(new.ids.labels) < 0]
    ids = before.ids.extended(labels)
    rows = np.arange(len(ids))
    rows[ids.lookup(labels)] = len(before.ids) + new.ids.lookup(labels)
    matrix = Csr.stacked([before.matrix, new.matrix]).rows_or_empty(rows)
    features: Features = replace(before, ids=ids, matrix=matrix)
    titles = {item: new.titles[item] for item in map(str, labels.tolist()) if item in new.titles}
    data = replace(data, features=(data.features[0], features), titles={**data.titles, **titles})
    return with_described(replace(model, data=data))
