"""Ratings that a model has not seen, by which a fit picks its epoch and `evaluate` measures."""

import contextlib
from dataclasses import dataclass
from typing import Self, cast

import numpy as np

from fastrec.data import splits
from fastrec.data.csr import find_keys, pair_keys
from fastrec.data.ids import Side, distinct_integers
from fastrec.data.inputs import RatingsLike
from fastrec.data.ratings import Ratings, RatingSet
from fastrec.data.scale import Scale
from fastrec.data.shards import Matrix
from fastrec.data.times import Times
from fastrec.data.training_data import TrainingData
from fastrec.errors import DataError, SettingError, counted
from fastrec.io.convert import as_ratings
from fastrec.kernels.device import Device
from fastrec.kernels.layout import FloatVector, Indices, Integers, Mask
from fastrec.metrics import list_metrics
from fastrec.serving.codes import UNKNOWN, Ids
from fastrec.serving.history import History
from fastrec.serving.predictor import Predictor
from fastrec.serving.top_n import Ranker, RecommendOptions
from fastrec.settings import setting

BASIS = ("users", "relevant_rows", "threshold", "left_out_seen", "left_out_users")
_PAIRS_PER_BLOCK = 1 << 16  # whose users' histories are fetched at once
_FEWEST_TO_DIVIDE, _MOST_HELD_OUT = 500, 100_000  # ratings, in a `Trial`
_FEW = 50_000  # ratings, of which a tenth would measure lists too roughly
_FEWEST_RETURNING = 20  # users on both sides of a split by time
type Validation = splits.Size | RatingsLike


def as_held_out(rows: RatingsLike, of_events: bool) -> Ratings:
    """Rows that test a model of events are events, though a few counts may look like ratings."""
    return as_ratings(rows, kind="events" if of_events else None)


def hold_out[Training: RatingSet](
    ratings: Training, validation: Validation, seed: int, by: str = "random"
) -> tuple[Training, Ratings]:
    """Training and validation rows. `validation` is what `split` takes, or the rows themselves."""
    if not splits.is_size(validation):
        return ratings, as_held_out(cast("RatingsLike", validation), ratings.kind == "events")
    splits.checked_kind("validation", validation, by)
    return ratings.hold_out(validation, seed, by)


def split_setting() -> str | None:
    return setting(None, splits.KIND, "How to hold out the rows that the model chooses by.")


def is_dated(times: Times | None) -> bool:
    """Whether every row has a time here, and not all the same."""
    return bool(times and times.values is not None and times.values.min() < times.values.max())


def usual_split(of_events: bool, times: Times | None, matrix: Matrix) -> str:
    """A log is used to foresee what comes next, and ratings to fill in what is missing."""
    if not (of_events and times and is_dated(times)):
        return "random"
    return "last" if times.are_places(matrix.indptr) else "time"


def threshold_for(ratings: Ratings, scale: Scale | None, given: float | None = None) -> float:
    """The least value of a relevant pair. `scale` is the model's; without one, the ratings'."""
    if ratings.kind == "events":
        return max(float(given or 0), 0.0)
    if not ratings.rated:
        return 0.0
    return (scale or Scale.of(ratings.by_user)).liked if given is None else float(given)


def reaching(pairs: Ratings, threshold: float) -> Mask:
    """Which entries of `by_user` are good enough. Events also need a total above 0."""
    values = pairs.by_user.values
    return (values >= np.float32(threshold)) & ((values > 0) | (pairs.kind == "ratings"))


def _in_history(history: History, users: Indices, items: Indices) -> Mask:
    """Which pairs of codes `history` has. A user's pairs should be next to each other."""
    found = np.zeros(len(users), bool)
    for first in range(0, len(users), _PAIRS_PER_BLOCK):
        block = slice(first, first + _PAIRS_PER_BLOCK)
        distinct, rows = distinct_integers(users[block])
        seen = history.rows(distinct.astype(np.int32))
        had = pair_keys(seen.entry_rows(), seen.indices)
        found[block] = find_keys(had, pair_keys(rows, items[block]))[1]
    return found


@dataclass(frozen=True, eq=False)
class Relevant:
    """The held-out pairs that a list should contain."""

    users: Integers  # those with such a pair, by their codes in the held-out ratings
    rows: Indices  # each pair's user, by position in `users`
    items: Indices  # each pair's item, by its code in the model
    threshold: float
    left_out_users: int  # who have such a pair, but of whom the model knows nothing
    left_out_seen: int  # pairs that no list may contain, because the user had the item already

    def basis(self) -> dict[str, float]:
        """What the measures rest on, under the names in `BASIS`."""
        left_out = self.left_out_seen, self.left_out_users
        figures = len(self.users), len(self.items), self.threshold, *left_out
        return dict(zip(BASIS, figures, strict=True))

    def why_none(self) -> str:
        """What happened to the pairs, if none is left."""
        causes = []
        if self.left_out_seen:
            pairs = counted(self.left_out_seen, "pair")
            causes.append(f"{pairs} seen in training (--include-seen, include_seen=True)")
        if self.left_out_users:
            causes.append(f"{counted(self.left_out_users, 'user')} without training rows")
        if causes:
            return f"no relevant pair is left without {' and '.join(causes)}"
        least = f"reaches {self.threshold:g}" if self.threshold else "is above 0"
        return f"no held-out rating or total weight {least}, so none is relevant"


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Ratings, and their distinct ids in the codes of a model."""

    ratings: Ratings
    users: Ids
    items: Ids
    include_seen: bool = False  # whether the lists that they measure may repeat a user's items

    @classmethod
    def of(cls, ratings: Ratings, data: TrainingData, include_seen: bool = False) -> Self:
        ratings = ratings.pairs()
        users, items = (
            Ids.of(ids, np.arange(len(ids)), data, side)
            for side, ids in zip(Side, (ratings.users, ratings.items), strict=True)
        )
        if np.all(users.codes == UNKNOWN) and np.all(items.codes == UNKNOWN):
            raise DataError(
                "no user and no item of the held-out ratings is in the training data; "
                "check that both spell their ids alike and have their columns in the same order"
            )
        return cls(ratings, users, items, include_seen)

    def residuals(self, predictor: Predictor, device: Device) -> FloatVector:
        matrix = self.ratings.by_user
        pairs = self.users.take(matrix.entry_rows()), self.items.take(matrix.indices)
        return predictor.predict(device, *pairs) - matrix.values

    def relevant(
        self, threshold: float, seen: History | None, *, only_known: bool = False
    ) -> Relevant:
        """The pairs that reach `threshold`, less those in `seen` unless lists may repeat them.

        Users with neither training rows nor features are left out of events, and with
        `only_known` of ratings too.
        """
        matrix = self.ratings.by_user
        entries = np.flatnonzero(reaching(self.ratings, threshold))
        users, items = matrix.entry_rows()[entries], self.items.codes[matrix.indices[entries]]
        codes = self.users.codes[users]
        is_new = (codes == UNKNOWN) & (only_known or self.ratings.kind == "events")
        is_seen = np.zeros_like(is_new)
        if seen and not self.include_seen:
            is_seen = _in_history(seen, codes, items)
        kept = ~(is_new | is_seen)
        left_out = len(np.unique(users[is_new])), int(is_seen.sum())
        return Relevant(*distinct_integers(users[kept]), items[kept], threshold, *left_out)

    def liked(self, data: TrainingData, least: float | None = None) -> Relevant:
        """The pairs that are relevant to a model of `data`. There must be some."""
        threshold = threshold_for(self.ratings, data.scale, least)
        relevant = self.relevant(threshold, History(data.history))
        if not len(relevant.users):
            raise DataError(f"no validation row can count as liked: {relevant.why_none()}")
        return relevant

    def list_metrics(self, ranker: Ranker, device: Device, relevant: Relevant) -> dict[str, float]:
        lists, _ = ranker.lists(device, self.users.take(relevant.users))
        catalogue = len(ranker.predictor.data.items)
        return list_metrics(lists, relevant.rows, relevant.items, catalogue, ranker.options.n)

    def error(self, predictor: Predictor, device: Device) -> float:
        """The RMSE, or under the ranking objective 1 - nDCG@10."""
        if not predictor.ranks and self.ratings.rated:
            return float(np.sqrt(np.mean(self.residuals(predictor, device) ** 2)))
        ranker = Ranker(predictor, RecommendOptions(10, include_seen=self.include_seen))
        return 1 - self.list_metrics(ranker, device, self.liked(predictor.data))["ndcg"]


@dataclass(frozen=True, eq=False)
class Trial:
    """Ratings, divided so that settings or weights can be chosen before a fit on them all."""

    training: RatingSet
    data: TrainingData  # of `training`
    rows: HeldOut

    @classmethod
    def of(
        cls,
        ratings: RatingSet,
        seed: int,
        include_seen: bool,
        *,
        ranks: bool = True,
        validation: "Validation | None" = None,
        by: str = "random",
    ) -> Self | None:
        """By `validation` if it is given. None if too few rows are left to measure or to learn."""
        if validation is None:
            if len(ratings) < _FEWEST_TO_DIVIDE:
                return None
            share = (
                0.2 if ranks and by == "random" and len(ratings) < _FEW else splits.usual_size(by)
            )
            validation = 1 if by == "last" else min(share, _MOST_HELD_OUT / len(ratings))
        training, checks = hold_out(ratings, validation, seed, by)
        try:
            data = TrainingData.of(training, with_features=True, with_times=True)
            rows = HeldOut.of(checks, data, include_seen)
            if ranks:
                rows.liked(data)
        except DataError:
            if training is ratings:  # the user's own validation rows
                raise
            return None
        return None if data.implicit and not ranks else cls(training, data, rows)

    @classmethod
    def for_lists(cls, ratings: RatingSet, seed: int, include_seen: bool, by: str) -> Self | None:
        """`of`, with another kind of split where that one could not measure lists."""
        matrix = ratings.by_user.local
        if include_seen and by not in splits.ORDERED and matrix and len(matrix.repeats()):
            if not is_dated(ratings.entry_times()):  # a random split keeps a pair's events together
                return None
            by = "time"
        if by == "time" and is_dated(ratings.entry_times()):
            with contextlib.suppress(SettingError):  # most rows have the first time
                trial = cls.of(ratings, seed, include_seen, by=by)
                # In a log of sessions, the later rows are of other users than the earlier ones.
                known = trial.rows.users.codes >= 0 if trial else np.zeros(1)
                if known.sum() >= _FEWEST_RETURNING and known.mean() >= 0.2:
                    return trial
            with contextlib.suppress(SettingError):  # nobody has two rows
                return cls.of(ratings, seed, include_seen, by="last")
            return None
        return cls.of(ratings, seed, include_seen and by in splits.ORDERED, by=by)
