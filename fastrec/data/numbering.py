"""Numbers the distinct values of a column of text or whole numbers, which may come in pieces."""

import os
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastrec.kernels import cpu
from fastrec.kernels.layout import Array

_FEW = 2000
_STEP = 1 << 16  # rows for which room is made at once
_NO_OFFSETS, _NO_DATA = np.empty(0, np.int64), np.frombuffer(b"", np.uint8)


def is_text(kind: Any) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def _with_room(array: Array, size: int) -> Array:
    return array if size <= len(array) else np.pad(array, (0, size))


def _keyed(text: Any) -> tuple[Array, Array, Array]:
    """The offsets and the bytes of an Arrow array, and each cell's key."""
    _, starts, content = text.buffers()
    offsets = np.frombuffer(starts, np.int32 if text.type == pa.string() else np.int64)
    offsets = offsets[text.offset : text.offset + len(text) + 1].astype(np.int64)
    data, keys = np.frombuffer(content or b"", np.uint8), np.empty(len(text), np.int64)
    data.flags.writeable = False  # so that one compiled kernel serves
    cpu.numbering.text_keys(offsets, data, keys)
    return offsets, data, keys


def _by_arrow(text: Any) -> Array:
    table = pa.table({"length": pc.binary_length(text), "text": text})
    return np.asarray(pc.sort_indices(table, [("length", "ascending"), ("text", "ascending")]))


def order_of(distinct: Any) -> Array:
    """Short text comes before long, so that numbers spelled as text sort as the numbers do."""
    if not is_text(distinct.type):
        return np.argsort(np.asarray(distinct))
    if len(distinct) < _FEW:
        return _by_arrow(distinct)
    # Sorting numbers is ten times faster: the length, and seven bytes past what all ids share.
    raw, lengths = distinct.cast(pa.large_binary()), np.asarray(pc.binary_length(distinct))
    shared = len(os.path.commonprefix(list(pc.min_max(raw).as_py().values())))  # noqa: RUF071
    starts = (_keyed(pc.binary_slice(raw, shared, shared + 7))[2].view(np.uint64)).byteswap() >> 8
    keys = np.where(lengths < 255, lengths.astype(np.uint64) << 56 | starts, np.uint64(255 << 56))
    order = np.argsort(keys)
    is_tie = np.diff(keys[order]) == 0
    tied = np.flatnonzero(np.append(is_tie, False) | np.append(False, is_tie))
    order[tied] = order[tied][_by_arrow(distinct.take(order[tied]))]
    return order


class Numbering:
    """Unlike Arrow's dictionaries it outlives a piece, and it is several times faster."""

    def __init__(self) -> None:
        self.count, self._is_text = 0, True
        self._slots = np.zeros((1, 2), np.int64)
        self._ends, self._pool = np.zeros(1, np.int64), np.empty(0, np.uint8)

    def add(self, column: Any) -> Array:
        """The number of each cell of an Arrow column that has no nulls."""
        codes, first = np.empty(len(column), np.int32), 0
        self._is_text = is_text(column.type)
        for chunk in getattr(column, "chunks", [column]):
            for start in range(0, len(chunk), _STEP):
                cells = chunk.slice(start, _STEP)
                self._add(cells, codes[first : first + len(cells)])
                first += len(cells)
        return codes

    def _add(self, cells: Any, codes: Array) -> None:
        offsets, data, most = _NO_OFFSETS, _NO_DATA, self.count + len(cells)
        if self._is_text:
            offsets, data, keys = _keyed(cells)
            self._pool = _with_room(self._pool, self._ends[self.count] + offsets[-1] - offsets[0])
        else:
            keys = np.array(cells, np.int64)
        self._ends = _with_room(self._ends, most + 1)
        if len(self._slots) < 1.5 * most:
            old, self._slots = (
                self._slots,
                np.zeros((1 << (3 * most // 2).bit_length(), 2), np.int64),
            )
            cpu.numbering.rehash(old, self._slots)
        table = self._slots, self.count, self._ends, self._pool
        self.count = cpu.numbering.number(keys, offsets, data, *table, codes)

    def distinct(self) -> Any:
        """As an Arrow array, in the order of their numbers."""
        if not self._is_text:
            return pa.array(self._ends[1 : self.count + 1])
        buffers = map(pa.py_buffer, (self._ends, self._pool))
        return pa.LargeStringArray.from_buffers(self.count, *buffers)
