"""Ratings whose rows are on a cluster's workers, and whose ids are here."""

import itertools
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Self

import numpy as np

from fastrec.cluster.shards import ClusterShards, even_cuts
from fastrec.cluster.tasks import Workers
from fastrec.data import splits
from fastrec.data.csr import Csr
from fastrec.data.events import damped
from fastrec.data.ratings import Ratings, RatingSet
from fastrec.data.times import Times
from fastrec.errors import SettingError
from fastrec.io.convert import as_ratings

MOST_HELD_OUT = 20_000_000
_damped = partial(Csr.converted, convert=damped)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ClusterRatings(RatingSet):
    """A pair's events are summed once they are in shards, so `by_user` has no repeats."""

    by_user: ClusterShards
    damped_sums: ClusterShards | None = None  # for weighted events; it has the same entries

    @classmethod
    def of(cls, ratings: Ratings, workers: Workers) -> Self:
        """Send each worker a range of users."""
        matrix = ratings.by_user
        firsts = even_cuts(matrix.row_counts(), len(workers.addresses))
        ranges = enumerate(itertools.pairwise(firsts))
        parts = [workers.share(matrix.row_range(*ends), number) for number, ends in ranges]
        shards = ClusterShards(matrix.indptr, matrix.columns, firsts, workers, parts)
        own = {field.name: getattr(ratings, field.name) for field in fields(RatingSet)}
        own.update(by_user=shards, kept_times=ratings.pairs().entry_times())
        return cls(**own).with_pairs_summed()

    def with_pairs_summed(self) -> Self:
        """The last step of sharding, before which events still repeat."""
        if self.kind == "ratings":
            return self
        sums = self.by_user.mapped(lambda _: _damped).summed() if self.rated else None
        return replace(self, by_user=self.by_user.summed(), damped_sums=sums)

    def strengths(self) -> Self:
        if self.kind == "ratings" or self.damped_sums is None:
            return self
        return replace(self, by_user=self.damped_sums, damped_sums=None, rated=False)

    def pairs(self) -> Self:
        return self

    def split(
        self, test: splits.Size = 0.1, seed: int = 0, *, by: str = "random"
    ) -> tuple[Self, Ratings]:
        return self.hold_out(test, seed, by)

    def hold_out(self, size: splits.Size, seed: int, by: str = "random") -> tuple[Self, Ratings]:
        """The held-out rows come here. Every user and item keeps a rating for training."""
        if splits.checked_kind("test", size, by) != "random":
            raise SettingError(
                "a cluster holds out random rows only; give --test or --validation a file"
            )
        matrix, count = self.by_user, int(splits.as_number(size) * len(self))
        if count > MOST_HELD_OUT:
            problem = f"a cluster holds out at most {MOST_HELD_OUT:,} rows; lower the share"
            raise SettingError(problem)
        rng = np.random.default_rng(seed)
        entries = np.sort(rng.choice(len(self), count, False, shuffle=False))
        users = np.searchsorted(matrix.indptr, entries, "right") - 1
        (items, values), can_go = matrix.at(entries), np.ones(count, bool)
        for codes, counts in ((users, matrix.row_counts()), (items, matrix.column_counts())):
            can_go &= (np.bincount(codes, minlength=len(counts)) < counts)[codes]
        if not can_go.any():
            raise SettingError(f"this split of {self} leaves one side empty")
        rows = self.users.labels[users[can_go]], self.items.labels[items[can_go]], values[can_go]
        latest = self.kept_times and Times(None, self.kept_times.latest)
        gone = entries[can_go]
        sums = self.damped_sums and self.damped_sums.without(gone)
        training = replace(self, by_user=matrix.without(gone), damped_sums=sums, kept_times=latest)
        return training, as_ratings(rows, kind=self.kind).amended(rated=self.rated)
