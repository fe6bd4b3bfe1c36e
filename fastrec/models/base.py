"""`Model`: the public methods of every model, and the hooks that a model fills in."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal, Self, dataclass_transform, overload

import numpy as np

from fastrec.cluster.reading import on_cluster, wants_cluster
from fastrec.cluster.tasks import spread
from fastrec.data import splits
from fastrec.data.ids import Id, Labels, Side
from fastrec.data.inputs import (
    Client,
    ClusterSource,
    FeaturesLike,
    FeaturesOption,
    IdsLike,
    PathLike,
    RatingsLike,
)
from fastrec.data.ratings import RatingSet
from fastrec.data.training_data import TrainingData
from fastrec.devices import DEVICES, open_device, thread_limit
from fastrec.errors import DataError, NotFittedError, ReadOnlyError, SettingError, warn
from fastrec.io.convert import as_ratings, counts_as_ratings
from fastrec.kernels.device import Device
from fastrec.kernels.layout import FloatArray, FloatVector, Indices, Offsets
from fastrec.models import fitting, shrinking
from fastrec.models.state import FittedState, Learned, changing
from fastrec.serving.codes import UNKNOWN, Ids, users_to_list
from fastrec.serving.history import History
from fastrec.serving.predictor import Columns, Predictor
from fastrec.serving.query import Query
from fastrec.serving.scorer import Scorer
from fastrec.serving.top_n import Ranker
from fastrec.serving.updates import restored, updated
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
from fastrec.storage import model_file
from fastrec.storage.fitted import Fitted, Parts, Shapes
from fastrec.training.loop import Epoch, Monitor
from fastrec.training.validation import Validation

if TYPE_CHECKING:
    import pandas as pd

Unknown = Literal["fallback", "nan", "error"]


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
        The id of each row of the learned arrays, and then those that `update` has added.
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
    needs_events: ClassVar[bool] = False  # whether `_learn` calls `TrainingData.events`
    search_space: ClassVar[dict[str, Search]] = {}
    validated: ClassVar[tuple[str, ...]] = ()  # settings that `_train` chooses on validation rows
    usual_popularity: ClassVar[float] = 1.0

    epochs: int | None = setting(None, whole(1, 10**6), "Passes over the ratings, if it iterates.")
    patience: int = setting(5, COUNT, "Epochs without a better validation error before stopping.")
    seed: int = setting(0, SEED, "Decides every random draw.")
    threads: int | None = setting(None, THREADS, "CPU threads; by default, or with -1, all cores.")
    device: str = setting("cpu", DEVICES, "Where to compute: cpu or cuda.")
    include_seen: bool = setting(False, SWITCH, "Lists may repeat what a user has had.")

    user_ids_ = Learned[Labels]()
    item_ids_ = Learned[Labels]()
    item_counts_ = Learned[Offsets]()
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

    def fit(
        self,
        data: ClusterSource,
        *,
        user_features: FeaturesOption = None,
        item_features: FeaturesOption = None,
        validation: Validation | None = None,
        split: str | None = None,
        callback: Callable[[Epoch], object] | None = None,
        progress: bool = False,
        checkpoint: PathLike | None = None,
        resume: bool = False,
        client: Client | None = None,
    ) -> Self:
        """Learn from ratings. A fit that fails leaves the model as it was.

        Parameters
        ----------
        data : Ratings, DataFrame, sparse matrix or tuple of arrays
            The arrays are users, items, and any ratings and times.
        user_features, item_features : DataFrame, matrix, path or False, optional
            A DataFrame is indexed by id. False ignores those that came with `data`.
        validation : float, int, date or ratings, optional
            What to hold out of `data`, as `test` in `Ratings.split`, or more ratings. The best
            epoch on them is kept.
        split : {"random", "user", "time", "last"}, optional
            How to hold it out, as `by` there. By default at random, or as the setting `split` says.
        callback : callable, optional
            Is given each `Epoch`, and stops the fit by returning True. A closed form has none.
        progress : bool
            Show a bar on standard error.
        checkpoint : path, optional
            A folder in which to keep the fit's state between epochs.
        resume : bool
            Go on from the state in `checkpoint`, if there is one.
        client : dask.distributed.Client, optional
            Keep the ratings on its workers. `data` may then be a Dask DataFrame or a path.

        Returns
        -------
        self

        Examples
        --------
        >>> fastrec.BiasedSVD().fit((["ann", "ann", "bo"], [1, 2, 1], [5, 3, 4])).scale_
        (3.0, 5.0)
        """
        features, is_spread = (user_features, item_features), wants_cluster(client, data)
        is_given = any(each is not None and each is not False for each in features)
        self.check_can_fit(features=is_given, cluster=is_spread)
        if split is not None:
            splits.KIND.check("split", split)
        if resume and checkpoint is None:
            raise SettingError("--resume (resume=) needs the folder of --checkpoint (checkpoint=)")
        folder = None if checkpoint is None else Path(checkpoint).expanduser()
        with thread_limit(self.threads):
            only_rates = self.only_rates()
            if is_spread:
                ratings: RatingSet = on_cluster(client, data, only_rates)
            else:
                ratings = counts_as_ratings(as_ratings(data)) if only_rates else as_ratings(data)
            monitor = Monitor(callback, progress, folder, resume)
            fitted = self._fit(ratings.with_features(*features), validation, split, monitor)
        return self._adopt(fitting.with_small_history_fetched(fitted))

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

    def _predictor(self, data: TrainingData, learned: Parts) -> Predictor:
        scorer = self._scorer(data, learned)
        return Predictor(data, data, scorer, self.ranks(data), History.of(data))

    def _adopt(self, fitted: Fitted) -> Self:
        plan = self._algorithm(fitted.data)(**fitted.settings)
        state = FittedState(fitted, partial(plan._predictor, learned=fitted.learned))
        if fitted.updates:
            state = dataclasses.replace(state, updated=restored(state.predictor, fitted.updates))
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
            if (state := vars(self).get("_state")) and name in state.attributes:
                raise ReadOnlyError(
                    f"{name} is read-only, since no prediction would follow it; fit or update"
                )
            super().__setattr__(name, value)

    def __getstate__(self) -> tuple[dict[str, object], Fitted | None]:
        own = vars(self).copy()
        if (state := own.pop("_state", None)) is None:
            return own, None
        return {name: own[name] for name in own.keys() - state.attributes}, state.snapshot()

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

    def save(self, path: PathLike) -> None:
        """Write one file for `fastrec.load`. If that fails, an earlier file stays whole.

        Parameters
        ----------
        path : str or path
            The file holds each user's ratings, so share it only as you would share those.
        """
        fitted = self.fitted
        SWITCH.check("include_seen", self.include_seen)  # which may have changed since the fit
        given = fitted.given | {"include_seen": bool(self.include_seen)}
        for kind in map(type, (self, *fitted.learned.values())):
            if issubclass(kind, Model) and kind._is_nameless():
                warn(f"{kind.__name__} has no name of its own, so it will load as {kind.name}")
        model_file.write(Path(path).expanduser(), dataclasses.replace(fitted, given=given))

    # Using a fitted model.

    @overload
    def predict(
        self,
        users: IdsLike,
        items: IdsLike,
        *,
        user_features: FeaturesLike | None = None,
        item_features: FeaturesLike | None = None,
        unknown: Unknown = "fallback",
        clip: bool = True,
        return_std: Literal[False] = False,
    ) -> FloatVector: ...

    @overload
    def predict(
        self,
        users: IdsLike,
        items: IdsLike,
        *,
        user_features: FeaturesLike | None = None,
        item_features: FeaturesLike | None = None,
        unknown: Unknown = "fallback",
        clip: bool = True,
        return_std: Literal[True],
    ) -> tuple[FloatVector, FloatVector]: ...

    def predict(
        self,
        users: IdsLike,
        items: IdsLike,
        *,
        user_features: FeaturesLike | None = None,
        item_features: FeaturesLike | None = None,
        unknown: Unknown = "fallback",
        clip: bool = True,
        return_std: bool = False,
    ) -> FloatVector | tuple[FloatVector, FloatVector]:
        """The rating of each user for the item beside it, or under ranking its score.

        Parameters
        ----------
        users, items : id or sequence of ids
            Of one length. A single id goes with every one of the others.
        user_features, item_features : DataFrame, matrix or path, optional
            For ids without ratings. Those that `fit` was given serve too.
        unknown : {"fallback", "nan", "error"}
            What a pair gets if an id has neither ratings nor features. The fallback comes from the
            other id alone, with one warning.
        clip : bool
            Keep to the rating scale. Ranking scores are never clipped.
        return_std : bool
            Also give how far each true rating may lie, as a standard deviation; for `bayes-mf`.

        Returns
        -------
        array of float64, or with `return_std` two of them

        Examples
        --------
        >>> model = fastrec.BiasedSVD().fit(fastrec.synthetic_ratings())
        >>> model.predict(1, [7, 9]).shape
        (2,)
        """
        predictor = self.predictor
        pairs = predictor.pairs(
            (users, items), (user_features, item_features), unknown, self.threads
        )
        predictions = predictor.predict(self.open_device(), *pairs, clip)
        if unknown == "nan":
            predictions[(pairs[0].codes == UNKNOWN) | (pairs[1].codes == UNKNOWN)] = np.nan
        if not return_std:
            return predictions
        return predictions, np.where(np.isnan(predictions), np.nan, predictor.deviations(*pairs))

    def ranker(
        self,
        n: int,
        popularity: float | None = None,
        candidates: IdsLike | None = None,
        exclude: IdsLike | None = None,
        include_seen: bool | None = None,
        by_features: bool = True,
    ) -> Ranker:
        """The model as it stands, with these arguments of `recommend`, checked."""
        predictor = self.predictor
        if by_features and candidates is not None:
            predictor = predictor.with_described(candidates)
        if popularity is None:
            popularity = 0.0 if predictor.ranks else self.usual_popularity
        if include_seen is None:
            include_seen = self.include_seen
        return Ranker.checked(predictor, n, popularity, candidates, exclude, include_seen)

    def recommend(
        self,
        users: IdsLike | None = None,
        n: int = 10,
        *,
        candidates: IdsLike | None = None,
        exclude: IdsLike | None = None,
        include_seen: bool | None = None,
        popularity: float | None = None,
        user_features: FeaturesLike | None = None,
        client: Client | None = None,
    ) -> pd.DataFrame:
        """The best items for one user, several, or all.

        Parameters
        ----------
        users : id or sequence of ids, optional
            By default, all. An unknown one gets a general list and a warning.
        n : int
            The length of a list. One that runs out of items is not filled up.
        candidates, exclude : sequence of ids, optional
            The only items that may be listed, and items that may not. Under ranking, a candidate
            may be an item that `fit` knew by its features alone.
        include_seen : bool, optional
            Whether a list may repeat what its user has had. By default, the model's setting.
        popularity : float, optional
            The score adds this × `spread_` × log(1 + the item's count) to the unclipped prediction.
            By default it is 1, 3 for `baseline`, and 0 under the ranking objective.
        user_features : DataFrame, matrix or path, optional
            For users without ratings.
        client : dask.distributed.Client, optional
            Have its workers make the lists.

        Returns
        -------
        DataFrame
            `user`, `rank`, `item`, `score`, and for a rating model `prediction`. Ties go to the
            item that is first in `item_ids_`.

        Examples
        --------
        >>> fastrec.Popular().fit((["ann", "bo", "bo"], ["tea", "tea", "jam"])).recommend("ann")
          user  rank item  score
        0  ann     1  jam    1.0
        """
        ranker = self.ranker(n, popularity, candidates, exclude, include_seen)
        blocks = list(self.recommend_blocks(users, ranker, user_features, client))
        return _frame({name: np.concatenate([each[name] for each in blocks]) for name in blocks[0]})

    def recommend_blocks(
        self,
        users: IdsLike | None,
        ranker: Ranker,
        features: FeaturesLike | None = None,
        client: Client | None = None,
    ) -> Iterator[Columns]:
        """The columns of `recommend` by `ranker`, for a block of `users` at a time."""
        device = self.open_device() if client is None else open_device("cpu", 1)
        labels, ids = users_to_list(ranker.predictor.data, users, features)
        return ranker.tables(device, labels, ids, partial(spread, client))

    def recommend_array(
        self,
        users: IdsLike | None = None,
        n: int = 10,
        *,
        candidates: IdsLike | None = None,
        exclude: IdsLike | None = None,
        include_seen: bool | None = None,
        popularity: float | None = None,
    ) -> tuple[Indices, FloatArray]:
        """`recommend` as plain arrays, for tight loops.

        Parameters
        ----------
        users, n, candidates, exclude, include_seen, popularity
            As for `recommend`.

        Returns
        -------
        positions : array of int32
            In `item_ids_`, with a row for each user. A single id gives a flat array.
        scores : array of float64
            A list that runs out ends in the position -1 and the score -inf.
        """
        ranker = self.ranker(n, popularity, candidates, exclude, include_seen, by_features=False)
        predictor, device = ranker.predictor, self.open_device()
        if not isinstance(users, Id):
            return ranker.lists(device, users_to_list(predictor.data, users)[1])
        code = predictor.data.users.code_of(users)
        user = (
            Ids(np.array((code,), np.int32))
            if code >= 0
            else users_to_list(predictor.data, users)[1]
        )
        items, scores = ranker.top(device, Query(user, predictor.history))
        return items[0], scores[0]

    def recommend_for(
        self,
        items: IdsLike | Mapping[Id, float],
        n: int = 10,
        *,
        candidates: IdsLike | None = None,
        exclude: IdsLike | None = None,
        include_seen: bool | None = None,
        popularity: float | None = None,
    ) -> pd.DataFrame:
        """`recommend` for someone who was not in training. The model is not changed.

        Parameters
        ----------
        items : mapping of items to ratings, or sequence of items
            Oldest first. An item in a plain sequence has the highest rating, or the usual weight
            of an event; those of a repeated item add up.
        n, candidates, exclude, include_seen, popularity
            As for `recommend`.

        Returns
        -------
        DataFrame
            As from `recommend`, without `user`.
        """
        ranker = self.ranker(n, popularity, candidates, exclude, include_seen)
        return _frame(ranker.for_new_user(self.open_device(), items))

    def similar_items(self, item: Id, n: int = 10) -> pd.DataFrame:
        """The items whose scores vary most like this one's.

        Parameters
        ----------
        item : id
        n : int
            How many.

        Returns
        -------
        DataFrame
            `rank`, `item` and `score`.
        """
        with thread_limit(self.threads):
            return _frame(self.predictor.neighbours(Side.ITEM, item, n))

    def similar_users(self, user: Id, n: int = 10) -> pd.DataFrame:
        """The users whose scores vary most like this one's.

        Parameters
        ----------
        user : id
        n : int
            How many.

        Returns
        -------
        DataFrame
            `rank`, `user` and `score`.
        """
        with thread_limit(self.threads):
            return _frame(self.predictor.neighbours(Side.USER, user, n))

    def update(self, new_ratings: RatingsLike) -> Self:
        """Take in new ratings, users and items without training again, at once or not at all.

        Only the users who gave the ratings, and items that `fit` did not see, get new vectors.

        Parameters
        ----------
        new_ratings : Ratings, or anything that `fit` takes
            A rating replaces an earlier one of its pair. Events add to their pair's.

        Returns
        -------
        self
        """
        with changing, thread_limit(self.threads):
            state = self._require_state()
            after = updated(state.predictor, new_ratings)
            self._become(dataclasses.replace(state, updated=after))
        return self


def _frame(columns: Columns) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(columns, copy=False)
