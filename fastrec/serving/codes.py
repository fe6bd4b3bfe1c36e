"""The user's ids as codes: known, known by their features, or unknown."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.events import damped
from fastrec.data.features import Features
from fastrec.data.ids import Id, Labels, Side, Vocabulary, as_id_column
from fastrec.data.inputs import FeaturesLike, IdsLike
from fastrec.data.training_data import TrainingData
from fastrec.errors import DataError, UnknownIdError, counted, warn
from fastrec.io.features import as_features
from fastrec.io.names import role_named
from fastrec.kernels.layout import (
    Indices,
    Integers,
)
from fastrec.lazy import is_instance
from fastrec.serving.history import Row

if TYPE_CHECKING:
    import pandas as pd

UNKNOWN = -1


@dataclass(slots=True, eq=False)
class Ids:
    """One side of some pairs. A code of -2 - k stands for an id with row k of `features`."""

    codes: Indices
    features: Csr | None = None

    @classmethod
    def of(
        cls,
        ids: Vocabulary,
        codes: Integers,
        data: TrainingData,
        side: Side,
        given: Features | None = None,
    ) -> Self:
        """For the ids at `codes` in `ids`. `given` features come before those that `fit` had."""
        found = data.vocabularies[side].lookup(ids.labels)
        if given and side == Side.ITEM:  # an item without ratings has a code only for its features
            found[(data.item_counts[found] == 0) & (given.ids.lookup(ids.labels) >= 0)] = UNKNOWN
        parts: list[Csr] = []
        for features in filter(None, (given, data.features[side])):
            if len(new := np.flatnonzero(found == UNKNOWN)):
                rows = features.ids.lookup(ids.labels[new])
                first = sum(part.shape[0] for part in parts)
                found[new[rows >= 0]] = -2 - first - np.arange(np.count_nonzero(rows >= 0))
                parts.append(features.matrix.rows_or_empty(rows[rows >= 0]))
        return cls(
            found.take(codes), Csr.stacked(parts) if found.min(initial=0) < UNKNOWN else None
        )

    def take(self, rows: Integers | slice) -> Self:
        return type(self)(self.codes[rows], self.features)

    @classmethod
    def given(
        cls, ids: Collection[Id], data: TrainingData, side: Side, features: "FeaturesLike | None"
    ) -> Self:
        """From a column of the user's own ids, and any features that came with them."""
        if features is not None and not data.features[side]:
            raise DataError(f"the model was fitted without {side} features")
        given = None if features is None else as_features(features, str(side), data.features[side])
        if not given and (codes := data.vocabularies[side].codes_if_known(ids)) is not None:
            return cls(codes)
        return cls.of(*Vocabulary.encode(ids), data, side, given)


def paired(users: Ids, items: Ids) -> tuple[Ids, Ids]:
    """Sides of one length, where a single id is repeated."""
    lengths = len(users.codes), len(items.codes)
    if lengths[0] == lengths[1]:
        return users, items
    if 1 not in lengths:
        raise DataError(f"got {counted(lengths[0], 'user')} but {counted(lengths[1], 'item')}")
    left, right = map(np.array, np.broadcast_arrays(users.codes, items.codes))
    return Ids(left, users.features), Ids(right, items.features)


def users_to_list(
    data: TrainingData, users: IdsLike | None, features: "FeaturesLike | None" = None
) -> tuple[Labels, Ids]:
    """The ids as a table of lists shows them, and their codes. None stands for every user."""
    if users is None:
        return data.users.labels, Ids(np.arange(len(data.users), dtype=np.int32))
    column = as_id_column(users)
    if features is None and (codes := data.users.codes_if_known(column)) is not None:
        return data.users.take(codes), Ids(codes)
    vocabulary, codes = Vocabulary.encode(column)
    ids = Ids.given(vocabulary.labels, data, Side.USER, features).take(codes)
    if unseen := int(np.count_nonzero(ids.codes == UNKNOWN)):
        warn(f"{unseen:,} of {counted(len(codes), 'user')} had no ratings, and got a general list")
    are_known = ids.codes.min(initial=0) >= 0
    return data.users.take(ids.codes) if are_known else vocabulary.labels[codes], ids


def _from_series(series: "pd.Series") -> IdsLike:
    """Its values may be items or their ratings; only its name, or text, can tell which."""
    role = role_named(str(series.name))
    if role in ("rating", "weight"):
        return dict(series.to_dict())
    if role == "item" or series.dtype.kind not in "iuf":
        return list(series.tolist())
    raise DataError("pass this Series as .to_dict() if it holds ratings, or .tolist() if items")


def rated_items(data: TrainingData, items: IdsLike) -> Row:
    """Codes and ratings in the given order, from a mapping to ratings or a list of liked items."""
    items = _from_series(items) if is_instance(items, "pandas", "Series") else items
    codes = data.items.lookup(as_id_column(list(items) if isinstance(items, Mapping) else items))
    ratings = [*items.values()] if isinstance(items, Mapping) else [data.scale.like] * len(codes)
    try:
        values = np.array(ratings, np.float32)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if values.shape != codes.shape or not np.isfinite(values).all():
        raise DataError("each item's rating must be a finite number")
    data.scale.check(values)
    if data.scale.of_events and isinstance(items, Mapping):
        values = damped(values)
    if unseen := int(np.count_nonzero(codes < 0)):
        if unseen == len(codes):
            raise UnknownIdError("none of these items was in training")
        warn(f"ignored {counted(unseen, 'item')} unseen in training")
    return codes[codes >= 0], values[codes >= 0]
