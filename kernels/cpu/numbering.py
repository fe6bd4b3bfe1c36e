"""A hash table that numbers distinct keys in the order in which it meets them.

A slot is a key and its number plus one. A key is a whole number, a text of up to seven bytes with
its length, or the hash of a longer text, which is negative and is confirmed against a pool.
"""

from typing import Any

import numpy as np

from fastrec.kernels.cpu.runtime.jit import inline, kernel
from fastrec.kernels.cpu.scalar import mix
from fastrec.kernels.cpu.simd import prefetch, word_at
from fastrec.kernels.layout import Array

_AHEAD = 32


@inline
def _word(data: Array, start: int, length: int) -> Any:
    """Up to eight bytes as a number."""
    if length >= 8:
        return word_at(data, start)
    if start + 8 <= len(data):
        return word_at(data, start) & ((1 << 8 * length) - 1)
    word = np.int64(0)
    for at in range(length):
        word |= np.int64(data[start + at]) << 8 * at
    return word


@inline
def _home(key: int, slots: Array) -> Any:
    product = np.uint64(key ^ key >> 32) * np.uint64(0x9E3779B97F4A7C15)
    return np.int64(product >> np.uint64(32)) & (len(slots) - 1)


@kernel
def text_keys(offsets: Array, data: Array, keys: Array) -> None:
    for row in range(len(keys)):
        start, stop = offsets[row], offsets[row + 1]
        key = (stop - start) << 56
        if stop - start < 8:
            keys[row] = key | _word(data, start, stop - start)
            continue
        for at in range(start, stop, 8):
            key = np.int64(mix(np.uint64(key ^ _word(data, at, stop - at))))
        keys[row] = key | (-1 << 63)


@inline
def _is_pooled(data: Array, start: int, length: int, pool: Array, first: int, stop: int) -> bool:
    same = stop - first == length
    for at in range(0, length if same else 0, 8):
        same &= _word(data, start + at, length - at) == _word(pool, first + at, length - at)
    return same


@kernel
def number(
    keys: Array,
    offsets: Array,
    data: Array,
    slots: Array,
    count: int,
    ends: Array,
    pool: Array,
    codes: Array,
) -> int:
    """Returns the new count. A new text goes to `pool`, and a new number to `ends`."""
    is_text = len(offsets) > 0
    for row in range(len(keys)):
        prefetch(slots, _home(keys[min(row + _AHEAD, len(keys) - 1)], slots), 0)
        key = keys[row]
        if key < 0 and is_text:  # a likely match is confirmed in two more places
            far, near = min(row + _AHEAD // 2, len(keys) - 1), min(row + _AHEAD // 4, len(keys) - 1)
            prefetch(ends, slots[_home(keys[far], slots), 1] - 1, 0)
            prefetch(pool, ends[max(slots[_home(keys[near], slots), 1] - 1, 0)], 0)
        slot = _home(key, slots)
        while True:
            code = slots[np.uint64(slot), 1]
            if not code:
                code = count = count + 1
                slots[slot, 0], slots[slot, 1], ends[count] = key, count, key
                if is_text:
                    ends[count] = ends[count - 1] + offsets[row + 1] - offsets[row]
                    for at in range(offsets[row + 1] - offsets[row]):
                        pool[ends[count - 1] + at] = data[offsets[row] + at]
                break
            if slots[np.uint64(slot), 0] == key:
                if key >= 0 or not is_text:
                    break
                length = offsets[row + 1] - offsets[row]
                if _is_pooled(data, offsets[row], length, pool, ends[code - 1], ends[code]):
                    break
            slot = (slot + 1) & (len(slots) - 1)
        codes[row] = code - 1
    return count


@kernel
def rehash(old: Array, slots: Array) -> None:
    for row in range(len(old)):
        if old[row, 1]:
            slot = _home(old[row, 0], slots)
            while slots[slot, 1]:
                slot = (slot + 1) & (len(slots) - 1)
            slots[slot, 0], slots[slot, 1] = old[row, 0], old[row, 1]
