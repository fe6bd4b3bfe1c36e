"""Nearest users and items."""

import numpy as np

from fastrec.kernels import cpu
from fastrec.kernels.layout import Array
from fastrec.predictor import Predictor
from fastrec.scoring import ItemWeights


def _unit_rows(predictor: Predictor, side: int, matrix: Array) -> Array:
    """Rows whose dot products are the correlation of two ids' scores, beyond what all ids share."""
    rows = matrix[: len(predictor.known.vocabularies[side])] - predictor.prior(side).mean.astype(
        np.float32
    )
    with cpu.blas.one_blas_thread:
        rows = rows @ predictor.prior(1 - side).root.astype(np.float32)
    units: Array = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-6)
    return units


def similarities(predictor: Predictor, side: int, code: int) -> Array:
    """How alike each id of one side is to the id with this code."""
    scorer, count = predictor.scorer, len(predictor.known.vocabularies[side])
    if not isinstance(scorer, ItemWeights):
        matrix = scorer.matrix(side)
        rows = predictor.cached(("unit rows", side), lambda: _unit_rows(predictor, side, matrix))
        alike: Array = np.einsum("ij,j->i", rows, rows[code])
    elif side:
        alike = np.zeros(count)
        if code < scorer.count:
            alike[: scorer.count] = scorer.weights[code, : scorer.count]
    else:
        rated = predictor.history.rows(np.arange(count, dtype=np.int32))
        own, counts = predictor.history.row(code)[0], rated.row_counts()
        shared = np.bincount(rated.entry_rows(), np.isin(rated.indices, own), count)
        alike = shared / np.sqrt(counts * len(own))
    return alike.astype(np.float64)


def nearest(predictor: Predictor, side: int, code: int, n: int) -> tuple[Array, Array]:
    alike = similarities(predictor, side, code)
    alike[code], n = -np.inf, min(n, len(alike) - 1)
    close = np.flatnonzero(alike >= np.partition(alike, -n)[-n]) if n else np.empty(0, int)
    best = close[np.argsort(-alike[close], kind="stable")[:n]]
    return best, alike[best]
