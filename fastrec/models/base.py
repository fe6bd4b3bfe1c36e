"""`Model`: settings, the hooks that a model fills in, and its fitted state."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, ClassVar, Self, dataclass_transform

from fastrec.data.ids import Labels
from fastrec.data.inputs import (
    RatingsLike,
)
from fastrec.data.ratings import RatingSet
from fastrec.data.training_data import TrainingData
from fastrec.devices import DEVICES, open_device
from fastrec.errors import DataError, DeviceError, NotFittedError, ReadOnlyError, SettingError
from fastrec.io.convert import as_ratings
from fastrec.kernels.device import Device
from fastrec.kernels.layout import Offsets
from fastrec.models import fitting, forgetting, shrinking
from fastrec.models.methods import listing, predicting, saving, scikit_learn, similar, updating
from fastrec.models.state import Current, FittedState, Learned, changing
from fastrec.serving.described import with_described
from fastrec.serving.embedding.scorer import EmbeddingScorer
from fastrec.serving.history import History
from fastrec.serving.predictor import Predictor
from fastrec.serving.scorer import Scorer
from fastrec.serving.updates import restored
from fastrec.settings import (
    COUNT,
    SEED,
    SWITCH,
    THREADS,
    Search,
    Settings,
    check_settings,
    plain,
    setting,
    whole,
)
from fastrec.storage.fitted import Fitted, Parts, Shapes
from fastrec.storage.tensors import Tensors

if TYPE_CHECKING:
    pass


@dataclass_transform(kw_only_default=True, eq_default=False)
@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class Model(ABC):
    """The base of every model. Settings are keywords; `fit` adds attributes that end in `_`.

    A model of your own gives a `name`, any settings, `_learn`, `_shapes` and `_scorer`, and is
    passed to `fastrec.register`. docs/extending.md shows one.

    Parameters
    ----------
    epochs : int, optional
        Passes over the ratings; by default from the data. A closed form has no use for it.
    patience : int, default 5
        With validation rows, how many epochs without a lower error end the fit.
    seed : int, default 0
        Decides every random draw. The order of rows and the number of threads do not matter.
    threads : int, optional
        By default, or with -1, all cores.
    device : {"cpu", "cuda"}
    include_seen : bool, default False
        Whether lists, also those that validate a fit, may repeat what a user has had.

    Attributes
    ----------
    user_ids_, item_ids_ : array
        The id of each row of the learned arrays, then items that have only features, and then
        the ids that `update` has added.
    item_counts_ : array of int64
    titles_ : mapping
        By the item's id, as text.
    mean_, spread_ : float
        The mean and the standard deviation of the training ratings.
    scale_ : pair of float
        The lowest and the highest of them.
    settings_ : dict
        The settings as they were used, with a value for those that were None.
    loss_history_, validation_history_ : list of float
        Each epoch's mean squared training error, and its validation error.
    best_epoch_ : int
        The epoch that was kept.
    """

    name: ClassVar[str]
    takes_features: ClassVar[bool] = False
    takes_cluster: ClassVar[bool] = False
    takes_gpu: ClassVar[bool] = True
    needs_events: ClassVar[bool] = False  # whether `_learn` calls `TrainingData.events`
    search_space: ClassVar[dict[str, Search]] = {}
    validated: ClassVar[tuple[str, ...]] = ()  # settings that `_train` chooses on validation rows
    form: ClassVar[
        tuple[str, ...]
    ] = ()  # settings that a warm start must share, beside `objective`
    usual_popularity: ClassVar[float] = 1.0

    epochs: int | None = setting(None, whole(1, 10**6), "Passes over the ratings, if it iterates.")
    patience: int = setting(5, COUNT, "Epochs without a better validation error before stopping.")
    seed: int = setting(0, SEED, "Decides every random draw.")
    threads: int | None = setting(None, THREADS, "CPU threads; by default, or with -1, all cores.")
    device: str = setting("cpu", DEVICES, "Where to compute: cpu or cuda.")
    include_seen: bool = setting(False, SWITCH, "Lists may repeat what a user has had.")

    user_ids_ = Current[Labels](lambda state: state.data.users.labels)
    item_ids_ = Current[Labels](lambda state: state.data.items.labels)
    item_counts_ = Current[Offsets](lambda state: state.data.item_counts)
    titles_ = Learned[Mapping[str, str]]()
    mean_ = Learned[float]()
    spread_ = Learned[float]()
    scale_ = Learned[tuple[float, float]]()
    settings_ = Learned[Settings]()
    loss_history_ = Learned[list[float]]()
    validation_history_ = Learned[list[float]]()
    best_epoch_ = Learned[int]()

    def __init_subclass__(cls) -> None:
        if any(isinstance(value, dataclasses.Field) for value in vars(cls).values()):
            dataclasses.dataclass(cls, kw_only=True, eq=False, repr=False)

    # The hooks. All but `_defaults` are called on a copy in which every setting has its value.

    def _defaults(self, data: TrainingData) -> Settings:
        """A value for each setting that may be None."""
        return {}

    def _warm_defaults(self) -> Settings:
        """What takes the place of some of those values in a fit with a `warm_start`."""
        return {}

    def _learn(self, data: TrainingData) -> Parts:
        """All that scoring needs, by name. Each array becomes an attribute, with `_` added."""
        raise NotImplementedError(f"{type(self).__name__} needs a method _learn")

    @abstractmethod
    def _shapes(self, data: TrainingData) -> Shapes:
        """What `_learn` returns. A file is checked against this, since kernels check no bounds."""

    @abstractmethod
    def _scorer(self, data: TrainingData, learned: Parts) -> Scorer: ...

    def seconds(self, data: TrainingData) -> float:
        """Roughly how long a fit on `data` takes on two recent cores. `auto` plans with it."""
        return 0.0

    def memory(self, data: TrainingData) -> float:
        """Roughly how many bytes a fit on `data` adds to this process. Too many are refused."""
        return 0.0

    def _lighter(self) -> list[str]:
        """What the user can change if `memory` is too much."""
        sizes = [f"--{name}" for name in ("hidden", "factors") if name in self.get_params()]
        return [f"lower {' or '.join(sizes)}"] if sizes else []

    # Settings.

    def __repr__(self) -> str:
        changed = [
            f"{field.name}={value!r}"
            for field in dataclasses.fields(self)
            if repr(value := getattr(self, field.name)) != repr(field.default)
        ]
        return f"{type(self).__name__}({', '.join(changed)})"

    def get_params(self, deep: bool = True) -> Settings:
        """The settings, by name.

        Parameters
        ----------
        deep : bool
            Has no effect; scikit-learn passes it.

        Returns
        -------
        dict
        """
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def set_params(self, **settings: object) -> Self:
        """Change settings for the next `fit`; `threads`, `device` and `include_seen` act at once.

        Parameters
        ----------
        **settings
            Their values are checked when they are used.

        Returns
        -------
        self
        """
        for name in settings.keys() - self.get_params().keys():
            if name == "objective":
                raise SettingError(
                    f"{self.name} only predicts ratings; graph-filter, ease, mf and others can rank"
                )
            known = ", ".join(self.get_params())
            raise SettingError(f"{self.name} has no setting {name!r}; its settings are {known}")
        vars(self).update(settings)
        return self

    def clone(self, **changes: object) -> Self:
        """An unfitted model with the same settings.

        Parameters
        ----------
        **changes
            Settings that are to differ.

        Returns
        -------
        Model
        """
        return type(self)(**plain(self.get_params())).set_params(**changes)

    def settings_for(self, data: RatingsLike) -> Settings:
        """The settings that a fit would use, with a value for those that are None.

        Parameters
        ----------
        data : Ratings, or anything that `fit` takes

        Returns
        -------
        dict
        """
        self.check_settings()
        return self.resolved(self.training_data(as_ratings(data))).get_params()

    def stored_params(self) -> Settings:
        """`get_params` in the types that JSON has."""
        return dict(plain(self.get_params()))

    def check_settings(self) -> None:
        """Raise `SettingError` for a setting with a value that it cannot take."""
        check_settings(self)

    def check_can_fit(self, *, features: bool = False, cluster: bool = False) -> None:
        """Refuse bad settings, a missing device, or `features` or a `cluster` it cannot use."""
        self.check_settings()
        self.open_device()
        if features and not self.takes_features:
            raise SettingError(
                f"{self.name} takes no features; bayes-mf, semi-ae-mf, semi-ae and dcf do"
            )
        if cluster and not self.takes_cluster:
            raise SettingError(
                f"{self.name} is fitted on one machine; svd++ and mf can use a cluster"
            )
        if cluster and self.device != "cpu":
            raise SettingError("a cluster computes on its CPUs; leave out --device (device=)")

    def open_device(self) -> Device:
        """The device that the settings `device` and `threads` name."""
        if self.device == "cuda" and not self.takes_gpu:
            raise DeviceError(f"{self.name} runs on the CPU alone; leave out --device (device=)")
        return open_device(self.device, self.threads)

    def ranks(self, data: TrainingData) -> bool:
        """Whether a fit on `data` has the ranking objective."""
        objective = getattr(self, "objective", "rating")
        return objective == "ranking" or (objective is None and data.implicit)

    def only_rates(self) -> bool:
        """Whether it predicts ratings whatever the data, and so reads counts as ratings."""
        return getattr(self, "objective", "rating") == "rating"

    def _algorithm(self, data: TrainingData) -> type[Model]:
        """The class whose hooks serve this data."""
        return type(self)

    def resolved(self, data: TrainingData) -> Model:
        """A copy in which every setting has its value for `data`."""
        plan = self._algorithm(data)(**plain(self.get_params()))
        defaults = plain(plan._defaults(data)).items()
        return plan.set_params(
            **{key: value for key, value in defaults if getattr(plan, key) is None}
        )

    # Fitting.

    fit = fitting.fit

    def training_data(self, ratings: RatingSet) -> TrainingData:
        """`ratings` as this model receives them."""
        data = TrainingData.of(ratings, self.takes_features, self.needs_events)
        if data.scale.of_events and ratings.rated and not self.ranks(data):
            return self.training_data(ratings.pairs().amended(kind="ratings"))
        if data.implicit and not self.ranks(data):
            raise DataError(
                f"{self.name} needs ratings here, and this data has no rating column or only 1s; "
                "name one with --rating-column (rating=), or rank with graph-filter, ease or mf"
            )
        return data

    _validated = shrinking.validated  # settings, from a first fit on most of the rows
    _fit = fitting.fit_single  # an ensemble has its own
    _train = fitting.solve  # and so has `EpochModel`

    # The fitted state.

    def view_of(self, data: TrainingData) -> TrainingData:
        """`data` without the features, if this model takes none."""
        return data if self.takes_features else dataclasses.replace(data, features=(None, None))

    def _plan(self, fitted: Fitted) -> Model:
        """The model whose hooks serve `fitted`."""
        return self._algorithm(fitted.data)(**fitted.settings)

    def _laid_out(self, data: TrainingData, learned: Parts) -> Tensors:
        """What `_mapped_scorer` needs, so that it copies nothing. It may be empty."""
        return self._scorer(data, learned).laid_out()

    def _mapped_scorer(self, data: TrainingData, learned: Parts, laid_out: Tensors) -> Scorer:
        return EmbeddingScorer.mapped(data, laid_out)

    _without_users = forgetting.rows_deleted

    def _without_ratings(self) -> Fitted:
        """`fitted`, in a form whose learned arrays hold no copy of the ratings."""
        return self.fitted

    def _predictor(
        self, data: TrainingData, learned: Parts, laid_out: Tensors | None = None
    ) -> Predictor:
        scorer = (
            self._mapped_scorer(data, learned, laid_out)
            if laid_out
            else self._scorer(data, learned)
        )
        return Predictor(data, data, scorer, self.ranks(data), History.of(data))

    def _adopt(self, fitted: Fitted) -> Self:
        make = partial(
            self._plan(fitted)._predictor, learned=fitted.learned, laid_out=fitted.laid_out
        )
        state = FittedState(fitted, make)
        if fitted.updates:
            after = restored(state.make_predictor(fitted.data), fitted.updates)
            state = dataclasses.replace(state, updated=with_described(after))
        with changing:
            self._become(state)
        return self

    def _become(self, state: FittedState) -> None:
        own = vars(self)
        outdated = own["_state"].attributes.keys() - state.attributes if "_state" in own else ()
        # One call, so that another thread, or Ctrl-C, finds the old model or the new one.
        own.update(state.attributes, _state=state)
        for name in outdated:
            del own[name]

    def _require_state(self) -> FittedState:
        state: FittedState | None = vars(self).get("_state")
        if state is None:
            raise NotFittedError(f"this {type(self).__name__} is not fitted; call fit first")
        return state

    if not TYPE_CHECKING:  # or a type checker would let any attribute be assigned

        def __setattr__(self, name: str, value: object) -> None:
            if (state := vars(self).get("_state")) and (
                name in state.attributes or isinstance(getattr(type(self), name, None), Current)
            ):
                raise ReadOnlyError(
                    f"{name} is read-only, since no prediction would follow it; fit or update"
                )
            super().__setattr__(name, value)

    def __getstate__(self) -> tuple[dict[str, object], Fitted | None]:
        own = vars(self).copy()
        if (state := own.pop("_state", None)) is None:
            return own, None
        return {name: own[name] for name in own.keys() - state.attributes}, dataclasses.replace(
            state.snapshot(), laid_out={}
        )

    def __setstate__(self, state: tuple[dict[str, object], Fitted | None]) -> None:
        vars(self).update(state[0])
        if state[1]:
            self._adopt(state[1])

    @property
    def fitted(self) -> Fitted:
        """All that `fit` learned, and that `update` has changed."""
        return self._require_state().snapshot()

    @property
    def predictor(self) -> Predictor:
        """The model as it stands, in terms of codes. No later update changes it."""
        return self._require_state().predictor

    def predictor_for(self, data: TrainingData) -> Predictor:
        """A new `predictor`, for an ensemble that was fitted on `data` and may have features."""
        return self._require_state().make_predictor(data)

    def overrides(self, method: str) -> bool:
        """Whether a subclass has its own version of the public `method`."""
        return getattr(getattr(self, method), "__func__", None) is not getattr(Model, method)

    @classmethod
    def _is_nameless(cls) -> bool:
        """Whether it has methods of its own, and only its parent's name."""
        return "name" not in vars(cls) and any(map(callable, vars(cls).values()))

    # Using a fitted model.
    predict = predicting.predict
    score = predicting.score
    ranker = listing.ranker
    recommend = listing.recommend
    recommend_blocks = listing.recommend_blocks
    recommend_array = listing.recommend_array
    recommend_for = listing.recommend_for
    explain = listing.explain
    vectors = listing.vectors
    similar_items = similar.similar_items
    similar_users = similar.similar_users
    update = updating.update
    forget = updating.forget
    save = saving.save
    __sklearn_tags__ = scikit_learn.tags
    __sklearn_is_fitted__ = scikit_learn.is_fitted
