"""The model file: a safetensors file of arrays and JSON. docs/model-file.md describes it.

Every key is written out here, so that no renaming in the code can change the format.
"""

import itertools
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.ids import Side, Vocabulary
from fastrec.data.training_data import TrainingData
from fastrec.kernels.layout import FloatMatrix
from fastrec.storage import tensors as files
from fastrec.storage.atomic import sole_writer
from fastrec.storage.data_file import pack_data, pack_ids, unpack_data, unpack_ids
from fastrec.storage.fitted import Fitted, ReportRow, Updates
from fastrec.storage.matrices import pack_matrix, remove_other_shards, unpack_matrix
from fastrec.storage.tensors import Tensors, pack, pop_prefixed, unpack

Description = dict[str, Any]  # JSON
_LEADING_COLUMNS = 2  # that a scorer may put before a learned array's, such as biases


def write(path: Path, fitted: Fitted) -> None:
    # Another save could take this one's shards for leftovers, and remove them.
    with files.writing(path), sole_writer(path):
        scale, tensors = pack_data(path, fitted.data)
        tensors["description"] = pack(_describe(fitted) | {"scale": scale})
        tensors |= _pack_updates(fitted.updates, fitted.data) if fitted.updates else {}
        tensors |= _pack_fit(fitted, "")
        files.write(path, tensors)
        remove_other_shards(path, tensors)


def read(path: Path) -> Fitted:
    with files.opened(path, "model") as tensors:
        description = unpack(tensors["description"])
        data = unpack_data(path, description["scale"], tensors)
        updates = _unpack_updates(tensors, data) if "updates.user_codes" in tensors else None
        return replace(_unpack_fit(description, data, tensors, ""), updates=updates)


def _pack_fit(fitted: Fitted, prefix: str) -> Tensors:
    """Its arrays and its members', whose names start with `prefix`."""
    tensors = {f"laid_out.{prefix}{name}": array for name, array in fitted.laid_out.items()}
    members = fitted.members
    for name, part in fitted.learned.items():
        key = f"learned.{prefix}{name}"
        if name in members:
            tensors |= _pack_fit(members[name], f"{prefix}{name}_")
        elif isinstance(part, Csr):
            tensors |= pack_matrix(key, part) | {f"{key}.shape": np.array(part.shape, np.int64)}
        elif place := _place_within(part, fitted.laid_out):
            tensors[f"{key}.within"] = pack(place)
        else:
            tensors[key] = part
    return tensors


def _place_within(array: FloatMatrix, laid_out: Tensors) -> tuple[str, int, int, int] | None:
    """The name, the first column and the shape of a part of a laid-out array that equals it."""
    for (name, whole), first in itertools.product(laid_out.items(), range(_LEADING_COLUMNS + 1)):
        if (whole.ndim, array.ndim, whole.dtype) == (2, 2, array.dtype):
            part = whole[: len(array), first : first + array.shape[1]]
            if np.array_equal(part[:1], array[:1]) and np.array_equal(part, array):
                return name, first, len(array), array.shape[1]
    return None


def _describe(fitted: Fitted) -> Description:
    return {
        "model": fitted.model,
        "given": fitted.given,
        "settings": fitted.settings,
        "losses": fitted.losses,
        "validation_errors": fitted.validation_errors,
        "best_epoch": fitted.best_epoch,
        "report": fitted.report,
        "members": {name: _describe(member) for name, member in fitted.members.items()},
    }


def _members(description: Description) -> dict[str, Description]:
    """Before version 0.3, a blend's members were described by its settings alone."""
    if "members" in description:
        return dict(description["members"])
    members = {}
    for number, settings in enumerate(map(dict, description["settings"].get("members", ()))):
        record = {"losses": [], "validation_errors": [], "best_epoch": 0}
        named = {"model": settings.pop("model"), "given": settings, "settings": settings}
        members[f"member{number}"] = named | record
    return members


def _unpack_fit(
    description: Description, data: TrainingData, tensors: Tensors, prefix: str
) -> Fitted:
    """Takes its own out of `tensors`."""
    learned: dict[str, object] = {
        name: _unpack_fit(member, data, tensors, f"{prefix}{name}_")
        for name, member in _members(description).items()
    }
    own, laid_out = (pop_prefixed(f"{kind}.{prefix}", tensors) for kind in ("learned", "laid_out"))
    for key, array in own.items():
        name, _, part = key.partition(".")
        if not part:
            learned[name] = array
        elif part == "shape":
            learned[name] = unpack_matrix(own, name, (int(array[0]), int(array[1])))
        elif part == "within":
            whole, first, rows, columns = unpack(array)
            learned[name] = laid_out[whole][:rows, first : first + columns]
    return Fitted(
        model=str(description["model"]),
        given=dict(description["given"]),
        settings=dict(description["settings"]),
        data=data,
        learned=learned,
        losses=list(map(float, description["losses"])),
        validation_errors=list(map(float, description["validation_errors"])),
        best_epoch=int(description["best_epoch"]),
        laid_out=laid_out,
        report=tuple(map(_report_row, description.get("report", ()))),
    )


def _report_row(row: Description) -> ReportRow:
    error = row["validation_error"]
    return {
        "model": str(row["model"]),
        "settings": dict(row["settings"]),
        "validation_error": None if error is None else float(error),
        "weight": float(row["weight"]),
        "reason": str(row["reason"]),
    }


def _pack_updates(updates: Updates, data: TrainingData) -> Tensors:
    users, items = (
        Vocabulary(now.take(np.arange(len(fitted), len(now))))
        for now, fitted in zip((updates.users, updates.items), data.vocabularies, strict=True)
    )
    return {
        "updates.new_users": pack_ids(users),
        "updates.new_items": pack_ids(items),
        "updates.user_codes": updates.user_codes,
        "updates.user_vectors": updates.vectors[Side.USER],
        "updates.item_vectors": updates.vectors[Side.ITEM],
        "updates.times": updates.times,
    } | pack_matrix("updates.history", updates.history)


def _unpack_updates(tensors: Tensors, data: TrainingData) -> Updates:
    users, items = (
        unpack_ids(tensors[f"updates.{side}s"])  # formats 1 and 2 repeat the fitted ids
        if f"updates.{side}s" in tensors
        else data.vocabularies[side].appended(unpack_ids(tensors[f"updates.new_{side}s"]).labels)
        for side in Side
    )
    codes = tensors["updates.user_codes"]
    vectors = tensors["updates.user_vectors"], tensors["updates.item_vectors"]
    history = unpack_matrix(tensors, "updates.history", (len(codes), len(items)))
    times = tensors.get("updates.times", np.full(history.entries, np.nan)).astype(np.float64)
    if not (
        len(users) >= len(data.users)
        and len(items) >= len(data.items)
        and (codes.dtype.name, times.shape) == ("int32", (history.entries,))
        and 0 <= codes.min() <= codes.max() < len(users)
        and np.isin(np.arange(len(data.users), len(users)), codes).all()
        and all(np.isfinite(each).all() for each in vectors)
    ):
        raise ValueError("the updates do not fit the model")
    return Updates(users, items, codes, history, times, vectors)
