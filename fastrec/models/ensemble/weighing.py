"""Finds a blend's weights from its members' scores on validation rows."""

from collections.abc import Callable, Sequence

import numpy as np

from fastrec.kernels.device import Device
from fastrec.kernels.layout import FloatVector
from fastrec.serving.predictor import Predictor
from fastrec.training.shortlists import Shortlists, affordable_users
from fastrec.training.validation import HeldOut

Error = Callable[[FloatVector], float]  # of the blend with these weights

_PICKS = 20
_EFFORT = 6  # on validation lists, as a multiple of what a single model spends
_SHORTLIST, _LISTED = 20, 10  # items that each member proposes, and that the blend lists


def greedy_weights(error: Error, members: int, kept: Sequence[int] = ()) -> FloatVector:
    """Picks members one at a time, with replacement (Caruana and others 2004).

    The weights are thus coarse, positive and sum to 1, which leaves little room to overfit. One
    of the members in `kept` gets a weight, whether or not it lowers the error.
    """
    picks, best = np.zeros(members), (np.inf, np.zeros(members))
    if kept:
        picks[min(kept, key=lambda number: error(np.eye(members)[number]))] = 1
    for count in range(1 + bool(kept), _PICKS + 1):
        errors = [error((picks + pick) / count) for pick in np.eye(members)]
        picks[np.argmin(errors)] += 1
        best = min(best, (min(errors), picks / count), key=lambda each: each[0])
    return best[1]


def rating_error(members: Sequence[Predictor], rows: HeldOut, device: Device) -> Error:
    """The RMSE."""
    errors = np.array([rows.residuals(member, device) for member in members])
    products = np.einsum("ak,bk->ab", errors, errors) / errors.shape[1]
    return lambda weights: float(np.einsum("a,ab,b", weights, products, weights)) ** 0.5


def ranking_error(
    members: Sequence[Predictor], rows: HeldOut, device: Device
) -> tuple[Error, FloatVector]:
    """1 - nDCG@10, of lists from the items that some member puts high, and each member's unit.

    Ranking scores have no common scale, so the error is that of the scores in those units.
    """
    lists = Shortlists.of(members, rows, device, _SHORTLIST, affordable_users(members, _EFFORT))
    scores = np.array([lists.scores(member, device) for member in members])
    units = np.array([lists.spread(each) or 1.0 for each in scores])

    def error(weights: FloatVector) -> float:
        blended = np.einsum("m,muk->uk", (weights / units).astype(np.float32), scores)
        return 1 - lists.ndcg(blended, _LISTED)

    return error, units
