"""A fitted model as it stands, after any updates."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fastrec.data.ids import Id, Side, Vocabulary, as_id_column
from fastrec.data.inputs import FeaturesLike, IdsLike
from fastrec.data.training_data import TrainingData
from fastrec.devices import side_by_side
from fastrec.errors import SettingError, UnknownIdError, counted, warn
from fastrec.kernels.device import Device
from fastrec.kernels.layout import FloatArray, FloatMatrix, FloatVector
from fastrec.lazy import cached_property, remembered
from fastrec.serving.codes import UNKNOWN, Ids, paired
from fastrec.serving.history import History, Row
from fastrec.serving.neighbours import nearest, similarities
from fastrec.serving.overlay import Overlay
from fastrec.serving.popularity import PopularityScorer, best_half_life
from fastrec.serving.query import Query
from fastrec.serving.scorer import Lists, ListsByFeatures, Scorer
from fastrec.settings import COUNT, one_of

Columns = dict[str, NDArray[np.generic]]  # of a table, by name


@dataclass(frozen=True, eq=False)
class Predictor:
    fitted: TrainingData
    data: TrainingData  # with the ids and item counts of now
    scorer: Scorer
    ranks: bool
    history: History
    raters: Overlay[Row] = field(default_factory=Overlay)  # of the items that `fit` did not see
    offsets: dict[object, FloatMatrix] = field(default_factory=dict)  # a `Ranker`'s latest
    _of_fit: dict[object, float] = field(default_factory=dict)  # outlasts updates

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

    def predict(self, device: Device, users: Ids, items: Ids, clip: bool = True) -> FloatVector:
        scores = self.scorer.score_pairs(query := Query(users, self.history), items, device)
        if (is_blank := users.codes == UNKNOWN).any() and (popular := self.popular_lately):
            scores = np.where(is_blank, popular.score_pairs(query, items, device), scores)
        return self.restore(scores, clip)

    def top_items(self, query: Query, offsets: FloatMatrix, n: int, device: Device) -> Lists:
        lists, codes = self.scorer.top_items(query, offsets, n, device), query.users.codes
        if self.ranks and UNKNOWN in codes.tolist():
            is_blank = (codes == UNKNOWN) & (query.seen.row_counts() == 0)
            if is_blank.any() and (popular := self.popular_lately):
                nobody = Query(Ids(np.array([UNKNOWN], np.int32)), self.history)
                lists[0][is_blank], lists[1][is_blank] = popular.top_items(
                    nobody, offsets, n, device
                )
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

    def with_described(self, candidates: IdsLike) -> Self:
        """Under ranking, with a code and a vector for each candidate known by features alone."""
        data, features = self.data, self.data.features[Side.ITEM]
        if not (self.ranks and features and isinstance(self.scorer, ListsByFeatures)):
            return self
        labels = Vocabulary.encode(as_id_column(candidates))[0].labels
        new = labels[(data.items.lookup(labels) < 0) & (features.ids.lookup(labels) >= 0)]
        if not len(new):
            return self
        items = Vocabulary(data.items.labels).extended(new)  # a copy, since growing shares an index
        added = Ids.given(items.labels[len(data.items) :], data, Side.ITEM, None)
        data = replace(data, items=items, item_counts=np.pad(data.item_counts, (0, len(new))))
        return replace(self, data=data, scorer=self.scorer.with_items(added), offsets={})

    def neighbours(self, side: Side, label: Id, n: int) -> Columns:
        COUNT.check("n", n)
        ids = self.data.vocabularies[side]
        if (code := int(ids.lookup([label])[0])) < 0:
            raise UnknownIdError(f"the {side} {label!r} was not in training")
        alike = similarities(self.scorer, side, code, self.data, self.history)
        codes, scores = nearest(alike, code, n)
        return {"rank": np.arange(1, len(codes) + 1), str(side): ids.labels[codes], "score": scores}
