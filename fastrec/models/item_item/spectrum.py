"""The leading eigenpairs of G = AᵀA, by subspace iteration (Halko, Martinsson and Tropp 2011)."""

from collections.abc import Sequence

import numpy as np

from fastrec.data.csr import Csr
from fastrec.kernels import cpu
from fastrec.kernels.device import Device
from fastrec.kernels.layout import FloatMatrix, FloatVector, padded

PANEL = 64  # columns that go through the graph together, and stay in cache between its halves
_LEAST_SHARE = 1e-6  # of the largest eigenvalue; in float32, one below it is rounding


def _gram(device: Device, left: FloatMatrix, right: FloatMatrix) -> FloatMatrix:
    out = device.zeros((left.shape[1],) * 2, np.float32)
    device.matmul(left.T, right, out)
    gram = device.get(out).astype(np.float64)
    return (gram + gram.T) / 2


def _axes(gram: FloatMatrix) -> tuple[FloatVector, FloatMatrix]:
    """From ZᵀZ: its falling eigenvalues, and what turns Z into its left singular vectors."""
    values, axes = (each[..., ::-1] for each in np.linalg.eigh(gram))
    is_kept = values > _LEAST_SHARE * max(values[0], 1e-30)
    return np.where(is_kept, values, 0), axes * np.where(is_kept, values, np.inf) ** -0.5


def _nystrom(inner: FloatMatrix, outer: FloatMatrix) -> tuple[FloatVector, FloatMatrix]:
    """From XᵀZ and ZᵀZ: the eigenvalues of Z (XᵀZ)⁻¹ Zᵀ, and what turns Z into its eigenvectors."""
    sizes = np.sqrt(inner.diagonal().clip(1e-30))[:, None]  # columns of like size round best
    whitening = _axes(inner / sizes / sizes.T)[1] / sizes
    values, turn = _axes(whitening.T @ outer @ whitening)
    return values, whitening @ turn


def random_vectors(device: Device, rows: int, rank: int, seed: int) -> FloatMatrix:
    vectors = device.zeros((rows, padded(rank)), np.float32)
    device.randomize(vectors, vectors.shape[1], 1.0, seed, 0)
    return vectors


def refine(
    matrix: Csr, transposed: Csr, device: Device, vectors: FloatMatrix, rounds: Sequence[int]
) -> FloatVector:
    """Turns `vectors`, which are on the device, towards the eigenvectors. Returns the eigenvalues.

    Each of `rounds` multiplies by G once or twice, and then orthogonalises: with more, the largest
    eigenvalues would drown out the others. Random vectors bear one product, and the last round two.
    """
    by_user, by_item = matrix.moved(device.put), transposed.moved(device.put)
    (items, width), users = vectors.shape, matrix.shape[0]
    images = device.zeros((items, width), np.float32)
    for products in rounds:
        for first in range(0, width, PANEL):
            own, size = np.s_[:, first : first + PANEL], min(PANEL, width - first)
            if not first or size < PANEL:
                panel, half = (device.zeros((rows, size), np.float32) for rows in (items, users))
            panel[:] = vectors[own]
            for left in reversed(range(products)):
                device.spmm(*by_user, panel, half)
                device.spmm(*by_item, half, panel)
                (vectors if left else images)[own] = panel
        outer = _gram(device, images, images)
        with cpu.blas.one_blas_thread:
            values, turn = (
                _nystrom(_gram(device, vectors, images), outer) if products > 1 else _axes(outer)
            )
        device.matmul(images, device.put(turn.astype(np.float32)), vectors)
    return values.astype(np.float32)
