"""Sparse matrices in files. A history that is too large for the model file lies beside it."""

import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import safetensors

from fastrec.data.csr import Csr
from fastrec.data.shards import Matrix, Shards, row_blocks
from fastrec.errors import ModelFileError
from fastrec.storage import tensors as files
from fastrec.storage.tensors import Tensors

SHARD_ENTRIES = 4_000_000
_SHARD_NAME = r"\d+-[0-9a-f]{8}\.shard"


def pack_matrix(name: str, matrix: Csr) -> Tensors:
    arrays: Tensors = {"indptr": matrix.indptr, "indices": matrix.indices, "values": matrix.values}
    return {f"{name}.{key}": array for key, array in arrays.items()}


def unpack_matrix(tensors: Tensors, name: str, shape: tuple[int, int]) -> Csr:
    indptr, indices, values = (tensors[f"{name}.{key}"] for key in ("indptr", "indices", "values"))
    matrix = Csr(indptr, indices, values, shape[1])
    if not (matrix.is_well_formed() and matrix.shape == shape and np.isfinite(values).all()):
        raise ValueError(f"{name} is not a matrix of the right shape")
    return matrix


def folder_of(model: Path) -> Path:
    return model.resolve().with_name(f"{model.resolve().name}.history")


@dataclass(frozen=True, eq=False)
class StoredShards(Shards):
    """A shard is read when it is needed, and only the latest is kept.

    All are mapped at once, because a later save to the same path removes their files.
    """

    paths: list[Path]
    _latest: dict[int, Csr] = field(default_factory=dict)
    _mapped: dict[int, safetensors.safe_open] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for number, path in enumerate(self.paths):
            with contextlib.suppress(OSError, safetensors.SafetensorError):  # reported on first use
                self._mapped[number] = files.mapped(path)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.indptr, self.columns, self.firsts, self.paths)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _shard(self, number: int) -> Csr:
        if (shard := self._latest.get(number)) is None:
            indptr = self.indptr[self.firsts[number] : self.firsts[number + 1] + 1]
            with files.opened(self.paths[number], "shard", self._mapped.get(number)) as tensors:
                shard = unpack_matrix(tensors, "history", (len(indptr) - 1, self.columns))
                if not np.array_equal(shard.indptr, indptr - indptr[0]):
                    raise files.damaged(self.paths[number], "it is another model's")
            self._latest.clear()
            self._latest[number] = shard
        return shard

    def run[Result](self, jobs: dict[int, Callable[[Csr], Result]]) -> list[Result]:
        return [job(self._shard(number)) for number, job in jobs.items()]


def write_shards(model: Path, history: Matrix) -> Tensors:
    """Each is named by its checksum, so an earlier model's shards stay whole during a save."""
    folder, names, firsts = folder_of(model), list[str](), [0]
    with files.writing(folder):
        folder.mkdir(exist_ok=True)
    for piece in row_blocks(history, SHARD_ENTRIES):
        tensors = pack_matrix("history", piece)
        names.append(f"{len(names)}-{files.checksum(tensors):08x}.shard")
        files.write(folder / names[-1], tensors)
        firsts.append(firsts[-1] + piece.shape[0])
    listing = files.pack({"names": names, "firsts": firsts})
    return {"history.indptr": history.indptr, "history.shards": listing}


def remove_other_shards(model: Path, tensors: Tensors) -> None:
    kept = files.unpack(tensors["history.shards"])["names"] if "history.shards" in tensors else []
    with contextlib.suppress(OSError):
        for path in list(folder_of(model).iterdir()):
            if re.fullmatch(_SHARD_NAME, path.name) and path.name not in kept:
                path.unlink()
        folder_of(model).rmdir()


def open_shards(model: Path, tensors: Tensors, shape: tuple[int, int]) -> StoredShards:
    listing = files.unpack(tensors["history.shards"])
    indptr, firsts, names = tensors["history.indptr"], np.array(listing["firsts"]), listing["names"]
    if not (
        (indptr.dtype.name, indptr.shape, firsts.dtype.kind) == ("int64", (shape[0] + 1,), "i")
        and (firsts[0], firsts[-1], len(firsts)) == (0, shape[0], len(names) + 1)
        and np.diff(firsts).min() > 0
        and all(re.fullmatch(_SHARD_NAME, name) for name in names)
    ):
        raise ValueError("the shards do not fit the model")
    folder = folder_of(model)
    paths = [folder / name for name in names]
    if not all(path.is_file() for path in paths):
        raise ModelFileError(f"{model} needs all of the folder {folder}; move the two together")
    return StoredShards(indptr, shape[1], firsts, paths)
