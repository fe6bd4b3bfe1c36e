"""A hash table that numbers distinct keys in the order in which it meets them.

A slot is a key and its number plus one. A key is a whole number, or a text of up to seven bytes
with its length, perhaps after the texts' usual prefix. Any other text's key is its hash, which is
negative and is confirmed against a pool.
"""

import numpy as np
from numpy.typing import NDArray

from fastrec.kernels.cpu.runtime.jit import inline, kernel
from fastrec.kernels.cpu.scalar import mix
from fastrec.kernels.cpu.simd import prefetch, word_at
from fastrec.kernels.layout import Indices, Offsets

_AFTER_PREFIX = 1 << 60
_AHEAD = 32  # how many keys before its use a slot is prefetched


@inline
def _word(data: NDArray[np.uint8], start: int, length: int) -> int | np.int64:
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
def _home_slot(key: int, slots: NDArray[np.int64]) -> np.int64:
    product = np.uint64(key ^ key >> 32) * np.uint64(0x9E3779B97F4A7C15)
    return np.int64(product >> np.uint64(32)) & (len(slots) - 1)


@inline
def _equals_pooled(
    data: NDArray[np.uint8], start: int, length: int, pool: NDArray[np.uint8], first: int, stop: int
) -> bool:
    same = stop - first == length
    for at in range(0, length if same else 0, 8):
        same &= _word(data, start + at, length - at) == _word(pool, first + at, length - at)
    return same


@kernel
def text_keys(
    offsets: Offsets, data: NDArray[np.uint8], prefix: NDArray[np.uint8], keys: NDArray[np.int64]
) -> None:
    for row in range(len(keys)):
        start, stop = offsets[row], offsets[row + 1]
        key = (stop - start) << 56
        if stop - start < 8:
            keys[row] = key | _word(data, start, stop - start)
            continue
        size, rest = len(prefix), stop - start - len(prefix)
        if 0 <= rest < 8 and _equals_pooled(data, start, size, prefix, 0, size):
            keys[row] = _AFTER_PREFIX | rest << 56 | _word(data, start + size, rest)
            continue
        for at in range(start, stop, 8):
            key = np.int64(mix(np.uint64(key ^ _word(data, at, stop - at))))
        keys[row] = key | (-1 << 63)


@kernel
def number(
    keys: NDArray[np.int64],
    offsets: Offsets,
    data: NDArray[np.uint8],
    slots: NDArray[np.int64],
    count: int,
    ends: NDArray[np.int64],
    pool: NDArray[np.uint8],
    codes: Indices,
) -> int:
    """Write each key's number to `codes`, and return the new count of distinct keys.

    A new text is appended to `pool`, and its end to `ends`. For whole numbers, `offsets` is empty
    and `ends` gets the key itself.
    """
    is_text = len(offsets) > 0
    for row in range(len(keys)):
        prefetch(slots, _home_slot(keys[min(row + _AHEAD, len(keys) - 1)], slots), 0)
        key = keys[row]
        if key < 0 and is_text:  # comparing a long text also reads `ends` and `pool`
            far, near = min(row + _AHEAD // 2, len(keys) - 1), min(row + _AHEAD // 4, len(keys) - 1)
            prefetch(ends, slots[_home_slot(keys[far], slots), 1] - 1, 0)
            prefetch(pool, ends[max(slots[_home_slot(keys[near], slots), 1] - 1, 0)], 0)
        slot = _home_slot(key, slots)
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
                if _equals_pooled(data, offsets[row], length, pool, ends[code - 1], ends[code]):
                    break
            slot = (slot + 1) & (len(slots) - 1)
        codes[row] = code - 1
    return count


@kernel
def rehash(old: NDArray[np.int64], slots: NDArray[np.int64]) -> None:
    for row in range(len(old)):
        if old[row, 1]:
            slot = _home_slot(old[row, 0], slots)
            while slots[slot, 1]:
                slot = (slot + 1) & (len(slots) - 1)
            slots[slot, 0], slots[slot, 1] = old[row, 0], old[row, 1]


@kernel
def find_texts(
    ends: Offsets,
    pool: NDArray[np.uint8],
    asked_ends: Offsets,
    asked: NDArray[np.uint8],
    codes: Indices,
) -> None:
    """The position of each asked text, or -1, among texts that are sorted by length and bytes."""
    for number in range(len(codes)):
        start, low, high = asked_ends[number], 0, len(ends) - 1
        length, codes[number] = asked_ends[number + 1] - start, -1
        while low < high:
            middle = (low + high) // 2
            excess, at = ends[middle + 1] - ends[middle] - length, 0
            while excess == 0 and at < length:
                excess = np.int64(pool[ends[middle] + at]) - np.int64(asked[start + at])
                at += 1
            if excess == 0:
                codes[number] = middle
                break
            low, high = (middle + 1, high) if excess < 0 else (low, middle)
