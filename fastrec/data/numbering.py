"""Numbers the distinct values of a column of text or whole numbers, which may come in pieces."""

import itertools
import operator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fastrec.kernels import cpu
from fastrec.kernels.layout import Indices, Integers, Offsets

type ArrowColumn = pa.Array | pa.ChunkedArray

_FEW = 2000  # ids; fewer than this are sorted by Arrow alone
_STEP = 1 << 16  # cells for which the hash table is grown at once
_NO_OFFSETS, _NO_DATA = np.empty(0, np.int64), np.frombuffer(b"", np.uint8)


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def _reserved[Scalar: np.generic](array: NDArray[Scalar], size: int) -> NDArray[Scalar]:
    return array if size <= len(array) else np.pad(array, (0, size))


def _common_prefix(text: pa.Array) -> bytes:
    low, high = pc.min_max(text.cast(pa.large_binary())).as_py().values()
    return bytes(low[: sum(itertools.takewhile(bool, map(operator.eq, low, high)))])


def _keyed(
    text: pa.Array, prefix: bytes = b""
) -> tuple[Offsets, NDArray[np.uint8], NDArray[np.int64]]:
    """The offsets and the bytes of an Arrow array, and each cell's key for the hash table."""
    _, starts, content = text.buffers()
    offsets = np.frombuffer(starts, np.int32 if text.type == pa.string() else np.int64)
    offsets = offsets[text.offset : text.offset + len(text) + 1].astype(np.int64)
    data, keys = np.frombuffer(content or b"", np.uint8), np.empty(len(text), np.int64)
    data.flags.writeable = False  # so that one compiled kernel serves
    cpu.numbering.text_keys(offsets, data, np.frombuffer(prefix, np.uint8), keys)
    return offsets, data, keys


def _by_arrow(text: pa.Array) -> Integers:
    table = pa.table({"length": pc.binary_length(text), "text": text})
    return np.asarray(pc.sort_indices(table, [("length", "ascending"), ("text", "ascending")]))


def order_of(distinct: pa.Array) -> Integers:
    """`argsort`, with short text before long, so that numbers spelled as text sort as numbers."""
    if not is_text(distinct.type):
        return np.argsort(np.asarray(distinct))
    if len(distinct) < _FEW:
        return _by_arrow(distinct)
    # Sorting numbers is ten times faster: the length, and seven bytes past what all ids share.
    raw, lengths = distinct.cast(pa.large_binary()), np.asarray(pc.binary_length(distinct))
    shared = len(_common_prefix(raw))
    starts = (_keyed(pc.binary_slice(raw, shared, shared + 7))[2].view(np.uint64)).byteswap() >> 8
    keys = np.where(lengths < 255, lengths.astype(np.uint64) << 56 | starts, np.uint64(255 << 56))
    order = np.argsort(keys)
    is_tie = np.diff(keys[order]) == 0
    tied = np.flatnonzero(np.append(is_tie, False) | np.append(False, is_tie))
    order[tied] = order[tied][_by_arrow(distinct.take(order[tied]))]
    return order


class Numbering:
    """Numbers values by first appearance. Unlike Arrow's dictionaries, it lasts across pieces."""

    def __init__(self) -> None:
        self.count, self._is_text, self._prefix = 0, True, b""
        self._slots = np.zeros((1, 2), np.int64)
        self._ends, self._pool = np.zeros(1, np.int64), np.empty(0, np.uint8)

    def add(self, column: ArrowColumn) -> Indices:
        """The number of each cell of an Arrow column that has no nulls."""
        codes, first = np.empty(len(column), np.int32), 0
        self._is_text = is_text(column.type)
        for chunk in getattr(column, "chunks", [column]):
            for start in range(0, len(chunk), _STEP):
                cells = chunk.slice(start, _STEP)
                self._add(cells, codes[first : first + len(cells)])
                first += len(cells)
        return codes

    def _add(self, cells: pa.Array, codes: Indices) -> None:
        offsets, data, most = _NO_OFFSETS, _NO_DATA, self.count + len(cells)
        if self._is_text:
            self._prefix = self._prefix if self.count else _common_prefix(cells)
            offsets, data, keys = _keyed(cells, self._prefix)
            self._pool = _reserved(self._pool, self._ends[self.count] + offsets[-1] - offsets[0])
        else:
            keys = np.array(cells, np.int64)
        self._ends = _reserved(self._ends, most + 1)
        if len(self._slots) < 1.5 * most:
            slots = np.zeros((1 << (3 * most // 2).bit_length(), 2), np.int64)
            cpu.numbering.rehash(self._slots, slots)
            self._slots = slots
        table = self._slots, self.count, self._ends, self._pool
        self.count = cpu.numbering.number(keys, offsets, data, *table, codes)

    def distinct(self) -> pa.Array:
        """The values so far, in the order of their numbers."""
        if not self._is_text:
            return pa.array(self._ends[1 : self.count + 1])
        buffers = map(pa.py_buffer, (self._ends, self._pool))
        return pa.LargeStringArray.from_buffers(self.count, *buffers)
