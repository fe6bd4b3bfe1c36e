"""A batch of sparse rows on a device, and the three things that a network does with them."""

from dataclasses import dataclass, replace
from functools import singledispatch
from typing import NamedTuple, Protocol, Self

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.shards import Matrix
from fastrec.devices import host_threads
from fastrec.kernels import cpu
from fastrec.kernels.device import Device
from fastrec.kernels.layout import (
    Counters,
    FloatArray,
    FloatMatrix,
    FloatVector,
    Indices,
    Integers,
    Link,
    Optimizer,
    Parameter,
    Pattern,
    Targets,
)
from fastrec.lazy import cached_property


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

    def inputs(self, rows: Csr) -> FloatVector:
        counts, inputs = rows.row_counts(), rows.values * np.float32(self.slope)
        inputs -= np.repeat(self.offsets[0], counts)
        inputs -= cpu.grouping.take(1, self.offsets[1], rows.indices)
        inputs.clip(-self.limit, self.limit, out=inputs)
        inputs += self.shift
        inputs *= np.repeat(self.gains, counts)
        return inputs


class Workspace(NamedTuple):
    """What the batches of one fit share."""

    device: Device
    seed: int
    step: Counters  # the optimiser's count of steps; with the seed, it decides the noise
    scratch: FloatMatrix  # (3, entries)

    def put(self, numbers: FloatArray) -> FloatArray:
        return self.device.put(np.ascontiguousarray(numbers, self.scratch.dtype))


class SparseBatch(Protocol):
    """Some rows of a sparse matrix. X stands for their inputs, with this step's noise."""

    def encode(self, matrix: FloatMatrix, out: FloatMatrix) -> None:
        """out = X @ matrix"""

    def step_encoder(
        self, gradient: FloatMatrix, parameter: Parameter, optimizer: Optimizer
    ) -> None:
        """Update `parameter` by the gradient X.T @ `gradient`."""

    def decode(
        self,
        codes: FloatMatrix,
        gradient: FloatMatrix,
        losses: FloatVector,
        parameter: Parameter,
        optimizer: Optimizer,
    ) -> None:
        """`Device.reconstruct` through `parameter`, which then takes its step."""


class Transposed(NamedTuple):
    """A batch by column. Empty columns are left out, which makes wide data affordable."""

    pattern: Pattern
    order: Integers  # where its entries are among the batch's
    touched: Indices  # the columns that have entries
    shares: FloatVector  # the part of each one's penalty that falls to this batch


class Block:
    """A `SparseBatch` on one device, or a shard's part of one.

    `transform` is for these rows alone. `first` is their first entry's number in the whole batch.
    """

    def __init__(
        self, rows: Csr, transform: InputTransform, space: Workspace, first: int = 0
    ) -> None:
        if transform.further:
            rows = rows.beside(transform.further)
        self._rows, self._transform, self._space, self._first = rows, transform, space, first
        self._pattern = rows.pattern.moved(space.device.put)
        self._inputs = space.put(transform.inputs(rows))
        scratch: list[FloatVector] = [space.scratch[at, : rows.entries] for at in range(3)]
        self._masked, self._errors, self._spare = scratch

    @cached_property
    def transposed(self) -> Transposed:
        rows, put = self._rows, self._space.device.put
        threads = host_threads(self._space.device)
        indptr, order = cpu.grouping.group(threads, rows.indices, rows.columns)
        touched = np.flatnonzero(counts := np.diff(indptr))
        entry_rows = cpu.grouping.take(threads, rows.entry_rows(), order)
        pattern = Pattern(np.append(indptr[touched], rows.entries), entry_rows)
        shares = self._space.put(counts[touched] * self._transform.penalties[touched])
        return Transposed(pattern.moved(put), put(order), put(touched.astype(np.int32)), shares)

    @cached_property
    def _targets(self) -> Targets:
        # A squared error is weighted by scaling both the prediction and the target.
        transform, put, root = self._transform, self._space.put, self._transform.weight**0.5
        link = transform.link
        link = link._replace(origin=link.origin * root, gain=link.gain * root)
        values = self._rows.values if root == 1 else self._rows.values * np.float64(root)
        return Targets(put(values), put(transform.offsets[0]), put(transform.offsets[1]), link)

    def _noisy_inputs(self) -> FloatVector:
        if not self._transform.noise:
            return self._inputs
        device, seed, step, _ = self._space
        device.mask(self._inputs, self._transform.noise, seed, step, self._first, self._masked)
        return self._masked

    def _step(
        self, values: FloatVector, dense: FloatMatrix, parameter: Parameter, optimizer: Optimizer
    ) -> None:
        device, (pattern, order, touched, shares) = self._space.device, self.transposed
        device.take(values, order, self._spare)
        device.spmm_update(pattern, self._spare, dense, touched, shares, parameter, optimizer)

    def encode(self, matrix: FloatMatrix, out: FloatMatrix) -> None:
        self._space.device.spmm(self._pattern, self._noisy_inputs(), matrix, out)

    def step_encoder(
        self, gradient: FloatMatrix, parameter: Parameter, optimizer: Optimizer
    ) -> None:
        self._step(self._noisy_inputs(), gradient, parameter, optimizer)

    def decode(
        self,
        codes: FloatMatrix,
        gradient: FloatMatrix,
        losses: FloatVector,
        parameter: Parameter,
        optimizer: Optimizer,
    ) -> None:
        operands = self._targets, codes, parameter.value, self._errors, gradient, losses
        self._space.device.reconstruct(self._pattern, *operands)
        self._step(self._errors, codes, parameter, optimizer)


@singledispatch
def sparse_batch(
    matrix: Matrix, rows: Integers, transform: InputTransform, space: Workspace
) -> SparseBatch:
    """A batch of these sorted rows. `fastrec.cluster` registers a version for its shards."""
    return Block(matrix.rows_or_empty(rows), transform.of_rows(rows), space)


def partition(count: int, batch_size: int, rng: np.random.Generator) -> list[Integers]:
    """Rows split at random into batches of near-equal size, at most `batch_size`."""
    batches = np.array_split(rng.permutation(count), -(-count // batch_size))
    return [np.sort(batch) for batch in batches]
