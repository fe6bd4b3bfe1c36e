"""The operations that a device provides, against which every model is written once.

`CoreDevice` is what all models use. Each family of models adds a protocol, and `Device` has them
all.

Operands are the device's own arrays: NumPy's on the CPU and CuPy's on a GPU, both typed as NumPy's.
Dense ones are C-ordered with padded rows. Beyond these operations, a model may only slice an array
and assign to a slice. Results go into arrays that the caller owns, and depend on the operands
alone. S stands for the sparse matrix made of `pattern` and `values`.
"""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fastrec.kernels.layout import (
    Activation,
    Evidence,
    Factors,
    FloatArray,
    FloatMatrix,
    FloatVector,
    Indices,
    Link,
    Offsets,
    Optimizer,
    Parameter,
    Pattern,
    Replay,
    RowProblems,
    Sampling,
    SparseRows,
    Targets,
)


class CoreDevice(Protocol):
    """Memory, products, element-wise arithmetic and the optimiser's step."""

    def put[Scalar: np.generic](self, array: NDArray[Scalar]) -> NDArray[Scalar]:
        """A host array on the device. The two may share memory."""

    def get[Scalar: np.generic](self, array: NDArray[Scalar]) -> NDArray[Scalar]:
        """A device array on the host. The two may share memory."""

    def zeros[Scalar: np.generic](
        self, shape: tuple[int, ...], dtype: type[Scalar] | np.dtype[Scalar]
    ) -> NDArray[Scalar]: ...

    def replayer(self) -> Replay:
        """Runs steps, and makes it cheap to repeat the step with a given number.

        A step may only call operations, and always on the same operands.
        """

    def spmm(
        self,
        pattern: Pattern,
        values: FloatVector,
        dense: FloatMatrix,
        out: FloatMatrix,
        sampling: Sampling | None = None,
    ) -> None:
        """out = S @ dense

        Parameters
        ----------
        pattern, values : Pattern, array of shape (entries,)
            The sparse matrix S.
        dense : array of shape (columns, width)
        out : array of shape (rows, width)
        sampling : Sampling, optional
            Leaves some of the values out.
        """

    def score_pairs(
        self,
        link: Link,
        left: FloatMatrix,
        rows: Indices,
        right: FloatMatrix,
        columns: Indices,
        out: FloatVector,
    ) -> None:
        """out[k] = link(left[rows[k]] @ right[columns[k]])

        Parameters
        ----------
        link : Link
            Turns a score into a prediction.
        left, right : array of shape (any, width)
        rows, columns : int32 array of shape (pairs,)
            Each pair's row of `left` and of `right`.
        out : array of shape (pairs,)
        """

    def matmul(self, left: FloatMatrix, right: FloatMatrix, out: FloatMatrix) -> None:
        """out = left @ right, where either may be a transposed view"""

    def column_sums(self, matrix: FloatMatrix, out: FloatMatrix) -> None:
        """out[0] = matrix.sum(axis=0)"""

    def add(self, left: FloatArray, right: FloatArray, out: FloatArray) -> None:
        """out = left + right"""

    def subtract(self, left: FloatArray, right: FloatArray, out: FloatArray) -> None:
        """out = left - right"""

    def randomize(
        self, matrix: FloatMatrix, units: int, bound: float, seed: int, stream: int
    ) -> None:
        """matrix[:, :units] = uniform draws between -bound and bound"""

    def update(
        self, gradient: FloatMatrix, share: float, parameter: Parameter, optimizer: Optimizer
    ) -> None:
        """Apply the optimiser's rule to `gradient` plus `share` of the L2 term.

        Parameters
        ----------
        gradient : array of shape (rows, width)
        share : float
            The part of the L2 term that this step carries, such as a batch's share of the data.
        parameter : Parameter
            Updated in place.
        optimizer : Optimizer
        """

    def spmm_update(
        self,
        pattern: Pattern,
        values: FloatVector,
        dense: FloatMatrix,
        rows: Indices,
        shares: FloatVector,
        parameter: Parameter,
        optimizer: Optimizer,
        sampling: Sampling | None = None,
    ) -> None:
        """`update` on the distinct `rows` alone, by the gradient S @ dense.

        Parameters
        ----------
        pattern, values : Pattern, array of shape (entries,)
            The sparse matrix S.
        dense : array of shape (columns, width)
        rows : int32 array
            The row of `parameter` for each row of S.
        shares : array
            The share of the L2 term for each row of S.
        parameter : Parameter
            Updated in place.
        optimizer : Optimizer
        sampling : Sampling, optional
            Leaves some of the values out.
        """

    def advance(self, optimizer: Optimizer) -> None:
        """Count one step."""


class AutoencoderDevice(CoreDevice, Protocol):
    """The forward and backward passes of an autoencoder."""

    def activate(self, kind: Activation, layer: FloatMatrix, bias: FloatMatrix, units: int) -> None:
        """layer = g(layer + bias). Past `units` come a 1, to carry the next bias, and zeros."""

    def activate_backward(
        self, kind: Activation, layer: FloatMatrix, gradient: FloatMatrix, units: int
    ) -> None:
        """Turn the gradient for the output of `activate` into the gradient for its input."""

    def reconstruct(
        self,
        pattern: Pattern,
        targets: Targets,
        codes: FloatMatrix,
        weights: FloatMatrix,
        errors: FloatVector,
        gradient: FloatMatrix,
        losses: FloatVector,
    ) -> None:
        """The squared error of link(offsets + codes @ weights.T) on the pattern, and its gradient.

        Parameters
        ----------
        pattern : Pattern
            The observed entries.
        targets : Targets
            Their values, the offsets and the link.
        codes : array of shape (rows, width)
        weights : array of shape (columns, width)
        errors : array of shape (entries,)
            Gets the loss's derivative by each entry's score.
        gradient : array of shape (rows, width)
            Gets its derivative by `codes`.
        losses : float64 array of shape (rows,)
            Gets each row's squared error.
        """

    def coupling_loss(
        self,
        rows: Indices,
        vectors: FloatMatrix,
        strength: FloatMatrix,
        nearness: FloatMatrix,
        mapped: FloatMatrix,
        priors: FloatMatrix,
        losses: FloatVector,
    ) -> None:
        """The term Σ strength (mapped - vectors[rows])², and its gradient.

        `losses[rows]` gets each row's term, `priors[rows]` gets `nearness[rows] * mapped`, and
        `mapped` becomes the term's gradient.
        """


class ArrangedRatings(Protocol):
    """Ratings in the order in which one device steps through them."""

    @property
    def parts(self) -> int:
        """The length that `losses` must have in `step_ratings`."""


class FactorisationDevice(CoreDevice, Protocol):
    """Stochastic gradient descent and alternating least squares for a matrix factorisation."""

    def arrange(self, ratings: SparseRows, column_counts: Offsets) -> ArrangedRatings:
        """Put ratings on the device, in its own order for `step_ratings`.

        Parameters
        ----------
        ratings : SparseRows
            Users by items, on the host. Its arrays may be reordered.
        column_counts : int64 array of shape (items,)
            Each item's number of ratings.

        Returns
        -------
        ArrangedRatings
            In an order that depends on the data alone.
        """

    def step_ratings(
        self,
        ratings: Any,  # from this device's `arrange`; each device has its own type
        users: Factors,
        items: Factors,
        priors: tuple[FloatMatrix, FloatMatrix] | None,
        link: Link,
        optimizer: Optimizer,
        seed: int,
        losses: FloatVector,
    ) -> None:
        """Step p and q once for each rating r, by the gradient of (link(p @ q) - r)² plus L2.

        Parameters
        ----------
        ratings : ArrangedRatings
            From this device's `arrange`.
        users, items : Factors
            The vectors p and q, updated in place.
        priors : pair of arrays, or None
            What the L2 terms pull users and items towards: a row for each vector, or one for all.
            None stands for zero.
        link : Link
            Turns a score into a prediction.
        optimizer : Optimizer
        seed : int
            With the step count, decides the order of the ratings.
        losses : float64 array of shape (ratings.parts,)
            Gets the squared error, in parts.
        """

    def solve_rows(
        self, problems: RowProblems, steps: int, vectors: FloatMatrix, losses: FloatVector
    ) -> None:
        """Take steps of preconditioned conjugate gradients on each row's own quadratic.

        Parameters
        ----------
        problems : RowProblems
        steps : int
            With none, `vectors` gets each quadratic's gradient.
        vectors : array of shape (rows, width)
            Where the steps start. Gets where they end.
        losses : float64 array of shape (rows,)
            Gets each row's squared error at the start.
        """


class GibbsDevice(CoreDevice, Protocol):
    """The conditional draws of a Gibbs sampler."""

    def gaussian(self, matrix: FloatMatrix, units: int, seed: int, stream: int) -> None:
        """matrix[:, :units] = standard normal draws, and the rest zeros"""

    def draw_vectors(
        self,
        evidence: Evidence,
        precision: FloatMatrix,
        units: int,
        overrelaxation: float,
        noise: FloatMatrix,
        centres: FloatMatrix,
        draws: FloatMatrix,
        losses: FloatVector,
    ) -> None:
        """Draw each row from N(A⁻¹b, A⁻¹), for A = precision + w Σ x xᵀ and b = centres + w Σ t x.

        Parameters
        ----------
        evidence : Evidence
            The rows x, the targets t and the weights w.
        precision : array of shape (width, width)
            The prior's precision matrix.
        units : int
            Only this many leading columns take part.
        overrelaxation : float
            A new draw has the correlation -`overrelaxation` with the old.
        noise : array of shape (rows, width)
            Standard normal draws.
        centres : array of shape (rows, width)
            Each row's prior mean times `precision`. Gets the means A⁻¹b.
        draws : array of shape (rows, width)
            The old draws. Gets the new ones.
        losses : float64 array of shape (rows,)
            Gets each row's Σ (t - x · draw)².
        """

    def draw_slopes(
        self,
        pattern: Pattern,
        values: FloatVector,
        penalties: FloatMatrix,
        noise: FloatMatrix,
        slopes: FloatMatrix,
        residuals: FloatMatrix,
        overrelaxation: float = 0.0,
    ) -> None:
        """One Gibbs pass over the rows of `slopes`, in order, for residuals = y - S.T @ slopes.

        Parameters
        ----------
        pattern, values : Pattern, array of shape (entries,)
            The sparse matrix S, with a row for each feature. A GPU prepares it on first sight, so
            it must not change afterwards.
        penalties : array of shape (1, width)
            The prior precision of each column's slopes.
        noise : array of shape (features, width)
            Standard normal draws.
        slopes : array of shape (features, width)
            The old draws. Gets the new ones.
        residuals : array of shape (columns of S, width)
            Scaled to a variance of 1, and kept up to date.
        overrelaxation : float, default 0
            As in `draw_vectors`.
        """


class ListDevice(CoreDevice, Protocol):
    """Top-N lists."""

    def catalogue(self, items: FloatMatrix) -> FloatMatrix:
        """Arrange the items' vectors for `top_items`.

        Parameters
        ----------
        items : host array of shape (catalogue_width(count), factors)

        Returns
        -------
        array
            The same vectors on the device, in its own layout.
        """

    def score_items(self, left: FloatMatrix, catalogue: FloatMatrix, out: FloatMatrix) -> None:
        """out = left @ items.T, where a row's bits do not depend on the other rows

        Parameters
        ----------
        left : float32 array of shape (users, width)
        catalogue : array
            The items' vectors, from `catalogue`.
        out : float32 array of shape (users, catalogue_width(count))
        """

    def add_scores(self, link: Link, scores: FloatMatrix, weight: float, out: FloatMatrix) -> None:
        """out[:, : scores.shape[1]] += weight * link(scores), in float32"""

    def add_product(
        self,
        left: Pattern,
        values: FloatVector,
        right: Pattern,
        right_values: FloatVector,
        out: FloatMatrix,
    ) -> None:
        """out += L @ R, for two sparse matrices of which R has no repeated entry"""

    def top_items(
        self,
        link: Link,
        left: FloatMatrix,
        catalogue: FloatMatrix | None,
        offsets: FloatMatrix,
        seen: Pattern,
        n: int,
        floor: float = -np.inf,
    ) -> tuple[Indices, FloatMatrix]:
        """Each user's best `n` items, by link(left @ items.T) + offsets.

        Parameters
        ----------
        link : Link
            Turns a score into a prediction.
        left : float32 array of shape (users, width)
            The users' vectors. Without a catalogue it holds the products, and may be overwritten.
        catalogue : array or None
            The items' vectors, from `catalogue`.
        offsets : float32 array of shape (1, catalogue_width(count))
            Items with an offset of -inf are left out, and the padding must have that offset.
        seen : Pattern
            The items to leave out for each user, in rising order.
        n : int
        floor : float
            A prediction below this gains nothing from its offset.

        Returns
        -------
        items, scores : host arrays of shape (users, n)
            Best first. Ties go to the lower item.
        """


class Device(AutoencoderDevice, FactorisationDevice, GibbsDevice, ListDevice, Protocol):
    """Every operation. `Cpu` and `Cuda` implement it."""
