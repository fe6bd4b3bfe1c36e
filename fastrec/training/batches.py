"""A batch of sparse rows on a device, and the three things that a network does with them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from fastrec.data.csr import Csr
from fastrec.devices import host_threads
from fastrec.kernels import cpu
from fastrec.kernels.layout import (
    FloatMatrix,
    FloatVector,
    Indices,
    Integers,
    Link,
    Parameter,
    Pattern,
    Rule,
    Sampling,
    Targets,
)
from fastrec.training.parameters import Weights


@dataclass(frozen=True, eq=False)
class InputTransform:
    """How a value v becomes an input: gain (clip(slope v - offsets, ±limit) + shift).

    The offsets, a row's plus a column's, are also the fixed part of the score for v.
    """

    offsets: tuple[FloatVector, FloatVector]
    gains: FloatVector  # of each row
    penalties: FloatVector  # each column's penalty weight for each of its entries
    slope: float = 1.0
    shift: float = 0.0
    limit: float = np.inf
    link: Link = Link()  # noqa: RUF009
    weight: float = 1.0  # of the squared errors
    noise: float = 0.0
    further: Csr | None = None  # entries that each row has beside the matrix's

    def of_rows(self, rows: Integers) -> Self:
        further = self.further and self.further.rows_or_empty(rows)
        offsets = self.offsets[0][rows], self.offsets[1]
        return replace(self, offsets=offsets, gains=self.gains[rows], further=further)

    def of_columns(self, part: slice) -> Self:
        further = self.further and self.further.column_range(part.stop, part.start)
        offsets = self.offsets[0], self.offsets[1][part]
        return replace(self, offsets=offsets, penalties=self.penalties[part], further=further)

    def inputs(self, rows: Csr) -> FloatVector:
        counts, inputs = rows.row_counts(), rows.values * np.float32(self.slope)
        inputs -= np.repeat(self.offsets[0], counts)
        inputs -= cpu.grouping.take(1, self.offsets[1], rows.indices)
        inputs.clip(-self.limit, self.limit, out=inputs)
        inputs += self.shift
        inputs *= np.repeat(self.gains, counts)
        return inputs


class Transposed(NamedTuple):
    """A batch by column. Empty columns are left out, which makes wide data affordable."""

    pattern: Pattern
    order: Integers  # where its entries are among the batch's
    touched: Indices  # the columns that have entries
    shares: FloatVector  # the part of each one's penalty that falls to this batch


class Block:
    """Some rows of a sparse matrix. X stands for their inputs, with this step's noise.

    `transform` is for these rows alone. `first` is their first column's number in a wider matrix.
    """

    def __init__(
        self, rows: Csr, transform: InputTransform, weights: Weights, first: int = 0
    ) -> None:
        if transform.further:
            rows = rows.beside(transform.further)
        self._rows, self._transform, self._weights, self._first = rows, transform, weights, first
        self._pattern = rows.pattern.moved(weights.device.put)
        self._inputs = weights.put(transform.inputs(rows))

    @cached_property
    def transposed(self) -> Transposed:
        rows, put = self._rows, self._weights.device.put
        threads = host_threads(self._weights.device)
        indptr, order = cpu.grouping.group(threads, rows.indices, rows.columns)
        touched = np.flatnonzero(counts := np.diff(indptr))
        entry_rows = cpu.grouping.take(threads, rows.entry_rows(), order)
        pattern = Pattern(np.append(indptr[touched], rows.entries), entry_rows)
        shares = self._weights.put(counts[touched] * self._transform.penalties[touched])
        return Transposed(pattern.moved(put), put(order), put(touched.astype(np.int32)), shares)

    @cached_property
    def _targets(self) -> Targets:
        # A squared error is weighted by scaling both the prediction and the target.
        transform, put, root = self._transform, self._weights.put, self._transform.weight**0.5
        link = transform.link
        link = link._replace(origin=link.origin * root, gain=link.gain * root)
        values = self._rows.values if root == 1 else self._rows.values * np.float64(root)
        return Targets(put(values), put(transform.offsets[0]), put(transform.offsets[1]), link)

    def _sampling(self, noise: float, order: Integers, columns: Indices) -> Sampling:
        seed, step = self._weights.seed, self._weights.optimizer.step
        return Sampling(float(noise), seed, step, self._first, order, columns)

    def _step(
        self,
        values: FloatVector,
        noise: float,
        dense: FloatMatrix,
        parameter: Parameter,
        rule: Rule,
    ) -> None:
        pattern, order, touched, shares = self.transposed
        update = touched, shares, parameter, self._weights.optimizer._replace(rule=int(rule))
        sampling = self._sampling(noise, order, touched)
        self._weights.device.spmm_update(pattern, values, dense, *update, sampling)

    def encode(self, matrix: FloatMatrix, out: FloatMatrix) -> None:
        """out = X @ matrix"""
        sampling = self._sampling(self._transform.noise, *[self._pattern.indices[:0]] * 2)
        self._weights.device.spmm(self._pattern, self._inputs, matrix, out, sampling)

    def step_encoder(self, gradient: FloatMatrix, parameter: Parameter, rule: Rule) -> None:
        """Update `parameter` by the gradient X.T @ `gradient`."""
        self._step(self._inputs, self._transform.noise, gradient, parameter, rule)

    def decode(
        self,
        codes: FloatMatrix,
        gradient: FloatMatrix,
        losses: FloatVector,
        spare: FloatVector,
        parameter: Parameter,
        rule: Rule,
    ) -> None:
        """`Device.reconstruct` through `parameter`, which then takes its step."""
        errors = spare[: self._rows.entries]
        operands = self._targets, codes, parameter.value, errors, gradient, losses
        self._weights.device.reconstruct(self._pattern, *operands)
        self._step(errors, 0, codes, parameter, rule)


def partition(count: int, batch_size: int, rng: np.random.Generator) -> list[Integers]:
    """Rows split at random into batches of near-equal size, at most `batch_size`."""
    batches = np.array_split(rng.permutation(count), -(-count // batch_size))
    return [np.sort(batch) for batch in batches]
