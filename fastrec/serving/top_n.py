"""Top-N lists, in blocks of users so that memory does not grow with users × items."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.ids import Labels
from fastrec.data.inputs import IdsLike
from fastrec.errors import DataError, counted, warn
from fastrec.kernels import cpu
from fastrec.kernels.device import Device
from fastrec.kernels.layout import FloatMatrix, Indices, Pattern, catalogue_width
from fastrec.serving.codes import Ids, rated_items
from fastrec.serving.filters import Filter, ItemsLike, as_filter
from fastrec.serving.predictor import Columns, Predictor
from fastrec.serving.query import Query
from fastrec.serving.scorer import BLOCK_CELLS, Lists
from fastrec.settings import COUNT, NON_NEGATIVE, SWITCH

_BLOCK_WORK = 1 << 33  # multiply-adds between chances to press Ctrl-C
_FEWEST_USERS = 16  # in a block, to share each pass over a huge catalogue
_FEW_CANDIDATES = 256  # which are always scored one by one
_KEPT_OFFSETS = 4
# A block of users, what they have rated, and their own candidates and exclusions.
Job = tuple[Device, Ids, Csr, Pattern | None, Pattern | None]
Runner = Callable[[Callable[..., Lists], "Ranker", Iterable[Job]], Iterable[Lists]]


def _run_here(work: Callable[..., Lists], ranker: "Ranker", jobs: Iterable[Job]) -> Iterator[Lists]:
    return (work(ranker, *job) for job in jobs)


@dataclass(slots=True)
class RecommendOptions:
    """Which items may be listed, and how they are ordered."""

    n: int
    popularity: float = 0.0
    candidates: Filter | None = None
    excluded: Filter | None = None
    include_seen: bool = False
    floor: float = -np.inf  # the standardised prediction below which popularity adds nothing
    explain: bool = False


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
        candidates: "ItemsLike | None",
        exclude: "ItemsLike | None",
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
            options.candidates = found = as_filter(candidates, items)
            if found.unknown:
                warn(f"left out {counted(found.unknown, 'candidate')} unseen in training")
            found.unknown = 0  # an `ItemSet` warns once
        if exclude is not None:
            options.excluded = found = as_filter(exclude, items)
            if found.unknown and not len(found.items.indices):
                warn("excluded nothing: none of those items was in training")
        return cls(predictor, options)

    def offsets(
        self, device: Device, allowed: Filter | None = None, barred: Filter | None = None
    ) -> FloatMatrix:
        """What each item adds to its standardised score; -inf if it may not be listed."""
        predictor, popularity = self.predictor, self.options.popularity
        key = type(device), popularity
        if (plain := predictor.offsets.get(key)) is None:
            logs = predictor.log_counts
            row = np.full((1, catalogue_width(len(logs))), -np.inf, np.float32)
            row[0, : len(logs)] = popularity * logs
            if len(predictor.offsets) >= _KEPT_OFFSETS:
                predictor.offsets.clear()
            plain = predictor.offsets[key] = device.put(row)
        if not (keeper := allowed or barred):
            return plain
        if (kept := keeper.offsets) and kept[0] is plain and kept[1] is barred:
            return kept[2]
        row = device.get(plain).copy()
        if allowed:
            row, codes = np.full_like(row, -np.inf), allowed.items.indices
            row[0, codes] = device.get(plain)[0, codes]
        if barred:
            row[0, barred.items.indices] = -np.inf
        keeper.offsets = kept = plain, barred, device.put(row)
        return kept[2]

    def _is_short(self, candidates: Filter) -> bool:
        """Whether it is quicker to score them than to pass over the catalogue."""
        most = len(self.predictor.data.item_counts) // self.predictor.scorer.pair_cost
        return len(candidates.items.indices) <= max(most, _FEW_CANDIDATES)

    def top(self, device: Device, query: Query, wanted: Pattern | None = None) -> Lists:
        """For a block of users, with any candidates of their own. A list may end in -1, -inf."""
        predictor, options = self.predictor, self.options
        allowed, barred = options.candidates, options.excluded
        if allowed and not allowed.owners and self._is_short(allowed):
            wanted = allowed.rows(np.zeros(len(query), np.int32))
        if barred and not barred.owners and len(query) == 1 and not barred.is_prepared:
            query.excluded = barred.items  # which spares a copy of the offsets
        if wanted:
            allowed = None
        if type(device) is not cpu.device.Cpu:
            items = len(predictor.data.item_counts)
            pairs = len(wanted.indices) if wanted else len(query) * items
            device = predictor.device_for(device, pairs)
        holder = cpu.device.Cpu(1) if wanted else device
        offsets = self.offsets(holder, allowed, None if query.excluded else barred)
        query.include_seen, query.floor = options.include_seen, options.floor
        query.highest_offset = np.inf if options.popularity else 0.0
        n = min(options.n, len(predictor.data.item_counts))
        best, scores = predictor.top_items(query, wanted, offsets, n, device)
        return best, predictor.restore(scores, clip=False)

    def _top_of(
        self,
        device: Device,
        users: Ids,
        seen: Csr,
        wanted: Pattern | None,
        excluded: Pattern | None,
    ) -> Lists:
        return self.top(
            device, Query(users, self.predictor.history, seen, excluded=excluded), wanted
        )

    @property
    def has_own_filters(self) -> bool:
        """Whether users have candidates or exclusions of their own."""
        allowed, barred = self.options.candidates, self.options.excluded
        return bool((allowed and allowed.owners) or (barred and barred.owners))

    def owners(self) -> Labels | None:
        """The users who have candidates of their own, if that is how candidates were given."""
        allowed = self.options.candidates
        return allowed.owners.labels if allowed and allowed.owners else None

    def _own_rows(self, labels: Labels) -> list[tuple[Filter, Indices] | None]:
        """For the candidates and for the exclusions, if they are users' own: each user's row."""
        allowed, barred = (
            (each, each.owners.lookup(labels)) if each and each.owners else None
            for each in (self.options.candidates, self.options.excluded)
        )
        if allowed and (lacking := int(np.count_nonzero(allowed[1] < 0))):
            warn(
                f"{lacking:,} of {counted(len(labels), 'list')} had no candidates, and stayed empty"
            )
        strangers = barred[0].owners if barred and barred[1].max(initial=-1) < 0 else None
        if strangers and self.predictor.data.users.lookup(strangers.labels).max() < 0:
            warn("excluded nothing: none of those users was in training")
        return [allowed, barred]

    def _block_size(self) -> int:
        predictor, items, allowed = (
            self.predictor,
            len(self.predictor.data.items),
            self.options.candidates,
        )
        width, scanned = predictor.scorer.width(items), items
        if allowed and (allowed.owners or self._is_short(allowed)):
            pairs = int(np.diff(allowed.items.indptr).max())
            width, scanned = width + pairs, min(pairs * predictor.scorer.pair_cost + 1, items)
        by_time = _BLOCK_WORK // (scanned * min(width, 256))
        by_memory = max(BLOCK_CELLS // (width + min(self.options.n, items)), _FEWEST_USERS - 1)
        return 1 + min(by_time, by_memory)

    def blocks(
        self, device: Device, users: Ids, labels: Labels | None = None, run: Runner = _run_here
    ) -> Iterator[tuple[slice, Lists]]:
        """`labels` are the users' ids, for filters of their own.

        `run` may send the blocks elsewhere, so their histories are fetched here.
        """
        size, owners = self._block_size(), [None] * 2 if labels is None else self._own_rows(labels)

        def job(part: slice) -> Job:
            wanted, excluded = (each[0].rows(each[1][part]) if each else None for each in owners)
            seen = self.predictor.history.rows(users.codes[part])
            return device, users.take(part), seen, wanted, excluded

        parts = [slice(first, first + size) for first in range(0, len(users.codes), size)]
        return zip(parts, run(Ranker._top_of, self, map(job, parts)), strict=True)

    def lists(self, device: Device, users: Ids, labels: Labels | None = None) -> Lists:
        shape = len(users.codes), min(self.options.n, len(self.predictor.data.items))
        items, scores = np.empty(shape, np.int32), np.empty(shape)
        for part, block in self.blocks(device, users, labels):
            items[part], scores[part] = block
        return items, scores

    def columns(self, items: Indices, scores: FloatMatrix) -> Columns:
        """Lists as a table, without their empty places."""
        predictor, options = self.predictor, self.options
        if len(items) == 1 and items.item(-1) >= 0:  # one user's list takes only microseconds
            codes, scores, ranks = items[0], scores[0], np.arange(1, items.size + 1)
        else:
            filled = items >= 0
            codes, scores, ranks = items[filled], scores[filled], filled.nonzero()[1] + 1
        columns: Columns = {
            "rank": ranks,
            "item": predictor.data.items.take(codes),
            "score": scores,
        }
        if not predictor.ranks:
            scale, floor = predictor.data.scale, options.floor
            bonus = predictor.log_counts.take(codes) * (options.popularity * scale.spread)
            # The popularity only adds, so a score below the floor has had none.
            predictions = scores - bonus * (scores >= floor * scale.spread + scale.mean)
            columns["prediction"] = np.minimum(np.maximum(predictions, scale.low), scale.high)
        return columns

    def _because(self, device: Device, queries: Iterable[Query], lists: Indices) -> Columns:
        """For each listed item, the one of its user's history that does most for it, or None."""
        found = np.full(lists.shape, -1)
        for query, items, own in zip(queries, lists, found, strict=True):
            if query.seen.entries and len(items := items[items >= 0]):
                terms = self.predictor.contributions(query, items, device)
                strongest = query.seen.indices[terms.argmax(axis=0)]
                own[: len(items)] = np.where(terms.max(axis=0) > 0, strongest, -1)
        codes = found[lists >= 0]
        because = self.predictor.data.items.take(codes.clip(0)).astype(object)
        because[codes < 0] = None
        return {"because": because}

    def for_new_user(self, device: Device, items: IdsLike) -> Columns:
        """The columns of `recommend_for`."""
        if self.has_own_filters:
            raise DataError("someone new has no id, so candidates and exclude must be plain lists")
        predictor = self.predictor
        events = rated_items(predictor.data, items)
        query = Query.of_new_user(events, predictor.history, predictor.data.scale.of_events)
        columns = self.columns(*(lists := self.top(device, query)))
        return (
            columns | self._because(device, [query], lists[0]) if self.options.explain else columns
        )

    def tables(
        self, device: Device, labels: Labels, users: Ids, run: Runner = _run_here
    ) -> Iterator[Columns]:
        """The columns of `recommend`, a block of users at a time. There is at least one block."""
        nothing = slice(0), (np.empty((0, 1), np.int32), np.empty((0, 1)))
        blocks = self.blocks(device, users, labels, run) if len(labels) else [nothing]
        for part, (items, scores) in blocks:
            columns = {
                "user": labels[part][np.nonzero(items >= 0)[0]],
                **self.columns(items, scores),
            }
            if self.options.explain:
                rows = range(len(labels))[part]
                queries = (
                    Query(users.take(slice(at, at + 1)), self.predictor.history) for at in rows
                )
                columns |= self._because(device, queries, items)
            yield columns
