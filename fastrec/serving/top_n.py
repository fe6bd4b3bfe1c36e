"""Top-N lists, in blocks of users so that memory does not grow with users × items."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.ids import Labels, as_id_column
from fastrec.data.inputs import IdsLike
from fastrec.errors import counted, warn
from fastrec.kernels.device import Device
from fastrec.kernels.layout import FloatMatrix, Indices, catalogue_width
from fastrec.serving.codes import Ids, rated_items
from fastrec.serving.predictor import Columns, Predictor
from fastrec.serving.query import Query
from fastrec.serving.scorer import BLOCK_CELLS, Lists
from fastrec.settings import COUNT, NON_NEGATIVE, SWITCH

_BLOCK_WORK = 1 << 33  # multiply-adds between chances to press Ctrl-C
_FEWEST_USERS = 16  # in a block, to share each pass over a huge catalogue
Job = tuple[Device, Ids, Csr]  # a block of users, and what they have rated
Runner = Callable[[Callable[..., Lists], "Ranker", Iterable[Job]], Iterable[Lists]]


def _run_here(work: Callable[..., Lists], ranker: "Ranker", jobs: Iterable[Job]) -> Iterator[Lists]:
    return (work(ranker, *job) for job in jobs)


@dataclass(slots=True)
class RecommendOptions:
    """Which items may be listed, and how they are ordered."""

    n: int
    popularity: float = 0.0
    candidates: Indices | None = None
    excluded: Indices | None = None
    include_seen: bool = False


@dataclass(slots=True, eq=False)
class Ranker:
    predictor: Predictor
    options: RecommendOptions

    @classmethod
    def checked(
        cls,
        predictor: Predictor,
        n: int,
        popularity: float,
        candidates: IdsLike | None,
        exclude: IdsLike | None,
        include_seen: bool,
    ) -> Self:
        """From the arguments of `recommend`."""
        if type(n) is not int or n < 1:  # the full checks would take a tenth of one user's list
            COUNT.check("n", n)
        if type(popularity) is not float or not 0 <= popularity < np.inf:
            NON_NEGATIVE.check("popularity", popularity)
        options, items = RecommendOptions(int(n), float(popularity)), predictor.data.items
        if include_seen is not False:
            SWITCH.check("include_seen", include_seen)
            options.include_seen = bool(include_seen)
        if candidates is not None:
            codes = items.lookup(as_id_column(candidates))
            if unseen := int(np.count_nonzero(codes < 0)):
                warn(f"left out {counted(unseen, 'candidate')} unseen in training")
            options.candidates = codes[codes >= 0]
        if exclude is not None:
            codes = items.lookup(as_id_column(exclude))
            if len(codes) and codes.max() < 0:
                warn("excluded nothing: none of those items was in training")
            options.excluded = codes[codes >= 0]
        return cls(predictor, options)

    def _offsets(self, device: Device) -> FloatMatrix:
        """What each item adds to its standardised score; -inf if it may not be listed."""
        options, latest = self.options, self.predictor.offsets
        is_unfiltered = options.candidates is None and options.excluded is None
        key = type(device), options.popularity
        if is_unfiltered and (offsets := latest.get(key)) is not None:
            return offsets
        counts = self.predictor.data.item_counts
        row = np.full((1, catalogue_width(len(counts))), -np.inf, np.float32)
        allowed = slice(len(counts)) if options.candidates is None else options.candidates
        row[0, allowed] = options.popularity * np.log1p(counts[allowed])
        if options.excluded is not None:
            row[0, options.excluded] = -np.inf
        offsets = device.put(row)
        if is_unfiltered:
            latest.clear()
            latest[key] = offsets
        return offsets

    def top(self, device: Device, query: Query) -> Lists:
        """For one block of users. A list that runs out ends in -1 and -inf."""
        predictor = self.predictor
        n = min(self.options.n, len(predictor.data.item_counts))
        query.include_seen = self.options.include_seen
        query.highest_offset = np.inf if self.options.popularity else 0.0
        items, scores = predictor.top_items(query, self._offsets(device), n, device)
        return items, predictor.restore(scores, clip=False)

    def _top_of(self, device: Device, users: Ids, seen: Csr) -> Lists:
        return self.top(device, Query(users, self.predictor.history, seen))

    def blocks(
        self, device: Device, users: Ids, run: Runner = _run_here
    ) -> Iterator[tuple[slice, Lists]]:
        """`run` may send the blocks elsewhere, so their histories are fetched here."""
        predictor, items = self.predictor, len(self.predictor.data.items)
        width = predictor.scorer.width(items)
        by_time = _BLOCK_WORK // (items * min(width, 256))
        by_memory = max(BLOCK_CELLS // (width + min(self.options.n, items)), _FEWEST_USERS - 1)
        size = 1 + min(by_time, by_memory)
        parts = [slice(first, first + size) for first in range(0, len(users.codes), size)]
        jobs = (
            (device, users.take(part), predictor.history.rows(users.codes[part])) for part in parts
        )
        return zip(parts, run(Ranker._top_of, self, jobs), strict=True)

    def lists(self, device: Device, users: Ids) -> Lists:
        shape = len(users.codes), min(self.options.n, len(self.predictor.data.items))
        items, scores = np.empty(shape, np.int32), np.empty(shape)
        for part, block in self.blocks(device, users):
            items[part], scores[part] = block
        return items, scores

    def columns(self, items: Indices, scores: FloatMatrix) -> Columns:
        """Lists as a table, without their empty places."""
        filled, data = items >= 0, self.predictor.data
        codes, scores = items[filled], scores[filled]
        columns: Columns = {
            "rank": np.nonzero(filled)[1] + 1,
            "item": data.items.labels[codes],
            "score": scores,
        }
        if not self.predictor.ranks:
            bonus = self.options.popularity * data.scale.spread * np.log1p(data.item_counts[codes])
            columns["prediction"] = np.clip(scores - bonus, data.scale.low, data.scale.high)
        return columns

    def for_new_user(self, device: Device, items: IdsLike) -> Columns:
        """The columns of `recommend_for`."""
        predictor = self.predictor
        events = rated_items(predictor.data, items)
        query = Query.of_new_user(events, predictor.history, predictor.data.scale.of_events)
        return self.columns(*self.top(device, query))

    def tables(self, device: Device, labels: Labels, users: Ids, run: Runner) -> Iterator[Columns]:
        """The columns of `recommend`, a block of users at a time. There is at least one block."""
        nothing = slice(0), (np.empty((0, 1), np.int32), np.empty((0, 1)))
        for part, (items, scores) in self.blocks(device, users, run) if len(labels) else [nothing]:
            yield {"user": labels[part][np.nonzero(items >= 0)[0]], **self.columns(items, scores)}
