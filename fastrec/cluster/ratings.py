"""Ratings whose rows are on a cluster's workers, and whose ids are here."""

import itertools
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from fastrec.cluster.shards import ClusterShards, even_cuts
from fastrec.cluster.tasks import Workers
from fastrec.data import splits
from fastrec.data.ratings import Ratings, RatingSet
from fastrec.data.times import Times
from fastrec.errors import SettingError
from fastrec.io.convert import as_ratings

MOST_HELD_OUT = 20_000_000


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ClusterRatings(RatingSet):
    by_user: ClusterShards

    @classmethod
    def of(cls, ratings: Ratings, workers: Workers) -> Self:
        """Send each worker a range of users."""
        ratings = ratings.pairs()
        matrix = ratings.by_user
        firsts = even_cuts(matrix.row_counts(), len(workers.addresses))
        ranges = enumerate(itertools.pairwise(firsts))
        parts = [workers.share(matrix.row_range(*ends), number) for number, ends in ranges]
        shards = ClusterShards(matrix.indptr, matrix.columns, firsts, workers, parts)
        own = {field.name: getattr(ratings, field.name) for field in fields(cls)}
        own.update(by_user=shards, kept_times=ratings.entry_times())
        return cls(**own)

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
        training = replace(self, by_user=matrix.without(entries[can_go]), kept_times=latest)
        return training, as_ratings(rows, kind=self.kind).amended(rated=self.rated)
