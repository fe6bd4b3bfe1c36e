"""`Device` on an NVIDIA GPU: each operation is one or more launches, and their shapes."""

from dataclasses import dataclass

import numpy as np

from fastrec.errors import DeviceError
from fastrec.kernels.cuda.runtime import Runtime
from fastrec.kernels.cuda.sources import MOST_THREADS, PICKERS, TEAM
from fastrec.kernels.layout import (
    LANES,
    Activation,
    Counters,
    Evidence,
    Factors,
    FloatArray,
    FloatMatrix,
    FloatVector,
    Indices,
    Integers,
    Link,
    Offsets,
    Optimizer,
    Parameter,
    Pattern,
    RowProblems,
    SparseRows,
    Targets,
    balanced_ranges,
)

_WARP, _BLOCK = 32, 128
_ENTRIES_PER_THREAD = 8  # in a sparse row of average length
_MOST_SCORES = 1 << 26  # scores that top-N holds at once
_MOST_SYSTEM_CELLS = 1 << 26  # cells of the linear systems that the Gibbs sampler holds at once
_TURNS = 32  # rounds in a factorisation's epoch; a power of two


def _blocks(threads: int, size: int = _BLOCK) -> int:
    return -(-threads // size)


def _with_strides(matrix: FloatMatrix) -> tuple[object, ...]:
    return matrix, *(stride // matrix.itemsize for stride in matrix.strides)


@dataclass
class Turns:
    """Ratings by turn and user, and by turn and item: row r in turn t is row t * rows + r."""

    sides: list[tuple[Pattern, FloatVector]]
    parts: int
    earlier_items: FloatMatrix | None = None


class Cuda(Runtime):
    """The operations of `fastrec.kernels.device.Device`, which describes each, on CuPy arrays.

    Work goes to the calling thread's current CuPy device and stream. `put` copies a NumPy array to
    the GPU, and `get` copies one back.

    Raises
    ------
    DeviceError
        If CuPy is not installed, or no NVIDIA GPU can be used.
    """

    def _each(self, name: str, like: FloatArray, count: int, *operands: object) -> None:
        """A thread for each of `count` elements."""
        self._launch(f"dense.{name}", like, (_blocks(count),), (_BLOCK,), count, *operands)

    def _warp_each(self, kernel: str, like: FloatArray, count: int, *operands: object) -> None:
        """A warp for each of `count` rows or columns."""
        self._launch(kernel, like, (count,), (_WARP,), *operands)

    def _gather(
        self, name: str, pattern: Pattern, values: FloatVector, dense: FloatMatrix, *rest: object
    ) -> None:
        """A block for each tile of each sparse row, laid out as `sparse.cu` describes."""
        rows, width = len(pattern.indptr) - 1, dense.shape[1]
        across = min(width // 4, _WARP)
        wanted = len(values) // (max(rows, 1) * _ENTRIES_PER_THREAD)
        down = min(max(wanted, _blocks(2 * _WARP, across)), MOST_THREADS // across)
        shape = (rows, _blocks(width // 4, across)), (across, down)
        self._launch(f"sparse.{name}", dense, *shape, pattern, values, dense, width, *rest)

    def spmm(
        self, pattern: Pattern, values: FloatVector, dense: FloatMatrix, out: FloatMatrix
    ) -> None:
        self._gather("spmm", pattern, values, dense, out)

    def spmm_update(
        self,
        pattern: Pattern,
        values: FloatVector,
        dense: FloatMatrix,
        rows: Indices,
        shares: FloatVector,
        parameter: Parameter,
        optimizer: Optimizer,
    ) -> None:
        self._gather("spmm_update", pattern, values, dense, rows, shares, parameter, optimizer)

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
        rows, width = codes.shape
        teams = (_blocks(len(errors) * TEAM),), (_BLOCK,)
        operands = pattern, rows, codes, weights, width, errors
        self._launch("sparse.sample_scores", codes, *teams, *operands)
        self._warp_each("sparse.squared_errors", codes, rows, pattern, targets, errors, losses)
        self.spmm(pattern, errors, weights, gradient)

    def score_pairs(
        self,
        link: Link,
        left: FloatMatrix,
        rows: Indices,
        right: FloatMatrix,
        columns: Indices,
        out: FloatVector,
    ) -> None:
        operands = link, left, rows, right, columns, left.shape[1], len(out), out
        self._launch("sparse.score_pairs", left, (_blocks(len(out) * TEAM),), (_BLOCK,), *operands)

    def matmul(self, left: FloatMatrix, right: FloatMatrix, out: FloatMatrix) -> None:
        strided = _with_strides(left), _with_strides(right)
        shape = (_blocks(len(out), LANES) * (out.shape[1] // LANES),), (LANES, LANES)
        self._launch("dense.matmul", out, *shape, *strided, left.shape, out.shape[1], out)

    def column_sums(self, matrix: FloatMatrix, out: FloatMatrix) -> None:
        shape = (matrix.shape[1] // LANES,), (LANES, LANES)
        self._launch("dense.column_sums", out, *shape, matrix, matrix.shape, out)

    def add(self, left: FloatArray, right: FloatArray, out: FloatArray) -> None:
        self._each("add_scaled", out, out.size, left, 1.0, right, out)

    def subtract(self, left: FloatArray, right: FloatArray, out: FloatArray) -> None:
        self._each("add_scaled", out, out.size, left, -1.0, right, out)

    def take(self, values: FloatVector, positions: Integers, out: FloatVector) -> None:
        self._each("take", out, out.size, values, positions, out)

    def mask(
        self,
        values: FloatVector,
        noise: float,
        seed: int,
        step: Counters,
        first: int,
        out: FloatVector,
    ) -> None:
        self._each("mask", out, out.size, values, float(noise), seed, step, first, out)

    def activate(self, kind: Activation, layer: FloatMatrix, bias: FloatMatrix, units: int) -> None:
        self._each("activate", layer, layer.size, kind, layer, bias, layer.shape[1], units)

    def activate_backward(
        self, kind: Activation, layer: FloatMatrix, gradient: FloatMatrix, units: int
    ) -> None:
        operands = kind, layer, gradient, layer.shape[1], units
        self._each("activate_backward", layer, layer.size, *operands)

    def randomize(
        self, matrix: FloatMatrix, units: int, bound: float, seed: int, stream: int
    ) -> None:
        operands = matrix, matrix.shape[1], units, float(bound), seed, stream
        self._each("randomize", matrix, len(matrix) * units, *operands)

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
        operands = rows, vectors, strength, nearness, mapped, priors, losses, mapped.shape[1]
        self._warp_each("dense.coupling_loss", mapped, len(rows), *operands)

    def update(
        self, gradient: FloatMatrix, share: float, parameter: Parameter, optimizer: Optimizer
    ) -> None:
        operands = gradient, gradient.shape[1], float(share), parameter, optimizer
        self._each("update", gradient, gradient.size, *operands)

    def solve_rows(
        self, problems: RowProblems, steps: int, vectors: FloatMatrix, losses: FloatVector
    ) -> None:
        # Each product is a launch of its own, so that long rows are spread over the card.
        pattern, targets, gain, others, diagonal, penalties, pull = problems
        (rows, width), dtype = vectors.shape, vectors.dtype
        gradient, direction, image = (self.zeros(vectors.shape, dtype) for _ in range(3))
        errors, zeros = (self.zeros(targets.shape, dtype) for _ in range(2))
        offsets = self.zeros((rows,), dtype), self.zeros((len(others),), dtype)
        unused, link = self.zeros((rows,), np.float64), Link(gain=float(gain))
        for step in range(steps + 1):
            point, wanted, out = (direction, zeros, unused) if step else (vectors, targets, losses)
            fixed = Targets(wanted, *offsets, link)
            self.reconstruct(pattern, fixed, point, others, errors, image, out)
            if len(pull) and not step:
                self.add(image, pull, image)
            state = vectors, gradient, direction, image, int(step == 0), width
            self._warp_each("dense.cg_step", image, rows, diagonal, penalties, *state)
        if not steps:
            vectors[:] = gradient

    def gaussian(self, matrix: FloatMatrix, units: int, seed: int, stream: int) -> None:
        self._each("gaussian", matrix, matrix.size, matrix, matrix.shape[1], units, seed, stream)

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
        blocks = min(rows, _MOST_SYSTEM_CELLS // width**2 + 1)
        systems = self.zeros((blocks, units + 2, units + 1), draws.dtype)
        arrays = noise, centres, draws, losses, systems
        operands = evidence, precision, draws.shape, units, float(overrelaxation), *arrays
        self._warp_each("gibbs.draw_vectors", draws, blocks, *operands)

    def draw_slopes(
        self,
        pattern: Pattern,
        values: FloatVector,
        penalties: FloatMatrix,
        noise: FloatMatrix,
        slopes: FloatMatrix,
        residuals: FloatMatrix,
    ) -> None:
        operands = pattern, values, penalties, noise, slopes, residuals, slopes.shape
        self._warp_each("gibbs.draw_slopes", slopes, slopes.shape[1], *operands)

    def catalogue(self, items: FloatMatrix) -> FloatMatrix:
        return self.put(items.T)

    def score_items(self, left: FloatMatrix, catalogue: FloatMatrix, out: FloatMatrix) -> None:
        self.matmul(left[:, : len(catalogue)], catalogue, out)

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
        rows, width = len(left), offsets.shape[1]
        items, scores = self.zeros((rows, n), np.int32), self.zeros((rows, n), np.float32)
        size = min(rows, _MOST_SCORES // width + 1)
        buffer = None if catalogue is None else self.zeros((size, width), np.float32)
        for first in range(0, rows, size):
            part, block = slice(first, first + size), left[first : first + size]
            if buffer is not None and catalogue is not None:
                self.score_items(block, catalogue, block := buffer[: len(block)])
            own_seen = Pattern(seen.indptr[first:], seen.indices)
            operands = link, block, width, offsets, floor, own_seen, n, items[part], scores[part]
            self._launch("ranking.select_top", block, (len(block),), (PICKERS,), *operands)
        return self.get(items), self.get(scores)

    def advance(self, optimizer: Optimizer) -> None:
        self._each("advance", optimizer.rates, 1, optimizer.step)

    def arrange(self, ratings: SparseRows, column_counts: Offsets) -> Turns:
        counts = np.diff(ratings.pattern.indptr), column_counts
        ids = ratings.entry_rows(), ratings.pattern.indices
        ranges = [balanced_ranges(each, _TURNS) for each in counts]
        turns = ranges[0][ids[0]] ^ ranges[1][ids[1]]
        sides = []
        for side in (0, 1):
            rows, columns = len(counts[side]), len(counts[1 - side])
            if rows * _TURNS >= 2**31:
                raise DeviceError(f"the GPU takes fewer than {2**31 // _TURNS:,} users or items")
            keys, shape = turns * np.int32(rows) + ids[side], (_TURNS * rows, columns)
            matrix = ratings.grouped(keys, ids[1 - side], ratings.values, shape)
            sides.append((matrix.pattern.moved(self.put), self.put(matrix.values)))
        return Turns(sides, len(counts[0]))

    def step_ratings(
        self,
        ratings: Turns,
        users: Factors,
        items: Factors,
        priors: tuple[FloatMatrix, FloatMatrix] | None,
        link: Link,
        optimizer: Optimizer,
        seed: int,
        losses: FloatVector,
    ) -> None:
        live = items.parameter.value
        if ratings.earlier_items is None:
            ratings.earlier_items = self.zeros(live.shape, live.dtype)
        earlier = ratings.earlier_items

        def step(side: int, own: Factors, others: FloatMatrix, turn: int) -> None:
            rows, width = own.parameter.value.shape
            prior = (priors[side], len(priors[side])) if priors else (others, 0)
            operands = ratings.sides[side], rows, others, width, own, prior, link, optimizer
            schedule = seed, turn, _TURNS, losses, int(side == 0)
            shape, held = ((_blocks(rows * _WARP),), (_BLOCK,)), _blocks(width, _WARP)
            self._launch("factors.step_side", others, *shape, *operands, *schedule, held=held)

        for turn in range(_TURNS):
            self._each("add_scaled", live, live.size, live, 0.0, live, earlier)
            step(1, items, users.parameter.value, turn)
            step(0, users, earlier, turn)
