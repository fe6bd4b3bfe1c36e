"""A fitted model as it stands, after any updates."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.ids import as_id_column
from fastrec.errors import DataError, SettingError, UnknownIdError, counted, warn
from fastrec.fitted import TrainingData
from fastrec.kernels.device import Device
from fastrec.kernels.layout import Array
from fastrec.serving.codes import Ids
from fastrec.serving.history import EMPTY, History, Row, merged
from fastrec.serving.overlay import Overlay
from fastrec.serving.scorer import Change, Scorer
from fastrec.serving.uncertainty import Uncertainty


@dataclass(frozen=True, eq=False)
class Predictor:
    fitted: TrainingData
    data: TrainingData  # with the ids and item counts of now
    form: Scorer
    ranks: bool
    history: History
    uncertainty: Uncertainty | None = None
    raters: Overlay[Row] = field(default_factory=Overlay)  # of the items that `fit` did not see
    times: Overlay[Row] = field(default_factory=Overlay)  # of each user's ratings from `update`
    offsets: dict[Any, Array] = field(default_factory=dict)  # the latest that a `Ranker` made

    def after(self, change: Change, form: Scorer, times: Mapping[int, Row]) -> Self:
        return replace(
            self,
            data=change.data,
            form=form,
            history=change.history,
            raters=change.raters,
            times=self.times | times,
            offsets={},
        )

    def restore(self, scores: Array, clip: bool = True) -> Array:
        return scores.astype(np.float64) if self.ranks else self.data.scale.restore(scores, clip)

    def predict(self, device: Device, users: Ids, items: Ids, clip: bool = True) -> Array:
        return self.restore(self.form.score(device, users, items, self.history), clip)

    def deviations(self, users: Ids, items: Ids) -> Array:
        if not self.uncertainty:
            raise SettingError("return_std needs bayes-mf, or a blend in which it has a weight")
        return self.uncertainty.deviations(users.codes, items.codes) * self.data.scale.spread

    def one_user(self, code: int) -> tuple[Array, Csr]:
        """`form.vectors` and `history.rows` for one known user, in a microsecond or two."""
        items, values = self.history.row(code)
        return self.form.vector_of(code), Csr(np.array((0, len(items)), np.int64), items, values, 0)

    def nearest(self, side: int, code: int, n: int) -> tuple[Array, Array]:
        alike = self.form.similarities(side, code, self.data, self.history).astype(np.float64)
        alike[code], n = -np.inf, min(n, len(alike) - 1)
        close = np.flatnonzero(alike >= np.partition(alike, -n)[-n]) if n else np.empty(0, int)
        best = close[np.argsort(-alike[close], kind="stable")[:n]]
        return best, alike[best]

    def row_of(self, items: Any) -> Row:
        """From a mapping of items to ratings, or a list of liked items."""
        rated, scale = isinstance(items, Mapping), self.data.scale
        codes = self.data.items.lookup(as_id_column(list(items) if rated else items))
        try:
            values = np.array(
                [*items.values()] if rated else [scale.ceiling] * len(codes), np.float32
            )
        except (TypeError, ValueError):
            values = np.array(np.nan)
        if values.shape != codes.shape or not np.isfinite(values).all():
            raise DataError("each item's rating must be a finite number")
        scale.check(values)
        if unseen := int(np.count_nonzero(codes < 0)):
            if unseen == len(codes):
                raise UnknownIdError("none of these items was in training")
            warn(f"ignored {counted(unseen, 'item')} unseen in training")
        return merged(EMPTY, (codes[codes >= 0][::-1], values[codes >= 0][::-1]))
