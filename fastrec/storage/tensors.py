"""Named arrays in a safetensors file, with a format number and a checksum."""

import contextlib
import json
import math
import mmap
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from numpy.typing import NDArray

from fastrec.errors import FastrecError, ModelFileError
from fastrec.storage.atomic import replacing

Tensors = dict[str, NDArray[Any]]  # a file may hold any dtype, so its reader checks them
NEWEST_FORMAT = 3
LARGE_BYTES = 1 << 26  # from which a model's file is laid out for sharing, and is mapped
_LINE = 64  # bytes in a cache line
_CHUNK_BYTES = 1 << 25  # between chances to press Ctrl-C
# What code raises on JSON or arrays that do not have the shape that it expects.
_BAD_CONTENT = ArithmeticError, AttributeError, LookupError, TypeError, ValueError


def pack(value: object) -> NDArray[np.uint8]:
    """As JSON, in a tensor of bytes."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def unpack(array: NDArray[np.generic]) -> Any:
    return json.loads(array.tobytes())


def pop_prefixed(prefix: str, tensors: Tensors) -> Tensors:
    """Remove the tensors with this prefix, and return them without it."""
    names = [name for name in tensors if name.startswith(prefix)]
    return {name.removeprefix(prefix): tensors.pop(name) for name in names}


def checksum(tensors: Tensors) -> int:
    total = 0
    for name, array in sorted(tensors.items()):
        total = zlib.crc32(f"{name} {array.dtype.name} {list(array.shape)}".encode(), total)
        total = zlib.crc32(array.ravel().data, total)
    return total


def write(path: Path, tensors: Tensors) -> None:
    """Not by safetensors, whose writers either copy every array or cannot write to a stream."""
    stamp = json.dumps({"format": NEWEST_FORMAT, "crc32": checksum(tensors)})
    header: dict[str, object] = {"__metadata__": {"fastrec": stamp}}
    # The format allows no gaps, so this order is what keeps each array aligned once it is mapped.
    ordered = sorted(
        tensors.items(), key=lambda each: (each[1].nbytes % _LINE > 0, -each[1].itemsize)
    )
    end = 0
    for name, array in ordered:
        start, end = end, end + array.nbytes
        dtype = f"{array.dtype.kind.upper()}{8 * array.itemsize}"
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-(8 + len(text)) % _LINE)
    with writing(path), replacing(path) as stream:
        stream.write(len(text).to_bytes(8, "little") + text)
        for _, array in ordered:
            for part in np.array_split(array.ravel(), array.nbytes // _CHUNK_BYTES + 1):
                stream.write(part.data)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Reports the block's `OSError` as a failure to write `path`."""
    try:
        yield
    except OSError as error:
        raise ModelFileError(f"cannot write {path}: {error.strerror}") from None


def damaged(path: Path, cause: object) -> ModelFileError:
    return ModelFileError(f"{path} is damaged ({cause}); restore it, or fit the model again")


def mapped(path: Path) -> safetensors.safe_open:
    """The file in memory, read on demand. It can still be read after the file has been removed."""
    path.open("rb").close()  # raises a clearer error for a missing file or a folder
    return safetensors.safe_open(path, "numpy")


def _views(path: Path) -> Tensors:
    """The arrays in the system's cache of the file, which processes share. safetensors copies."""
    with path.open("rb") as stream:
        # Private and not read-only, or Numba would compile each kernel again for read-only arrays.
        content = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_COPY)
    start = 8 + int.from_bytes(content[:8], "little")
    header, tensors = json.loads(content[8:start]), {}
    for name in header.keys() - {"__metadata__"}:
        kind, shape, (first, _) = (header[name][key] for key in ("dtype", "shape", "data_offsets"))
        dtype = np.dtype(f"<{kind[0].lower()}{int(kind[1:]) // 8}")
        array = np.frombuffer(content, dtype, math.prod(shape), start + first).reshape(shape)
        tensors[name] = np.require(array, requirements="A")
    return tensors


@contextlib.contextmanager
def opened(path: Path, noun: str, file: safetensors.safe_open | None = None) -> Iterator[Tensors]:
    """The arrays. Whatever the block finds wrong with them is reported as the file's fault.

    `file` is `mapped(path)`, from earlier.
    """
    try:
        with contextlib.nullcontext(file) if file else mapped(path) as file:
            stamp = json.loads(file.metadata()["fastrec"])
            if stamp["format"] not in range(1, NEWEST_FORMAT + 1):
                raise ModelFileError(
                    f"{path} has format {stamp['format']!r}, and this fastrec reads up to "
                    f"format {NEWEST_FORMAT}; upgrade fastrec"
                )
            # Windows would not let a save replace a file that is mapped.
            if noun == "model" and os.name != "nt" and path.stat().st_size >= LARGE_BYTES:
                tensors = _views(path)
            else:
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if checksum(tensors) != stamp["crc32"]:
            raise damaged(path, "its checksum is wrong")
        yield tensors
    except (ModelFileError, MemoryError):
        raise
    except OSError as error:
        raise ModelFileError(f"cannot read {path}: {error.strerror or error}") from None
    except (safetensors.SafetensorError, FastrecError, RecursionError, *_BAD_CONTENT):
        message = f"{path} is not a fastrec {noun}, or is cut short or damaged"
        raise ModelFileError(message) from None
