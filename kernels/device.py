"""The operations that a device provides, against which every model is written once."""

from typing import Any, Protocol

from numpy.typing import DTypeLike

from fastrec.kernels.layout import (
    Activation,
    Array,
    Evidence,
    Factors,
    Link,
    Optimizer,
    Parameter,
    Pattern,
    Replay,
    SparseRows,
    Targets,
)


class Device(Protocol):
    """Operands are the device's own arrays. Dense ones are C-ordered with padded rows.

    Beyond these operations, a model may only slice an array and assign to a slice.

    Results go into arrays that the caller owns, and depend on the operands alone.
    S stands for the sparse matrix made of `pattern` and `values`.
    """

    def put(self, array: Array) -> Array:
        """A host array on the device. The two may share memory."""

    def get(self, array: Array) -> Array:
        """A device array on the host. The two may share memory."""

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array: ...

    def replayer(self) -> Replay:
        """Runs steps, and makes it cheap to repeat the step with a given number.

        A step may only call operations, and always on the same operands.
        """

    def spmm(self, pattern: Pattern, values: Array, dense: Array, out: Array) -> None:
        """out = S @ dense"""

    def reconstruct(
        self,
        pattern: Pattern,
        targets: Targets,
        codes: Array,
        weights: Array,
        errors: Array,
        gradient: Array,
        losses: Array,
    ) -> None:
        """The squared error of link(offsets + codes @ weights.T) on the pattern, and back again.

        `losses` gets each row's error, `errors` its derivative by each entry's score, and
        `gradient` its derivative by `codes`.
        """

    def score_pairs(
        self, link: Link, left: Array, rows: Array, right: Array, columns: Array, out: Array
    ) -> None:
        """out[k] = link(left[rows[k]] @ right[columns[k]])"""

    def matmul(self, left: Array, right: Array, out: Array) -> None:
        """out = left @ right, where either may be a transposed view"""

    def column_sums(self, matrix: Array, out: Array) -> None:
        """out[0] = matrix.sum(axis=0)"""

    def add(self, left: Array, right: Array, out: Array) -> None:
        """out = left + right"""

    def subtract(self, left: Array, right: Array, out: Array) -> None:
        """out = left - right"""

    def take(self, values: Array, positions: Array, out: Array) -> None:
        """out = values[positions]"""

    def mask(
        self, values: Array, noise: float, seed: int, step: Array, first: int, out: Array
    ) -> None:
        """out = values / (1 - noise), with each entry zeroed with probability `noise`.

        The entries are numbered from `first`, so that parts draw what the whole would.
        """

    def activate(self, kind: Activation, layer: Array, bias: Array, units: int) -> None:
        """layer = g(layer + bias). Past `units` come a 1, to carry the next bias, and zeros."""

    def activate_backward(
        self, kind: Activation, layer: Array, gradient: Array, units: int
    ) -> None:
        """Turn the gradient for the output of `activate` into the gradient for its input."""

    def randomize(self, matrix: Array, units: int, bound: float, seed: int, stream: int) -> None:
        """matrix[:, :units] = uniform draws between -bound and bound"""

    def coupling_loss(
        self,
        rows: Array,
        vectors: Array,
        strength: Array,
        nearness: Array,
        mapped: Array,
        priors: Array,
        losses: Array,
    ) -> None:
        """The term Σ strength (mapped - vectors[rows])², and back again.

        `losses[rows]` gets each row's, `priors[rows]` gets `nearness[rows] * mapped`, and `mapped`
        becomes the term's gradient.
        """

    def update(
        self, gradient: Array, share: float, parameter: Parameter, optimizer: Optimizer
    ) -> None:
        """Apply the optimiser's rule to `gradient` plus `share` of the L2 term."""

    def spmm_update(
        self,
        pattern: Pattern,
        values: Array,
        dense: Array,
        rows: Array,
        shares: Array,
        parameter: Parameter,
        optimizer: Optimizer,
    ) -> None:
        """`update` on the distinct `rows` alone, by the gradient S @ dense, never stored."""

    def arrange(self, ratings: SparseRows, column_counts: Array) -> Any:
        """Host ratings in the device's own order for `step_ratings`, which the data decides.

        It may reorder the arrays of `ratings`. The result has `parts`,
        the length that `losses` must have.
        """

    def step_ratings(
        self,
        ratings: Any,
        users: Factors,
        items: Factors,
        priors: tuple[Array, Array] | None,
        link: Link,
        optimizer: Optimizer,
        seed: int,
        losses: Array,
    ) -> None:
        """Step p and q once for each rating r, by the gradient of (link(p @ q) - r)² plus L2.

        The L2 terms pull towards `priors`, which have a row for each vector or one for all, or
        else towards zero. `losses` gets the squared error, in parts.
        """

    def cg_step(
        self,
        penalties: Array,
        vectors: Array,
        gradient: Array,
        direction: Array,
        image: Array,
        first: bool,
    ) -> None:
        """A step of conjugate gradients for each row's own quadratic plus its L2 term.

        `image` is the quadratic's gradient at `vectors` for the `first` step, which moves nothing,
        and its Hessian times `direction` for the later ones.
        """

    def gaussian(self, matrix: Array, units: int, seed: int, stream: int) -> None:
        """matrix[:, :units] = standard normal draws, and the rest zeros"""

    def draw_vectors(
        self,
        evidence: Evidence,
        precision: Array,
        units: int,
        overrelaxation: float,
        noise: Array,
        centres: Array,
        draws: Array,
        losses: Array,
    ) -> None:
        """Draw each row from N(A⁻¹b, A⁻¹), for A = precision + w Σ x xᵀ and b = centres + w Σ t x.

        `noise` is standard normal. A new draw has the correlation -`overrelaxation` with the old.
        `centres` gets the means, and `losses` each row's Σ (t - x · draw)². Only the first `units`
        columns take part.
        """

    def draw_slopes(
        self,
        pattern: Pattern,
        values: Array,
        penalties: Array,
        noise: Array,
        slopes: Array,
        residuals: Array,
    ) -> None:
        """One Gibbs pass over the rows of `slopes`, in order, for residuals = y - S.T @ slopes.

        Residuals have a variance of 1, and slopes the prior precision `penalties[0]`. `noise` is
        standard normal. The residuals are kept true.
        """

    def catalogue(self, items: Array) -> Array:
        """The rows of a host matrix, `catalogue_width` of them, arranged for `top_items`."""

    def top_items(
        self,
        link: Link,
        left: Array,
        catalogue: Array | None,
        offsets: Array,
        seen: Pattern,
        n: int,
    ) -> tuple[Array, Array]:
        """On the host: each row's best `n` items and scores, by link(left @ items.T) + offsets.

        Without a catalogue, `left` holds the products already, and may be overwritten. Items that
        are `seen`, or have an offset of -inf, are left out. Ties go to the lower item.
        """

    def advance(self, optimizer: Optimizer) -> None:
        """Count one step."""
