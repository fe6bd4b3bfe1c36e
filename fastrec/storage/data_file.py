"""The part of a model file that holds the training data: ids, ratings, times and features."""

from collections.abc import Mapping
from pathlib import Path
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from fastrec.data import sorted_ids
from fastrec.data.features import Column, Features
from fastrec.data.ids import Labels, Side, Vocabulary
from fastrec.data.scale import Scale
from fastrec.data.shards import Matrix
from fastrec.data.times import Times
from fastrec.data.training_data import TrainingData
from fastrec.storage.matrices import open_shards, pack_matrix, unpack_matrix, write_shards
from fastrec.storage.tensors import Tensors, pack, pop_prefixed, unpack


def pack_data(path: Path, data: TrainingData) -> tuple[dict[str, float], Tensors]:
    """The scale, as JSON, and the tensors. A history in shards is written beside `path`."""
    history, times = data.history, data.times
    tensors = {
        **_pack_vocabulary("users", data.users),
        **_pack_vocabulary("items", data.items),
        **{f"summary.{name}": figure for name, figure in (data.summary or {}).items()},
        "titles": pack(dict(data.titles)),
        "item_counts": data.item_counts,
    } | (pack_matrix("history", history.local) if history.local else write_shards(path, history))
    if times:
        tensors["history.latest_time"] = np.array([times.latest])
        tensors |= {} if times.values is None else {"history.times": times.values}
    for side, features in zip(Side, data.features, strict=True):
        tensors |= _pack_features(f"{side}_features", features) if features else {}
    return _pack_scale(data.scale), tensors


def _pack_scale(scale: Scale) -> dict[str, float]:
    return {
        "low": scale.low,
        "high": scale.high,
        "mean": scale.mean,
        "spread": scale.spread,
        "floor": scale.floor,
        "ceiling": scale.ceiling,
        "worst": scale.worst,
    } | ({} if scale.unit is None else {"unit": scale.unit})


def _unpack_scale(stored: Mapping[str, float]) -> Scale:
    return Scale(
        low=float(stored["low"]),
        high=float(stored["high"]),
        mean=float(stored["mean"]),
        spread=float(stored["spread"]),
        floor=float(stored["floor"]),
        ceiling=float(stored["ceiling"]),
        unit=float(stored["unit"]) if "unit" in stored else None,
        worst=float(stored.get("worst", 0.2)),  # as the models of formats 1 and 2 were fitted
    )


def unpack_data(path: Path, stored_scale: Mapping[str, float], tensors: Tensors) -> TrainingData:
    users, items = (_unpack_vocabulary(tensors, f"{side}s") for side in Side)
    summary = pop_prefixed("summary.", tensors) or None
    shape = len(users), len(items)
    if "history.shards" in tensors:
        history: Matrix = open_shards(path, tensors, shape)
    else:
        history = unpack_matrix(tensors, "history", shape)
    scale, counts = _unpack_scale(stored_scale), tensors["item_counts"]
    latest, values = tensors.get("history.latest_time"), tensors.get("history.times")
    if not (
        (counts.shape, counts.dtype.name) == ((len(items),), "int64")
        and counts.min() >= 0 < counts.max()  # an item's only users may have been removed
        and (history.entries == 0 if summary else history.row_counts().min() > 0)
        and all(np.isfinite(figure).all() for figure in (summary or {}).values())
        and not (history.local and len(history.local.repeats()))
        and scale.is_possible
        and (values is None or values.shape == (history.entries,))
    ):
        raise ValueError("the parts do not fit together")
    of_users, of_items = (_unpack_features(tensors, f"{side}_features") for side in Side)
    titles = {item: str(title) for item, title in unpack(tensors["titles"]).items()}
    times = None if latest is None else Times(values, float(latest.item()))
    features = of_users, of_items
    return TrainingData(
        users, items, history, counts, scale, titles, features, times, None, summary
    )


def _pack_features(name: str, features: Features) -> Tensors:
    columns = [
        {"name": each.name, "kind": each.kind, "values": each.values, "separator": each.separator}
        | {"normalised": each.normalised}
        for each in features.columns
    ]
    scales = None if features.scales is None else features.scales.tolist()
    encoding = {"columns": columns, "scales": scales}
    parts = {f"{name}.ids": pack_ids(features.ids), f"{name}.encoding": pack(encoding)}
    return parts | pack_matrix(name, features.matrix)


def _unpack_features(tensors: Tensors, name: str) -> Features | None:
    if f"{name}.ids" not in tensors:
        return None
    ids, encoding = unpack_ids(tensors[f"{name}.ids"]), unpack(tensors[f"{name}.encoding"])
    columns = [
        Column(
            name=c["name"],
            kind=c["kind"],
            values=c["values"],
            separator=c["separator"],
            normalised=bool(c.get("normalised")),
        )
        for c in encoding["columns"]
    ]
    scales = None if columns else np.array(encoding["scales"], np.float32)
    width = sum(column.width for column in columns) if scales is None else len(scales)
    return Features(ids, unpack_matrix(tensors, name, (len(ids), width)), columns, scales)


def _pack_vocabulary(name: str, ids: Vocabulary) -> Tensors:
    """Much text is stored so that it can be searched where it lies."""
    if len(ids) < sorted_ids.MANY or not (text := sorted_ids.text_of(ids)):
        return {name: pack_ids(ids)}
    return {f"{name}.ends": text.ends, f"{name}.text": text.pool}


def _unpack_vocabulary(tensors: Tensors, name: str) -> Vocabulary:
    if name not in tensors:
        text = sorted_ids.Text.checked(tensors[f"{name}.ends"], tensors[f"{name}.text"])
        return sorted_ids.SortedVocabulary(text)
    ids = unpack_ids(tensors[name])
    is_searched = len(ids) >= sorted_ids.MANY and ids.are_rising
    return sorted_ids.SortedVocabulary(ids.labels) if is_searched else ids


def pack_ids(ids: Vocabulary) -> Labels | NDArray[np.uint8]:
    """Whole numbers as they are, and other ids as JSON, where a UUID is {"uuid": its text}."""
    if ids.labels.dtype != object:
        return ids.labels
    return pack([{"uuid": str(each)} if isinstance(each, UUID) else each for each in ids.labels])


def unpack_ids(array: NDArray[np.generic]) -> Vocabulary:
    labels = array.view(np.int64) if array.dtype == np.int64 else np.array(unpack(array), object)
    kinds = set(map(type, labels)) if labels.dtype == object else set()
    if labels.ndim != 1 or kinds - {str, int, dict} or (kinds and "" in labels):
        raise ValueError("these are not ids")
    if dict in kinds:
        labels[:] = [UUID(str(each["uuid"])) if type(each) is dict else each for each in labels]
    return Vocabulary(labels)
