"""What the models that are made of other models share."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar

from fastrec.data.ids import Side
from fastrec.data.ratings import Ratings, RatingSet
from fastrec.data.training_data import TrainingData
from fastrec.errors import SettingError
from fastrec.models.base import Model
from fastrec.models.fitting import choices, fits_at_once
from fastrec.models.registry import create
from fastrec.parallel import in_turn
from fastrec.settings import Kind, Settings, setting, several
from fastrec.storage.fitted import Fitted
from fastrec.training.loop import Monitor
from fastrec.training.validation import split_setting, usual_split

Member = str | Model | Mapping[str, object]  # a name, a model, or its settings and its "model"
_MEMBER = Kind(
    "models, or their names", lambda value: isinstance(value, str | Model | Mapping), str.strip
)
_SHARED_SETTINGS = ("threads", "device", "include_seen")  # members take these from the blend


def described(model: Model, settings: Settings | None = None) -> Settings:
    """The name, and `settings` or else those that differ from the usual ones."""
    usual, own = type(model)().stored_params(), model.stored_params()
    settings = settings or {name: own[name] for name in own if own[name] != usual[name]}
    kept = {name: value for name, value in settings.items() if name not in _SHARED_SETTINGS}
    return {"model": model.name} | kept


def as_model(member: Member) -> Model:
    """A new, unfitted model for this member, checked to be one that an ensemble can hold."""
    if isinstance(member, Model):
        (model := member.clone()).check_settings()
    else:
        settings = {"model": member} if isinstance(member, str) else dict(member)
        model = create(str(settings.pop("model", "")), **settings)
    if isinstance(model, Ensemble) and not model.can_be_member:
        raise SettingError(f"there is no model {model.name!r} among those that a blend can hold")
    for method in filter(model.overrides, ("predict", "recommend", "recommend_array")):
        raise SettingError(
            f"a blend adds up its members' scorers, and would ignore {type(model).__name__}'s own "
            f"{method}; override _scorer instead"
        )
    return model


def fitted_copy(
    member: Model,
    ratings: RatingSet,
    monitor: Monitor,
    part: str,
    checks: Ratings | None = None,
    warm_start: Model | None = None,
) -> Model:
    """A fitted copy, whose checkpoint is in the subfolder `part`."""
    folder = monitor.checkpoint and monitor.checkpoint / part
    return member.clone().fit(
        ratings,
        validation=checks,
        callback=monitor.callback,
        progress=monitor.progress,
        checkpoint=folder,
        resume=monitor.resume,
        warm_start=warm_start,
    )


def fitted_copies(
    members: Mapping[str, Model],
    ratings: RatingSet,
    monitor: Monitor,
    checks: Ratings | None = None,
) -> list[Model]:
    """`fitted_copy` of each, by its part. Only those that choose settings get the `checks`."""
    at_once = 1 if monitor.callback else fits_at_once(members.values(), ratings)
    jobs = []
    for part, member in members.items():
        jobs.append(
            partial(
                fitted_copy, member, ratings, monitor, part, checks if member.validated else None
            )
        )
        if at_once > 1:  # a terminal has room for one bar
            monitor = replace(monitor, progress=False)
    return list(in_turn(at_once, jobs))


class Ensemble(Model):
    """The base of `Blend` and `Reranker`: their members, and how rows are held out for them."""

    takes_features = needs_events = True
    can_be_member: ClassVar[bool] = False

    members: Sequence[Member] | None = setting(
        None, several(_MEMBER), "Its models, such as mf,pmf."
    )
    split: str | None = split_setting()

    def check_settings(self) -> None:
        """Raise `SettingError` for a bad setting of its own or of a member's."""
        super().check_settings()
        for member in self.members or ():
            as_model(member)

    def stored_params(self) -> Settings:
        """`get_params` in the types that JSON has, with a dict for each member that is a model."""
        members = self.members and tuple(
            described(each) if isinstance(each, Model) else each for each in self.members
        )
        return super().stored_params() | {"members": members}

    @abstractmethod
    def _usual_members(self, data: TrainingData) -> Sequence[Member]: ...

    def _split_for(self, data: TrainingData) -> str:
        return self.split or usual_split(data.scale.of_events, data.times, data.history)

    def _defaults(self, data: TrainingData) -> Settings:
        return {
            "members": self.members or self._usual_members(data),
            "split": self._split_for(data),
        }

    def _shared_with(self, member: Model) -> Settings:
        shared = {name: getattr(self, name) for name in _SHARED_SETTINGS}
        return shared if member.takes_gpu else shared | {"device": "cpu"}

    def _adapted(self, member: Member, data: TrainingData) -> Model:
        """The member with this objective, seed and machine, and epochs and split if it has none."""
        model, objective = as_model(member), "ranking" if self.ranks(data) else "rating"
        if objective == "ranking" or "objective" in model.get_params():
            model.set_params(objective=objective)
        model.set_params(seed=(model.seed + self.seed) % 2**63, epochs=model.epochs or self.epochs)
        model.set_params(**self._shared_with(model))
        if model.get_params().get("split", "") is None:
            model.set_params(split=self._split_for(data))
        model.check_can_fit(cluster=not data.local_ratings)
        return model

    def _refitted_members(
        self, earlier: Fitted, ratings: RatingSet, monitor: Monitor
    ) -> list[Model]:
        """Those that an earlier fit kept, each started from itself."""
        # The epochs that it planned itself were for a cold fit.
        epochs = {"epochs": self.epochs} if self.epochs or not self.members else {}
        members = [earlier.learned[name] for name in earlier.members]
        return [
            fitted_copy(
                member.clone(**self._shared_with(member), **epochs),
                ratings,
                monitor,
                f"member-{at}",
                None,
                member,
            )
            for at, member in enumerate(members)
        ]

    def _member_seconds(self, member: Member, data: TrainingData) -> float:
        model = self._adapted(member, data)
        view = model.view_of(data)
        return model.resolved(view).seconds(view)


def feature_member(data: TrainingData) -> Settings:
    return {"model": "semi-ae", "encodes": "user" if data.features[Side.USER] else "item"}


def keep_choices(member: Model, tried: Model) -> None:
    """Gives a member the settings that its fitted copy chose on validation rows."""
    member.set_params(**choices(member, tried.settings_))
