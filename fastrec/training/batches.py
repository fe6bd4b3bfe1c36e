"""A batch of sparse rows on a device, and the three things that a network does with them."""

from dataclasses import dataclass, replace
from functools import singledispatch
from typing import NamedTuple, Protocol, Self

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.shards import Matrix
from fastrec.devices import usable_cores
from fastrec.kernels import cpu
from fastrec.kernels.device import Device
from fastrec.kernels.layout import Array, Link, Optimizer, Parameter, Pattern, Targets
from fastrec.lazy import cached_property


@dataclass(frozen=True, eq=False)
class InputTransform:
    """How a value v becomes an input: gain (clip(slope v - offsets, ±limit) + shift).

    The offsets, a row's plus a column's, are also the fixed part of the score for v.
    """

    offsets: tuple[Array, Array]
    gains: Array  # of each row
    penalties: Array  # each column's penalty weight for each of its entries
    slope: float = 1.0
    shift: float = 0.0
    limit: float = np.inf
    link: Link = Link()  # noqa: RUF009
    weight: float = 1.0  # of the squared errors
    noise: float = 0.0
    further: Csr | None = None  # entries that each row has beside the matrix's

    def of_rows(self, rows: Array) -> Self:
        further = self.further and self.further.rows_or_empty(rows)
        offsets = self.offsets[0][rows], self.offsets[1]
        return replace(self, offsets=offsets, gains=self.gains[rows], further=further)

    def inputs(self, rows: Csr) -> Array:
        counts, inputs = rows.row_counts(), rows.values * np.float32(self.slope)
        inputs -= np.repeat(self.offsets[0], counts)
        inputs -= cpu.grouping.take(1, self.offsets[1], rows.indices)
        inputs.clip(-self.limit, self.limit, out=inputs)
        inputs += self.shift
        inputs *= np.repeat(self.gains, counts)
        return inputs


class Workspace(NamedTuple):
    device: Device
    seed: int
    step: Array
    scratch: Array  # (3, entries)

    def put(self, numbers: Array) -> Array:
        return self.device.put(np.ascontiguousarray(numbers, self.scratch.dtype))


class SparseBatch(Protocol):
    """X is its inputs, with this step's noise."""

    def encode(self, matrix: Array, out: Array) -> None:
        """out = X @ matrix"""

    def step_encoder(self, gradient: Array, parameter: Parameter, optimizer: Optimizer) -> None:
        """By the gradient X.T @ `gradient`."""

    def decode(
        self,
        codes: Array,
        gradient: Array,
        losses: Array,
        parameter: Parameter,
        optimizer: Optimizer,
    ) -> None:
        """`Device.reconstruct` through `parameter`, which then takes its step."""


class Transposed(NamedTuple):
    """Without the columns that the batch leaves empty, which makes wide data affordable."""

    pattern: Pattern
    order: Array  # where its entries are among the batch's
    touched: Array  # its columns
    shares: Array  # the part of each one's penalty that falls to this batch


class Block:
    """`transform` is for these rows alone. `first` numbers their entries within the whole batch."""

    def __init__(
        self, rows: Csr, transform: InputTransform, space: Workspace, first: int = 0
    ) -> None:
        if transform.further:
            rows = rows.beside(transform.further)
        self._rows, self._transform, self._space, self._first = rows, transform, space, first
        self._pattern, self._inputs = (
            rows.pattern.moved(space.device.put),
            space.put(transform.inputs(rows)),
        )
        self._masked, self._errors, self._spare = (
            space.scratch[at, : rows.entries] for at in range(3)
        )

    @cached_property
    def transposed(self) -> Transposed:
        rows, put = self._rows, self._space.device.put
        indptr, order = cpu.grouping.group(usable_cores(), rows.indices, rows.columns)
        touched = np.flatnonzero(counts := np.diff(indptr))
        pattern = Pattern(
            np.append(indptr[touched], rows.entries),
            cpu.grouping.take(usable_cores(), rows.entry_rows(), order),
        )
        shares = self._space.put(counts[touched] * self._transform.penalties[touched])
        return Transposed(pattern.moved(put), put(order), put(touched.astype(np.int32)), shares)

    @cached_property
    def _targets(self) -> Targets:
        # A squared error is weighted by scaling both the prediction and the target.
        transform, put, root = self._transform, self._space.put, self._transform.weight**0.5
        link = transform.link._replace(
            origin=transform.link.origin * root, gain=transform.link.gain * root
        )
        values = self._rows.values if root == 1 else self._rows.values * np.float64(root)
        return Targets(put(values), put(transform.offsets[0]), put(transform.offsets[1]), link)

    def _noisy_inputs(self) -> Array:
        if not self._transform.noise:
            return self._inputs
        device, seed, step, _ = self._space
        device.mask(self._inputs, self._transform.noise, seed, step, self._first, self._masked)
        return self._masked

    def _step(
        self, values: Array, dense: Array, parameter: Parameter, optimizer: Optimizer
    ) -> None:
        device, (pattern, order, touched, shares) = self._space.device, self.transposed
        device.take(values, order, self._spare)
        device.spmm_update(pattern, self._spare, dense, touched, shares, parameter, optimizer)

    def encode(self, matrix: Array, out: Array) -> None:
        self._space.device.spmm(self._pattern, self._noisy_inputs(), matrix, out)

    def step_encoder(self, gradient: Array, parameter: Parameter, optimizer: Optimizer) -> None:
        self._step(self._noisy_inputs(), gradient, parameter, optimizer)

    def decode(
        self,
        codes: Array,
        gradient: Array,
        losses: Array,
        parameter: Parameter,
        optimizer: Optimizer,
    ) -> None:
        operands = self._targets, codes, parameter.value, self._errors, gradient, losses
        self._space.device.reconstruct(self._pattern, *operands)
        self._step(self._errors, codes, parameter, optimizer)


@singledispatch
def sparse_batch(
    matrix: Matrix, rows: Array, transform: InputTransform, space: Workspace
) -> SparseBatch:
    """These rising rows of a matrix. `fastrec.cluster` registers a version for its shards."""
    return Block(matrix.rows_or_empty(rows), transform.of_rows(rows), space)


def partition(count: int, batch_size: int, rng: np.random.Generator) -> list[Array]:
    """Rows dealt at random into batches of near-equal size, at most `batch_size`."""
    batches = np.array_split(rng.permutation(count), -(-count // batch_size))
    return [np.sort(batch) for batch in batches]
