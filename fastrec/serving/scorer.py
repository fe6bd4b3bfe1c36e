"""What a way of scoring must provide. Everything that a fitted model does is written over it."""

from dataclasses import dataclass
from typing import Protocol, Self

from fastrec.data.csr import Csr
from fastrec.fitted import TrainingData, Updates
from fastrec.kernels.device import Device
from fastrec.kernels.layout import Array, Link
from fastrec.serving.codes import Ids
from fastrec.serving.history import History, Row
from fastrec.serving.overlay import Overlay


@dataclass(frozen=True, eq=False)
class Change:
    """A model's ratings after an update, and the pairs that it was given."""

    data: TrainingData
    history: History
    raters: Overlay[Row]  # the ratings of each item that `fit` did not see
    users: Array  # the pairs that were given
    items: Array


class Scorer(Protocol):
    """Scores are standardised. An id's vector is all that the form needs beside its ratings."""

    @property
    def width(self) -> int:
        """How many numbers `operands` needs for each user."""

    def vectors(self, side: int, ids: Ids) -> Array: ...

    def vector_of(self, user: int) -> Array:
        """`vectors` for one known user, in under a microsecond."""

    def fold_in(self, row: Row) -> Array:
        """`vectors` for someone with these ratings."""

    def score(self, device: Device, users: Ids, items: Ids, history: History) -> Array: ...

    def operands(
        self, device: Device, vectors: Array, seen: Csr, items: int
    ) -> tuple[Link, Array, Array | None]:
        """`link`, `left` and `catalogue` for `Device.top_items`."""

    def all_scores(self, device: Device, vectors: Array, seen: Csr, items: int) -> Array:
        """On the host: each of these users' score for every item."""

    def similarities(self, side: int, code: int, data: TrainingData, history: History) -> Array:
        """How alike each id of one side is to the id with this code."""

    def updated(self, change: Change) -> Self:
        """A form that follows the change. This one stays as it is."""

    def restored(self, updates: Updates) -> Self:
        """With saved vectors. Raises ValueError if their shapes do not agree."""
