"""One run of an experiment: a split, the same search for every model, and the test."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from fastrec.data.ratings import Ratings
from fastrec.errors import DivergenceError
from fastrec.evaluation.evaluate import evaluate
from fastrec.models.base import Model
from fastrec.models.registry import create
from fastrec.papers.result_cache import ResultCache

_PENALTIES = ("reg", "vector_reg", "gamma")
# Multiples of each model's default penalties, and of its default epochs. The default comes first.
CANDIDATES = list(itertools.product((1, 0.7, 1.4), (1, 2)))


@dataclass(frozen=True)
class Entry:
    """A model as an experiment runs it."""

    model: str
    settings: Mapping[str, object] = field(default_factory=dict)
    features: bool = True

    def changed(self, **settings: object) -> "Entry":
        return Entry(self.model, {**self.settings, **settings}, self.features)


@dataclass(frozen=True)
class Run:
    """One random split of `data`, on which each model is measured once."""

    data: Ratings
    share: float  # of the ratings that train
    number: int  # the seed of the split and of the models
    cache: ResultCache
    machine: Mapping[str, object]  # threads and device

    @cached_property
    def _split(self) -> tuple[Ratings, Ratings]:
        return self.data.split(round(1 - self.share, 6), self.number)

    @cached_property
    def _inner_split(self) -> tuple[Ratings, Ratings]:
        return self._split[0].split(0.1, self.number)

    def _model(self, entry: Entry, train: Ratings, candidate: tuple[float, int]) -> Model:
        model = create(entry.model, seed=self.number, **entry.settings, **self.machine)
        defaults, (penalty, length) = model.settings_for(train), candidate
        changes = {name: defaults[name] * penalty for name in _PENALTIES if defaults.get(name)}
        return model.set_params(epochs=defaults["epochs"] * length, **changes)

    def _rmse(self, entry: Entry, candidate: tuple[float, int], stage: str) -> float:
        def compute() -> float:
            train, test = self._split if stage == "test" else self._inner_split
            if not entry.features:
                train = train.with_features(False, False)
            try:
                return evaluate(self._model(entry, train, candidate).fit(train), test, k=0)["rmse"]
            except DivergenceError:
                return math.inf

        return self.cache.recall(f"{self.share} {self.number} {entry} {candidate} {stage}", compute)

    def default_rmse(self, entry: Entry) -> float:
        return self._rmse(entry, CANDIDATES[0], "test")

    def tuned_rmse(self, entry: Entry, changes: Mapping[str, object] | None = None) -> float:
        """With the candidate that is best on a tenth of this run's training rows."""
        best = min(CANDIDATES, key=lambda candidate: self._rmse(entry, candidate, "validation"))
        return self._rmse(entry.changed(**changes or {}), best, "test")
