"""How operands are laid out in memory, on every device."""

import math
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

FloatVector = NDArray[np.floating]  # one dimension, in float32 or float64
FloatMatrix = NDArray[np.floating]  # two dimensions, C-ordered
FloatArray = NDArray[np.floating]  # any dimensions
Indices = NDArray[np.int32]  # the numbers of rows or columns, such as the codes of ids
Offsets = NDArray[np.int64]  # counts of entries, or where each row starts among them
Integers = NDArray[np.signedinteger]  # either of those
Counters = NDArray[np.int64]  # counts that a kernel reads or advances in place
Mask = NDArray[np.bool_]
Replay = Callable[[int, Callable[[], None]], None]

LANES = 16  # dense rows are padded with zeros to a multiple of this
_CACHE_LINE = 64

ADAM_BETA1, ADAM_BETA2, ADAM_EPSILON = 0.9, 0.99, 1e-8
SETTLED = 1e-20  # a squared gradient below which conjugate gradients leave a row alone
LEAST_PIVOT = 1e-6  # in a Cholesky factorisation, as a share of the prior's diagonal entry


class Activation(IntEnum):
    IDENTITY = 0
    SIGMOID = 1
    TANH = 2
    RELU = 3


class Rule(IntEnum):
    """What an update does with a gradient."""

    SGD = 0
    ADAM = 1
    RECORD = 2  # add it to `Parameter.mean`, and move nothing
    ROW_ADAM = 3  # a row's columns share the mean of their second moments
    # That, with no first moment either. `mean` has the weight that one would have gathered, so a
    # row's first steps are as small as Adam's.
    ROW_RMSPROP = 4


class Link(NamedTuple):
    """Turns a score z into a prediction: origin + gain * f(centre + stretch * z)."""

    kind: int = Activation.IDENTITY.value
    origin: float = 0.0
    gain: float = 1.0
    centre: float = 0.0
    stretch: float = 1.0


class Put(Protocol):
    """A device's `put`, which keeps an array's type."""

    def __call__[Scalar: np.generic](self, array: NDArray[Scalar], /) -> NDArray[Scalar]: ...


class Pattern(NamedTuple):
    """Where the entries of a CSR matrix are. Their values are passed beside it.

    Parameters
    ----------
    indptr : int64 array of shape (rows + 1,)
        Row r has the entries `indptr[r]:indptr[r + 1]`.
    indices : int32 array of shape (entries,)
        Each entry's column.
    """

    indptr: Offsets
    indices: Indices

    def moved(self, put: Put) -> "Pattern":
        """The same pattern on a device, given that device's `put`."""
        return Pattern(put(self.indptr), put(self.indices))


class Sampling(NamedTuple):
    """Dropout in a sparse product: each value is left out, or divided by `1 - noise`.

    The draw depends on the seed, the step, the row and `first` plus the column. So a matrix, its
    transpose and a range of its columns all leave out the same values.
    """

    noise: float
    seed: int
    step: Counters  # (1,)
    first: int
    # These are empty, but for a transpose: there entry e has `values[order[e]]`, and row r was
    # the column `columns[r]`.
    order: Integers
    columns: Indices


class SparseRows(Protocol):
    """A CSR matrix on the host."""

    @property
    def pattern(self) -> Pattern: ...

    @property
    def values(self) -> FloatVector: ...

    def entry_rows(self) -> Indices: ...

    def grouped(
        self, rows: Indices, columns: Indices, values: FloatVector, shape: tuple[int, int]
    ) -> "SparseRows": ...


class Targets(NamedTuple):
    """Sparse ratings to reproduce, and the fixed part of each one's score."""

    values: FloatVector  # (entries,)
    row_offsets: FloatVector
    column_offsets: FloatVector
    link: Link


class Parameter(NamedTuple):
    """A learned matrix, with all that an update needs."""

    value: FloatMatrix  # (rows, width)
    mean: FloatMatrix  # Adam's first moment; no rows under SGD, and one column if `Rule` says so
    variance: FloatMatrix  # Adam's second moment, likewise
    penalty: FloatMatrix  # (1, width): the gradient of the L2 term is penalty * value
    rate_multiplier: FloatMatrix  # (1, width): multiplies the optimiser's rate; 0 in the padding


class Factors(NamedTuple):
    """One side of a factorisation. Columns from `LANES - 1` on share one penalty and one rate."""

    parameter: Parameter
    shares: FloatVector  # (rows,): each rating's share of its row's `parameter.penalty`
    each: np.floating  # a further penalty for every rating, in the parameter's precision


class Evidence(NamedTuple):
    """Ratings as one side's regressions see them, with the other side fixed.

    Column j has the row x = s (1, its factors) and a rating r the target t = s (r - offsets[j]),
    where s² is that column's part of the noise's precision. `weights` is each row's part.
    """

    pattern: Pattern
    values: FloatVector
    design: FloatMatrix
    offsets: FloatVector
    weights: FloatVector


class RowProblems(NamedTuple):
    """A quadratic for each row's vector x, over the entries j of that row:

    Σ_j (gain x · others[j] - targets[j])² + ½ Σ_k (diagonal[k] + penalty) x_k² + pull · x
    """

    pattern: Pattern
    targets: FloatVector
    gain: np.floating  # in the vectors' precision
    others: FloatMatrix
    diagonal: FloatVector  # (width,)
    penalties: FloatVector  # (rows,)
    pull: FloatMatrix  # (rows, width); no rows stand for zeros


class Grid(NamedTuple):
    """Ratings sorted into blocks by user range and item range."""

    starts: Offsets  # (size, size + 1): block (a, b) is starts[a, b]:starts[a, b + 1]
    users: Indices
    items: Indices
    values: FloatVector
    parts: int  # size²


class Optimizer(NamedTuple):
    """An update rule and its schedule, held in arrays so that a device can replay a step."""

    rule: int
    rates: FloatMatrix  # (steps, 2): each step's rate and epsilon, with Adam's bias corrections
    step: Counters  # (1,): the number of steps taken


def padded(width: int) -> int:
    return -(-width // LANES) * LANES


def catalogue_width(items: int) -> int:
    """The padded number of items: top-N needs whole panels, and at least one spare place."""
    return (items // 64 + 1) * 64


def aligned_zeros[Scalar: np.generic](
    shape: tuple[int, ...], dtype: type[Scalar] | np.dtype[Scalar]
) -> NDArray[Scalar]:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -buffer.ctypes.data % _CACHE_LINE
    return buffer[start : start + size].view(dtype).reshape(shape)


def pad(
    matrix: NDArray[np.number],
    dtype: type[np.floating] | np.dtype[np.floating],
    width: int | None = None,
) -> FloatMatrix:
    """Copy a matrix into the layout that kernels need: aligned, with rows padded by zeros.

    Parameters
    ----------
    matrix : ndarray of shape (rows, columns)
    dtype : numpy.float32 or numpy.float64
    width : int, optional
        The least width of the result; by default `columns`.

    Returns
    -------
    ndarray
        C-ordered, with a width that is a multiple of 16.

    Examples
    --------
    >>> from fastrec.kernels.layout import pad
    >>> pad(np.eye(3), np.float32).shape
    (3, 16)
    """
    rows, columns = matrix.shape
    result = aligned_zeros((rows, padded(width or columns)), dtype)
    result[:, :columns] = matrix
    return result


def balanced_ranges(counts: Integers, size: int) -> Indices:
    """Cut the ids into `size` ranges with about equal numbers of ratings; each id's range."""
    ranges: Integers = np.minimum((np.cumsum(counts) - counts) * size // counts.sum(), size - 1)
    return ranges.astype(np.int32)
