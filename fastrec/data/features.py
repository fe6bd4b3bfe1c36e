"""Side information: a row of features for each user, or for each item."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fastrec.data.csr import Csr
from fastrec.data.ids import Vocabulary
from fastrec.kernels.layout import Array


@dataclass(frozen=True)
class Column:
    """How one column is encoded.

    "categories" has a slot for each of `values`; a cell is split at `separator`, if there is one.
    "bands" has a slot below, between and above the edges in `values`.
    "number" has (x - values[0]) / values[1], within ±4, and then a slot for a missing value.
    """

    name: str
    kind: str
    values: Sequence[Any]
    separator: str = ""

    @property
    def width(self) -> int:
        return {"categories": len(self.values), "bands": len(self.values) + 1, "number": 2}[
            self.kind
        ]


@dataclass(frozen=True, eq=False)
class Features:
    """Encoded features, with the encoding, so that later rows can be encoded alike."""

    ids: Vocabulary
    matrix: Csr  # a row for each id
    columns: Sequence[Column]  # none if the features came as a matrix
    scales: Array | None = None  # of a matrix's columns

    @property
    def width(self) -> int:
        return self.matrix.columns

    def for_ids(self, ids: Array) -> Csr:
        """A row for each of `ids`, which is empty for one without features."""
        return self.matrix.rows_or_empty(self.ids.lookup(ids))
