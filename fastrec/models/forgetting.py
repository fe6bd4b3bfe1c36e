"""A fitted model less some users, or less everyone's ratings."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.features import Features
from fastrec.data.ids import Side, Vocabulary, as_id_column
from fastrec.data.inputs import IdsLike
from fastrec.data.times import Times
from fastrec.data.training_data import TrainingData
from fastrec.errors import DataError
from fastrec.kernels.layout import Indices
from fastrec.models.axes import id_axes
from fastrec.serving.updates import UPDATED_COUNTS
from fastrec.storage.fitted import Fitted, Parts, Updates
from fastrec.storage.tensors import Tensors

if TYPE_CHECKING:
    from fastrec.models.base import Model


def without_users(model: Model, users: IdsLike) -> Fitted:
    fitted, predictor = model.fitted, model.predictor
    data, asked = fitted.data, Vocabulary.encode(as_id_column(users))[0]
    features = data.features[Side.USER]
    is_described = (
        features.ids.lookup(asked.labels) >= 0 if features else np.zeros(len(asked), bool)
    )
    predictor.known(Side.USER, asked.labels[~is_described])
    gone = np.sort(predictor.data.users.lookup(asked.labels))
    gone = gone[gone >= 0]
    rest = _data_without(data, own := gone[gone < len(data.users)])
    if features:
        rest = replace(rest, features=(_features_without(features, asked, rest), data.features[1]))
    updates = fitted.updates and _updates_without(fitted.updates, gone)
    return replace(_fit_without(model, data, rest, own), updates=updates)


def _data_without(data: TrainingData, gone: Indices) -> TrainingData:
    ratings, kept = data.ratings(), np.delete(np.arange(len(data.users)), gone)
    history = ratings.rows_or_empty(kept)
    if not len(kept):
        raise DataError("a model cannot forget all of the users that it was fitted on")
    summary = data.summary and data.summary | {"user counts": data.counts(Side.USER)[kept]}
    return replace(
        data,
        users=Vocabulary(data.users.take(kept)),
        history=history,
        item_counts=data.item_counts - ratings.rows_or_empty(gone).column_counts(),
        times=data.times and data.times.only(ratings.entries_of(kept)[1]),
        summary=summary,
    )


def _features_without(features: Features, users: Vocabulary, rest: TrainingData) -> Features:
    if not len(kept := np.flatnonzero(users.lookup(features.ids.labels) < 0)):
        return _encoding_alone(features, rest)
    ids = Vocabulary(features.ids.labels[kept])
    return replace(features, ids=ids, matrix=features.matrix.rows_or_empty(kept))


def _encoding_alone(features: Features, data: TrainingData) -> Features:
    """A model's shapes depend on the encoding. A table needs a row, so it gets a blank one."""
    someone = Vocabulary(data.users.take(np.zeros(1, np.int32)))
    return replace(features, ids=someone, matrix=Csr.empty(1, features.width))


def _updates_without(updates: Updates, gone: Indices) -> Updates | None:
    if not len(rows := np.flatnonzero(~np.isin(updates.user_codes, gone))):
        return None
    codes = updates.user_codes[rows]
    return replace(
        updates,
        users=Vocabulary(np.delete(updates.users.labels, gone)),
        user_codes=(codes - gone.searchsorted(codes)).astype(np.int32),
        history=updates.history.rows_or_empty(rows),
        times=updates.times[updates.history.entries_of(rows)[1]],
        vectors=(updates.vectors[Side.USER][rows], updates.vectors[Side.ITEM]),
    )


def _fit_without(model: Model, data: TrainingData, rest: TrainingData, gone: Indices) -> Fitted:
    fitted, plan = model.fitted, model._plan(model.fitted)
    learned = dict(
        plan._without_users(fitted.learned, plan.view_of(data), plan.view_of(rest), gone)
    )
    for name in fitted.members:
        member = learned[name]
        learned[name] = member.clone()._adopt(_fit_without(member, data, rest, gone))
    return replace(fitted, data=rest, learned=learned, laid_out={})


def rows_deleted(
    self: Model, learned: Parts, data: TrainingData, rest: TrainingData, gone: Indices
) -> Parts:
    """`learned`, for the `rest` of the users of `data`."""
    parts, kept = dict(learned), np.delete(np.arange(len(data.users)), gone)
    for name, axis in id_axes(self, data, Side.USER):
        if isinstance(part := parts[name], Csr):
            parts[name] = Csr.from_scipy(
                part.to_scipy()[:, kept] if axis else part.to_scipy()[kept]
            )
        else:
            parts[name] = np.delete(part, gone, axis)
    return parts


def without_history(model: Model) -> Model:
    """With a summary in place of the ratings: the totals that the model asks for as it is used."""
    if not (fitted := model.fitted).data.has_history:
        return model
    summary = Tensors()
    data = replace(fitted.data, summary=summary)
    predictor = model.clone()._adopt(replace(fitted, data=data)).predictor
    _ = predictor.popular_lately, data.likes(), data.counts(Side.USER)
    summary[UPDATED_COUNTS] = predictor.data.item_counts
    users, items = data.features
    data = replace(
        data,
        history=Csr.empty(*data.history.shape),
        times=data.times and Times(None, data.times.latest),
        features=(users and _encoding_alone(users, data), items),
    )
    if updates := fitted.updates:
        updates = replace(updates, history=Csr.empty(*updates.history.shape), times=np.empty(0))
    return _shareable(model, data, updates)


def _shareable(model: Model, data: TrainingData, updates: Updates | None = None) -> Model:
    fitted = model._without_ratings()
    members = {name: _shareable(fitted.learned[name], data) for name in fitted.members}
    learned = {**fitted.learned, **members}
    return model.clone()._adopt(replace(fitted, data=data, learned=learned, updates=updates))
