"""What `update` has changed for some ids, laid over what `fit` left."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from fastrec.kernels.layout import (
    Integers,
    Mask,
    Offsets,
)

_PAGE = 1024  # codes


@dataclass(frozen=True, eq=False)
class Overlay[Value](Mapping[int, Value]):
    """An immutable mapping by code. A changed copy shares the pages that did not change.

    So an update costs little however many came before it, and readers of the old one need no lock.
    """

    _pages: dict[int, dict[int, Value]] = field(default_factory=dict)

    def __getitem__(self, code: int) -> Value:
        return self._pages[code // _PAGE][code]

    def __contains__(self, code: object) -> bool:
        return isinstance(code, int) and code in self._pages.get(code // _PAGE, ())

    def __iter__(self) -> Iterator[int]:
        return (code for page in self._pages.values() for code in page)

    def __len__(self) -> int:
        return sum(map(len, self._pages.values()))

    def __bool__(self) -> bool:
        return bool(self._pages)

    def __or__(self, changes: Mapping[int, Value]) -> Self:
        numbers = {code // _PAGE for code in changes}
        copies = {number: dict(self._pages.get(number, {})) for number in numbers}
        for code, value in changes.items():
            copies[code // _PAGE][code] = value
        return type(self)(self._pages | copies) if copies else self

    @cached_property
    def _codes(self) -> Offsets:
        return np.fromiter(self, np.int64)

    def has(self, codes: Integers) -> Mask:
        """`code in self` for each."""
        if len(codes) < _PAGE:  # listing every changed code would take longer
            return np.array([code in self for code in codes.tolist()], bool)
        return np.isin(codes, self._codes)

    def among(self, codes: Integers) -> tuple[Integers, list[Value], Integers] | None:
        """The positions in `codes` that have a value here, those values, and which each has."""
        if not self or not len(places := np.flatnonzero(self.has(codes))):
            return None
        distinct, which = np.unique(codes[places], return_inverse=True)
        return places, [self[code] for code in distinct.tolist()], which
