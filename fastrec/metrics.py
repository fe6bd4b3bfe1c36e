"""The quality of top-N lists."""

import numpy as np

from fastrec.kernels.layout import Integers

NAMES = ("precision", "recall", "ndcg", "map", "hit_rate", "mrr", "coverage")


def list_metrics(
    lists: Integers, users: Integers, items: Integers, catalogue: int, k: int
) -> dict[str, float]:
    """Means over the users, each of whom has a row of `lists` and at least one relevant item.

    `users` (rows of `lists`) and `items` are the relevant pairs. An item below 0 is in no list,
    and a list's -1 is an empty place.
    """
    relevant, in_catalogue = np.bincount(users, minlength=len(lists)), items >= 0
    # A pair of a user and an item is compared as one number.
    listed = np.arange(len(lists))[:, None] * catalogue + lists
    wanted = users[in_catalogue].astype(np.int64) * catalogue + items[in_catalogue]
    hits = np.isin(listed, wanted) & (lists >= 0)
    reachable, ranks = np.minimum(relevant, k), np.arange(1, lists.shape[1] + 1)
    ideal_dcg = np.cumsum(1 / np.log2(np.arange(2, reachable.max() + 2)))[reachable - 1]
    found = hits.sum(axis=1)
    return {
        "precision": float(np.mean(found / k)),
        "recall": float(np.mean(found / relevant)),
        "ndcg": float(np.mean((hits / np.log2(ranks + 1)).sum(axis=1) / ideal_dcg)),
        "map": float(np.mean((hits * hits.cumsum(axis=1) / ranks).sum(axis=1) / reachable)),
        "hit_rate": float(np.mean(found > 0)),
        "mrr": float(np.mean((hits / ranks).max(axis=1, initial=0))),
        "coverage": len(np.unique(lists[lists >= 0])) / catalogue,
    }
