"""Very many ids, searched where a file has them: an index of them would fill each process."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastrec.data.csr import offsets
from fastrec.data.ids import Id, Labels, Vocabulary, searched
from fastrec.data.numbering import order_of
from fastrec.kernels import cpu
from fastrec.kernels.layout import Indices, Integers, Offsets

MANY = 100_000
_NONE = Vocabulary(np.empty(0, np.int64))


class Text(NamedTuple):
    """Id k is `pool[ends[k]:ends[k + 1]]` in UTF-8. They are in the order of `order_of`."""

    ends: Offsets
    pool: NDArray[np.uint8]

    @classmethod
    def of(cls, ids: Iterable[str]) -> Self:
        encoded = [each.encode(errors="surrogatepass") for each in ids]
        lengths = np.fromiter(map(len, encoded), np.int64)
        return cls(offsets(lengths), np.frombuffer(bytearray().join(encoded), np.uint8))

    @classmethod
    def checked(cls, ends: Offsets, pool: NDArray[np.uint8]) -> Self:
        if (ends.dtype.name, ends.ndim, pool.dtype.name, pool.ndim) != ("int64", 1, "uint8", 1):
            raise ValueError("these are not ids")
        (text := cls(ends, pool)).in_arrow().validate(full=True)
        return text

    def in_arrow(self) -> pa.Array:
        return pa.LargeStringArray.from_buffers(len(self.ends) - 1, *map(pa.py_buffer, self))


def text_of(ids: Vocabulary) -> Text | None:
    """None unless all are text, and in order."""
    if isinstance(ids, SortedVocabulary) and isinstance(ids.head, Text) and not len(ids.tail):
        return ids.head
    if ids.labels.dtype != object or set(map(type, ids.labels)) != {str}:
        return None
    text = Text.of(ids.labels)
    return text if (np.diff(order_of(text.in_arrow())) == 1).all() else None


def _is_int64(text: str) -> bool:
    return bool(re.fullmatch("0|-?[1-9][0-9]{0,18}", text)) and -(2**63) <= int(text) < 2**63


class SortedVocabulary(Vocabulary):
    """Sorted ids, of text or of whole numbers, and then any that were added later."""

    def __init__(self, head: Text | Labels, tail: Vocabulary = _NONE) -> None:
        self.head, self.tail = head, tail
        self._count = len(head.ends) - 1 if isinstance(head, Text) else len(head)
        self.are_rising = not isinstance(head, Text) and not len(tail)

    def __len__(self) -> int:
        return self._count + len(self.tail)

    def __reduce__(self) -> tuple[type[Vocabulary], tuple[Labels]]:
        return Vocabulary, (self.labels,)

    @cached_property
    def labels(self) -> Labels:  # type: ignore[override]
        head = self.head
        own = head.in_arrow().to_numpy(zero_copy_only=False) if isinstance(head, Text) else head
        return np.concatenate([own, self.tail.labels]) if len(self.tail) else own

    def _codes_by_spelling(self, ids: Iterable[str]) -> Indices:
        ids = list(ids)
        if isinstance(self.head, Text):
            codes = np.empty(len(ids), np.int32)
            cpu.numbering.find_texts(*self.head, *Text.of(ids), codes)
        else:
            is_number = np.array([*map(_is_int64, ids)], bool)
            numbers = [int(each) for each, wanted in zip(ids, is_number, strict=True) if wanted]
            codes = np.full(len(ids), -1, np.int32)
            codes[is_number] = searched(self.head, np.array(numbers, np.int64))
        for at in np.flatnonzero(codes < 0) if len(self.tail) else ():
            if (code := self.tail.code_of(ids[at])) >= 0:
                codes[at] = self._count + code
        return codes

    def code_of(self, label: Id) -> int:
        return int(self._codes_by_spelling([str(label)])[0])

    def take(self, codes: Integers) -> Labels:
        head, own = self.head, np.minimum(codes, self._count - 1)
        if isinstance(head, Text):
            labels: Labels = head.in_arrow().take(own).to_numpy(zero_copy_only=False)
        else:
            labels = head[own]
        if len(self.tail):
            labels = labels.astype(np.result_type(labels, self.tail.labels))
            labels[codes > own] = self.tail.take(codes[codes > own] - self._count)
        return labels

    def appended(self, new: Labels) -> Self:
        return type(self)(self.head, self.tail.appended(new)) if len(new) else self
