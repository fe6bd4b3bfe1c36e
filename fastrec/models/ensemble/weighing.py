"""Finds a blend's weights from its members' scores on validation rows."""

from collections.abc import Callable, Sequence

import numpy as np

from fastrec.kernels.device import Device
from fastrec.kernels.layout import FloatVector
from fastrec.metrics import list_metrics
from fastrec.serving.codes import Ids
from fastrec.serving.predictor import Predictor
from fastrec.serving.top_n import Ranker, RecommendOptions
from fastrec.training.validation import HeldOut

Error = Callable[[FloatVector], float]  # of the blend with these weights

_PICKS = 20
_MOST_USERS = 5000  # whose lists are measured
_SHORTLIST, _LISTED = 20, 10  # items that each member proposes, and that the blend lists


def greedy_weights(error: Error, members: int) -> FloatVector:
    """Picks members one at a time, with replacement (Caruana and others 2004).

    The weights are thus coarse, positive and sum to 1, which leaves little room to overfit.
    """
    picks, best = np.zeros(members), (np.inf, np.zeros(members))
    for count in range(1, _PICKS + 1):
        errors = [error((picks + pick) / count) for pick in np.eye(members)]
        picks[np.argmin(errors)] += 1
        best = min(best, (min(errors), picks / count), key=lambda each: each[0])
    return best[1]


def rating_error(members: Sequence[Predictor], rows: HeldOut, device: Device) -> Error:
    """The RMSE."""
    errors = np.array([rows.residuals(member, device) for member in members])
    products = np.einsum("ak,bk->ab", errors, errors) / errors.shape[1]
    return lambda weights: float(np.einsum("a,ab,b", weights, products, weights)) ** 0.5


def ranking_error(members: Sequence[Predictor], rows: HeldOut, device: Device) -> Error:
    """1 - nDCG@10, where each user's list comes from the items that some member puts high."""
    data = members[0].data
    liked = rows.liked(data)
    every = len(liked.users) // _MOST_USERS + 1
    users, kept = Ids(rows.users.codes[liked.users[::every]]), liked.rows % every == 0
    relevant = liked.rows[kept] // every, liked.items[kept]
    shortlist = RecommendOptions(_SHORTLIST, include_seen=rows.include_seen)
    lists = [Ranker(member, shortlist).lists(device, users)[0] for member in members]
    items = np.sort(np.hstack(lists))
    items[:, 1:][items[:, 1:] == items[:, :-1]] = -1  # repeats
    asked = Ids(np.repeat(users.codes, items.shape[1])), Ids(items.ravel())
    scores = np.array([member.predict(device, *asked) for member in members], np.float32)

    def error(weights: FloatVector) -> float:
        blended = np.einsum("m,mk", weights.astype(np.float32), scores).reshape(items.shape)
        order = np.argsort(np.where(items < 0, np.inf, -blended), kind="stable")[:, :_LISTED]
        best = np.take_along_axis(items, order, axis=1)
        return 1 - list_metrics(best, *relevant, len(data.items), _LISTED)["ndcg"]

    return error
