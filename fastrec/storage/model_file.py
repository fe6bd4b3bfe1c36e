"""The model file: a safetensors file of arrays and JSON. docs/model-file.md describes it."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.encoding import Column
from fastrec.data.features import Features
from fastrec.data.ids import Vocabulary
from fastrec.data.scale import Scale
from fastrec.data.times import Times
from fastrec.fitted import Fitted, TrainingData, Updates
from fastrec.kernels.layout import Array
from fastrec.storage import tensors as files
from fastrec.storage.atomic import sole_writer
from fastrec.storage.matrices import (
    open_shards,
    pack_matrix,
    remove_other_shards,
    unpack_matrix,
    write_shards,
)
from fastrec.storage.tensors import pack, unpack

_LEARNED = "learned."
_UPDATE_ARRAYS = ("user_codes", "user_vectors", "item_vectors")


def write(path: Path, fitted: Fitted) -> None:
    # Another save could take this one's shards for leftovers, and remove them.
    with files.writing(path), sole_writer(path):
        tensors = _pack_fitted(path, fitted)
        files.write(path, tensors, 2 if "history.shards" in tensors else 1)
        remove_other_shards(path, tensors)


def _pack_fitted(path: Path, fitted: Fitted) -> dict[str, Array]:
    data, history = fitted.data, fitted.data.history
    description = {
        "model": fitted.model,
        "given": fitted.given,
        "settings": fitted.settings,
        "scale": asdict(data.scale),
        "losses": fitted.losses,
        "validation_errors": fitted.validation_errors,
        "best_epoch": fitted.best_epoch,
        "report": fitted.report,
    }
    return {
        "description": pack(description),
        "users": _pack_ids(data.users),
        "items": _pack_ids(data.items),
        "titles": pack(dict(data.titles)),
        **(
            pack_matrix("history", history)
            if isinstance(history, Csr)
            else write_shards(path, history)
        ),
        **_pack_features("user_features", data.features[0]),
        **_pack_features("item_features", data.features[1]),
        **_pack_updates(fitted.updates),
        **_pack_times(data.times),
        "item_counts": data.item_counts,
    } | {_LEARNED + name: array for name, array in fitted.arrays.items()}


def read(path: Path) -> Fitted:
    with files.opened(path, "model") as tensors:
        return _unpack_fitted(path, tensors)


def _unpack_fitted(path: Path, tensors: dict[str, Array]) -> Fitted:
    description = unpack(tensors["description"])
    users, items = _unpack_ids(tensors["users"]), _unpack_ids(tensors["items"])
    shape, is_beside = (len(users), len(items)), "history.shards" in tensors
    history = (
        open_shards(path, tensors, shape) if is_beside else unpack_matrix(tensors, "history", shape)
    )
    scale = Scale(**{name: float(value) for name, value in dict(description["scale"]).items()})
    counts = tensors["item_counts"]
    if not (
        (counts.shape, counts.dtype.name) == ((len(items),), "int64")
        and min(counts.min(), history.row_counts().min()) > 0
        and scale.is_possible
    ):
        raise ValueError("the parts do not fit together")
    features = (
        _unpack_features(tensors, "user_features"),
        _unpack_features(tensors, "item_features"),
    )
    titles = {item: str(title) for item, title in unpack(tensors["titles"]).items()}
    return Fitted(
        model=str(description["model"]),
        given=dict(description["given"]),
        settings=dict(description["settings"]),
        data=TrainingData(
            users,
            items,
            history,
            counts,
            scale,
            titles,
            features,
            _unpack_times(tensors, history.entries),
        ),
        arrays={
            name.removeprefix(_LEARNED): array
            for name, array in tensors.items()
            if name.startswith(_LEARNED)
        },
        losses=list(map(float, description["losses"])),
        validation_errors=list(map(float, description["validation_errors"])),
        best_epoch=int(description["best_epoch"]),
        updates=_unpack_updates(tensors, len(users), len(items)),
        report=tuple(map(_report_row, description.get("report", ()))),
    )


def _report_row(row: dict[str, Any]) -> dict[str, Any]:
    error = row["validation_error"]
    return {
        "model": str(row["model"]),
        "settings": dict(row["settings"]),
        "validation_error": None if error is None else float(error),
        "weight": float(row["weight"]),
        "reason": str(row["reason"]),
    }


def _pack_times(times: Times | None) -> dict[str, Array]:
    if times is None:
        return {}
    latest = {"history.latest_time": np.array([times.latest])}
    return latest if times.values is None else latest | {"history.times": times.values}


def _unpack_times(tensors: dict[str, Array], entries: int) -> Times | None:
    if "history.latest_time" not in tensors:
        return None
    values = tensors.get("history.times")
    if values is not None and values.shape != (entries,):
        raise ValueError("the times do not fit the ratings")
    return Times(values, float(tensors["history.latest_time"].item()))


def _pack_features(name: str, features: Features | None) -> dict[str, Array]:
    if features is None:
        return {}
    scales = None if features.scales is None else features.scales.tolist()
    encoding = {"columns": list(map(asdict, features.columns)), "scales": scales}
    parts = {f"{name}.ids": _pack_ids(features.ids), f"{name}.encoding": pack(encoding)}
    return parts | pack_matrix(name, features.matrix)


def _unpack_features(tensors: dict[str, Array], name: str) -> Features | None:
    if f"{name}.ids" not in tensors:
        return None
    ids, encoding = _unpack_ids(tensors[f"{name}.ids"]), unpack(tensors[f"{name}.encoding"])
    columns = [Column(**column) for column in encoding["columns"]]
    scales = None if columns else np.array(encoding["scales"], np.float32)
    width = sum(column.width for column in columns) if scales is None else len(scales)
    return Features(ids, unpack_matrix(tensors, name, (len(ids), width)), columns, scales)


def _pack_updates(updates: Updates | None) -> dict[str, Array]:
    if updates is None:
        return {}
    return {
        "updates.users": _pack_ids(updates.users),
        "updates.items": _pack_ids(updates.items),
        **{f"updates.{name}": getattr(updates, name) for name in _UPDATE_ARRAYS},
        **pack_matrix("updates.history", updates.history),
        "updates.times": updates.times,
    }


def _unpack_updates(tensors: dict[str, Array], users: int, items: int) -> Updates | None:
    if "updates.users" not in tensors:
        return None
    ids = _unpack_ids(tensors["updates.users"]), _unpack_ids(tensors["updates.items"])
    codes, *vectors = (tensors[f"updates.{name}"] for name in _UPDATE_ARRAYS)
    if not (
        len(ids[0]) >= users
        and len(ids[1]) >= items
        and codes.dtype == np.int32
        and 0 <= codes.min() <= codes.max() < len(ids[0])
        and np.isin(np.arange(users, len(ids[0])), codes).all()
        and all(np.isfinite(each).all() for each in vectors)
    ):
        raise ValueError("the updates do not fit the model")
    history = unpack_matrix(tensors, "updates.history", (len(codes), len(ids[1])))
    times = tensors.get("updates.times", np.full(history.entries, np.nan)).astype(np.float64)
    if times.shape != (history.entries,):
        raise ValueError("the times do not fit the ratings")
    return Updates(*ids, codes, history, times, *vectors)


def _pack_ids(ids: Vocabulary) -> Array:
    return pack(ids.labels.tolist()) if ids.labels.dtype == object else ids.labels


def _unpack_ids(array: Array) -> Vocabulary:
    labels = array if array.dtype == np.int64 else np.array(unpack(array), object)
    kinds = set(map(type, labels)) if labels.dtype == object else set()
    if labels.ndim != 1 or kinds - {str, int} or (kinds and "" in labels):
        raise ValueError("these are not ids")
    return Vocabulary(labels)
