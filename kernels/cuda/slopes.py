"""Cuts a Gibbs pass over regression slopes into batches of features, so that a card can share it.

Each draw depends on all before it, through the residuals. Within a batch, that dependence is the
batch's small Gram matrix, which never changes. So the whole card multiplies a batch with the
residuals, a short chain draws its slopes, and the whole card updates the residuals. The draws are
those of a pass over one feature at a time.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastrec.kernels.cuda.sources import BATCH
from fastrec.kernels.layout import FloatMatrix, FloatVector, Indices, Offsets, Pattern, Put

if TYPE_CHECKING:
    from scipy.sparse import csr_array

PIECE = 1024  # the most entries of a feature that one block sums


class Batch(NamedTuple):
    features: slice
    entries: slice
    piece_ends: Offsets  # the `indptr` of its entries, with long features cut up
    first_pieces: Offsets  # of each feature
    gram: FloatMatrix
    by_row: Pattern  # the transposed batch, without its empty rows
    values_by_row: FloatVector
    rows: Indices

    def moved(self, put: Put) -> "Batch":
        arrays = (
            put(self.piece_ends),
            put(self.first_pieces),
            put(self.gram),
            self.by_row.moved(put),
        )
        return Batch(self.features, self.entries, *arrays, put(self.values_by_row), put(self.rows))


def _batch(matrix: "csr_array", first: int) -> Batch:
    part = matrix[first : first + BATCH]
    starts, counts = part.indptr[:-1].astype(np.int64), np.diff(part.indptr)
    pieces = counts // PIECE + 1
    first_pieces = np.append(0, pieces.cumsum(dtype=np.int64))
    places = np.arange(first_pieces[-1]) - first_pieces[:-1].repeat(pieces)
    ends = np.append(starts.repeat(pieces) + PIECE * places, part.nnz)
    transposed = part.T.tocsr()
    # In float64, or a long sum of like terms would lose its last ones.
    gram = (part.astype(np.float64) @ transposed).toarray().astype(part.dtype)
    rows = np.flatnonzero(np.diff(transposed.indptr))
    indptr = np.append(transposed.indptr[rows], part.nnz).astype(np.int64)
    by_row, start = Pattern(indptr, transposed.indices.astype(np.int32)), int(matrix.indptr[first])
    places_in_matrix = slice(first, first + len(counts)), slice(start, start + part.nnz)
    return Batch(
        *places_in_matrix, ends, first_pieces, gram, by_row, transposed.data, rows.astype(np.int32)
    )


def batches(pattern: Pattern, values: FloatVector, columns: int) -> Iterator[Batch]:
    """On the host, of a matrix with a row for each feature."""
    import scipy.sparse

    shape = len(pattern.indptr) - 1, columns
    matrix = scipy.sparse.csr_array((values, pattern.indices, pattern.indptr), shape)
    with ThreadPoolExecutor() as pool:
        yield from pool.map(lambda first: _batch(matrix, first), range(0, shape[0], BATCH))
