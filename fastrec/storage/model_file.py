"""The model file: a safetensors file of arrays and JSON. docs/model-file.md describes it.

Every key is written out here, so that no renaming in the code can change the format.
"""

from pathlib import Path
from typing import Any

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.storage import tensors as files
from fastrec.storage.atomic import sole_writer
from fastrec.storage.data_file import pack_data, pack_ids, unpack_data, unpack_ids
from fastrec.storage.fitted import Fitted, ReportRow, Updates
from fastrec.storage.matrices import pack_matrix, remove_other_shards, unpack_matrix
from fastrec.storage.tensors import Tensors, pack, unpack

Description = dict[str, Any]  # JSON


def write(path: Path, fitted: Fitted) -> None:
    # Another save could take this one's shards for leftovers, and remove them.
    with files.writing(path), sole_writer(path):
        scale, tensors = pack_data(path, fitted.data)
        tensors["description"] = pack(_describe(fitted) | {"scale": scale})
        tensors |= _pack_updates(fitted.updates) if fitted.updates else {}
        for name, part in fitted.arrays.items():
            key = f"learned.{name}"
            if isinstance(part, Csr):
                tensors |= pack_matrix(key, part) | {f"{key}.shape": np.array(part.shape, np.int64)}
            else:
                tensors[key] = part
        files.write(path, tensors)
        remove_other_shards(path, tensors)


def read(path: Path) -> Fitted:
    with files.opened(path, "model") as tensors:
        description = unpack(tensors["description"])
        data = unpack_data(path, description["scale"], tensors)
        updates = _unpack_updates(tensors, data) if "updates.users" in tensors else None
        return _unpack_fit(description, data, _pop_prefixed("learned.", tensors), updates)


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


def _pop_prefixed(prefix: str, tensors: Tensors) -> Tensors:
    """Remove the tensors with this prefix, and return them without it."""
    names = [name for name in tensors if name.startswith(prefix)]
    return {name.removeprefix(prefix): tensors.pop(name) for name in names}


def _unpack_fit(
    description: Description, data: TrainingData, tensors: Tensors, updates: Updates | None = None
) -> Fitted:
    learned: dict[str, object] = {
        name: _unpack_fit(member, data, _pop_prefixed(f"{name}_", tensors))
        for name, member in _members(description).items()
    }
    for key, array in tensors.items():
        if "." not in key:
            learned[key] = array
        elif (name := key.removesuffix(".shape")) != key:
            learned[name] = unpack_matrix(tensors, name, (int(array[0]), int(array[1])))
    return Fitted(
        model=str(description["model"]),
        given=dict(description["given"]),
        settings=dict(description["settings"]),
        data=data,
        learned=learned,
        losses=list(map(float, description["losses"])),
        validation_errors=list(map(float, description["validation_errors"])),
        best_epoch=int(description["best_epoch"]),
        updates=updates,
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


def _pack_updates(updates: Updates) -> Tensors:
    return {
        "updates.users": pack_ids(updates.users),
        "updates.items": pack_ids(updates.items),
        "updates.user_codes": updates.user_codes,
        "updates.user_vectors": updates.vectors[Side.USER],
        "updates.item_vectors": updates.vectors[Side.ITEM],
        "updates.times": updates.times,
    } | pack_matrix("updates.history", updates.history)


def _unpack_updates(tensors: Tensors, data: TrainingData) -> Updates:
    users, items = unpack_ids(tensors["updates.users"]), unpack_ids(tensors["updates.items"])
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
