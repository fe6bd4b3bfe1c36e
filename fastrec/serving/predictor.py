"""A fitted model as it stands, after any updates."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fastrec.data.csr import Csr, offsets, rows_in
from fastrec.data.ids import Id, Side, as_id_column
from fastrec.data.inputs import FeaturesLike, IdsLike
from fastrec.data.training_data import TrainingData
from fastrec.devices import for_request, host_threads
from fastrec.errors import DataError, SettingError, UnknownIdError, counted, warn
from fastrec.kernels import cpu
from fastrec.kernels.device import Device
from fastrec.kernels.layout import FloatArray, FloatMatrix, FloatVector, Indices, Pattern
from fastrec.lazy import remembered
from fastrec.parallel import side_by_side
from fastrec.serving.codes import UNKNOWN, Ids, paired
from fastrec.serving.history import EMPTY, History, Row
from fastrec.serving.neighbours import neighbours_of
from fastrec.serving.overlay import Overlay
from fastrec.serving.popularity import PopularityScorer, best_half_life
from fastrec.serving.query import Query
from fastrec.serving.scorer import Lists, Scorer, with_column
from fastrec.settings import one_of

Columns = dict[str, NDArray[np.generic]]  # of a table, by name


@dataclass(frozen=True, eq=False)
class Predictor:
    fitted: TrainingData
    data: TrainingData  # with the ids and item counts of now
    scorer: Scorer
    ranks: bool
    history: History
    raters: Overlay[Row] = field(default_factory=Overlay)  # of the items that `fit` did not see
    # The items that came with features and no ratings, and the log count that they are granted.
    credit: tuple[Indices, float] = EMPTY[0], 0.0
    scorer_of_fit: Scorer | None = None  # once `scorer` is another
    _of_fit: dict[object, float] = field(default_factory=dict)  # outlasts updates
    offsets: dict[object, FloatMatrix] = field(default_factory=dict, init=False)  # a `Ranker`'s
    _neighbours: dict[object, "Predictor"] = field(default_factory=dict, init=False)

    def changed(self, data: TrainingData, scorer: Scorer) -> Self:
        return replace(
            self, data=data, scorer=scorer, scorer_of_fit=self.scorer_of_fit or self.scorer
        )

    @cached_property
    def log_counts(self) -> FloatVector:
        """What each item adds to a list's standardised score, for a `popularity` of 1."""
        logs, (codes, least) = np.log1p(self.data.item_counts), self.credit
        logs[codes] = np.maximum(logs[codes], least)
        return logs

    @cached_property
    def popular_lately(self) -> PopularityScorer | None:
        """Under ranking, for users without ratings, if the times show that popularity drifts."""
        if not self.ranks or isinstance(self.scorer, PopularityScorer):
            return None
        if not (half_life := self.half_life):
            return None
        return PopularityScorer.of(self.fitted, self.history, len(self.data.items), half_life)

    @property
    def half_life(self) -> float:
        """The one that `popular` would choose."""
        return remembered(self._of_fit, "half-life", lambda: best_half_life(self.fitted))

    def restore(self, scores: FloatArray, clip: bool = True) -> FloatArray:
        """Standardised scores as ratings. Ranking scores stay as they are."""
        return scores.astype(np.float64) if self.ranks else self.data.scale.restore(scores, clip)

    @cached_property
    def _lacks_histories(self) -> bool:
        return not self.data.has_history and self.scorer.reads_history

    def device_for(self, device: Device, pairs: int) -> Device:
        """Where to score so many pairs."""
        return for_request(device, pairs * min(self.scorer.width(len(self.data.items)), 256))

    def predict(self, device: Device, users: Ids, items: Ids, clip: bool = True) -> FloatVector:
        device = self.device_for(device, len(users.codes))
        if self._lacks_histories:
            _refuse_known(users)
        scores = self.scorer.score_pairs(query := Query(users, self.history), items, device)
        if (is_blank := users.codes == UNKNOWN).any() and (popular := self.popular_lately):
            scores = np.where(is_blank, popular.score_pairs(query, items, device), scores)
        return self.restore(scores, clip)

    def top_items(
        self, query: Query, wanted: Pattern | None, offsets: FloatMatrix, n: int, device: Device
    ) -> Lists:
        """Among all items, or among the `wanted` ones, for which `offsets` are on the host."""
        if self._lacks_histories:
            _refuse_known(query.users)
        lists, codes = _top(self.scorer, query, wanted, offsets, n, device), query.users.codes
        if self.ranks and UNKNOWN in codes.tolist():
            is_blank = (codes == UNKNOWN) & (query.seen.row_counts() == 0)
            if is_blank.any() and (popular := self.popular_lately):
                general = _top(popular, query, wanted, offsets, n, device)
                lists[0][is_blank], lists[1][is_blank] = (each[is_blank] for each in general)
        return lists

    def deviations(self, users: Ids, items: Ids) -> FloatVector:
        if not (uncertainty := self.scorer.uncertainty):
            raise SettingError("return_std needs bayes-mf, or a blend in which it has a weight")
        return uncertainty.deviations(users.codes, items.codes) * self.data.scale.spread

    def pairs(
        self,
        ids: tuple[IdsLike, IdsLike],
        features: tuple["FeaturesLike | None", "FeaturesLike | None"],
        unknown: str,
        threads: int | None,
    ) -> tuple[Ids, Ids]:
        """The codes of the user's pairs. Those with an unknown id get a warning or an error."""
        one_of("fallback", "nan", "error").check("unknown", unknown)
        columns = as_id_column(ids[0]), as_id_column(ids[1])
        jobs = (partial(Ids.given, columns[side], self.data, side, features[side]) for side in Side)
        users, items = paired(*side_by_side(threads, len(columns[0]), *jobs))
        unseen = (users.codes == UNKNOWN) | (items.codes == UNKNOWN)
        if unknown != "nan" and (count := int(np.count_nonzero(unseen))):
            problem = f"{count:,} of {counted(len(unseen), 'pair')} had an id unseen in training"
            if unknown == "error":
                row = int(unseen.argmax())
                side = Side.USER if users.codes[row] == UNKNOWN else Side.ITEM
                first = np.asarray(columns[side], object)[row % len(columns[side])]
                raise UnknownIdError(f"{problem}, the first being {side} {first!r}")
            warn(f"{problem}, and got a fallback prediction")
        return users, items

    def known(self, side: Side, labels: Collection[Id]) -> Indices:
        """The codes of ids that the model must have."""
        codes = self.data.vocabularies[side].lookup(labels)
        if len(codes) and codes.min() < 0:
            first = np.asarray(labels, object)[codes.argmin()]
            raise UnknownIdError(f"the {side} {first!r} was not in training")
        return codes

    def contributions(self, query: Query, items: Indices, device: Device) -> FloatMatrix:
        """Of each item that one user has had, to the score of each of `items`."""
        if not query.seen.entries:
            return np.zeros((0, len(items)))
        device = self.device_for(device, query.seen.entries * len(items))
        found = self.scorer.contributions(query, items, device).astype(np.float64)
        return found if self.ranks else found * self.data.scale.spread

    def dot_form(self, popularity: float) -> tuple[FloatMatrix, FloatMatrix] | None:
        """Rows for all users and items, whose dot products are the scores of lists."""
        if not (form := self.scorer.dot_form(self.data)):
            return None
        if self.ranks and not popularity:
            return form
        scale, bonus = self.data.scale, popularity * self.log_counts
        if self.ranks:
            return with_column(form[0], 1), with_column(form[1], bonus)
        items = with_column(form[1] * np.float32(scale.spread), scale.restore(bonus, clip=False))
        return with_column(form[0], 1), items

    def neighbours(self, side: Side) -> "Predictor":
        """One whose users and items are both the ids of this side, scored by how alike they are."""

        def make() -> Predictor:
            ids, like = self.data.vocabularies[side], self.data.scale.like
            codes, counts = np.arange(len(ids), dtype=np.int32), np.ones(len(ids), np.int64)
            themselves = Csr(offsets(counts), codes, np.full(len(ids), like, np.float32), len(ids))
            data = replace(self.data, users=ids, items=ids, history=themselves, item_counts=counts)
            scorer = neighbours_of(self.scorer, side, self.data, self.history)
            return Predictor(data, data, scorer, True, History(themselves))

        return remembered(self._neighbours, side, make)


def _top(
    scorer: Scorer,
    query: Query,
    wanted: Pattern | None,
    offsets: FloatMatrix,
    n: int,
    device: Device,
) -> Lists:
    if wanted is None:
        return scorer.top_items(query, offsets, n, device)
    has_some = len(wanted.indices)
    scores = (
        scorer.score_at(query, rows_in(wanted), wanted.indices, device) if has_some else EMPTY[1]
    )
    operands = wanted, scores, offsets, query.floor, query.masked, n
    return cpu.ranking.top_entries(host_threads(device), *operands)


def _refuse_known(users: Ids) -> None:
    if users.codes.max(initial=-1) >= 0:
        raise DataError(
            "this model scores from a user's ratings, and was saved without them; "
            "give them with --items (recommend_for)"
        )
