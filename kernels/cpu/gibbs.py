"""The two conditional draws of a Gibbs sampler for matrix factorisation.

A symmetric matrix is held as panels of `LANES` columns, one under the other, so that entry (i, j)
is at [j // LANES * width + i, j % LANES]. Only the panels' rows down to the diagonal are used.
"""

import numpy as np

from fastrec.kernels.cpu.rows import clear, gather_tile, prefetch_row
from fastrec.kernels.cpu.runtime.jit import inline, kernel
from fastrec.kernels.cpu.runtime.threads import Queue, claimed, rows_of, share_of
from fastrec.kernels.cpu.scalar import like, normal
from fastrec.kernels.cpu.simd import TILE, load, narrow, outer, prefetch, sqrt, store, total, wide
from fastrec.kernels.layout import (
    LANES,
    LEAST_PIVOT,
    Evidence,
    FloatArray,
    FloatMatrix,
    FloatVector,
    Pattern,
)

_LANES = np.uint64(LANES)
_AHEAD = 32  # how many entries before its use a row is prefetched
GROUP = 128  # ratings whose rows stay in the nearest cache for all passes over them
_BAND = TILE // LANES  # rows of a panel whose sums stay in registers


@kernel
def gaussian(queue: Queue, matrix: FloatMatrix, units: int, seed: int, stream: int) -> None:
    for task in claimed(queue):
        for row in share_of(queue, task, len(matrix)):
            for unit in range(matrix.shape[1]):
                matrix[row, unit] = normal(seed, stream, row * units + unit) if unit < units else 0


@inline
def _add_ratings(
    entries: range, evidence: Evidence, sums: FloatMatrix, vector: FloatMatrix, targets: FloatVector
) -> float:
    """sums += Σ x xᵀ and vector[0] += Σ t x, for each rating's row x and target t. Returns Σ t²."""
    design, indices = evidence.design, evidence.pattern.indices
    width, zero, squares = design.shape[1], narrow(design), like(targets[0], 0)
    for entry in entries:
        ahead = indices[np.uint64(min(entry + _AHEAD, len(indices) - 1))]
        prefetch_row(design, ahead)
        prefetch(evidence.offsets, ahead, 0)
        other = np.uint32(indices[np.uint64(entry)])
        target = (evidence.values[np.uint64(entry)] - evidence.offsets[other]) * design[other, 0]
        targets[np.uint64(entry - entries.start)] = target
        squares += target * target
    for start in range(0, width, LANES):
        # The first band takes the targets along, so that those need no pass of their own.
        top = start // LANES * width
        pulled = load(vector, 0, start, zero)
        first_band = load(sums, top, 0, wide(design))
        for entry in entries:
            index = indices[np.uint64(entry)]
            line = load(design, index, start, zero)
            first_band += outer(design, index, 0, line)
            pulled += line * targets[np.uint64(entry - entries.start)]
        store(vector, 0, start, pulled)
        store(sums, top, 0, first_band)
        for first in range(_BAND, start + LANES, _BAND):
            band = load(sums, top + first, 0, wide(design))
            for entry in entries:
                other = indices[np.uint64(entry)]
                band += outer(design, other, first, load(design, other, start, zero))
            store(sums, top + first, 0, band)
    return squares


@inline
def _explained(sums: FloatMatrix, vector: FloatMatrix, draws: FloatMatrix, row: int) -> float:
    """Σ t² - Σ (t - x · d)² for the draw d, from the `sums` Σ x xᵀ and the `vector` Σ t x."""
    width = draws.shape[1]
    result = zero = narrow(draws)
    for start in range(0, width, LANES):
        above = beside = zero
        for i in range(start):
            above += load(sums, start // LANES * width + i, 0, zero) * draws[row, i]
        for i in range(start, start + LANES):
            beside += load(sums, start // LANES * width + i, 0, zero) * draws[row, i]
        twice = load(vector, 0, start, zero) - above
        result += (twice + twice - beside) * load(draws, row, start, zero)
    return total(result)


@inline
def _eliminate(system: FloatMatrix, precision: FloatMatrix, units: int, roots: FloatMatrix) -> None:
    """Factorise `system` as RᵀR in place, and solve Rᵀy = roots[2].

    roots[0] gets the inverse of R's diagonal, and roots[1] gets y.
    """
    width, zero = roots.shape[1], narrow(roots)
    for first in range(0, units, _BAND):
        # A band takes all earlier rows at once, in registers, and then its own one by one.
        own, panels = first // LANES * width, range(first // LANES, width // LANES)
        for panel in panels:
            band = load(system, panel * width + first, 0, wide(system))
            for k in range(first):
                line = load(system, panel * width + k, 0, zero)
                band -= outer(system, own + k, first % LANES, line)
            store(system, panel * width + first, 0, band)
        stop = min(first + _BAND, units)
        for k in range(first, stop):
            pivot = system[np.uint64(own + k), np.uint64(k % LANES)]
            # No true pivot is below the prior's, but rounding can make one so.
            root = like(pivot, 1) / np.sqrt(max(pivot, precision[k, k] * like(pivot, LEAST_PIVOT)))
            solved = roots[2, k] * root
            roots[0, k], roots[1, k] = root, solved
            for panel in panels:
                line = load(system, panel * width + k, 0, zero) * root
                store(system, panel * width + k, 0, line)
                store(roots, 2, panel * LANES, load(roots, 2, panel * LANES, zero) - line * solved)
                for i in range(k + 1, stop):
                    above, at = system[np.uint64(own + k), np.uint64(i) % _LANES], panel * width + i
                    store(system, at, 0, load(system, at, 0, zero) - line * above)


@inline
def _substitute(
    system: FloatMatrix,
    roots: FloatMatrix,
    units: int,
    row: int,
    noise: FloatMatrix,
    centres: FloatMatrix,
) -> None:
    """centres[row] = R⁻¹y and roots[2] = R⁻¹ noise[row], from the last column to the first."""
    width, zero = noise.shape[1], narrow(noise)
    clear(centres, row)
    clear(roots, 2)
    for k in range(units - 1, -1, -1):
        drawn = centred = zero
        for panel in range(k // LANES, width // LANES):
            line = load(system, panel * width + k, 0, zero)
            drawn += line * load(roots, 2, panel * LANES, zero)
            centred += line * load(centres, row, panel * LANES, zero)
        roots[2, k] = (noise[row, k] - total(drawn)) * roots[0, k]
        centres[row, k] = (roots[1, k] - total(centred)) * roots[0, k]


@kernel
def draw_vectors(
    queue: Queue,
    evidence: Evidence,
    precision: FloatMatrix,
    units: int,
    overrelaxation: float,
    noise: FloatMatrix,
    centres: FloatMatrix,
    draws: FloatMatrix,
    losses: FloatVector,
    systems: FloatArray,
    vectors: FloatArray,
    targets: FloatMatrix,
) -> None:
    """`systems`, `vectors` and `targets` are each task's scratch."""
    width, indptr, zero = draws.shape[1], evidence.pattern.indptr, narrow(draws)
    for task in claimed(queue):
        sums, system = systems[task, 0], systems[task, 1]
        vector, roots = vectors[task, 0], vectors[task, 1]
        for row in rows_of(queue, task, indptr):
            for start in range(0, width, LANES):
                store(vector, 0, start, zero)
                for i in range(start + LANES):
                    store(sums, start // LANES * width + i, 0, zero)
            squares = 0.0
            for first in range(indptr[row], indptr[row + 1], GROUP):
                group = range(first, min(first + GROUP, indptr[row + 1]))
                squares += _add_ratings(group, evidence, sums, vector, targets[task])
            weight = evidence.weights[row]
            for start in range(0, width, LANES):
                weighted = load(vector, 0, start, zero) * weight
                store(roots, 2, start, weighted + load(centres, row, start, zero))
                for i in range(start + LANES):
                    at = start // LANES * width + i
                    weighted = load(sums, at, 0, zero) * weight
                    store(system, at, 0, weighted + load(precision, i, start, zero))
            _eliminate(system, precision, units, roots)
            _substitute(system, roots, units, row, noise, centres)
            for start in range(0, width, LANES):
                centre, deviation = load(centres, row, start, zero), load(roots, 2, start, zero)
                reflection = (centre - load(draws, row, start, zero)) * overrelaxation
                spread = np.sqrt(1 - overrelaxation * overrelaxation)
                store(draws, row, start, centre + reflection + deviation * spread)
            loss = squares - _explained(sums, vector, draws, row)
            losses[row] = 0 if loss < 0 else loss  # by rounding, where the draw fits exactly


@kernel
def draw_slopes(
    queue: Queue,
    pattern: Pattern,
    values: FloatVector,
    penalties: FloatMatrix,
    noise: FloatMatrix,
    slopes: FloatMatrix,
    residuals: FloatMatrix,
    overrelaxation: float,
) -> None:
    """A task is a tile of columns: each depends on the features before it, but on no other tile."""
    zero, spread = narrow(slopes), np.sqrt(1 - overrelaxation * overrelaxation)
    for task in claimed(queue):
        for tile in share_of(queue, task, slopes.shape[1] // LANES):
            start = tile * LANES
            for feature in range(len(slopes)):
                entries = range(pattern.indptr[feature], pattern.indptr[feature + 1])
                sums = gather_tile(entries, pattern.indices, values, residuals, start, zero)
                norm = like(penalties[0, 0], 0)
                for entry in entries:
                    norm += values[np.uint64(entry)] * values[np.uint64(entry)]
                old = load(slopes, feature, start, zero)
                precision = load(penalties, 0, start, zero) + norm
                new = (sums + old * norm) / precision
                new += (new - old) * overrelaxation
                new += load(noise, feature, start, zero) * spread / sqrt(precision)
                store(slopes, feature, start, new)
                for entry in entries:
                    row, value = pattern.indices[np.uint64(entry)], values[np.uint64(entry)]
                    residual = load(residuals, row, start, zero) - (new - old) * value
                    store(residuals, row, start, residual)
