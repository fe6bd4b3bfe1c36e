"""What all models share: settings, fitting and saving. `serving` has the fitted methods."""

import dataclasses
import os
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from fastrec.cluster.reading import ClusterRatings, is_dask_frame, on_cluster
from fastrec.data.csr import Csr
from fastrec.data.ratings import RatingSet
from fastrec.devices import DEVICES, open_device, thread_limit
from fastrec.errors import DataError, NotFittedError, ReadOnlyError, SettingError
from fastrec.fitted import Fitted, TrainingData
from fastrec.io.convert import as_ratings
from fastrec.kernels.device import Device
from fastrec.kernels.layout import Array
from fastrec.lazy import cached_property
from fastrec.models.serving import Serving, changing
from fastrec.serving.embedding import EmbeddingScorer
from fastrec.serving.factor_matrices import FactorMatrices
from fastrec.serving.history import History
from fastrec.serving.predictor import Predictor
from fastrec.serving.scorer import Scorer
from fastrec.serving.uncertainty import Uncertainty
from fastrec.serving.updates import restored, snapshot
from fastrec.settings import COUNT, SEED, THREADS, Search, plain, setting, whole
from fastrec.storage import model_file
from fastrec.training.loop import Arrays, Epoch, Monitor

MOST_FETCHED_HISTORY = 20_000_000  # ratings; a larger history stays on its cluster, or in shards


@dataclass(kw_only=True, eq=False, repr=False)
class Model(Serving):
    """Settings are dataclass fields. `fit` adds the attributes that end in an underscore."""

    name: ClassVar[str]
    takes_features: ClassVar[bool] = False
    takes_cluster: ClassVar[bool] = True
    search_space: ClassVar[dict[str, Search]] = {}

    epochs: int = setting(None, whole(1, 10**6), "Passes over the ratings.")
    patience: int = setting(5, COUNT, "Epochs without a better validation error before stopping.")
    seed: int = setting(0, SEED, "Decides every random draw.")
    threads: int | None = setting(None, THREADS, "CPU threads; by default, or with -1, all cores.")
    device: str = setting("cpu", DEVICES, "Where to compute: cpu or cuda.")

    @abstractmethod
    def _defaults(self, known: TrainingData) -> dict[str, Any]:
        """A value for each setting that may be None."""

    @abstractmethod
    def _fit(self, ratings: RatingSet, validation: Any, monitor: Monitor) -> Fitted: ...

    @abstractmethod
    def _shapes(self, known: TrainingData) -> dict[str, tuple[int, ...]]:
        """The shape of each array that the learner returns."""

    @abstractmethod
    def _scorer(self, known: TrainingData, arrays: Arrays) -> FactorMatrices | Scorer: ...

    def _uncertainty(self, arrays: Arrays) -> Uncertainty | None:
        return None

    def __repr__(self) -> str:
        changed = [
            f"{field.name}={value!r}"
            for field in dataclasses.fields(self)
            if repr(value := getattr(self, field.name)) != repr(field.default)
        ]
        return f"{type(self).__name__}({', '.join(changed)})"

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def stored_params(self) -> dict[str, Any]:
        """`get_params` in the types that JSON has."""
        return _plain(self.get_params())

    def set_params(self, **settings: Any) -> Self:
        """Change settings for the next `fit`. Only `threads` and `device` act at once."""
        for name in settings.keys() - self.get_params().keys():
            if name == "objective":
                raise SettingError(
                    f"{self.name} only predicts ratings; ease, mf and the AutoRecs can rank"
                )
            known = ", ".join(self.get_params())
            raise SettingError(f"{self.name} has no setting {name!r}; its settings are {known}")
        vars(self).update(settings)
        return self

    def clone(self, **changes: Any) -> Self:
        """A new model with the same settings, but for `changes`."""
        return type(self)(**self.stored_params()).set_params(**changes)

    def check_settings(self) -> None:
        for field in dataclasses.fields(self):
            if (value := getattr(self, field.name)) is not None or field.default is not None:
                field.metadata["kind"].check(field.name, value)

    def check_device(self) -> None:
        """Refuse bad settings, and a device that cannot be used, before any work is done."""
        self.check_settings()
        self.open_device()

    def fit(
        self,
        data: Any,
        *,
        user_features: Any = None,
        item_features: Any = None,
        validation: Any = None,
        callback: Callable[[Epoch], object] | None = None,
        progress: bool = False,
        checkpoint: str | os.PathLike[str] | None = None,
        resume: bool = False,
        client: Any = None,
    ) -> Self:
        """Learn from a `Ratings`, a DataFrame, a sparse matrix or `(users, items, ratings)`.

        Features are a DataFrame indexed by id, a matrix or a file; False ignores a set's own.
        `validation` is more such data, or a fraction to hold out: the best epoch on it is kept.
        `callback` is given each `Epoch`. A fit that fails leaves the model as it was.

        `checkpoint` is a folder for the fit's state, from which `resume` goes on if there is any.
        With a Dask `client` the ratings, which may be a Dask DataFrame, stay on its workers.
        """
        self.check_device()
        if resume and checkpoint is None:
            raise SettingError("--resume (resume=) needs the folder of --checkpoint (checkpoint=)")
        file = None if checkpoint is None else Path(checkpoint).expanduser() / "fit.checkpoint"
        with thread_limit(self.threads):
            ratings = self._ratings(data, client, user_features, item_features)
            fitted = self._fit(ratings, validation, Monitor(callback, progress, file, resume))
        history = fitted.data.history
        if not isinstance(history, Csr) and history.entries <= MOST_FETCHED_HISTORY:
            known = dataclasses.replace(fitted.data, history=history.row_range(0, history.shape[0]))
            fitted = dataclasses.replace(fitted, data=known)
        return self._adopt(fitted)

    def settings_for(self, data: Any) -> dict[str, Any]:
        """The settings that a fit on `data` would use."""
        self.check_settings()
        return self.resolved(self._know(as_ratings(data))).get_params()

    def require_features(self) -> None:
        if not self.takes_features:
            raise SettingError(
                f"{self.name} takes no features; bayes-mf, semi-ae-mf, semi-ae and dcf do"
            )

    def require_cluster(self) -> None:
        if not self.takes_cluster:
            raise SettingError(
                f"{self.name} is fitted on one machine; svd++ and mf can use a cluster"
            )
        if self.device != "cpu":
            raise SettingError("a cluster computes on its CPUs; leave out --device (device=)")

    def _ratings(self, data: Any, client: Any, user_features: Any, item_features: Any) -> RatingSet:
        if any(each is not None and each is not False for each in (user_features, item_features)):
            self.require_features()
        if client is not None or isinstance(data, ClusterRatings):
            self.require_cluster()
            return on_cluster(client, data).with_features(user_features, item_features)
        if is_dask_frame(data):
            raise SettingError("a Dask DataFrame needs client=, or else call its compute() first")
        return as_ratings(data, threads=self.threads).with_features(user_features, item_features)

    def view_of(self, known: TrainingData) -> TrainingData:
        """Without the features, if this model takes none."""
        return known if self.takes_features else dataclasses.replace(known, features=(None, None))

    def ranks(self, known: TrainingData) -> bool:
        """Whether a fit on this data has the ranking objective."""
        objective = getattr(self, "objective", "rating")
        return objective == "ranking" or (objective is None and known.implicit)

    def _know(self, ratings: RatingSet) -> TrainingData:
        known = TrainingData.of(ratings, self.takes_features)
        if known.implicit and not self.ranks(known):
            raise DataError(
                f"{self.name} needs ratings here, and this data has no rating column or only 1s; "
                "name one with --rating-column (rating=), or rank with ease, mf or an AutoRec"
            )
        return known

    def resolved(self, known: TrainingData) -> Self:
        """A copy in which every setting has its value for this data."""
        defaults = _plain(self.clone()._defaults(known)).items()
        return self.clone(
            **{name: value for name, value in defaults if getattr(self, name) is None}
        )

    def open_device(self) -> Device:
        return open_device(self.device, self.threads)

    def _predictor(self, known: TrainingData, arrays: Arrays) -> Predictor:
        form, ranks = self._scorer(self.view_of(known), arrays), self.ranks(known)
        if isinstance(form, FactorMatrices):
            form = EmbeddingScorer(form, known, ranks)
        history = History(known.history)
        return Predictor(known, known, form, ranks, history, self._uncertainty(arrays))

    def _adopt(self, fitted: Fitted) -> Self:
        known = fitted.data
        public: dict[str, Any] = {name: _read_only(array) for name, array in fitted.arrays.items()}
        public |= {
            "mean": known.scale.mean,
            "spread": known.scale.spread,
            "scale": (known.scale.low, known.scale.high),
            "titles": known.titles,
            "settings": dict(fitted.settings),
            "loss_history": list(fitted.losses),
            "validation_history": list(fitted.validation_errors),
            "best_epoch": fitted.best_epoch,
            **({"report": list(fitted.report)} if fitted.report else {}),
        }
        attributes = {f"{name}_": value for name, value in public.items()}
        trained = _Trained(type(self)(**fitted.settings), fitted, attributes)
        if fitted.updates:
            trained = trained.after(restored(trained.predictor, fitted.updates))
        with changing:
            self._become(trained)
        return self

    def _become(self, trained: "_Trained") -> None:
        own = vars(self)
        outdated = (
            own["_trained"].attributes.keys() - trained.attributes if "_trained" in own else ()
        )
        # One call, so that another thread, or Ctrl-C, finds the old model or the new one.
        own.update(trained.attributes, _trained=trained)
        for name in outdated:
            del own[name]

    def __setattr__(self, name: str, value: object) -> None:
        if (trained := vars(self).get("_trained")) and name in trained.attributes:
            raise ReadOnlyError(
                f"{name} is read-only, since predictions would not follow it; fit or update instead"
            )
        super().__setattr__(name, value)

    def __getstate__(self) -> tuple[dict[str, Any], Fitted | None]:
        own = vars(self).copy()
        return _unlearned(own), own["_trained"].snapshot() if "_trained" in own else None

    def __setstate__(self, state: tuple[dict[str, Any], Fitted | None]) -> None:
        vars(self).update(state[0])
        if state[1]:
            self._adopt(state[1])

    def _require_trained(self) -> "_Trained":
        trained: _Trained | None = vars(self).get("_trained")
        if trained is None:
            raise NotFittedError(f"this {type(self).__name__} is not fitted; call fit first")
        return trained

    @property
    def fitted(self) -> Fitted:
        """All that `fit` learned, and that `update` has changed."""
        return self._require_trained().snapshot()

    @property
    def predictor(self) -> Predictor:
        return self._require_trained().predictor

    def _serve(self, predictor: Predictor) -> None:
        self._become(self._require_trained().after(predictor))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file for `fastrec.load`. If that fails, an earlier file stays whole."""
        model_file.write(Path(path).expanduser(), self.fitted)

    def _check_plan(self, given: Self, known: TrainingData) -> None:
        if any(getattr(self, name) is None for name in given._defaults(known)):
            raise DataError("a setting has no value")

    @classmethod
    def restore(cls, fitted: Fitted) -> Self:
        """The model that a file held. Kernels do not check bounds, so this does."""
        model, plan = (cls().set_params(**_plain(each)) for each in (fitted.given, fitted.settings))
        model.check_settings()
        plan.check_settings()
        plan._check_plan(model, fitted.data)
        arrays = fitted.arrays
        if {name: array.shape for name, array in arrays.items()} != plan._shapes(fitted.data):
            raise DataError("its arrays do not fit its settings")
        if not all(
            array.dtype == np.float32 and np.isfinite(array).all() for array in arrays.values()
        ):
            raise DataError("its arrays are not finite float32")
        return model._adopt(dataclasses.replace(fitted, settings=plan.get_params()))


@dataclass(frozen=True)
class _Trained:
    """A fitted model at one moment. An update makes another."""

    plan: Model  # with the settings that the fit used
    fitted: Fitted
    learned: dict[str, Any]  # the public attributes that no update changes
    updated: Predictor | None = None

    @cached_property
    def predictor(self) -> Predictor:
        return self.updated or self.plan._predictor(self.fitted.data, self.fitted.arrays)

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return self.learned | _public_ids((self.updated or self.fitted).data)

    def after(self, updated: Predictor) -> Self:
        return dataclasses.replace(self, updated=updated)

    def snapshot(self) -> Fitted:
        return dataclasses.replace(
            self.fitted, updates=snapshot(self.updated) if self.updated else None
        )


def _unlearned(own: dict[str, Any]) -> dict[str, Any]:
    """A model's attributes, less those that a fit gave it."""
    learned = {"_trained", *own["_trained"].attributes} if "_trained" in own else set()
    return {name: value for name, value in own.items() if name not in learned}


def _public_ids(known: TrainingData) -> dict[str, Array]:
    arrays = known.users.labels, known.items.labels, known.item_counts
    return dict(
        zip(("user_ids_", "item_ids_", "item_counts_"), map(_read_only, arrays), strict=True)
    )


def _plain(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: plain(value) for name, value in settings.items()}


def _read_only(array: Array) -> Array:
    """Scoring works on a copy, so writing to a learned array would change nothing."""
    view = array.view()
    view.flags.writeable = False
    return view
