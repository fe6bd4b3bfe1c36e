"""What a way of scoring must provide. Everything that a fitted model does is written over it."""

from collections.abc import Sequence
from typing import Protocol, Self

from fastrec.data.csr import Csr
from fastrec.fitted import Known
from fastrec.kernels.device import Device
from fastrec.kernels.layout import Array, Link
from fastrec.scoring.codes import Ids
from fastrec.scoring.history import Change, History, Row


class Form(Protocol):
    """Scores are standardised. An id's vector is all that the form needs beside its ratings."""

    @property
    def width(self) -> int:
        """How many numbers `operands` needs for each user."""

    def vectors(self, side: int, ids: Ids) -> Array: ...

    def vector_of(self, user: int) -> Array:
        """`vectors` for one known user, in under a microsecond."""

    def stranger(self, row: Row) -> Array:
        """`vectors` for someone with these ratings."""

    def score(self, device: Device, users: Ids, items: Ids, history: History) -> Array: ...

    def operands(
        self, device: Device, vectors: Array, seen: Csr, items: int
    ) -> tuple[Link, Array, Array | None]:
        """`link`, `left` and `catalogue` for `Device.top_items`."""

    def all_scores(self, device: Device, vectors: Array, seen: Csr, items: int) -> Array:
        """On the host: each of these users' score for every item."""

    def similarities(self, side: int, code: int, known: Known, history: History) -> Array:
        """How alike each id of one side is to the id with this code."""

    def with_room(self, users: int, items: int) -> Self:
        """For so many ids. The two may share their arrays."""

    def move(self, side: int, changes: Sequence[Change]) -> None:
        """Follow changes in some ids' ratings."""

    def assign(self, side: int, codes: Array, vectors: Array) -> None:
        """The inverse of `vectors`. Raises ValueError if the shapes do not agree."""
