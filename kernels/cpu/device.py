"""`Device` on the CPU: each operation is a kernel and a way to share it among threads."""

import itertools
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fastrec.errors import SettingError
from fastrec.kernels.cpu import (
    blas,
    dense,
    factors,
    gibbs,
    least_squares,
    products,
    ranking,
    sparse,
)
from fastrec.kernels.cpu.runtime import threads as sharing
from fastrec.kernels.cpu.runtime.threads import drained, queue_of, run, run_tasks, tasks_for
from fastrec.kernels.cpu.simd import PANEL
from fastrec.kernels.layout import (
    LANES,
    Activation,
    Evidence,
    Factors,
    FloatArray,
    FloatMatrix,
    FloatVector,
    Grid,
    Indices,
    Link,
    Offsets,
    Optimizer,
    Parameter,
    Pattern,
    Replay,
    RowProblems,
    Rule,
    Sampling,
    SparseRows,
    Targets,
    aligned_zeros,
    balanced_ranges,
)

_ELEMENT_WORK = 8  # an activation or an update, in multiply-adds
_NO_LINK = Link()
_BLOCK_RATINGS = 4000  # the fewest in an average block of the grid
_FINEST_GRID = 512  # the most ranges on each side


def _power_of_two_up_to(number: float) -> int:
    return 1 << (max(int(number), 1).bit_length() - 1)


@dataclass(frozen=True)
class Cpu:
    """The operations of `fastrec.kernels.device.Device`, which describes each, on NumPy arrays.

    Parameters
    ----------
    threads : int
        The most threads that an operation uses. Results do not depend on it.

    Examples
    --------
    >>> from fastrec.kernels.cpu.device import Cpu
    >>> from fastrec.kernels.layout import Pattern, pad
    >>> pattern = Pattern(np.array([0, 2], np.int64), np.array([0, 1], np.int32))
    >>> dense, out = pad(np.eye(2), np.float32), np.empty((1, 16), np.float32)
    >>> Cpu(1).spmm(pattern, np.array([3, 4], np.float32), dense, out)
    >>> out[0, :2].tolist()
    [3.0, 4.0]
    """

    threads: int

    def __post_init__(self) -> None:
        if self.threads < 1:  # no task would run, and results would be uninitialised memory
            raise SettingError(f"Cpu needs 1 or more threads, not {self.threads!r}")

    def _run(self, work: int, kernel: Callable[..., None], *args: object) -> None:
        run_tasks(self.threads, tasks_for(self.threads, work), kernel, *args, work=work)

    def put[Scalar: np.generic](self, array: NDArray[Scalar]) -> NDArray[Scalar]:
        return array

    def get[Scalar: np.generic](self, array: NDArray[Scalar]) -> NDArray[Scalar]:
        return array

    def zeros[Scalar: np.generic](
        self, shape: tuple[int, ...], dtype: type[Scalar] | np.dtype[Scalar]
    ) -> NDArray[Scalar]:
        return aligned_zeros(shape, dtype)

    def replayer(self) -> Replay:
        return lambda _, step: step()

    def _run_sparse(
        self,
        work: int,
        kernel: Callable[..., None],
        pattern: Pattern,
        values: FloatVector,
        sampling: Sampling | None,
        *args: object,
    ) -> None:
        tasks = tasks_for(self.threads, work)
        sample = sampling and sparse.sample_for(pattern, values, sampling, tasks)
        run_tasks(self.threads, tasks, kernel, pattern, values, sample, *args, work=work)

    def spmm(
        self,
        pattern: Pattern,
        values: FloatVector,
        dense: FloatMatrix,
        out: FloatMatrix,
        sampling: Sampling | None = None,
    ) -> None:
        work = len(values) * dense.shape[1]
        self._run_sparse(work, sparse.spmm, pattern, values, sampling, dense, out)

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
        operands = pattern, targets, codes, weights, errors, gradient, losses
        self._run(2 * len(errors) * codes.shape[1], sparse.reconstruct, *operands)

    def score_pairs(
        self,
        link: Link,
        left: FloatMatrix,
        rows: Indices,
        right: FloatMatrix,
        columns: Indices,
        out: FloatVector,
    ) -> None:
        operands = link, left, rows, right, columns, out
        self._run(len(out) * left.shape[1], sparse.score_pairs, *operands)

    def matmul(self, left: FloatMatrix, right: FloatMatrix, out: FloatMatrix) -> None:
        blas.matmul(self.threads, left, right, out)

    def column_sums(self, matrix: FloatMatrix, out: FloatMatrix) -> None:
        dense.column_sums(matrix, out)

    def add(self, left: FloatArray, right: FloatArray, out: FloatArray) -> None:
        np.add(left, right, out=out)

    def subtract(self, left: FloatArray, right: FloatArray, out: FloatArray) -> None:
        np.subtract(left, right, out=out)

    def activate(self, kind: Activation, layer: FloatMatrix, bias: FloatMatrix, units: int) -> None:
        self._run(layer.size * _ELEMENT_WORK, dense.activate, int(kind), layer, bias, units)

    def activate_backward(
        self, kind: Activation, layer: FloatMatrix, gradient: FloatMatrix, units: int
    ) -> None:
        self._run(layer.size, dense.activate_backward, int(kind), layer, gradient, units)

    def randomize(
        self, matrix: FloatMatrix, units: int, bound: float, seed: int, stream: int
    ) -> None:
        operands = matrix, units, float(bound), seed, stream
        self._run(matrix.size * _ELEMENT_WORK, dense.randomize, *operands)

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
        operands = rows, vectors, strength, nearness, mapped, priors, losses
        self._run(mapped.size * _ELEMENT_WORK, dense.coupling_loss, *operands)

    def update(
        self, gradient: FloatMatrix, share: float, parameter: Parameter, optimizer: Optimizer
    ) -> None:
        work = gradient.size * _ELEMENT_WORK
        self._run(work, dense.update, gradient, float(share), parameter, optimizer)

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
        work = (len(values) + len(rows) * _ELEMENT_WORK) * dense.shape[1]
        sums = aligned_zeros((tasks_for(self.threads, work), dense.shape[1]), dense.dtype)
        operands = dense, rows, shares, parameter, optimizer, sums
        self._run_sparse(work, sparse.spmm_update, pattern, values, sampling, *operands)

    def arrange(self, ratings: SparseRows, column_counts: Offsets) -> Grid:
        pattern, values = ratings.pattern, ratings.values
        size = min(_power_of_two_up_to(math.sqrt(len(values) / _BLOCK_RATINGS)), _FINEST_GRID)
        user_ranges = balanced_ranges(np.diff(pattern.indptr), size)
        first_users = np.searchsorted(user_ranges, np.arange(size + 1))
        ranges = balanced_ranges(column_counts, size)
        starts, users = np.zeros((size, size + 1), np.int64), np.empty_like(pattern.indices)
        grid = Grid(starts, users, pattern.indices, values, size**2)

        def fill(waiting: deque[int]) -> None:
            for row in drained(waiting):
                own_users = first_users[row : row + 2]
                part = slice(*pattern.indptr[own_users])
                copies = grid.items[part].copy(), values[part].copy()
                factors.fill_grid(pattern.indptr, *copies, own_users, ranges, row, grid)

        run(min(self.threads, size), fill, deque(range(size)))
        return grid

    def step_ratings(
        self,
        ratings: Grid,
        users: Factors,
        items: Factors,
        priors: tuple[FloatMatrix, FloatMatrix] | None,
        link: Link,
        optimizer: Optimizer,
        seed: int,
        losses: FloatVector,
    ) -> None:
        work = len(ratings.values) * users.parameter.value.shape[1]
        threads = max(1, min(self.threads, work // sharing.LEAST_TASK_WORK))
        # The size of the coarse grid changes no result. It keeps threads busy and calls short.
        wanted = max(2 * threads - 1, work / (threads * sharing.MOST_CALL_WORK))
        coarse = min(_power_of_two_up_to(wanted) * 2, len(ratings.starts))
        rounds = max(1, coarse * threads * sharing.MOST_CALL_WORK // work)
        # Numba drops the branches for an argument that is None, so these select a leaner kernel.
        nonlinear_link = None if link == _NO_LINK else link
        sgd_only = True if optimizer.rule == Rule.SGD else None
        vectors = users, items, *(priors or (None, None))
        operands = ratings, *vectors, nonlinear_link, optimizer, sgd_only, seed, losses
        progress = np.zeros((2, coarse), np.int64)
        for first in range(0, coarse, rounds):
            queue = queue_of(first * coarse, min(first + rounds, coarse) * coarse, coarse**2)
            run(min(threads, coarse), factors.step_blocks, queue, progress, *operands)

    def solve_rows(
        self, problems: RowProblems, steps: int, vectors: FloatMatrix, losses: FloatVector
    ) -> None:
        width = vectors.shape[1]
        work = 2 * (steps + 1) * (len(problems.targets) + 4 * len(vectors)) * width
        tasks = tasks_for(self.threads, work)
        scratch = aligned_zeros((tasks, least_squares.SCRATCH_ROWS, width), vectors.dtype)
        operands = problems, steps, vectors, losses, scratch
        run_tasks(self.threads, tasks, least_squares.solve_rows, *operands, work=work)

    def gaussian(self, matrix: FloatMatrix, units: int, seed: int, stream: int) -> None:
        self._run(matrix.size * 4 * _ELEMENT_WORK, gibbs.gaussian, matrix, units, seed, stream)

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
        rows, width = draws.shape
        work = (len(evidence.values) + rows * width) * width**2 // 4
        tasks = tasks_for(self.threads, work)
        systems = aligned_zeros((tasks, 2, width**2 // LANES, LANES), draws.dtype)
        vectors = aligned_zeros((tasks, 2, 4, width), draws.dtype)
        operands = evidence, precision, units, float(overrelaxation), noise, centres, draws, losses
        scratch = systems, vectors, aligned_zeros((tasks, gibbs.GROUP), draws.dtype)
        run_tasks(self.threads, tasks, gibbs.draw_vectors, *operands, *scratch, work=work)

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
        step = sharing.MOST_CALL_WORK // (4 * slopes.shape[1])
        firsts = np.searchsorted(pattern.indptr, np.arange(0, len(values), step)[1:]).tolist()
        for first, stop in itertools.pairwise([0, *firsts, len(slopes)]):
            part = Pattern(pattern.indptr[first : stop + 1], pattern.indices)
            work = 2 * int(part.indptr[-1] - part.indptr[0]) * slopes.shape[1]
            operands = part, values, penalties, noise[first:stop], slopes[first:stop], residuals
            self._run(work, gibbs.draw_slopes, *operands, float(overrelaxation))

    def catalogue(self, items: FloatMatrix) -> FloatMatrix:
        depth = items.shape[1]
        panels = aligned_zeros((len(items) // PANEL, depth, PANEL), np.float32)
        panels[:] = items.reshape(-1, PANEL, depth).swapaxes(1, 2)
        return panels.reshape(-1, PANEL)

    def score_items(self, left: FloatMatrix, catalogue: FloatMatrix, out: FloatMatrix) -> None:
        self._run(len(left) * catalogue.size, ranking.score_items, left, catalogue, out)

    def add_scores(self, link: Link, scores: FloatMatrix, weight: float, out: FloatMatrix) -> None:
        curved = None if link == _NO_LINK else link
        self._run(
            scores.size * _ELEMENT_WORK, ranking.add_scores, curved, scores, np.float32(weight), out
        )

    def add_product(
        self,
        left: Pattern,
        values: FloatVector,
        right: Pattern,
        right_values: FloatVector,
        out: FloatMatrix,
    ) -> None:
        products.add_product(self.threads, products.Product(left, values, right, right_values), out)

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
        rows, tasks = len(left), 1
        if rows >= 2 * ranking.GROUP:
            work = rows * (offsets.size if catalogue is None else catalogue.size)
            worthwhile = work // sharing.LEAST_TASK_WORK
            tasks = max(1, min(worthwhile, self.threads * 4, rows // ranking.GROUP))
        results = np.empty((rows, n), np.int32), np.empty((rows, n), np.float32)
        # Twice the rows that a task needs, so that neighbours share no cache line.
        scratch = np.empty((tasks, 2 * ranking.GROUP, PANEL), np.float32), np.empty(rows, np.int64)
        operands = None if link == _NO_LINK else link, left, catalogue, offsets, floor, seen
        run_tasks(self.threads, tasks, ranking.top_items, *operands, *scratch, *results)
        return results

    def advance(self, optimizer: Optimizer) -> None:
        optimizer.step[0] += 1
