"""Ways to divide rows between training and test. Each gives row numbers."""

from collections.abc import Iterator

import numpy as np

from fastrec.data.csr import Csr, positions
from fastrec.kernels.layout import Array

Rows = tuple[Array, Array]


def holdout(order: Array, test: float) -> Rows:
    first_test = int((1 - test) * len(order))
    return order[:first_test], order[first_test:]


def shuffled_by_user(user_codes: Array, users: int, rng: np.random.Generator) -> Csr:
    """Each user's row numbers in random order, as the values of a matrix."""
    order = rng.permutation(positions(len(user_codes)))
    codes = user_codes[order]
    return Csr.grouped(codes, codes, order, (users, users))


def holdout_by_user(rows: Csr, test: float, rng: np.random.Generator) -> Rows:
    """The share `test` of each user's rows, rounded at random, but never a user's last."""
    counts = rows.row_counts()
    held = np.minimum((test * counts + rng.random(len(counts))).astype(np.int64), counts - 1)
    is_test = np.arange(len(rows.values)) < np.repeat(rows.indptr[:-1] + held, counts)
    return np.sort(rows.values[~is_test]), np.sort(rows.values[is_test])


def kfold(order: Array, folds: int) -> Iterator[Rows]:
    """Rows are dealt in turn, so neighbours in `order` are spread over the folds."""
    for fold in range(folds):
        yield np.sort(np.delete(order, np.s_[fold::folds])), np.sort(order[fold::folds])


def expanding_window(order: Array, folds: int) -> Iterator[Rows]:
    """Each test is the next stretch of `order`, and its training is all that came before."""
    for fold in range(1, folds + 1):
        start, stop = (len(order) * part // (folds + 1) for part in (fold, fold + 1))
        yield order[:start], order[start:stop]
