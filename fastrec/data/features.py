"""Side information: a row of features for each user, or for each item."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from fastrec.data.csr import Csr
from fastrec.data.ids import Labels, Vocabulary
from fastrec.kernels.layout import FloatVector


@dataclass(frozen=True)
class Column:
    """How one column is encoded.

    "categories" has a slot for each of `values`; a cell is split at `separator`, if there is one.
    "bands" has a slot below, between and above the edges in `values`.
    "number" has (x - values[0]) / values[1], within ±4, and then a slot for a missing value.

    Model files store the fields in this order.
    """

    name: str
    kind: Literal["categories", "bands", "number"]
    values: Sequence[Any]  # words or numbers, by `kind`
    separator: str = ""
    # Whether words are matched in Unicode's NFKC. Older model files hold them as they were written.
    normalised: bool = field(default=True, compare=False)

    @property
    def width(self) -> int:
        size = len(self.values)
        return {"categories": size, "bands": size + 1, "number": 2}[self.kind]


@dataclass(frozen=True, eq=False)
class Features:
    """Encoded features, with the encoding, so that later rows can be encoded alike."""

    ids: Vocabulary
    matrix: Csr  # a row for each id
    columns: Sequence[Column]  # none if the features came as a matrix
    scales: FloatVector | None = None  # what each column of a given matrix was divided by
    titles: Mapping[str, str] = field(default_factory=dict)  # of items, by the id's spelling

    @property
    def width(self) -> int:
        return self.matrix.columns

    def for_ids(self, ids: Labels) -> Csr:
        """A row for each of `ids`, which is empty for one without features."""
        return self.matrix.rows_or_empty(self.ids.lookup(ids))
