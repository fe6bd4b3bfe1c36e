"""The users or items that are most like a given one."""

import numpy as np

from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.kernels.layout import FloatVector, Integers
from fastrec.serving.history import History
from fastrec.serving.scorer import HasNeighbours, Scorer


def similarities(
    scorer: Scorer, side: Side, code: int, data: TrainingData, history: History
) -> FloatVector:
    measure = scorer.similarities if isinstance(scorer, HasNeighbours) else cosines
    return measure(side, code, data, history)


def cosines(side: Side, code: int, data: TrainingData, history: History) -> FloatVector:
    """Between two users' sets of items, or between two items' sets of users."""
    if side == Side.ITEM:
        rated = history.rows(np.arange(len(data.users)))
        raters = np.searchsorted(rated.indptr, np.flatnonzero(rated.indices == code), "right") - 1
        shared = np.bincount(rated.rows_or_empty(raters).indices, minlength=len(data.items))
        return shared / np.sqrt(np.maximum(data.item_counts * len(raters), 1))
    is_own = np.zeros(len(data.items), bool)
    is_own[history.row(code)[0]] = True
    found, fitted = np.zeros(len(data.users)), np.arange(history.fitted.shape[0], dtype=np.int32)
    # The changed rows come last, and so replace the fitted ones.
    for users, rated in ((fitted, history.fitted.row_range(0, len(fitted))), history.changed_rows):
        shared = np.add.reduceat(is_own.take(rated.indices), rated.indptr[:-1], dtype=np.int64)
        found[users] = shared / np.sqrt(rated.row_counts() * is_own.sum())
    return found


def nearest(alike: FloatVector, code: int, n: int) -> tuple[Integers, FloatVector]:
    """The `n` highest of `alike` but for `code` itself. Ties go to the lower code."""
    alike, n = alike.astype(np.float64), min(n, len(alike) - 1)
    alike[code] = -np.inf
    close = np.flatnonzero(alike >= np.partition(alike, -n)[-n]) if n else np.empty(0, int)
    best = close[np.argsort(-alike[close], kind="stable")[:n]]
    return best, alike[best]
