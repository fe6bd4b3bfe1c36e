"""Measures many ways to order items on validation rows, at the cost of listing them once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastrec.data.csr import pair_keys
from fastrec.kernels.device import Device
from fastrec.kernels.layout import FloatMatrix, FloatVector, Indices, Integers
from fastrec.serving.codes import Ids
from fastrec.serving.popularity import PopularityScorer
from fastrec.serving.predictor import Predictor
from fastrec.serving.top_n import Ranker, RecommendOptions
from fastrec.training.validation import HeldOut

_LISTING_WORK = 25_000_000_000  # multiply-adds that one fit spends on validation lists
LISTED = 20  # the length of the validation lists that choose a setting; ten would be noisier
_LONG = 60  # items from each proposer, where other orders than theirs are to be measured


def affordable_users(proposers: Sequence[Predictor], effort: int = 1) -> int:
    """How many users' lists are worth measuring."""
    items = len(proposers[0].data.items)
    work = sum(items * min(each.scorer.width(items), 512) for each in proposers)
    return min(max(effort * _LISTING_WORK // work, 1500), 10_000)


@dataclass(frozen=True, eq=False)
class Shortlists:
    """The items that some predictors put high, for each user who has a relevant one among them."""

    users: Indices
    items: Indices  # a row for each user, where -1 is an empty place
    hits: tuple[Integers, Integers]  # the row and the place of each relevant item
    relevant: Integers  # how many each of these users has, listed or not
    measured: int  # users, with those whose shortlist has no relevant item

    @classmethod
    def of(
        cls, proposers: Sequence[Predictor], rows: HeldOut, device: Device, size: int, most: int
    ) -> Self:
        """Each proposer lists `size` items, for up to `most` users."""
        data = proposers[0].data
        liked = rows.liked(data)
        count = min(most, len(liked.users))
        sample = np.arange(count) * len(liked.users) // count
        users = Ids(rows.users.codes[liked.users[sample]])
        options = RecommendOptions(size, include_seen=rows.include_seen)
        lists = [Ranker(each, options).lists(device, users)[0] for each in proposers]
        items = np.sort(np.hstack(lists))
        items[:, 1:][items[:, 1:] == items[:, :-1]] = -1  # repeats
        wanted = pair_keys(liked.rows, liked.items)
        is_hit = np.isin(pair_keys(sample[:, None], items), wanted) & (items >= 0)
        kept = is_hit.any(axis=1)
        hits, relevant = np.nonzero(is_hit[kept]), np.bincount(liked.rows)[sample[kept]]
        return cls(users.codes[kept], items[kept], (hits[0], hits[1]), relevant, count)

    @classmethod
    def beside_popular(
        cls, own: Sequence[Predictor], rows: HeldOut, device: Device, most: int
    ) -> Self:
        """Some predictors' best items, and the most popular items."""
        first = own[0]
        scorer = PopularityScorer.of(first.fitted, first.history, len(first.data.items), 0.0)
        proposers = [*own, replace(first, scorer=scorer)]
        return cls.of(proposers, rows, device, _LONG, min(most, affordable_users(own)))

    def scores(self, predictor: Predictor, device: Device) -> FloatMatrix:
        """In the shape of `items`."""
        rows, places = np.nonzero(self.items >= 0)
        scores = np.zeros(self.items.shape, np.float32)
        pairs = Ids(self.users[rows]), Ids(self.items[rows, places])
        scores[rows, places] = predictor.predict(device, *pairs)
        return scores

    def spread(self, scores: FloatMatrix) -> float:
        """The mean standard deviation of a user's scores."""
        return float(np.std(scores, axis=1, where=self.items >= 0).sum()) / max(len(scores), 1)

    def gains(self, scores: FloatMatrix, k: int) -> FloatVector:
        """Each user's nDCG@k, if the items are ordered by `scores`. Ties go to the lower item."""
        rows, places = self.hits
        rivals, own = np.where(self.items < 0, -np.inf, scores)[rows], scores[self.hits][:, None]
        is_earlier = np.arange(scores.shape[1]) < places[:, None]
        ranks = np.count_nonzero((rivals > own) | ((rivals == own) & is_earlier), axis=1)
        discounts = 1 / np.log2(np.arange(2, k + 2))
        found = np.bincount(rows, np.append(discounts, 0)[ranks.clip(max=k)], len(self.users))
        gains: FloatVector = found / discounts.cumsum()[self.relevant.clip(max=k) - 1]
        return gains

    def ndcg(self, scores: FloatMatrix, k: int) -> float:
        return float(self.gains(scores, k).sum()) / self.measured
