"""Ways to divide rows between training and test. Each gives row numbers."""

from collections.abc import Iterator

import numpy as np

from fastrec.data.csr import positions
from fastrec.devices import usable_cores
from fastrec.kernels import cpu
from fastrec.kernels.layout import Indices, Integers, Offsets

Rows = tuple[Integers, Integers]  # of the training set and of the test set


def holdout(order: Integers, test: float) -> Rows:
    first_test = int((1 - test) * len(order))
    return order[:first_test], order[first_test:]


def shuffled_by_user(codes: Indices, users: int, rng: np.random.Generator) -> Integers:
    """The row numbers grouped by user, in random order within each user."""
    order = rng.permutation(positions(len(codes)))
    _, by_user = cpu.grouping.group(usable_cores(), codes[order], users)
    return cpu.grouping.take(usable_cores(), order, by_user)


def holdout_by_user(rows: Integers, indptr: Offsets, test: float, rng: np.random.Generator) -> Rows:
    """The share `test` of each user's `rows`, rounded at random, but never all of them."""
    counts = np.diff(indptr)
    held = np.minimum((test * counts + rng.random(len(counts))).astype(np.int64), counts - 1)
    is_test = np.arange(len(rows)) < np.repeat(indptr[:-1] + held, counts)
    return np.sort(rows[~is_test]), np.sort(rows[is_test])


def kfold(order: Integers, folds: int) -> Iterator[Rows]:
    """Rows are dealt in turn, so neighbours in `order` are spread over the folds."""
    for fold in range(folds):
        yield np.sort(np.delete(order, np.s_[fold::folds])), np.sort(order[fold::folds])


def expanding_window(order: Integers, folds: int) -> Iterator[Rows]:
    """Each test is the next stretch of `order`, and its training is all that came before."""
    for fold in range(1, folds + 1):
        start, stop = (len(order) * part // (folds + 1) for part in (fold, fold + 1))
        yield order[:start], order[start:stop]
