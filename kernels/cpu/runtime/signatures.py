"""The types that each kernel is called with, so that it can be compiled before it is called.

`python -m bench.signatures` writes signatures.json. Where that is out of date, a kernel is just
compiled on its first call.
"""

import importlib
import json
from pathlib import Path
from typing import NamedTuple, cast

import numba
from numba import types
from numba.core.dispatcher import Dispatcher

FILE = Path(__file__).with_name("signatures.json")
_PACKAGE = "fastrec.kernels."
Spelling = str | list["Spelling"]  # "float32", "float32 2" for a matrix, or a class and its fields


class Signature(NamedTuple):
    kernel: str  # such as "cpu.sparse.spmm"
    arguments: list[Spelling]
    uses: list[str]  # the tasks that need it, such as "reading" or "mf ranking"

    def compile(self) -> None:
        """Or load it, if it is in the cache."""
        cast(Dispatcher, _named(self.kernel)).compile(tuple(map(_typed, self.arguments)))

    def folder(self) -> str | None:
        """Where it is cached."""
        path: str | None = cast(Dispatcher, _named(self.kernel)).stats.cache_path
        return path


def listed() -> list[Signature]:
    """Roughly in the order in which a fit needs them."""
    return [Signature(*each) for each in json.loads(FILE.read_text(encoding="utf-8"))]


def name_of(value: object) -> str:
    """Of a kernel or a named tuple."""
    return f"{value.__module__}.{value.__name__}".removeprefix(_PACKAGE)  # type: ignore[attr-defined]


def _named(name: str) -> object:
    module, _, own = name.rpartition(".")
    return getattr(importlib.import_module(_PACKAGE + module), own)


def spelled(kind: types.Type) -> Spelling:
    if isinstance(kind, types.BaseNamedTuple):
        return [name_of(kind.instance_class), *map(spelled, kind)]
    if isinstance(kind, types.Array):
        notes = ["strided"] * (kind.layout != "C") + ["read-only"] * (not kind.mutable)
        return " ".join([str(kind.dtype), str(kind.ndim), *notes])
    return "boolean" if kind == types.boolean else str(kind)


def _typed(spelling: Spelling) -> types.Type:
    if isinstance(spelling, list):
        fields = [*map(_typed, spelling[1:])]
        return types.BaseTuple.from_types(fields, _named(str(spelling[0])))
    name, *notes = spelling.split()
    if not notes:
        return getattr(numba.types, name)
    layout = "A" if "strided" in notes else "C"
    return types.Array(getattr(types, name), int(notes[0]), layout, "read-only" in notes)
