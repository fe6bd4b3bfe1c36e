"""A batch of sparse rows on a device, laid out for the forward and the backward pass."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fastrec.data.csr import Csr, positions
from fastrec.data.ids import distinct_integers
from fastrec.kernels.device import Device
from fastrec.kernels.layout import Array, Optimizer, Parameter, Pattern
from fastrec.weights import Weights


@dataclass(frozen=True, eq=False)
class Block:
    by_row: Pattern
    by_column: Pattern  # the transpose, without the columns that this batch leaves empty
    touched: Array  # the columns of `by_column`
    shares: Array  # the part of each one's penalty that falls to this batch
    column_order: Array  # where `by_column`'s entries are in `by_row`

    @classmethod
    def of(cls, rows: Csr, penalty_per_entry: Array, weights: Weights) -> Self:
        touched, local = distinct_integers(rows.indices)
        compact = Csr(rows.indptr, local, positions(len(local)), len(touched))
        columns, put = compact.transposed(), weights.device.put
        return cls(
            rows.pattern.moved(put),
            columns.pattern.moved(put),
            put(touched.astype(np.int32)),
            weights.put(columns.row_counts() * penalty_per_entry[touched]),
            put(columns.values),
        )

    @property
    def rows(self) -> int:
        return len(self.by_row.indptr) - 1

    @property
    def entries(self) -> int:
        return len(self.column_order)

    def update(
        self,
        parameter: Parameter,
        values: Array,
        dense: Array,
        scratch: Array,
        device: Device,
        optimizer: Optimizer,
    ) -> None:
        """Step the touched rows of `parameter` by the gradient S.T @ dense.

        Rows that the batch does not touch cost nothing, which is what makes wide data affordable.
        """
        transposed = scratch[: self.entries]
        device.take(values, self.column_order, transposed)
        device.spmm_update(
            self.by_column,
            transposed,
            dense,
            self.touched,
            self.shares,
            parameter,
            optimizer,
        )


def partition(count: int, batch_size: int, rng: np.random.Generator) -> list[Array]:
    """Rows dealt at random into batches of near-equal size, at most `batch_size`."""
    batches = np.array_split(rng.permutation(count), -(-count // batch_size))
    return [np.sort(batch) for batch in batches]
