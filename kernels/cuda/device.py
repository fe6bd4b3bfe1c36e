"""`Device` on an NVIDIA GPU: each operation is one or more launches, and their shapes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from fastrec.errors import DeviceError
from fastrec.kernels.cuda.runtime import Runtime
from fastrec.kernels.cuda.slopes import batches
from fastrec.kernels.cuda.sources import (
    BATCH,
    MOST_THREADS,
    PICKERS,
    SHARED_SYSTEM_BYTES,
    TEAM,
    TILE,
)
from fastrec.kernels.layout import (
    LANES,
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
    RowProblems,
    Sampling,
    SparseRows,
    Targets,
    balanced_ranges,
)

_WARP, _BLOCK = 32, 128
_ENTRIES_PER_THREAD = 8  # in a sparse row of average length
_BUSY_BLOCKS = 512  # that keep the largest cards busy
_FEWEST_TERMS = 64  # in a part of a sum
_MOST_SCORES = 1 << 26  # scores that top-N holds at once
_MOST_SYSTEM_CELLS = 1 << 26  # cells of the linear systems that the Gibbs sampler holds at once
_TURNS = 32  # rounds in a factorisation's epoch; a power of two


def _blocks(threads: int, size: int = _BLOCK) -> int:
    return -(-threads // size)


def _piece(width: int) -> int:
    """How many of a long row's ratings one block takes, for their sums to need 8 bytes each."""
    return max(width**2 // 2, 512)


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

    def __init__(self) -> None:
        super().__init__()
        # Each is made in a step's first run, which is not yet recorded.
        self._scratch: dict[object, FloatArray] = {}
        self._passes: dict[object, tuple[Callable[[], None], list[FloatMatrix]]] = {}

    @cached_property
    def _no_rows(self) -> Indices:
        return self.zeros((1,), np.int32)

    def _each(self, kernel: str, like: FloatArray, count: int, *operands: object) -> None:
        """A thread for each of `count` elements."""
        self._launch(kernel, like, (_blocks(count),), (_BLOCK,), count, *operands)

    def _warp_each(self, kernel: str, like: FloatArray, count: int, *operands: object) -> None:
        """A warp for each of `count` rows or columns."""
        self._launch(kernel, like, (count,), (_WARP,), *operands)

    def spmm(
        self,
        pattern: Pattern,
        values: FloatVector,
        dense: FloatMatrix,
        out: FloatMatrix,
        sampling: Sampling | None = None,
    ) -> None:
        rows, width = len(pattern.indptr) - 1, dense.shape[1]
        across = min(width // 4, _WARP)
        wanted = len(values) // (max(rows, 1) * _ENTRIES_PER_THREAD)
        down = min(max(wanted, _blocks(2 * _WARP, across)), MOST_THREADS // across)
        shape = (rows, _blocks(width // 4, across)), (across, down)
        sampling = sampling or Sampling(0.0, 0, pattern.indptr, 0, *[pattern.indices[:0]] * 2)
        operands = pattern, values, sampling, len(sampling.order), dense, width, out
        self._launch("sparse.spmm", dense, *shape, *operands)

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
        if (key := (parameter.value.shape, dense.dtype)) not in self._scratch:
            self._scratch[key] = self.zeros(*key)
        self.spmm(pattern, values, dense, gradient := self._scratch[key][: len(rows)], sampling)
        self._update(gradient, 0.0, 1, rows, shares, parameter, optimizer)

    def _update(self, gradient: FloatMatrix, *operands: object) -> None:
        rows, width = gradient.shape
        threads = min(_WARP * _blocks(width, _WARP), _BLOCK)
        self._launch("dense.update", gradient, (rows,), (threads,), gradient, width, *operands)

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
        self._launch(
            "sparse.sample_scores", codes, *teams, pattern, rows, codes, weights, width, errors
        )
        threads = min(_WARP * (len(errors) // (max(rows, 1) * _WARP * 2) + 1), MOST_THREADS)
        operands = pattern, targets, errors, losses
        self._launch("sparse.squared_errors", codes, (rows,), (threads,), *operands)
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

    def _in_parts(
        self,
        kernel: str,
        tiles: int,
        threads: tuple[int, ...],
        terms: int,
        out: FloatMatrix,
        *operands: object,
    ) -> None:
        """A kernel of `products.cu`, with sums of so many `terms` cut up to fill the card."""
        count = min(_BUSY_BLOCKS // max(tiles, 1), terms // _FEWEST_TERMS)
        if count <= 1:
            self._launch(f"products.{kernel}", out, (tiles,), threads, *operands, out)
            return
        if out.dtype not in self._scratch:
            self._scratch[out.dtype] = self.zeros((_BUSY_BLOCKS * TILE**2,), out.dtype)
        parts, teams = self._scratch[out.dtype], ((_blocks(out.size * TEAM),), (_BLOCK,))
        self._launch(f"products.{kernel}", out, (tiles, count), threads, *operands, parts)
        self._launch("products.add_parts", out, *teams, parts, count, out.size, out)

    def matmul(self, left: FloatMatrix, right: FloatMatrix, out: FloatMatrix) -> None:
        if not self._is_replayed:
            self._cublas(left, right, out)
            return
        tiles = _blocks(len(out), TILE) * _blocks(out.shape[1], TILE)
        operands = _with_strides(left), _with_strides(right), left.shape, out.shape[1]
        self._in_parts("matmul", tiles, (TILE**2 // 16,), len(right), out, *operands)

    def column_sums(self, matrix: FloatMatrix, out: FloatMatrix) -> None:
        tiles, threads = matrix.shape[1] // LANES, (LANES, LANES)
        self._in_parts("column_sums", tiles, threads, len(matrix), out, matrix, matrix.shape)

    def add(self, left: FloatArray, right: FloatArray, out: FloatArray) -> None:
        self._each("dense.add_scaled", out, out.size, left, 1.0, right, out)

    def subtract(self, left: FloatArray, right: FloatArray, out: FloatArray) -> None:
        self._each("dense.add_scaled", out, out.size, left, -1.0, right, out)

    def activate(self, kind: Activation, layer: FloatMatrix, bias: FloatMatrix, units: int) -> None:
        self._each("dense.activate", layer, layer.size, kind, layer, bias, layer.shape[1], units)

    def activate_backward(
        self, kind: Activation, layer: FloatMatrix, gradient: FloatMatrix, units: int
    ) -> None:
        operands = kind, layer, gradient, layer.shape[1], units
        self._each("dense.activate_backward", layer, layer.size, *operands)

    def randomize(
        self, matrix: FloatMatrix, units: int, bound: float, seed: int, stream: int
    ) -> None:
        operands = matrix, matrix.shape[1], units, float(bound), seed, stream
        self._each("dense.randomize", matrix, len(matrix) * units, *operands)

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
        self._update(gradient, float(share), 0, self._no_rows, gradient, parameter, optimizer)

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
        self._each(
            "dense.gaussian", matrix, matrix.size, matrix, matrix.shape[1], units, seed, stream
        )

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
        cells = width * (width + 1)
        is_shared = cells * draws.itemsize <= SHARED_SYSTEM_BYTES
        blocks = rows if is_shared else min(rows, _MOST_SYSTEM_CELLS // cells + 1)
        systems = draws if is_shared else self.zeros((blocks, cells), draws.dtype)
        piece = _piece(width)
        pieces, threads = len(evidence.values) // piece, 64 if width <= 32 else 256
        sums, of_pieces = (
            self.zeros((pieces + 1, size), draws.dtype) for size in (cells + width, 1)
        )

        def launch(name: str, count: int, *operands: object) -> None:
            first = evidence, rows, piece
            self._launch(
                f"gibbs.{name}", draws, (count,), (threads,), *first, *operands, held=width // LANES
            )

        launch("sum_pieces", pieces, sums)
        results = centres, draws, losses, systems
        launch(
            "draw_vectors", blocks, sums, precision, units, float(overrelaxation), noise, *results
        )
        launch("piece_losses", pieces, draws, of_pieces)
        operands = rows, evidence.pattern.indptr, piece, of_pieces, losses
        shape = (_blocks(rows) if pieces else 0,), (_BLOCK,)
        self._launch("gibbs.add_piece_losses", draws, *shape, *operands, held=width // LANES)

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
        key = id(values), id(pattern.indices), residuals.shape, overrelaxation
        if key not in self._passes:
            self._passes[key] = self._slope_pass(
                pattern, values, float(overrelaxation), penalties, noise, slopes, residuals
            )
        # A graph works on the arrays that it was recorded with.
        run, own = self._passes[key]
        for held, given in zip(own, (penalties, noise, slopes, residuals), strict=True):
            held[:] = given
        run()
        slopes[:], residuals[:] = own[2:]

    def _slope_pass(
        self, pattern: Pattern, values: FloatVector, overrelaxation: float, *like: FloatMatrix
    ) -> tuple[Callable[[], None], list[FloatMatrix]]:
        """What runs `draw_slopes` for one matrix, and the operands that it runs on."""
        own = penalties, noise, slopes, residuals = [
            self.zeros(each.shape, each.dtype) for each in like
        ]
        on_host = batches(pattern.moved(self.get), self.get(values), len(residuals))
        parts, width = [each.moved(self.put) for each in on_host], slopes.shape[1]
        sums = self.zeros((max(len(each.piece_ends) for each in parts), width), slopes.dtype)
        changes = self.zeros((BATCH, width), slopes.dtype)

        def step() -> None:
            for features, entries, ends, first_pieces, gram, *by_row, rows in parts:
                self.spmm(Pattern(ends, pattern.indices[entries]), values[entries], residuals, sums)
                shape = (width,), (_WARP * _blocks(len(gram), _WARP),)
                drawn = penalties, noise[features], slopes[features], changes, width, overrelaxation
                self._launch(
                    "slopes.draw_batch", sums, *shape, first_pieces, sums, gram, len(gram), *drawn
                )
                operands = *by_row, rows, changes, width, residuals
                self._each("slopes.apply_changes", sums, len(rows) * width, *operands)

        return partial(self.replayer(), 0, step), own

    def catalogue(self, items: FloatMatrix) -> FloatMatrix:
        return self.put(items.T)

    def score_items(self, left: FloatMatrix, catalogue: FloatMatrix, out: FloatMatrix) -> None:
        self.matmul(left[:, : len(catalogue)], catalogue, out)

    def add_scores(self, link: Link, scores: FloatMatrix, weight: float, out: FloatMatrix) -> None:
        operands = link, scores, scores.shape[1], float(weight), out, out.shape[1]
        self._each("dense.add_scores", out, scores.size, *operands)

    def add_product(
        self,
        left: Pattern,
        values: FloatVector,
        right: Pattern,
        right_values: FloatVector,
        out: FloatMatrix,
    ) -> None:
        operands = left, values, right, right_values, out.shape[1], out
        self._launch("sparse.add_product", out, (len(out),), (2 * _WARP,), *operands)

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
        self._each("dense.advance", optimizer.rates, 1, optimizer.step)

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
            self._each("dense.add_scaled", live, live.size, live, 0.0, live, earlier)
            step(1, items, users.parameter.value, turn)
            step(0, users, earlier, turn)
