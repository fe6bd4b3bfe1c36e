"""The model file: a safetensors file of arrays and JSON. docs/model-file.md describes it."""

import json
import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from fastrec.atomic import replacing
from fastrec.data.csr import Csr
from fastrec.data.encoding import Column
from fastrec.data.features import Features
from fastrec.data.ids import Vocabulary
from fastrec.data.scale import Scale
from fastrec.errors import ModelFileError
from fastrec.fitted import Fitted, Known, Updates
from fastrec.kernels.layout import Array

FORMAT = 1
_LEARNED = "learned."
_UPDATE_ARRAYS = ("user_codes", "user_vectors", "item_vectors")
_CSR_PARTS = ("indptr", "indices", "values")


def write(path: Path, fitted: Fitted) -> None:
    known = fitted.known
    description = {
        "model": fitted.model,
        "given": fitted.given,
        "settings": fitted.settings,
        "scale": asdict(known.scale),
        "losses": fitted.losses,
        "validation_errors": fitted.validation_errors,
        "best_epoch": fitted.best_epoch,
        "report": fitted.report,
    }
    tensors = {
        "description": _pack(description),
        "users": _pack_ids(known.users),
        "items": _pack_ids(known.items),
        "titles": _pack(dict(known.titles)),
        **_pack_matrix("history", known.history),
        **_pack_features("user_features", known.features[0]),
        **_pack_features("item_features", known.features[1]),
        **_pack_updates(fitted.updates),
        "item_counts": known.item_counts,
    } | {_LEARNED + name: array for name, array in fitted.arrays.items()}
    stamp = json.dumps({"format": FORMAT, "crc32": _checksum(tensors)})
    try:
        with replacing(path) as stream:
            stream.write(safetensors.numpy.save(tensors, {"fastrec": stamp}))
    except OSError as error:
        raise ModelFileError(f"cannot write {path}: {error.strerror}") from None


def read(path: Path) -> Fitted:
    try:
        path.open("rb").close()  # for the system's own word on a missing file or a folder
        with safetensors.safe_open(path, "numpy") as file:
            stamp = json.loads(file.metadata()["fastrec"])
            if stamp["format"] != FORMAT:
                raise ModelFileError(
                    f"{path} has format {stamp['format']!r}, and this fastrec reads "
                    f"format {FORMAT}; upgrade fastrec"
                )
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if _checksum(tensors) != stamp["crc32"]:
            raise damaged(path, "its checksum is wrong")
        return _unpack_fitted(tensors)
    except OSError as error:
        raise ModelFileError(f"cannot read {path}: {error.strerror or error}") from None
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RecursionError):
        raise ModelFileError(f"{path} is not a fastrec model, or is cut short or damaged") from None


def damaged(path: Path, cause: object) -> ModelFileError:
    return ModelFileError(f"{path} is damaged ({cause}); restore it, or fit the model again")


def _unpack_fitted(tensors: dict[str, Array]) -> Fitted:
    description = _unpack(tensors["description"])
    users, items = _unpack_ids(tensors["users"]), _unpack_ids(tensors["items"])
    history = _unpack_matrix(tensors, "history", (len(users), len(items)))
    scale = Scale(**{name: float(value) for name, value in dict(description["scale"]).items()})
    if not (
        tensors["item_counts"].shape == (len(items),)
        and np.isfinite(list(asdict(scale).values())).all()
        and scale.spread > 0
    ):
        raise ValueError("the parts do not fit together")
    features = (
        _unpack_features(tensors, "user_features"),
        _unpack_features(tensors, "item_features"),
    )
    titles = dict(_unpack(tensors["titles"]))
    return Fitted(
        model=str(description["model"]),
        given=dict(description["given"]),
        settings=dict(description["settings"]),
        known=Known(users, items, history, tensors["item_counts"], scale, titles, features),
        arrays={
            name.removeprefix(_LEARNED): array
            for name, array in tensors.items()
            if name.startswith(_LEARNED)
        },
        losses=list(map(float, description["losses"])),
        validation_errors=list(map(float, description["validation_errors"])),
        best_epoch=int(description["best_epoch"]),
        updates=_unpack_updates(tensors, len(users), len(items)),
        report=tuple(map(dict, description.get("report", ()))),
    )


def _pack_matrix(name: str, matrix: Csr) -> dict[str, Array]:
    return {f"{name}.{part}": getattr(matrix, part) for part in _CSR_PARTS}


def _unpack_matrix(tensors: dict[str, Array], name: str, shape: tuple[int, int]) -> Csr:
    indptr, indices, values = (tensors[f"{name}.{part}"] for part in _CSR_PARTS)
    matrix = Csr(indptr, indices, values, shape[1])
    if not (matrix.is_well_formed() and matrix.shape == shape and np.isfinite(values).all()):
        raise ValueError(f"{name} is not a matrix of the right shape")
    return matrix


def _pack_features(name: str, features: Features | None) -> dict[str, Array]:
    if features is None:
        return {}
    scales = None if features.scales is None else features.scales.tolist()
    encoding = {"columns": list(map(asdict, features.columns)), "scales": scales}
    parts = {f"{name}.ids": _pack_ids(features.ids), f"{name}.encoding": _pack(encoding)}
    return parts | _pack_matrix(name, features.matrix)


def _unpack_features(tensors: dict[str, Array], name: str) -> Features | None:
    if f"{name}.ids" not in tensors:
        return None
    ids, encoding = _unpack_ids(tensors[f"{name}.ids"]), _unpack(tensors[f"{name}.encoding"])
    columns = [Column(**column) for column in encoding["columns"]]
    scales = None if columns else np.array(encoding["scales"], np.float32)
    width = sum(column.width for column in columns) if scales is None else len(scales)
    return Features(ids, _unpack_matrix(tensors, name, (len(ids), width)), columns, scales)


def _pack_updates(updates: Updates | None) -> dict[str, Array]:
    if updates is None:
        return {}
    return {
        "updates.users": _pack_ids(updates.users),
        "updates.items": _pack_ids(updates.items),
        **{f"updates.{name}": getattr(updates, name) for name in _UPDATE_ARRAYS},
        **_pack_matrix("updates.history", updates.history),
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
        and all(np.isfinite(each).all() for each in vectors)
    ):
        raise ValueError("the updates do not fit the model")
    history = _unpack_matrix(tensors, "updates.history", (len(codes), len(ids[1])))
    return Updates(*ids, codes, history, *vectors)


def _checksum(tensors: dict[str, Array]) -> int:
    checksum = 0
    for name, array in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name} {array.dtype.name} {list(array.shape)}".encode(), checksum)
        checksum = zlib.crc32(array.reshape(-1).data, checksum)
    return checksum


def _pack(value: Any) -> Array:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def _unpack(array: Array) -> Any:
    return json.loads(array.tobytes())


def _pack_ids(ids: Vocabulary) -> Array:
    return _pack(ids.labels.tolist()) if ids.labels.dtype == object else ids.labels


def _unpack_ids(array: Array) -> Vocabulary:
    labels = array if array.dtype == np.int64 else np.array(_unpack(array), object)
    if labels.ndim != 1:
        raise ValueError("ids are not a list")
    return Vocabulary(labels)
